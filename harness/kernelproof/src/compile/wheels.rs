//! NVIDIA's wheels, which are installed into the user's cache where the machine has no suitable toolkit.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::base::files::{self, cache_folder};

#[derive(Debug)]
pub struct Wheels {
    pub version: &'static str,
    /// The requirements for pip, with spaces between them.
    pins: &'static str,
}

pub const NVRTC_13: &str =
    "nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-cccl==13.0.85 nvidia-cuda-crt==13.0.88";

/// NVRTC and its headers, newest first.
pub static NVRTC: [Wheels; 3] = [
    Wheels { version: "13.0", pins: NVRTC_13 },
    Wheels {
        version: "12.9",
        pins: "nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-cccl-cu12==12.9.27 \
               nvidia-cuda-nvcc-cu12==12.9.86",
    },
    Wheels {
        version: "11.8",
        pins: "nvidia-cuda-nvrtc-cu11==11.8.89 nvidia-cuda-runtime-cu11==11.8.89 nvidia-cuda-cccl-cu11==11.8.89 \
               nvidia-cuda-nvcc-cu11==11.8.89",
    },
];

/// The wheels of earlier versions have ptxas, but no nvcc.
pub static NVCC: Wheels = Wheels {
    version: "13.0",
    pins: "nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-cuda-runtime==13.0.96 \
           nvidia-cuda-cccl==13.0.85",
};

/// The wheels that have ptxas, newest first.
pub fn with_ptxas() -> impl Iterator<Item = &'static Wheels> {
    [&NVCC].into_iter().chain(&NVRTC).filter(|wheels| wheels.pins.contains("nvidia-cuda-nvcc"))
}

impl Wheels {
    pub const fn new(version: &'static str, pins: &'static str) -> Wheels {
        Wheels { version, pins }
    }

    fn name(&self) -> &str {
        self.pins.split(' ').next().unwrap_or_default()
    }

    pub fn folder(&self) -> PathBuf {
        cache_folder().join("compilers").join(self.name().replace("==", "-"))
    }

    /// The compiler that `find` sees in the wheels' folder.
    pub fn find_or_install<T>(&self, find: fn(&Path) -> Option<T>) -> Result<T> {
        let folder = self.folder();
        let found = find(&folder).map_or_else(|| self.install().map(|()| find(&folder)), |found| Ok(Some(found)))?;
        found.with_context(|| format!("{} holds no compiler that runs here", folder.display()))
    }

    /// Whether every wheel is there, with each file at the size that its `RECORD` gives. Clusters purge old files.
    fn is_intact(&self) -> bool {
        let folder = self.folder();
        let has_size = |line: &str| match line.split(',').collect::<Vec<_>>()[..] {
            [file, _, size] if file.starts_with("nvidia/") && !size.is_empty() => {
                fs::metadata(folder.join(file)).is_ok_and(|status| status.len().to_string() == size)
            }
            _ => true,
        };
        let records = self.pins.split(' ').map(|pin| pin.replace('-', "_").replace("==", "-") + ".dist-info/RECORD");
        records
            .map(|record| fs::read_to_string(folder.join(record)))
            .all(|text| text.is_ok_and(|text| text.lines().all(has_size)))
    }

    /// Installs the wheels, unless they are there and intact.
    pub fn install(&self) -> Result<()> {
        let (name, folder, compilers) = (self.name(), self.folder(), cache_folder().join("compilers"));
        // Another run may install them while this one waits for the lock.
        let lock = (!self.is_intact()).then(|| files::lock(&compilers.join("lock"))).transpose()?;
        if lock.is_none() || self.is_intact() {
            return Ok(());
        }
        ensure!(
            !files::flag("KERNELPROOF_NO_INSTALL"),
            "no suitable CUDA compiler was found, and KERNELPROOF_NO_INSTALL forbids installing {name}; \
             set CUDA_HOME to a toolkit"
        );
        eprintln!(
            "kernelproof: installing {name} and its headers into {}, once (KERNELPROOF_NO_INSTALL=1 forbids this)",
            folder.display()
        );
        let scratch = tempfile::tempdir_in(&compilers)?;
        let mut pip = pip_install(&scratch.path().join("venv"))
            .context("installing the compiler needs pip, uv or Python's venv module; or set CUDA_HOME to a toolkit")?;
        // These settings of the user's would refuse `--target`, or send the files elsewhere.
        pip.env("PIP_USER", "0").env("PIP_REQUIRE_VIRTUALENV", "0").env_remove("PIP_PREFIX").env_remove("PIP_ROOT");
        pip.args(["--quiet", "--no-deps", "--only-binary=:all:", "--target"]).arg(scratch.path().join("new"));
        let output = pip.args(self.pins.split(' ')).output()?;
        ensure!(output.status.success(), "cannot install {name}:\n{}", String::from_utf8_lossy(&output.stderr).trim());
        if folder.exists() {
            fs::rename(&folder, scratch.path().join("damaged"))?;
        }
        Ok(fs::rename(scratch.path().join("new"), &folder)?)
    }
}

/// `pip install`, by the first means that works. The environments that uv makes have no pip, so the choices are any
/// Python on the `PATH` that has one, then uv, and then a new environment at `venv`.
fn pip_install(venv: &Path) -> Option<Command> {
    let command = |program: &Path, words: &str| {
        let mut command = Command::new(program);
        command.args(words.split(' '));
        command
    };
    let works = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    let pythons = which::which_all("python3").into_iter().flatten().map(|python| (python, "-m pip install"));
    let new_environment = std::iter::once_with(|| {
        works(command(Path::new("python3"), "-m venv").arg(venv));
        (venv.join("bin/python3"), "-m pip install")
    });
    let mut installers = pythons.chain([("uv".into(), "pip install")]).chain(new_environment);
    let (program, words) = installers.find(|(program, words)| works(command(program, words).arg("--help")))?;
    Some(command(&program, words))
}
