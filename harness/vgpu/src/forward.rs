//! Stands in for one of NVIDIA's shared libraries.
//!
//! The dynamic loader answers a request for a library with one already loaded that has that SONAME. So once a tiny
//! library with the driver's SONAME is in the process, unmodified CUDA host code calls it, and it jumps to us.

use std::{
    ffi::c_int,
    fs::File,
    io::{self, Write},
    os::fd::IntoRawFd,
};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::config::InstallError;

/// A forwarding library made by `build.rs`.
pub(crate) struct Forwarder {
    pub soname: &'static str,
    pub image: &'static [u8],
    /// The names that it exports, in order, separated by white space.
    pub exports: &'static str,
}

/// An export's name, and the `extern "C"` function that implements it.
pub(crate) type Target = (&'static str, *const ());

impl Forwarder {
    /// Whether a library of this name, ours or NVIDIA's, is in the process already.
    pub fn is_taken(&self) -> bool {
        // SAFETY: with RTLD_NOLOAD nothing is loaded, so no initialiser runs.
        unsafe { Library::open(Some(self.soname), RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok()
    }

    /// Loads the library for good. An export that is not among `targets` calls `fallback` with its index.
    pub fn load(&self, targets: &[Target], fallback: extern "C" fn(usize) -> c_int) -> Result<(), InstallError> {
        let failed = |cause: &dyn std::fmt::Display| InstallError::Load(format!("{}: {cause}", self.soname));
        let path = memory_file(self.image).map_err(|error| failed(&error))?;
        // SAFETY: the library is ours, and has no initialisers.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }.map_err(|error| failed(&error))?;
        // SAFETY: the template defines this function with this type.
        let table = unsafe { library.get::<extern "C" fn() -> *mut *const ()>(b"kernelproof_forward_table") };
        let table = table.map_err(|error| failed(&error))?();
        let target = |name| targets.iter().find(|target| target.0 == name).map_or(std::ptr::null(), |target| target.1);
        let entries = std::iter::once(fallback as *const ()).chain(self.exports.split_whitespace().map(target));
        for (index, entry) in entries.enumerate() {
            // SAFETY: the table was sized from the same list, and nobody can be calling through it yet.
            unsafe { table.add(index).write(entry) };
        }
        std::mem::forget(library);
        Ok(())
    }
}

/// The path of a new file in memory. It stays open, since the loader would take a reused path for the same library.
fn memory_file(contents: &[u8]) -> io::Result<String> {
    let mut file = File::from(memfd_create("kernelproof-forward", MemfdFlags::CLOEXEC)?);
    file.write_all(contents)?;
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()))
}
