//! Paths that can stand in `LD_PRELOAD`, in `PATH` and in a build's command lines, none of which quotes them.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, ensure};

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
    link(path, &name)?;
    Ok(name)
}

/// The user's temporary folder, unless its name is not plain or is too long for a socket's address.
pub fn temporary_folder() -> PathBuf {
    Some(env::temp_dir()).filter(|folder| is_plain(folder) && folder.as_os_str().len() <= 64).unwrap_or("/tmp".into())
}

/// Makes `name` a symbolic link to `target` in one step, since other runs may be using it.
pub fn link(target: &Path, name: &Path) -> Result<()> {
    if fs::read_link(name).is_ok_and(|present| present == target) {
        return Ok(());
    }
    let make = || -> io::Result<()> {
        let folder = name.parent().unwrap_or(name);
        fs::create_dir_all(folder)?;
        Ok(tempfile::Builder::new().make_in(folder, |new| symlink(target, new))?.persist(name)?)
    };
    make().with_context(|| format!("cannot make the link {}", name.display()))
}

/// The folder of Python packages that holds `path`.
pub fn python_packages(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
}
