//! An example's recipe and a summary of its outputs, as an insta snapshot.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use crate::base::files::{self, shown};
use crate::case::recipe::Recipe;
use crate::worker::summary::{OutputSummary, Reading};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    format: u32,
    pub recipe: Recipe,
    pub outputs: Vec<OutputSummary>,
}

/// The file of one snapshot, which need not exist.
pub struct SnapshotFile {
    pub name: String,
    pub path: PathBuf,
}

impl Snapshot {
    pub fn new(recipe: Recipe, outputs: Vec<OutputSummary>) -> Snapshot {
        Snapshot { format: FORMAT, recipe, outputs }
    }

    /// How `new` departs from this one, beyond the allowances that this one recorded. It compares as numbers, so that
    /// one snapshot serves every GPU and compiler.
    fn differences(&self, new: &Snapshot) -> Vec<String> {
        if self.recipe != new.recipe {
            return vec!["the example's recipe has changed".into()];
        }
        let outline = |output: &OutputSummary| format!("`{}` {} [{}]", output.name, output.dtype, output.shape);
        let [was, is] = [self, new].map(|snapshot| snapshot.outputs.iter().map(outline).collect::<Vec<_>>().join(", "));
        if was != is {
            return vec![format!("the outputs were {was}, and are {is}")];
        }
        let mut differences = Vec::new();
        for (old, new) in self.outputs.iter().zip(&new.outputs) {
            let near = |old: &Reading, new: &Reading| {
                // An allowance without bound would match any output, so it counts as none.
                let has_allowance = old.allowance > 0.0 && old.allowance.is_finite();
                old.value.same(new.value)
                    || (has_allowance && (old.value.float() - new.value.float()).abs() <= old.allowance)
            };
            for (what, olds, news) in
                [("element", &old.values, &new.values), ("the sum from element", &old.sums, &new.sums)]
            {
                for (index, was) in olds.iter().filter(|(index, was)| !news.get(*index).is_some_and(|is| near(was, is)))
                {
                    let is = news.get(index).map_or("not recorded".to_owned(), |is| is.value.to_string());
                    differences.push(format!("{what} {index} of `{}` was {was}, and is {is}", old.name));
                }
                // A snapshot that has lost its numbers would otherwise match any output.
                if let Some(index) = news.keys().find(|index| !olds.contains_key(*index)) {
                    differences
                        .push(format!("it lacks {what} {index} of `{}`, so it may have been cut short", old.name));
                }
            }
            for (what, was, is) in [("NaN", old.nan, new.nan), ("infinite", old.infinite, new.infinite)] {
                differences.extend((was != is).then(|| {
                    format!("{} elements of `{}` were {what}, and {} are", was.unwrap_or(0), old.name, is.unwrap_or(0))
                }));
            }
            differences.extend((old.digest != new.digest).then(|| format!("the digest of `{}` has changed", old.name)));
        }
        differences
    }
}

impl SnapshotFile {
    pub fn new(folder: &Path, name: &str) -> SnapshotFile {
        SnapshotFile { name: name.to_owned(), path: folder.join(format!("{name}.snap")) }
    }

    pub fn all_in(folder: &Path) -> Result<Vec<SnapshotFile>> {
        let named =
            |path: PathBuf| SnapshotFile { name: path.file_stem().unwrap_or_default().to_string_lossy().into(), path };
        Ok(super::listed(folder, "snap")?.into_iter().map(named).collect())
    }

    pub fn read(&self) -> Result<Snapshot> {
        // insta reads snapshots from files only, and takes no byte order mark.
        let (file, copy) = (shown(&self.path), tempfile::Builder::new().suffix(".snap").tempfile()?);
        fs::write(&copy, files::read_text(&self.path, super::MAX_FILE_SIZE)?)?;
        let stored = insta::Snapshot::from_file(copy.path()).map_err(|error| anyhow!("{file}: {error}"))?;
        super::read(
            &file,
            &stored.as_text().with_context(|| format!("{file}: not a text snapshot"))?.to_string(),
            FORMAT,
        )
    }

    /// What is wrong, if `new` does not match the stored snapshot.
    pub fn compare(&self, new: &Snapshot) -> Result<Vec<String>> {
        Ok(if self.path.exists() { self.read()?.differences(new) } else { vec!["there is no snapshot yet".into()] })
    }

    fn text(&self, snapshot: &Snapshot) -> Result<String> {
        Ok(format!(
            "---\ndescription: {}\n---\n{}",
            serde_json::to_string(&format!("the example `{}`", self.name))?,
            serde_yaml::to_string(snapshot)?
        ))
    }

    fn pending(&self) -> PathBuf {
        self.path.with_extension("snap.new")
    }

    /// Leaves it for `cargo insta review`.
    pub fn propose(&self, snapshot: &Snapshot) -> Result<()> {
        files::replace(&self.pending(), self.text(snapshot)?)
    }

    pub fn accept(&self, snapshot: &Snapshot) -> Result<()> {
        files::replace(&self.path, self.text(snapshot)?)?;
        self.withdraw();
        Ok(())
    }

    /// Removes a proposal that no longer holds.
    pub fn withdraw(&self) {
        let _ = fs::remove_file(self.pending());
    }
}
