//! Gives the virtual GPU machine code beside the PTX that it runs.
//!
//! So a build that hardware would refuse is refused, and kernels have their real registers, stack and shared memory. An
//! image that has only PTX for the device is assembled by ptxas, as a real driver would assemble it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kernelproof_vgpu::image::{self, Code, Portability};
use kernelproof_vgpu::{Arch, Assembler, AssemblyError};

use super::inputs::{Stamp, Trace, now};
use super::log::users_part;
use super::toolkit::{Layout, installed_roots, newest_for_driver, parse_version};
use super::wheels::{self, Wheels};
use super::{Compiler, Program, cache};
use crate::base::files::shown;

/// Makes a program's image fit for the virtual GPU. `source` is the file that an error names.
pub fn prepare(program: &mut Program, source: &Path, compiler: &Compiler, arch: u32) -> Result<()> {
    if program.library.as_ref().is_some_and(|library| library.is_relocatable) {
        return Ok(());
    }
    let codes = program.codes()?;
    let (Ok(served), Some(ptx)) = (image::serves(&codes, Arch(arch), i32::MAX), &program.ptx) else { return Ok(()) };
    let (text, cubin) = match &served.ptx {
        Some(text) => {
            let install = |wheels: &Wheels| wheels.find_or_install(Ptxas::under).map(Some);
            let Some(ptxas) = Ptxas::find(compiler, served, arch, install)? else { return Ok(()) };
            let cubin = ptxas.assemble(served, arch).with_context(|| format!("cannot build {}", shown(source)))?;
            (text.clone().into_bytes(), cubin)
        }
        // NVRTC gives the PTX and the cubin apart, where a fatbin has both already.
        None if codes.len() == 1 => (fs::read(ptx)?, fs::read(&program.image)?),
        None => return Ok(()),
    };
    let [bundle] = cache::store([("bundle.fatbin", &image::bundle(&text, &cubin)?)], &mut Trace::default())?;
    program.image = bundle.context("the bundle is empty")?;
    Ok(())
}

/// Assembles the PTX that launchers load for themselves. It runs inside an example, and so installs nothing.
pub fn assembler() -> Assembler {
    Arc::new(|text, Arch(arch)| assemble(text, arch, Vec::new))
}

/// The cubin for some PTX, or `None` if no ptxas reads it. Nothing is installed. `others` lists further ptxas programs,
/// such as those that Python packages carry, which are tried if no toolkit will do.
pub fn assemble(text: &str, arch: u32, others: impl Fn() -> Vec<PathBuf>) -> Result<Option<Vec<u8>>, AssemblyError> {
    let assemble = || {
        let code = image::contents(text.as_bytes())?.remove(0);
        let reads_it = |ptxas: &Ptxas| {
            let version = parse_version(&ptxas.version);
            version >= code.oldest_driver && Compiler::Auto.accepts(version, arch, i32::MAX)
        };
        let ptxas = Ptxas::find(&Compiler::Auto, &code, arch, |wheels| Ok(Ptxas::under(&wheels.folder())))?;
        let ptxas = ptxas.or_else(|| others().into_iter().filter_map(Ptxas::at).find(reads_it));
        ptxas.map(|ptxas| ptxas.assemble(&code, arch)).transpose()
    };
    assemble().map_err(|error| error.downcast().unwrap_or_else(|error| AssemblyError::Failed(format!("{error:#}"))))
}

#[derive(Debug)]
struct Ptxas {
    program: PathBuf,
    /// Such as `13.0.88`.
    version: String,
}

impl Ptxas {
    fn under(root: &Path) -> Option<Ptxas> {
        Ptxas::at(Layout::of(root)?.existing("bin/ptxas").next()?)
    }

    fn at(program: PathBuf) -> Option<Ptxas> {
        let banner = String::from_utf8(Command::new(&program).arg("--version").output().ok()?.stdout).ok()?;
        let version = banner.split_once(", V")?.1.split_whitespace().next()?.to_owned();
        Some(Ptxas { program, version })
    }

    /// A ptxas that reads some PTX and builds for `arch`. The chosen compiler's is preferred, but the PTX was made
    /// elsewhere, and may be newer than that.
    fn find(
        compiler: &Compiler,
        code: &Code,
        arch: u32,
        from_wheels: impl Fn(&Wheels) -> Result<Option<Ptxas>>,
    ) -> Result<Option<Ptxas>> {
        let chosen = if let Compiler::Folder(folder) = compiler { Some(folder.clone()) } else { None };
        for (compiler, newest) in [(compiler, newest_for_driver()), (&Compiler::Auto, i32::MAX)] {
            let accepts = |version: &str| {
                let version = parse_version(version);
                version >= code.oldest_driver
                    && [compiler, &Compiler::Auto].iter().all(|c| c.accepts(version, arch, newest))
            };
            let mut installed = chosen.iter().cloned().chain(installed_roots()).filter_map(|root| Ptxas::under(&root));
            if let Some(ptxas) = installed.find(|ptxas| accepts(&ptxas.version)) {
                return Ok(Some(ptxas));
            }
            for wheels in wheels::with_ptxas().filter(|wheels| accepts(wheels.version)) {
                if let Some(ptxas) = from_wheels(wheels)? {
                    return Ok(Some(ptxas));
                }
            }
        }
        Ok(None)
    }

    /// The cubin for some PTX, or [`AssemblyError::Refused`].
    fn assemble(&self, code: &Code, arch: u32) -> Result<Vec<u8>> {
        let text = code.ptx.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        let target = if code.portability == Portability::Forward { Arch(arch).to_string() } else { code.target() };
        let path: PathBuf = cache::cached((self, &target, text), |folder, trace| {
            trace.add_lookup(self.program.clone(), Stamp::of(&self.program), now());
            let scratch = tempfile::tempdir_in(folder)?;
            fs::write(scratch.path().join("image.ptx"), ascii(text))?;
            let mut ptxas = Command::new(&self.program);
            ptxas.current_dir(&scratch).args([&format!("-arch={target}"), "image.ptx", "-o", "image.cubin"]);
            let output = ptxas.output().with_context(|| format!("cannot run {}", self.program.display()))?;
            let log = users_part(&String::from_utf8_lossy(&output.stderr)).replace("image.ptx, ", "");
            if output.status.code().with_context(|| format!("ptxas ended with {}", output.status))? != 0 {
                bail!(AssemblyError::Refused(format!("ptxas {} refuses the PTX for {target}:\n{log}", self.version)));
            }
            let [cubin] = cache::store([("assembled.cubin", &fs::read(scratch.path().join("image.cubin"))?)], trace)?;
            cubin.context("ptxas made an empty file")
        })?;
        Ok(fs::read(path)?)
    }
}

/// ptxas stops at any other character, even in a comment or a path, where it means nothing to the code.
fn ascii(text: &str) -> String {
    text.replace(|character: char| !character.is_ascii(), "?")
}
