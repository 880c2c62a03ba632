//! One build of a launcher. nvcc hands its arguments to a shell, so the user's paths reach it as links with plain names.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use kernelproof_vgpu::image;

use super::nvcc::Nvcc;
use super::{Entries, Library};
use crate::base::files::{self, shown};
use crate::base::flags::{self, INCLUDE, LIBRARY_FOLDER, PRE_INCLUDE};
use crate::case::Source;
use crate::compile::inputs::Trace;
use crate::compile::log::users_part;
use crate::compile::{Defines, Program, cache, signature};

const ENTRY: &str = include_str!("entry.cuh");

pub struct Build<'a> {
    pub nvcc: &'a Nvcc,
    pub source: &'a Source,
    pub defines: Defines,
    /// The flags for nvcc, normalised.
    pub options: &'a [String],
    pub entries: Entries,
}

impl Build<'_> {
    pub fn cached(&self) -> Result<Program> {
        let Build { nvcc, source, defines, options, entries } = self;
        let text = files::read_text(&source.path, 64 << 20)?;
        let callees: Vec<_> = entries.iter().map(|(callee, (is_kernel, _))| (callee, is_kernel)).collect();
        let request = (signature::TEMPLATES, ENTRY, nvcc, &source.path, text, options, defines, callees);
        cache::cached(request, |folder, trace| self.compile(folder, trace))
    }

    /// Text that defines the case's macros and then includes one of the user's sources.
    fn including(&self, path: &Path) -> Result<String> {
        let name = path.to_str().filter(|path| !path.contains(['"', '\n', '\\']));
        let name = name.with_context(|| format!("{}: C++ cannot include a file of this name", shown(path)))?;
        let defines: String = self.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
        Ok(format!("{defines}#include \"{name}\"\n"))
    }

    /// The case's source between our templates and one entry for each callee.
    fn text(&self) -> Result<String> {
        let mut text = format!("{}{ENTRY}", signature::TEMPLATES);
        text += &(self.including(&self.source.path)? + "#include <stdint.h>\n");
        for (position, (callee, (is_kernel, place))) in self.entries.iter().enumerate() {
            let (params, arguments) =
                ("[](auto&&... kernelproof_a)", "(static_cast<decltype(kernelproof_a)>(kernelproof_a)...)");
            let (geometry, probe) = match is_kernel {
                true => ("<<<1, 1>>>", "nullptr".to_owned()),
                false => ("", format!("{params} -> decltype((void){callee}{arguments}) {{}}")),
            };
            text += &format!(
                "{}KERNELPROOF_EXPORT kernelproof_entry kernelproof_entry_{position}() {{ \
                 return kernelproof_describe(&{callee}, {params} {{ return {callee}{geometry}{arguments}; }}, {probe}); }}\n",
                signature::line_directive(place)
            );
        }
        Ok(text)
    }

    /// An option with its path replaced by one in `folder` that starts with `name`. Also gives what `name` stands for.
    fn renamed<'o>(&self, option: &'o str, name: &str, folder: &Path) -> Result<(String, Option<&'o Path>)> {
        let named = flags::path(option).map(|(flag, path)| (flag, Path::new(path)));
        let Some((flag, path)) = named.filter(|(_, path)| path.is_absolute()) else { return Ok((option.into(), None)) };
        let (end, parent) = (path.extension().unwrap_or_default().to_string_lossy(), path.parent().unwrap_or(path));
        match (flag, &*end) {
            (INCLUDE | LIBRARY_FOLDER, _) => {
                files::link(path, &folder.join(name)).map(|()| (format!("{flag}{name}"), Some(path)))
            }
            (PRE_INCLUDE, _) | ("", "a" | "o") => {
                let file = path.file_name().unwrap_or_default().display();
                files::link(parent, &folder.join(name)).map(|()| (format!("{flag}{name}/{file}"), Some(parent)))
            }
            ("", "cu" | "cpp" | "cc" | "cxx" | "c") => {
                let unit = format!("{name}.{end}");
                files::replace(&folder.join(&unit), self.including(path)?).map(|()| (unit, None))
            }
            // A shared library is loaded by the path that it was linked by.
            _ => Ok((option.into(), None)),
        }
    }

    fn compile(&self, folder: &Path, trace: &mut Trace) -> Result<Program> {
        files::replace(&folder.join("kernelproof_unit.cu"), self.text()?)?;
        files::link(&self.nvcc.runtime, &folder.join("libcudart.so"))?;
        let ours = "kernelproof_unit.cu -L. -lcudart -Xptxas -v -Xcompiler -fvisibility=hidden \
                    -Xlinker -z,lazy,--wrap=exit,--wrap=_exit,--wrap=abort,--wrap=__assert_fail";
        let (mut arguments, mut links) = (Vec::from_iter(ours.split_whitespace().map(str::to_owned)), Vec::new());
        for (position, option) in self.options.iter().enumerate() {
            let name = format!("option_{position}_path");
            let (argument, target) = self.renamed(option, &name, folder)?;
            arguments.push(argument);
            links.extend(target.map(|target| (name, shown(target))));
        }
        let (log, scratch) = self.nvcc.build_library(folder, &arguments, trace).map_err(|error| {
            let log = links.iter().fold(users_part(&error.to_string()), |log, (name, to)| log.replace(name, to));
            anyhow!("cannot compile {} with nvcc {}:\n{log}", shown(&self.source.path), self.nvcc.version)
        })?;

        let library = fs::read(scratch.path().join("library.so")).context("nvcc made no library")?;
        let fatbin = fs::read(scratch.path().join("kernelproof_unit.fatbin")).context("nvcc made no fatbin")?;
        let newest = image::contents(&fatbin)?.into_iter().filter_map(|code| Some((code.arch, code.ptx?))).max();
        let ptx = newest.map(|(_, text)| text).unwrap_or_default();
        let outputs = [("launcher.so", &library[..]), ("image.fatbin", &fatbin), ("image.ptx", ptx.as_bytes())];
        let [Some(path), Some(image), ptx] = cache::store(outputs, trace)? else { bail!("nvcc made an empty file") };
        let (hash, entries) = (cache::hash(&library), self.entries.keys().cloned().collect());
        let is_relocatable = flags::has(self.options, &["-rdc=true"]);
        let library = Some(Library { path, runtime: self.nvcc.runtime.clone(), is_relocatable, entries });
        Ok(Program { hash, image, ptx, library, log, ..Program::default() })
    }
}
