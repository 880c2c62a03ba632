//! Adds NVIDIA's libraries to the toolkit folder, as a command's builds come to need them.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, ensure};

use super::Toolkit;
use crate::compile::{LIBRARIES, Nvcc, NvidiaLibrary};
use crate::preload::paths;

/// Gives each library the file that `-l` and CMake look for, which names the shared object that may not be there yet.
pub fn announce(toolkit: &Toolkit) -> Result<()> {
    let mut sonames = LIBRARIES.iter().flat_map(|library| library.sonames);
    sonames.try_for_each(|soname| {
        toolkit.redirect_linker(soname.rsplit_once('.').map_or(soname, |(name, _)| name), soname)
    })
}

/// The libraries that could be supplied, and have not been.
pub fn absent(toolkit: &Toolkit) -> Vec<&'static NvidiaLibrary> {
    let can_supply = Nvcc::is_of_wheels(&toolkit.wrapped);
    LIBRARIES.iter().filter(|library| can_supply && !library.is_under(&toolkit.folder, "lib64")).collect()
}

/// Links a library's files into the toolkit folder. `arguments` are those of the command that lacked it, whose flags may
/// lead into a Python environment, as PyTorch's `-I` does.
pub fn supply(library: &NvidiaLibrary, toolkit: &Toolkit, arguments: &[OsString]) -> Result<()> {
    let environments = arguments.iter().filter_map(|word| {
        let word = word.to_str()?;
        paths::python_packages(Path::new(&word[word.find('/')?..])).map(Path::to_owned)
    });
    let (root, prefix) = (library.find_or_install(environments)?, library.prefix);
    toolkit.link_entries(&root.join("include"), "include", |name| name.starts_with(prefix))?;
    let is_shared_object = |name: &str| name.starts_with(&format!("lib{prefix}")) && name.contains(".so.");
    toolkit.link_entries(&root.join("lib"), "lib64", is_shared_object)?;
    ensure!(library.is_under(&toolkit.folder, "lib64"), "{} does not hold all of {prefix}", root.display());
    Ok(())
}
