//! A shrunk example that failed, saved so that it runs first ever after.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::base::files::{self, shown};
use crate::case::recipe::Recipe;
use crate::compile::Compiler;
use crate::expr::Vars;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Counterexample {
    format: u32,
    /// From the folder that holds `snapshots/`, or absolute.
    pub case: PathBuf,
    /// What was found, for the reader.
    pub finding: String,
    pub device: String,
    /// As `--compiler` takes it, if one was asked for. Some bugs show under one compiler only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compiler: Option<String>,
    /// Compiler flags beside the case's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// Derived variables that `--set` replaced.
    #[serde(default, skip_serializing_if = "Vars::is_empty")]
    pub set: Vars,
    pub recipe: Recipe,
}

impl Counterexample {
    pub fn new(case: PathBuf, finding: String, device: String, set: Vars, recipe: Recipe) -> Counterexample {
        Counterexample { format: FORMAT, case, finding, device, compiler: None, options: Vec::new(), set, recipe }
    }

    pub fn built_with(self, compiler: &Compiler, options: &[String]) -> Counterexample {
        let compiler = (*compiler != Compiler::Auto).then(|| compiler.to_string());
        Counterexample { compiler, options: options.to_vec(), ..self }
    }

    pub fn read(path: &Path) -> Result<Counterexample> {
        super::read(&shown(path), &files::read_text(path, super::MAX_FILE_SIZE)?, FORMAT)
    }

    pub fn all_in(folder: &Path) -> Result<Vec<(PathBuf, Counterexample)>> {
        super::listed(folder, "yaml")?
            .into_iter()
            .map(|path| Ok((path.clone(), Counterexample::read(&path)?)))
            .collect()
    }

    /// Its name follows from its recipe, so finding it twice saves it once.
    pub fn save_in(&self, folder: &Path, suffix: &str) -> Result<PathBuf> {
        let name = blake3::hash(&serde_json::to_vec(&(&self.case, &self.set, &self.recipe))?).to_hex();
        let path = folder.join(format!("{}{suffix}.yaml", &name[..8]));
        files::replace(&path, serde_yaml::to_string(self)?)?;
        Ok(path)
    }

    /// Looks for the case above the counterexample's own file, then above the current folder.
    pub fn find_case(&self, own_path: &Path) -> Result<PathBuf> {
        let (own_path, here) = (own_path.canonicalize()?, env::current_dir()?);
        let mut candidates = own_path.ancestors().chain(here.ancestors()).map(|root| root.join(&self.case));
        candidates.find(|path| path.is_file()).with_context(|| {
            format!(
                "{}: cannot find its case, {}; run this in the project's folder",
                shown(&own_path),
                self.case.display()
            )
        })
    }
}
