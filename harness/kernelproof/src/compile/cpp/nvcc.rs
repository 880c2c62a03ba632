//! Finds nvcc, or installs NVIDIA's wheels, and runs it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::compile::toolkit::{Compiler, install_wheels, installed_roots, wheel_folder};

/// Earlier versions' wheels have no nvcc.
const WHEELS: [&str; 5] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
];
const OLDEST_ARCH_OF_13: u32 = 75;

#[derive(Clone, Debug)]
pub struct Nvcc {
    program: PathBuf,
    /// Such as `13.0.88`.
    pub version: String,
    /// The shared CUDA runtime, by the name that it has for the loader.
    pub runtime: PathBuf,
    /// The folder of the runtime's headers.
    pub include: PathBuf,
}

impl Nvcc {
    /// The one that builds for `arch`, installed now if need be.
    pub fn find(compiler: &Compiler, arch: u32) -> Result<Nvcc> {
        if let Compiler::Folder(folder) = compiler {
            return Nvcc::under(folder).with_context(|| format!("no nvcc with a runtime under {}", folder.display()));
        }
        let fits = |version: &str| match compiler {
            Compiler::Major(major) => version.starts_with(major),
            _ => arch >= OLDEST_ARCH_OF_13 || !version.starts_with("13"),
        };
        let roots = installed_roots().into_iter().chain([wheel_folder(&WHEELS)]);
        if let Some(nvcc) = roots.filter_map(|root| Nvcc::under(&root)).find(|nvcc| fits(&nvcc.version)) {
            return Ok(nvcc);
        }
        ensure!(
            fits("13"),
            "C++ for sm_{arch} with `--compiler {compiler}` needs an nvcc before 13, which NVIDIA's wheels lack; \
             set CUDA_HOME to such a toolkit"
        );
        let folder = install_wheels(&WHEELS)?;
        Nvcc::under(&folder).with_context(|| format!("{} holds no nvcc; delete it and try again", folder.display()))
    }

    fn under(root: &Path) -> Option<Nvcc> {
        let root = root.canonicalize().ok()?;
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        // Wheels keep a toolkit in `nvidia/cu13`, and conda a part of it in `targets/*`.
        let parts: Vec<_> = [root.clone()]
            .into_iter()
            .chain(entries(root.join("nvidia")))
            .chain(entries(root.join("targets")))
            .collect();
        let holding = |file: &str| parts.iter().map(|part| part.join(file)).find(|path| path.exists());
        let program = holding("bin/nvcc")?;
        let include = holding("include/cuda_runtime_api.h")?.canonicalize().ok()?.parent()?.to_owned();

        let system = format!("lib/{}-linux-gnu", env::consts::ARCH);
        let libraries = parts.iter().flat_map(|part| ["lib64", "lib", &system].map(|lib| part.join(lib)));
        let is_runtime =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libcudart.so."));
        let runtime =
            libraries.flat_map(entries).filter(is_runtime).min_by_key(|path| path.file_name().map(|n| n.len()))?;

        let banner = String::from_utf8(Command::new(&program).arg("--version").output().ok()?.stdout).ok()?;
        let version = banner.split_once(", V")?.1.split_whitespace().next()?.to_owned();
        Some(Nvcc { program, version, runtime, include })
    }

    /// Runs it in `folder`, and gives what it said: as an error, if it failed.
    ///
    /// nvcc hands its arguments to a shell, so callers name files relative to `folder`, by names of their own.
    pub fn run(&self, folder: &Path, arguments: &[String]) -> Result<String> {
        let output = Command::new(&self.program).current_dir(folder).args(arguments).output();
        let output = output.with_context(|| format!("cannot run {}", self.program.display()))?;
        let log = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).trim().to_owned();
        match output.status.success() {
            true => Ok(log),
            false if log.contains("host compiler properties") => {
                bail!("{log}\nnvcc needs a C++ compiler for the host: install g++, or name one in NVCC_CCBIN")
            }
            false => bail!("{log}"),
        }
    }
}
