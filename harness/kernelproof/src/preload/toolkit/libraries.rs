//! NVIDIA's libraries beside the runtime, for a toolkit that is made of wheels.
//!
//! Together they take over a gigabyte, so each is supplied only when a build lacks it, and from the user's own Python
//! environment if that has it. PyTorch's has those whose headers its extensions include.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::Toolkit;
use crate::compile::{Nvcc, Wheels};
use crate::preload::paths;

/// Where the wheels of CUDA 13 put `include` and `lib`.
const WHEEL_FOLDER: &str = "nvidia/cu13";

pub struct Library {
    /// The names of its headers start with this, and those of its shared objects with `lib` and this.
    prefix: &'static str,
    /// A header by which it is recognised.
    header: &'static str,
    sonames: &'static [&'static str],
    wheels: Wheels,
}

const fn library(
    prefix: &'static str,
    header: &'static str,
    sonames: &'static [&'static str],
    pin: &'static str,
) -> Library {
    Library { prefix, header, sonames, wheels: Wheels::new("13.0", pin) }
}

#[rustfmt::skip]
static LIBRARIES: [Library; 8] = [
    library("cublas", "cublas_v2.h", &["libcublas.so.13", "libcublasLt.so.13"], "nvidia-cublas==13.1.0.3"),
    library("cusparse", "cusparse.h", &["libcusparse.so.12"], "nvidia-cusparse==12.6.3.3"),
    library("cusolver", "cusolverDn.h", &["libcusolver.so.12"], "nvidia-cusolver==12.0.4.66"),
    library("curand", "curand.h", &["libcurand.so.10"], "nvidia-curand==10.4.0.35"),
    library("cufft", "cufft.h", &["libcufft.so.12"], "nvidia-cufft==12.0.0.61"),
    library("nvrtc", "nvrtc.h", &["libnvrtc.so.13"], "nvidia-cuda-nvrtc==13.0.88"),
    library("nvtx3", "nvtx3/nvToolsExt.h", &[], "nvidia-nvtx==13.0.85"),
    library("cuda_profiler_api", "cuda_profiler_api.h", &[], "nvidia-cuda-profiler-api==13.0.85"),
];

/// Gives each library the file that `-l` and CMake look for, which names the shared object that may not be there yet.
pub fn announce(toolkit: &Toolkit) -> Result<()> {
    let mut sonames = LIBRARIES.iter().flat_map(|library| library.sonames);
    sonames.try_for_each(|soname| {
        toolkit.redirect_linker(soname.rsplit_once('.').map_or(soname, |(name, _)| name), soname)
    })
}

/// The libraries that could be supplied, and have not been.
pub fn absent(toolkit: &Toolkit) -> Vec<&'static Library> {
    let can_supply = Nvcc::is_of_wheels(&toolkit.wrapped);
    LIBRARIES.iter().filter(|library| can_supply && !library.is_under(&toolkit.folder, "lib64")).collect()
}

impl Library {
    fn is_under(&self, root: &Path, libraries: &str) -> bool {
        root.join("include").join(self.header).exists()
            && self.sonames.iter().all(|soname| root.join(libraries).join(soname).exists())
    }

    /// Whether a compiler or a linker names one of its files. The words around the name depend on the user's language.
    pub fn is_named_in(&self, complaint: &str) -> bool {
        let words = complaint.split(|c: char| c.is_whitespace() || ":'\"<>".contains(c));
        let is_header = |word: &str| word.starts_with(self.prefix) && (word.ends_with(".h") || word.ends_with(".hpp"));
        words.into_iter().any(|word| is_header(word) || self.sonames.iter().any(|soname| word.ends_with(soname)))
    }

    /// Links its files into the toolkit folder. `arguments` are those of the command that lacked it.
    pub fn supply(&self, toolkit: &Toolkit, arguments: &[OsString]) -> Result<()> {
        let mut roots = python_environments(arguments).into_iter().map(|packages| packages.join(WHEEL_FOLDER));
        let root = match roots.find(|root| self.is_under(root, "lib")) {
            Some(root) => root.canonicalize()?,
            None => self.wheels.install().map(|()| self.wheels.folder().join(WHEEL_FOLDER))?,
        };
        toolkit.link_entries(&root.join("include"), "include", |name| name.starts_with(self.prefix))?;
        toolkit.link_entries(&root.join("lib"), "lib64", |name| {
            name.starts_with(&format!("lib{}", self.prefix)) && name.contains(".so.")
        })?;
        ensure!(self.is_under(&toolkit.folder, "lib64"), "{} does not hold all of {}", root.display(), self.prefix);
        Ok(())
    }
}

/// The folders of packages that a command's flags lead into, as PyTorch's `-I` does, and those of the `PATH`'s Python.
fn python_environments(arguments: &[OsString]) -> Vec<PathBuf> {
    let named = arguments.iter().filter_map(|word| {
        let word = word.to_str()?;
        paths::python_packages(Path::new(&word[word.find('/')?..])).map(Path::to_owned)
    });
    let listing = Command::new("python3").args(["-c", "import sys; print(*sys.path, sep='\\n')"]).output();
    let listing = listing.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    named.chain(listing.lines().map(PathBuf::from)).collect()
}
