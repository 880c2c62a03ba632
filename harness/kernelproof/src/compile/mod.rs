//! A case's source to a [`Program`]: an image for one device, and its kernels' names and parameters.

mod cache;
mod cpp;
mod dependencies;
mod headers;
mod log;
mod mangled;
mod nvrtc;
mod positions;
mod prebuilt;
mod signature;
mod toolkit;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use kernelproof_vgpu::{Arch, image};
use serde::{Deserialize, Serialize};

pub use cache::hash;
pub use cpp::Library;
pub use dependencies::fingerprint;
pub use nvrtc::Unit;
pub use positions::rounding_positions;
pub use signature::Param;
pub use toolkit::{Compiler, Toolkit, installed_roots};

use crate::base::device::DeviceInfo;
use crate::base::files::{cache_folder, shown};
use crate::base::flags;
use crate::base::text::count;
use crate::case::{Launcher, Source};
use crate::example::{Example, Step};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Of the image.
    pub hash: String,
    /// The file that the driver loads.
    pub image: PathBuf,
    /// The PTX that the image was made from, where that is known.
    pub ptx: Option<PathBuf>,
    /// By their names in C++, template arguments included.
    pub kernels: IndexMap<String, Kernel>,
    /// Why the device cannot run it.
    pub unfit: Option<String>,
    /// What the compiler said, ptxas's account of registers and spills included.
    pub log: String,
    /// Where the case has C++ functions. Its kernels are then found through this, and not listed.
    pub library: Option<Library>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    /// `None` if the image does not say; the driver then gives their sizes.
    pub params: Option<Vec<Param>>,
}

/// What a program is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub arch: u32,
    pub driver_version: i32,
    /// The virtual GPU is given PTX, and a real one a cubin.
    pub is_virtual: bool,
}

impl Target {
    pub fn new(device: &DeviceInfo, is_virtual: bool) -> Target {
        Target { arch: device.arch, driver_version: device.driver_version, is_virtual }
    }
}

type Defines = Vec<(String, String)>;

/// The programs of one case. Each is built when an example first needs it.
#[derive(Clone)]
pub struct Builder {
    compiler: Compiler,
    /// Beside the case's own.
    options: Vec<String>,
    /// Whether machine code is made for the virtual GPU too, which proves that ptxas accepts the kernels.
    always_assemble: bool,
    toolkit: OnceLock<Arc<Toolkit>>,
    built: HashMap<(Target, Defines), Vec<Arc<Program>>>,
    pub cpp: cpp::Builds,
}

impl Builder {
    pub fn new(compiler: Compiler, options: Vec<String>, always_assemble: bool) -> Builder {
        Builder {
            compiler,
            options: flags::normalised(&options, Path::new(".")),
            always_assemble,
            toolkit: OnceLock::new(),
            built: HashMap::new(),
            cpp: Default::default(),
        }
    }

    /// Rewrites the flags that it adds to the case's own.
    pub fn map_options(&mut self, rewrite: impl Fn(&str) -> String) {
        self.options.iter_mut().for_each(|option| *option = rewrite(option));
    }

    /// Whether a compiler for an architecture is already on this machine.
    pub fn has_compiler_for(&self, arch: u32) -> bool {
        matches!(self.compiler.present(arch), Ok(Some(_)))
    }

    pub fn programs(&self) -> impl Iterator<Item = &Arc<Program>> {
        self.built.values().flatten()
    }

    /// Such as `NVRTC 13.0`, once something has been built.
    pub fn compiler_used(&self) -> Option<String> {
        self.toolkit.get().map(|toolkit| format!("NVRTC {}", toolkit.version)).or(self.cpp.compiler_used())
    }

    /// Whether a file is the toolkit's or ours, and so not where a user's bug is.
    pub fn is_system_header(&self, file: &Path) -> bool {
        let toolkit = self.toolkit.get().into_iter().flat_map(|toolkit| &toolkit.include);
        toolkit.chain([headers::folder(), &cache_folder().join("compilers")]).any(|folder| file.starts_with(folder))
            || self.cpp.is_system_header(file)
    }

    /// A program with all the kernels that `example` launches; `None` for a case with no source.
    pub fn program(&mut self, example: &Example, target: Target) -> Result<Option<Arc<Program>>> {
        let case = example.case;
        let Some(source) = &case.source else { return Ok(None) };
        let sides = [(Some(&case.launch), &example.launch), (case.reference.as_ref(), &example.reference)];
        let inline = sides.into_iter().filter(|(launcher, _)| matches!(launcher, Some(Launcher::Inline(_))));
        let steps: Vec<&Step> = inline.flat_map(|(_, steps)| steps).collect();

        let key = (target, example.defines()?);
        let serves = |program: &&Arc<Program>| match &program.library {
            Some(library) => library.serves(example),
            None => steps.iter().all(|step| program.kernels.contains_key(&step.callee)),
        };
        let program = match self.built.get(&key).and_then(|programs| programs.iter().find(serves)) {
            Some(program) => program.clone(),
            None => {
                let program = Arc::new(match case.has_cpp() {
                    true => self.cpp.build(example, source, &self.compiler, &self.options, target)?,
                    false => self.build(source, &key.1, &steps, target)?,
                });
                self.built.entry(key).or_default().push(program.clone());
                program
            }
        };
        for step in steps {
            if let Some(params) = program
                .kernels
                .get(&step.callee)
                .and_then(|kernel| kernel.params.as_ref())
                .filter(|p| p.len() != step.arguments.len())
            {
                let (takes, given) = (count(params.len(), "parameter"), step.arguments.len());
                return Err(anyhow!("{}: `{}` takes {takes}, but is given {given}", step.place, step.callee));
            }
        }
        Ok(Some(program))
    }

    fn build(&self, source: &Source, defines: &Defines, steps: &[&Step], target: Target) -> Result<Program> {
        if !source.is_compiled() {
            return prebuilt::load(&source.path, steps, target);
        }
        let mut options = [source.flags(), self.options.clone()].concat();
        options.extend(defines.iter().map(|(name, value)| format!("-D{name}={value}")));
        let mut kernels: Vec<_> = steps.iter().map(|step| (step.callee.clone(), step.place.clone())).collect();
        kernels.sort();
        kernels.dedup_by(|a, b| a.0 == b.0);
        let text = crate::base::files::read_text(&source.path, 64 << 20)?;
        self.compile(Unit { path: source.path.clone(), text, options, kernels }, target)
    }

    pub fn compile(&self, mut unit: Unit, target: Target) -> Result<Program> {
        let toolkit = self.compiler.toolkit(target.arch)?;
        self.toolkit.get_or_init(|| toolkit.clone());
        let asked = flags::values(&unit.options, flags::ARCH).next();
        let (fixed, only_cubin) = (asked.is_some(), asked.is_some_and(|arch| arch.starts_with("sm_")));
        if !fixed {
            let kind = if target.is_virtual && !self.always_assemble { "compute" } else { "sm" };
            unit.options.push(format!("-arch={kind}_{}", target.arch));
        }
        let mut program = nvrtc::build(&toolkit, &unit)?;
        if fixed {
            let bytes = std::fs::read(&program.image).with_context(|| shown(&program.image))?;
            program.unfit = image::serves(&image::contents(&bytes)?, Arch(target.arch), target.driver_version).err();
        }
        if target.is_virtual && !(only_cubin && program.unfit.is_some()) {
            program.image = program.ptx.clone().unwrap_or(program.image);
        }
        Ok(program)
    }
}
