//! Finds nvcc, and runs it while watching what it and the host's compiler and linker read.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use regex::Regex;
use tempfile::{NamedTempFile, TempDir};

use crate::base::files;
use crate::base::flags::{self, HOST_COMPILER};
use crate::compile::inputs::{Stamp, Trace};
use crate::compile::toolkit::{Compiler, Layout, installed_roots, newest_for_driver, parse_version};
use crate::compile::wheels::{self, Wheels};

const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];

#[derive(Clone, Debug)]
pub struct Nvcc {
    /// The toolkit's folder.
    pub root: PathBuf,
    pub program: PathBuf,
    /// Such as `13.0.88`.
    pub version: String,
    /// The shared CUDA runtime, under its SONAME.
    pub runtime: PathBuf,
    /// The folder of the runtime's headers.
    pub include: PathBuf,
    wheels: Option<&'static Wheels>,
}

impl Nvcc {
    /// The nvcc that builds for `arch`, installed now if need be.
    pub fn find(compiler: &Compiler, arch: u32, is_virtual: bool) -> Result<Nvcc> {
        if let Compiler::Folder(folder) = compiler {
            return Nvcc::under(folder).with_context(|| format!("no nvcc with a runtime under {}", folder.display()));
        }
        let installed = Vec::from_iter(installed_roots().into_iter().filter_map(|root| Nvcc::under(&root)));
        // The virtual GPU shares the real one's compiler where there is one, but runs what any version builds.
        for newest in [newest_for_driver()].into_iter().chain(is_virtual.then_some(i32::MAX)) {
            let accepts = |version: &str| compiler.accepts(parse_version(version), arch, newest);
            if let Some(nvcc) = installed.iter().find(|nvcc| accepts(&nvcc.version)) {
                return Ok(nvcc.clone());
            }
            if accepts(wheels::NVCC.version) {
                return Ok(Nvcc { wheels: Some(&wheels::NVCC), ..wheels::NVCC.find_or_install(Nvcc::under)? });
            }
        }
        let cause = match compiler {
            Compiler::Auto if compiler.accepts(13000, arch, i32::MAX) => "this machine's driver".to_owned(),
            _ => format!("sm_{arch} with `--compiler {compiler}`"),
        };
        bail!("C++ for {cause} needs an nvcc before 13, which NVIDIA's wheels lack; set CUDA_HOME to such a toolkit")
    }

    /// The toolkit on this machine that builds for `arch`, or else the folder that NVIDIA's wheels will be in.
    pub fn preferred_root(arch: u32) -> PathBuf {
        let mut installed = installed_roots().into_iter().filter_map(|root| Nvcc::under(&root));
        let found = installed.find(|nvcc| Compiler::Auto.accepts(parse_version(&nvcc.version), arch, i32::MAX));
        found.map(|nvcc| nvcc.root).filter(|root| !Nvcc::is_of_wheels(root)).unwrap_or_else(|| wheels::NVCC.folder())
    }

    pub fn is_of_wheels(root: &Path) -> bool {
        files::resolve(root).ok() == files::resolve(&wheels::NVCC.folder()).ok()
    }

    /// The nvcc under a [`Nvcc::preferred_root`], installed now if need be.
    pub fn open(root: &Path) -> Result<Nvcc> {
        if Nvcc::is_of_wheels(root) {
            wheels::NVCC.install()?;
        }
        Nvcc::under(root).with_context(|| format!("no nvcc with a runtime under {}", root.display()))
    }

    fn under(root: &Path) -> Option<Nvcc> {
        let layout = Layout::of(root)?;
        let (program, runtime) = (layout.existing("bin/nvcc").next()?, layout.library("libcudart.so.")?);
        let include = layout.existing("include/cuda_runtime_api.h").next()?.canonicalize().ok()?.parent()?.to_owned();
        let banner = String::from_utf8(Command::new(&program).arg("--version").output().ok()?.stdout).ok()?;
        let version = banner.split_once(", V")?.1.split_whitespace().next()?.to_owned();
        Some(Nvcc { root: root.canonicalize().ok()?, program, version, runtime, include, wheels: None })
    }

    /// Builds a shared library in `folder`. Gives nvcc's log and a temporary folder that holds `library.so` and the
    /// intermediate files. If nvcc fails, the error is its log.
    ///
    /// nvcc hands its arguments to a shell, so callers name files relative to `folder`, by plain names of their own.
    pub fn build_library(&self, folder: &Path, arguments: &[String], trace: &mut Trace) -> Result<(String, TempDir)> {
        self.wheels.map(Wheels::install).transpose()?;
        let (scratch, log) = (TempDir::with_prefix_in("scratch", folder)?, NamedTempFile::new()?);
        let name = scratch.path().file_name().unwrap_or_default().display().to_string();
        let command = |output: &str, is_relocatable: bool| {
            let mut nvcc = Command::new(&self.program);
            // A hit in ccache would hide what the compiler reads.
            nvcc.current_dir(folder).env("TMPDIR", &name).env("CCACHE_DISABLE", "1");
            // nvcc links device code only if it links a runtime too. Other code has no need of that step, which is slow.
            nvcc.args(
                if is_relocatable { "-cudart shared -cudadevrt none" } else { "-cudart none --no-device-link" }
                    .split(' '),
            );
            nvcc.args("-shared -Xcompiler -fPIC -o".split(' '));
            nvcc.arg(format!("{name}/{output}"));
            nvcc
        };

        // Of the user's flags, only the choice of the host's compiler applies to the tracer.
        fs::write(scratch.path().join("trace.c"), include_str!("trace.c"))?;
        let [before, after] = FLAG_VARIABLES.map(|name| env::var(name).ok().and_then(|words| shlex::split(&words)));
        let all =
            flags::normalised(&[&before.unwrap_or_default(), arguments, &after.unwrap_or_default()].concat(), folder);
        let mut tracer = command("trace.so", false);
        tracer
            .args([&format!("{name}/trace.c"), "-ldl"])
            .args(all.iter().rfind(|flag| flag.starts_with(HOST_COMPILER)));
        run(FLAG_VARIABLES.iter().fold(&mut tracer, Command::env_remove))?;

        let preload = format!("{} {name}/trace.so", env::var("LD_PRELOAD").unwrap_or_default());
        let mut nvcc = command("library.so", flags::has(&all, &["-rdc=true"]));
        nvcc.args(["--keep", "--keep-dir", &name]).args(arguments);
        let said = run(nvcc.env("LD_PRELOAD", preload).env("KERNELPROOF_TRACE", log.path()))?;
        read_trace(&fs::read(log.path())?, folder, trace).context("the log of what nvcc read is damaged")?;
        Ok((said, scratch))
    }
}

fn run(nvcc: &mut Command) -> Result<String> {
    let output = nvcc.output().with_context(|| format!("cannot run {}", nvcc.get_program().display()))?;
    let log = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).trim().to_owned();
    match output.status.success() {
        true => Ok(log),
        false if log.contains("host compiler properties") => {
            bail!("{log}\nnvcc needs a C++ compiler for the host: install g++, or name one in NVCC_CCBIN")
        }
        false => bail!("{log}"),
    }
}

/// Adds the records that `trace.c` wrote during a build in `folder`.
fn read_trace(log: &[u8], folder: &Path, trace: &mut Trace) -> Option<()> {
    let (real_folder, mut small_files) = (folder.canonicalize().ok()?, BTreeSet::new());
    for record in log.split(|&byte| byte == 0).filter(|record| !record.is_empty()) {
        let mut fields = record.splitn(7, |&byte| byte == b' ');
        let kind = fields.next()?;
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
        let (inode, size, modified, changed, time) = (number()?, number()?, number()?, number()?, number()?);
        let name = OsStr::from_bytes(fields.next()?);
        let stamp = match kind {
            b"variable" => {
                trace.variables.insert(name.to_string_lossy().into_owned());
                continue;
            }
            b"absent" => Stamp::Absent,
            b"folder" => Stamp::Folder,
            _ => Stamp::File { inode, size, modified, changed },
        };
        // The build's folder holds only what we and nvcc generate, apart from the links that lead to the user's files.
        let path = real_folder.join(name);
        let inside = path.strip_prefix(&real_folder).ok().map(|rest| rest.iter().next().unwrap_or_default());
        if inside.is_none_or(|first| first == ".." || folder.join(first).is_symlink()) {
            small_files.extend(matches!(stamp, Stamp::File { size: ..65536, .. }).then(|| path.clone()));
            trace.add_lookup(path, stamp, time);
        }
    }
    // Shells and the loader read the environment without calling `getenv`, and some compilers are wrapper scripts.
    let expansion = Regex::new(r"(?-u)\$\{?(\w+)").ok()?;
    let scripts = small_files.iter().filter(|path| path.is_file()).filter_map(|path| fs::read_to_string(path).ok());
    for script in scripts.filter(|text| text.starts_with("#!")) {
        trace.variables.extend(expansion.captures_iter(&script).map(|found| found[1].to_owned()));
    }
    trace.variables.extend(["PATH", "LD_LIBRARY_PATH", "LD_PRELOAD"].map(str::to_owned));
    // Only the preprocessor reads the first of these, and only the linker reads the second.
    ["cuda_runtime_api.h", "libc.so"].iter().for_each(|name| trace.require(name));
    Some(())
}
