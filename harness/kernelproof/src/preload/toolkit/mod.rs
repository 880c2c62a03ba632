//! The folder that a command's builds take for the CUDA toolkit.
//!
//! It wraps the toolkit on this machine, or else NVIDIA's wheels, and is made of links to those and of these files:
//!
//! | file | job |
//! |---|---|
//! | `bin/nvcc` | Runs nvcc through [`compile`], which adds PTX and line information. |
//! | `host/c++` and others | Do the same for the host's compiler, in the commands that name this folder. |
//! | `lib64/libcudart_static.a` | A linker script that links the shared runtime. |
//!
//! Its path depends only on the wrapped toolkit, since build systems record it. Wheels are installed when a build first
//! needs them, so a command that builds nothing waits for nothing.

mod compiler;
mod flags;
mod libraries;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use compiler::compile;

use super::{DEFAULT_ARCH, append, paths, prepend};
use crate::base::files::{self, cache_folder};
use crate::base::text::join;
use crate::compile::{Layout, Nvcc, WRAPPED_LINK, hash, write_if_different};

/// These tell the scripts which kernelproof is running the command, and the architectures of its devices.
pub(super) const PROGRAM_VARIABLE: &str = "KERNELPROOF_EXEC_PROGRAM";
const ARCHS_VARIABLE: &str = "KERNELPROOF_EXEC_ARCHS";

const HOST_COMPILERS: [&str; 6] = ["cc", "c++", "gcc", "g++", "clang", "clang++"];
/// A toolkit may share its `bin` with Python and the rest of a system, which must keep their places on the `PATH`.
const TOOLS: &str = "__nvcc_device_query bin2c crt cu++filt cudafe++ cuobjdump fatbinary nvdisasm nvlink nvprune ptxas";

/// nvcc reads this beside the name that it was started under, and so takes this folder for its own.
const PROFILE: &str = r#"TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"#;

pub struct Toolkit {
    /// A plain path, which scripts and flags hold with no quotes.
    folder: PathBuf,
    wrapped: PathBuf,
}

impl Toolkit {
    /// Writes the part of the folder that needs no download. `program` is a plain path to this executable.
    pub fn prepare(program: &Path, archs: &[u32]) -> Result<Toolkit> {
        let wrapped = Nvcc::preferred_root(archs.iter().copied().max().unwrap_or(DEFAULT_ARCH));
        let name = format!("cuda-{}", hash(wrapped.as_os_str().as_encoded_bytes()));
        let folder = cache_folder().join("exec").join(name);
        files::link(&wrapped, &folder.join(WRAPPED_LINK))?;
        let toolkit = Toolkit { folder: paths::plain(&folder)?, wrapped };
        toolkit.write_scripts(program)?;

        let driver = kernelproof_vgpu::libraries().find(|(name, _)| *name == "libcuda.so.1");
        write_if_different(&folder.join("lib64/libcuda.so.1"), driver.context("there is no libcuda.so.1")?.1)?;
        files::link("libcuda.so.1".as_ref(), &folder.join("lib64/libcuda.so"))?;
        files::link("../libcuda.so.1".as_ref(), &folder.join("lib64/stubs/libcuda.so"))?;
        if !Nvcc::is_of_wheels(&toolkit.wrapped) {
            toolkit.complete()?;
        }
        Ok(toolkit)
    }

    fn open(folder: PathBuf) -> Result<Toolkit> {
        let wrapped = fs::read_link(folder.join(WRAPPED_LINK));
        Ok(Toolkit { wrapped: wrapped.with_context(|| format!("{} is damaged; remove it", folder.display()))?, folder })
    }

    /// Supplies NVRTC now, for a command that opens it at run time, and so has no build that asks for it.
    pub fn supply_nvrtc(&self) -> Result<()> {
        let mut absent = libraries::absent(self).into_iter().filter(|library| library.prefix == "nvrtc");
        absent.try_for_each(|library| libraries::supply(library, self, &[]))?;
        libraries::announce(self)
    }

    /// Where the toolkit's headers really lie.
    pub fn folders(&self) -> Vec<PathBuf> {
        let folders = [self.wrapped.join("include"), self.wrapped.join("targets"), cache_folder().join("compilers")];
        let resolved = folders.iter().chain([&self.folder]).filter_map(|folder| files::resolve(folder).ok());
        resolved.collect()
    }

    /// Sets the variables by which a command's builds find the toolkit.
    pub fn offer_to(&self, command: &mut Command, program: &Path, archs: &[u32]) {
        command.env(PROGRAM_VARIABLE, program).env(ARCHS_VARIABLE, join(archs, ","));
        command.env("CUDA_HOME", &self.folder).env("CUDA_PATH", &self.folder);
        // These would lead CMake past the `PATH` to the wrapped toolkit.
        command.env_remove("CUDACXX").env_remove("CUDAToolkit_ROOT");
        prepend(command, "PATH", self.folder.join("host"));
        prepend(command, "PATH", self.folder.join("bin"));
        append(command, "LD_LIBRARY_PATH", self.folder.join("lib64"));
        // A machine with a GPU has `libcuda.so` where the linker looks anyway.
        append(command, "LIBRARY_PATH", self.folder.join("lib64/stubs"));
    }

    fn write_scripts(&self, program: &Path) -> Result<()> {
        let (folder, program) = (self.folder.display(), program.display());
        // The default lets a build folder that was made under `exec` be rebuilt outside it.
        let compile = format!(r#"exec "${{{PROGRAM_VARIABLE}:-{program}}}" compile {folder} "${{0##*/}}" -- "$@""#);
        let leave_path = format!(
            r#"rest=$PATH:
case $rest in *{folder}/host:*) rest=${{rest%%{folder}/host:*}}${{rest#*{folder}/host:}} ;; esac
PATH=${{rest%:}}"#
        );
        self.write_script("bin/nvcc", &format!("{leave_path}\n{compile}"))?;
        let host = format!("{leave_path}\ncase $* in *{folder}/*) {compile} ;; esac\nexec \"${{0##*/}}\" \"$@\"");
        let is_installed =
            |name: &&str| which::which_all(name).into_iter().flatten().any(|found| !found.starts_with(&self.folder));
        HOST_COMPILERS
            .into_iter()
            .filter(is_installed)
            .try_for_each(|name| self.write_script(&format!("host/{name}"), &host))
    }

    fn write_script(&self, name: &str, body: &str) -> Result<()> {
        let path = self.folder.join(name);
        write_if_different(&path, format!("#!/bin/sh\n{body}\n").as_bytes())?;
        if fs::metadata(&path)?.permissions().mode() & 0o100 == 0 {
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn is_complete(&self) -> bool {
        ["bin/nvcc.profile", "include/cuda_runtime.h"].iter().all(|name| self.folder.join(name).exists())
    }

    /// Links the wrapped toolkit's tools, headers and libraries into the folder, and installs the wheels if need be.
    fn complete(&self) -> Result<Nvcc> {
        let nvcc = Nvcc::open(&self.wrapped)?;
        let layout = Layout::of(&nvcc.root).context("the toolkit is gone")?;
        let tools = TOOLS.split(' ').map(|tool| format!("bin/{tool}"));
        for name in tools.chain(["nvvm", "extras", "version.json"].map(str::to_owned)) {
            layout.existing(&name).take(1).try_for_each(|part| files::link(&part, &self.folder.join(&name)))?;
        }
        files::link_entries(&nvcc.include, &self.folder.join("include"), |_| true)?;
        // A toolkit may share this folder too with the rest of a system.
        let is_wanted = |name: &str| {
            let is_ours = name.starts_with("libcuda.so") || name == "libcudart_static.a";
            !is_ours && ["libcu", "libnv", "libnpp", "cmake"].iter().any(|prefix| name.starts_with(prefix))
        };
        files::link_entries(nvcc.runtime.parent().unwrap_or(&nvcc.root), &self.folder.join("lib64"), is_wanted)?;
        files::link(&nvcc.runtime, &self.folder.join("lib64/libcudart.so"))?;
        self.redirect_linker("libcudart_static.a", "libcudart.so")?;
        libraries::announce(self)?;
        write_if_different(&self.folder.join("bin/nvcc.profile"), PROFILE.as_bytes())?;
        Ok(nvcc)
    }

    /// Makes the linker take one file of `lib64` in place of another.
    fn redirect_linker(&self, from: &str, to: &str) -> Result<()> {
        let libraries = self.folder.join("lib64");
        write_if_different(&libraries.join(from), format!("INPUT({})\n", libraries.join(to).display()).as_bytes())
    }
}
