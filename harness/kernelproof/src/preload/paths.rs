//! Paths that can stand in `LD_PRELOAD`, in `PATH` and in a build's command lines, none of which quotes them.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::base::files;
use crate::compile::hash;

fn is_plain(path: &Path) -> bool {
    let is_plain_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
    path.is_absolute() && path.as_os_str().as_encoded_bytes().iter().all(is_plain_byte)
}

/// A name for `path` with no space, colon or quote. It is the same in every run, since build systems record it.
pub fn plain(path: &Path) -> Result<PathBuf> {
    if is_plain(path) {
        return Ok(path.to_owned());
    }
    let user = rustix::process::getuid().as_raw();
    let folder = temporary_folder().join(format!("kernelproof-links-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(|| folder.display().to_string())?;
    // Whoever could change the links could choose the code that the command loads.
    let status = fs::symlink_metadata(&folder)?;
    let is_private = status.is_dir() && status.uid() == user && status.mode() & 0o022 == 0;
    ensure!(is_private, "another user can write to {}; remove it, or set TMPDIR to another folder", folder.display());
    let name = folder.join(hash(path.as_os_str().as_encoded_bytes()));
    files::link(path, &name)?;
    Ok(name)
}

/// The user's temporary folder, unless its name is not plain or is too long for a socket's address.
pub fn temporary_folder() -> PathBuf {
    Some(env::temp_dir()).filter(|folder| is_plain(folder) && folder.as_os_str().len() <= 64).unwrap_or("/tmp".into())
}

/// The folder of Python packages that holds `path`.
pub fn python_packages(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
}
