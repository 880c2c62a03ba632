//! The libraries that take the place of NVIDIA's driver, runtime and cuBLAS.
//!
//! The dynamic loader answers a request for a library with one already loaded that has that SONAME. So once a tiny
//! library with NVIDIA's SONAME and symbol versions is in the process, unmodified host code calls it, and it jumps to
//! us. One implementation thus stands behind every name, whether `install` or `kernelproof exec` loaded them.

use std::{
    ffi::{CStr, c_char, c_int},
    fs::File,
    io::{self, Write},
    os::fd::IntoRawFd,
};

use libloading::os::unix::{Library as Opened, RTLD_GLOBAL, RTLD_NOW};
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{config::InstallError, driver};

/// The names that a library exports, in order and separated by white space, and the function that is called with the
/// position of one that is not modelled.
type Exports = (&'static str, extern "C" fn(usize) -> c_int);

const DRIVER: Exports = (include_str!("../forward/driver.txt"), driver_call);
const RUNTIME: Exports = (include_str!("../forward/runtime.txt"), runtime_call);
const CUBLAS: Exports = (include_str!("../forward/cublas.txt"), cublas_call);
const CUBLAS_LT: Exports = (include_str!("../forward/cublas_lt.txt"), cublas_lt_call);

extern "C" fn driver_call(position: usize) -> c_int {
    driver::not_modelled("driver", name_at(DRIVER, position))
}

extern "C" fn runtime_call(position: usize) -> c_int {
    driver::not_modelled("runtime", name_at(RUNTIME, position))
}

const CUBLAS_STATUS_NOT_SUPPORTED: c_int = 15;

extern "C" fn cublas_lt_call(position: usize) -> c_int {
    driver::not_modelled("cuBLASLt", name_at(CUBLAS_LT, position));
    CUBLAS_STATUS_NOT_SUPPORTED
}

extern "C" fn cublas_call(position: usize) -> c_int {
    driver::not_modelled("cuBLAS", name_at(CUBLAS, position));
    CUBLAS_STATUS_NOT_SUPPORTED
}

fn name_at(exports: Exports, position: usize) -> &'static str {
    plain_name(exports.0.split_whitespace().nth(position).unwrap_or_default())
}

/// Takes off the suffix of a call's twin for `--default-stream per-thread`.
fn plain_name(export: &str) -> &str {
    export.trim_end_matches("_ptsz").trim_end_matches("_ptds")
}

/// A library made by `build.rs`.
struct Library {
    soname: &'static str,
    image: &'static [u8],
    exports: Exports,
}

const LIBRARIES: &[Library] = include!(concat!(env!("OUT_DIR"), "/libraries.rs"));

/// The SONAME and the file of each library, in the order in which they are to be loaded.
pub fn libraries() -> impl Iterator<Item = (&'static str, &'static [u8])> {
    LIBRARIES.iter().map(|library| (library.soname, library.image))
}

/// Fills the table of a library. Its constructor calls this, if the loader can see it.
///
/// # Safety
/// The arguments are those that `forward/library.c` passes.
#[unsafe(no_mangle)]
unsafe extern "C" fn kernelproof_link(soname: *const c_char, table: *mut *const ()) {
    // SAFETY: the caller promises it.
    let soname = unsafe { CStr::from_ptr(soname) }.to_bytes();
    if let Some(library) = LIBRARIES.iter().find(|library| library.soname.as_bytes() == soname) {
        // SAFETY: as above.
        unsafe { library.fill(table) };
    }
}

impl Library {
    /// # Safety
    /// `table` is this library's, and nobody is calling through it yet.
    unsafe fn fill(&self, table: *mut *const ()) {
        let (major, mut targets) = (self.soname.split('.').nth(2), FxHashMap::default());
        for target in driver::targets() {
            match target.name.rsplit_once("__").filter(|(name, _)| !name.is_empty()) {
                Some((name, version)) if Some(version) == major => _ = targets.insert(name, target),
                Some(_) => {}
                None => _ = targets.entry(target.name).or_insert(target),
            }
        }
        let address = |export: &str| match targets.get(plain_name(export)) {
            Some(target) if plain_name(export) == export => target.plain,
            Some(target) => target.per_thread,
            None => std::ptr::null(),
        };
        let (names, fallback) = self.exports;
        for (index, entry) in
            [fallback as *const ()].into_iter().chain(names.split_whitespace().map(address)).enumerate()
        {
            // SAFETY: the table was sized from the same list.
            unsafe { table.add(index).write(entry) };
        }
    }

    /// The library of this name, ours or NVIDIA's, if one is in the process.
    fn loaded(&self) -> Option<Opened> {
        // SAFETY: with RTLD_NOLOAD nothing is loaded, so no constructor runs.
        unsafe { Opened::open(Some(self.soname), RTLD_NOW | libc::RTLD_NOLOAD) }.ok()
    }

    /// Loads the library for good.
    fn load(&self) -> Result<(), InstallError> {
        let failed = |cause: &dyn std::fmt::Display| InstallError::Load(format!("{}: {cause}", self.soname));
        let path = memory_file(self.image).map_err(|error| failed(&error))?;
        // SAFETY: the library is ours, and its constructor at most fills its table.
        let library = unsafe { Opened::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }.map_err(|error| failed(&error))?;
        // SAFETY: the template defines this function with this type, and nobody has seen the library yet.
        unsafe {
            let table = library.get::<extern "C" fn() -> *mut *const ()>(b"kernelproof_forward_table");
            self.fill(table.map_err(|error| failed(&error))?());
        }
        std::mem::forget(library);
        Ok(())
    }
}

/// Puts our libraries in the place of NVIDIA's. A runtime or cuBLAS that the program has already loaded stays, and
/// is reported as unsupported if it is used.
pub(crate) fn load_all() -> Result<(), InstallError> {
    if LIBRARIES.iter().any(|library| library.soname.starts_with("libcuda.") && library.loaded().is_some()) {
        return Err(InstallError::AlreadyLoaded);
    }
    LIBRARIES.iter().filter(|library| library.loaded().is_none()).try_for_each(Library::load)
}

/// The path of a new file in memory. It stays open, since the loader would take a reused path for the same library.
fn memory_file(contents: &[u8]) -> io::Result<String> {
    let mut file = File::from(memfd_create("kernelproof-forward", MemfdFlags::CLOEXEC)?);
    file.write_all(contents)?;
    Ok(format!("/proc/self/fd/{}", file.into_raw_fd()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_point_is_exported() {
        let exports =
            Vec::from_iter([DRIVER, RUNTIME, CUBLAS, CUBLAS_LT].into_iter().flat_map(|list| list.0.split_whitespace()));
        let names = driver::targets().into_iter().map(|target| target.name);
        let unversioned = |name: &'static str| name.rsplit_once("__").filter(|n| !n.0.is_empty()).map_or(name, |n| n.0);
        assert_eq!(Vec::from_iter(names.filter(|name| !exports.contains(&unversioned(name)))), [""; 0]);
    }
}
