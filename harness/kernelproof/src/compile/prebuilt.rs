//! Images that were built elsewhere: `.ptx`, `.cubin` and `.fatbin`.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use kernelproof_ptx as ptx;
use kernelproof_vgpu::image;
use object::{Object, ObjectSymbol, SymbolFlags};

use super::inputs::Trace;
use super::mangled::{self, Demangled};
use super::{Kernel, Param, Program, Target, cache};
use crate::base::dtype::DType;
use crate::base::files::shown;
use crate::base::text::{join, unknown};
use crate::example::Step;

/// An error lists an image's kernels only if there are this many at most.
const MAX_LISTED_KERNELS: usize = 20;

pub fn load(path: &Path, steps: &[&Step], target: Target) -> Result<Program> {
    let bytes = std::fs::read(path).with_context(|| shown(path))?;
    let codes = image::contents(&bytes).with_context(|| shown(path))?;
    let texts = codes.iter().filter_map(|code| Some((code.arch, code.ptx.as_deref()?)));
    let text = texts.max_by_key(|(arch, _)| (arch.0 <= target.arch, *arch)).map(|(_, text)| text);
    // Workers load a copy, so that they all run what was hashed even if the user rebuilds the image meanwhile.
    let ptx = text.unwrap_or_default().trim_start_matches('\u{feff}').as_bytes();
    let binary = if image::is_text(&bytes) { &[] } else { &bytes[..] };
    let [ptx, binary] = cache::store([("image.ptx", ptx), ("image.bin", binary)], &mut Trace::default())?;
    let (image, unfit) = (binary.or(ptx.clone()).unwrap_or_default(), target.refusal(&codes));
    let mut program = Program { hash: cache::hash(&bytes), image, ptx, unfit, ..Program::default() };
    let kernels = text.map_or_else(|| kernels_in_cubins(&bytes), kernels_in_ptx).with_context(|| shown(path))?;
    let kernels: Vec<_> = kernels.into_iter().map(demangled).collect();
    for step in steps {
        let kernel = choose(&kernels, step).with_context(|| format!("{}: in {}", step.place, shown(path)))?;
        program.kernels.insert(step.callee.clone(), kernel);
    }
    Ok(program)
}

/// Of the parameters' types, PTX tells only which are floats.
fn kernels_in_ptx(text: &str) -> Result<Vec<Kernel>> {
    let param = |param: &ptx::Variable| match param.ty.as_str() {
        "f32" if param.dims.is_empty() => Param::Scalar(DType::F32),
        "f64" if param.dims.is_empty() => Param::Scalar(DType::F64),
        _ => Param::UNSIZED,
    };
    let entries =
        ptx::parse(text)?.functions.into_iter().filter(|function| function.is_entry && function.body.is_some());
    Ok(entries
        .map(|entry| Kernel { params: Some(entry.params.iter().map(param).collect()), symbol: entry.name })
        .collect())
}

fn kernels_in_cubins(bytes: &[u8]) -> Result<Vec<Kernel>> {
    const STO_CUDA_ENTRY: u8 = 0x10;
    let mut symbols = std::collections::BTreeSet::new();
    for cubin in image::cubins(bytes)? {
        for symbol in object::File::parse(&*cubin)?.symbols().filter(|symbol| symbol.is_definition()) {
            if matches!(symbol.flags(), SymbolFlags::Elf { st_other, .. } if st_other & STO_CUDA_ENTRY != 0) {
                symbols.insert(symbol.name()?.to_owned());
            }
        }
    }
    Ok(symbols.into_iter().map(|symbol| Kernel { symbol, params: None }).collect())
}

/// Gives the kernel's name in C++, and adds the parameter types that its mangled name tells.
fn demangled(kernel: Kernel) -> (String, Kernel) {
    match mangled::demangle(&kernel.symbol) {
        Some(Demangled { name, params }) => {
            let agrees = kernel.params.as_ref().is_none_or(|declared| declared.len() == params.len());
            (name, if agrees { Kernel { params: Some(params), ..kernel } } else { kernel })
        }
        None => (kernel.symbol.clone(), kernel),
    }
}

/// The kernel that a step launches, by its symbol or else by its name and number of parameters.
fn choose(kernels: &[(String, Kernel)], step: &Step) -> Result<Kernel> {
    if let Some((_, kernel)) = kernels.iter().find(|(_, kernel)| kernel.symbol == step.callee) {
        return Ok(kernel.clone());
    }
    let wanted = mangled::comparable(&step.callee);
    let mut alike: Vec<&Kernel> =
        kernels.iter().filter(|(name, _)| mangled::comparable(name) == wanted).map(|(_, kernel)| kernel).collect();
    let takes_these =
        |kernel: &&Kernel| kernel.params.as_ref().is_none_or(|params| params.len() == step.arguments.len());
    if alike.iter().any(takes_these) {
        alike.retain(takes_these);
    }
    match alike[..] {
        [kernel] => Ok(kernel.clone()),
        [] if kernels.is_empty() || kernels.len() > MAX_LISTED_KERNELS => {
            Err(anyhow!(unknown("kernel", &step.callee, kernels.iter().map(|(name, _)| name.as_str()))))
        }
        [] => bail!("unknown kernel `{}`; it has: {}", step.callee, join(kernels.iter().map(|(name, _)| name), ", ")),
        _ => {
            let symbols = join(alike.iter().map(|kernel| &kernel.symbol), ", ");
            bail!("`{}` is overloaded; launch one of its symbols: {symbols}", step.callee)
        }
    }
}
