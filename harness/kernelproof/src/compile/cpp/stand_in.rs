//! Builds the stand-in for the CUDA runtime, once for each toolkit. It has the runtime's SONAME, so that the loader
//! gives it to a launcher's library in a worker that has loaded it first.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use object::{Object, ObjectSymbol};
use regex::Regex;

use super::Nvcc;
use crate::base::files::{self, shown};
use crate::base::flags::HOST_COMPILER;
use crate::base::text::join;
use crate::compile::cache;
use crate::compile::inputs::{Stamp, now};

const SOURCE: &str = include_str!("runtime.cpp");

/// Of the launcher's `options`, only the choice of the host's compiler applies.
pub fn build(nvcc: &Nvcc, options: &[String]) -> Result<PathBuf> {
    let host_compiler = options.iter().rfind(|option| option.starts_with(HOST_COMPILER));
    cache::cached((nvcc, SOURCE, host_compiler), |folder, trace| {
        trace.add_lookup(nvcc.runtime.clone(), Stamp::of(&nvcc.runtime), now());
        files::replace(&folder.join("runtime.cpp"), SOURCE)?;
        files::replace(&folder.join("stubs.c"), stubs(nvcc)?)?;
        files::replace(&folder.join("error_names.h"), error_names(nvcc)?)?;
        let soname = nvcc.runtime.file_name().unwrap_or_default().to_string_lossy();
        let linker = format!("-Xlinker=-soname={soname},--default-symver,-Bsymbolic");
        let mut arguments = vec![linker, "runtime.cpp".to_owned(), "stubs.c".to_owned()];
        arguments.extend(host_compiler.cloned());
        let built = nvcc.build_library(folder, &arguments, trace);
        let (_, scratch) = built.context("cannot build the virtual GPU's CUDA runtime")?;
        let [library] = cache::store([(&soname, &fs::read(scratch.path().join("library.so"))?)], trace)?;
        library.context("nvcc made an empty file")
    })
}

/// A weak definition of each function that the real runtime exports.
fn stubs(nvcc: &Nvcc) -> Result<String> {
    let bytes = fs::read(&nvcc.runtime).with_context(|| shown(&nvcc.runtime))?;
    let runtime = object::File::parse(&*bytes).with_context(|| shown(&nvcc.runtime))?;
    let functions = runtime.dynamic_symbols().filter(|symbol| symbol.is_definition());
    let names = functions.filter_map(|symbol| symbol.name().ok());
    let stubs = names.filter(|name| name.trim_start_matches('_').starts_with("cuda")).map(|name| {
        let written = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
        format!("__attribute__((weak)) int {name}(void) {{ return kernelproof_not_modelled(\"{written}\"); }}\n")
    });
    Ok(format!("int kernelproof_not_modelled(const char*);\n{}", join(stubs, "")))
}

fn error_names(nvcc: &Nvcc) -> Result<String> {
    let header = files::read_text(&nvcc.include.join("driver_types.h"), 16 << 20)?;
    let enumerator = Regex::new(r"(?m-u)^\s*(cudaSuccess|cudaError\w+)\s*=\s*\d")?;
    Ok(join(enumerator.captures_iter(&header).map(|found| format!("NAME({})\n", &found[1])), ""))
}
