//! What a process needs to run on the virtual GPU: its libraries, the Python glue, and a `toolkit` for its builds.
//!
//! `exec` gives all three to every process of a command. The worker of a Python launcher gets the last two.

pub mod paths;
pub mod toolkit;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use kernelproof_vgpu::session::protocol::SOCKET_VARIABLE;
use object::{Object, ReadCache};

use crate::base::files::cache_folder;
use crate::compile::{hash, write_if_different};

pub const DEFAULT_ARCH: u32 = 90;

/// `sitecustomize.py`, and the package that it imports.
static GLUE: Dir = include_dir!("$CARGO_MANIFEST_DIR/python/glue");

/// A plain path to this executable, which is the library that holds the virtual GPU.
pub fn loadable_program() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let contents = ReadCache::new(File::open(&program).with_context(|| program.display().to_string())?);
    let exports = object::File::parse(&contents)?.exports()?;
    ensure!(
        exports.iter().any(|export| export.name().starts_with(b"kernelproof_")),
        "{} cannot be loaded into other programs, as `exec` requires; run `kernelproof exec` with the kernelproof command itself",
        program.display()
    );
    paths::plain(&program)
}

/// The `kernelproof` command: this executable, or for a program with a `Suite` of its own the one on the `PATH`.
pub fn command() -> Option<PathBuf> {
    loadable_program().ok().or_else(|| paths::plain(&which::which("kernelproof").ok()?).ok())
}

pub fn set(command: &mut Command, program: &Path, socket: &Path) -> Result<()> {
    let libraries = Vec::from_iter(kernelproof_vgpu::libraries().map(|(name, image)| (Path::new(name), image)));
    let library_folder = unpack(&libraries)?;
    // The user's own come first, since a sanitizer's runtime or a tracer of CUDA calls works only in that place.
    append(command, "LD_PRELOAD", program);
    libraries.iter().for_each(|(name, _)| append(command, "LD_PRELOAD", library_folder.join(name)));
    // A program that links AddressSanitizer would otherwise refuse to start after any preloaded library.
    prepend(command, "ASAN_OPTIONS", "verify_asan_link_order=0");
    prepend(command, "PYTHONPATH", glue_folder()?);
    // The variable from outside names real cards. Set inside the command, it chooses among the virtual ones.
    command.env(SOCKET_VARIABLE, socket).env_remove("CUDA_VISIBLE_DEVICES");
    Ok(())
}

/// Whether this process is itself part of a command that `exec` runs, so that the GPUs which it sees are virtual.
pub fn is_in_this_process() -> bool {
    let preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
    env::var_os(toolkit::PROGRAM_VARIABLE).is_some_and(|program| env::split_paths(&preloaded).any(|it| it == program))
}

pub fn glue_folder() -> Result<PathBuf> {
    unpack(&python_files(&GLUE))
}

fn python_files(folder: &'static Dir) -> Vec<(&'static Path, &'static [u8])> {
    let sources = folder.files().filter(|file| file.path().extension().is_some_and(|end| end != "pyc"));
    sources.map(|file| (file.path(), file.contents())).chain(folder.dirs().flat_map(python_files)).collect()
}

/// Writes files into a folder that is named by their contents, so that no other release changes them under a command.
fn unpack(files: &[(&Path, &[u8])]) -> Result<PathBuf> {
    let listing = Vec::from_iter(files.iter().map(|(name, contents)| (name, hash(contents))));
    let folder = cache_folder().join("exec").join(hash(format!("{listing:?}").as_bytes()));
    files.iter().try_for_each(|(name, contents)| write_if_different(&folder.join(name), contents))?;
    paths::plain(&folder)
}

/// Puts an entry at the start of a variable's list.
pub fn prepend(command: &mut Command, name: &str, entry: impl AsRef<OsStr>) {
    let entries = Vec::from_iter([entry.as_ref().to_owned()].into_iter().chain(value(command, name)));
    command.env(name, entries.join(OsStr::new(":")));
}

/// Puts an entry at the end of a variable's list.
pub fn append(command: &mut Command, name: &str, entry: impl AsRef<OsStr>) {
    let entries = Vec::from_iter(value(command, name).into_iter().chain([entry.as_ref().to_owned()]));
    command.env(name, entries.join(OsStr::new(":")));
}

/// An empty value counts as none, since an empty entry of a list would mean the current folder.
fn value(command: &Command, name: &str) -> Option<OsString> {
    let changed = command.get_envs().find(|(key, _)| *key == name).and_then(|(_, value)| value.map(OsStr::to_owned));
    changed.or_else(|| env::var_os(name)).filter(|value| !value.is_empty())
}
