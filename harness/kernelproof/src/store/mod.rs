//! What is kept under `snapshots/`: snapshots and counterexamples. Each file carries its format's version.

pub mod counterexample;
pub mod snapshot;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::base::files::shown;
use crate::case::yaml;

const MAX_FILE_SIZE: u64 = 16 << 20;

/// The files in `folder` with this extension, in order of name. Only a folder that does not exist counts as empty.
fn listed(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let is_dangling_link = || folder.ancestors().any(|part| part.is_symlink() && !part.exists());
    let mut paths: Vec<PathBuf> = match entries {
        Err(error) if error.kind() == ErrorKind::NotFound && !is_dangling_link() => Vec::new(),
        entries => entries.with_context(|| format!("cannot read the folder {}", shown(folder)))?,
    };
    paths.retain(|path| path.extension().is_some_and(|end| end == extension));
    paths.sort();
    Ok(paths)
}

/// Reads the version first, so that a newer file is refused for being newer and not for its keys.
fn read<T: DeserializeOwned>(file: &str, text: &str, version: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let (Head { format }, _) = yaml::read(file, text)?;
    ensure!(format == version, "{file}: this kernelproof reads format {version}, not {format}");
    Ok(yaml::read(file, text)?.0)
}
