//! Turns the addresses of a process's native stack into source lines, by the DWARF information of each object.
//!
//! An object is read only once a finding names it, and only if it has line information.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use addr2line::Context;
use addr2line::gimli::{self, Dwarf, DwarfSections, EndianSlice, LittleEndian};
use kernelproof_vgpu::session::protocol::Frame;
use object::{Object, ObjectSection, ReadCache};

use crate::base::finding::SourceLine;

/// A call in one function, which may have been inlined.
#[derive(Clone)]
struct Call {
    function: String,
    line: SourceLine,
}

#[derive(Default)]
pub struct HostLines {
    known: HashMap<Frame, Vec<Call>>,
    /// When each object that has been read was last changed. A command may build `a.out` again and again.
    versions: HashMap<PathBuf, Option<SystemTime>>,
}

impl HostLines {
    /// The lines of a stack, innermost first, without those of the functions that nvcc generates for a launch.
    pub fn of(&mut self, stack: &[Frame]) -> Vec<SourceLine> {
        // Beyond the interpreter lies nothing that Python's own line does not say better.
        let stack = &stack[..stack.iter().position(|frame| is_python(&frame.object)).unwrap_or(stack.len())];
        for frame in stack {
            let version = fs::metadata(&frame.object).and_then(|status| status.modified()).ok();
            if self.versions.insert(frame.object.clone(), version) != Some(version) {
                self.known.retain(|known, _| known.object != frame.object);
            }
            if !self.known.contains_key(frame) {
                let of_object = Vec::from_iter(stack.iter().filter(|other| other.object == frame.object).cloned());
                let mut calls = look_up(&frame.object, &of_object).unwrap_or_default().into_iter();
                self.known.extend(of_object.into_iter().map(|frame| (frame, calls.next().unwrap_or_default())));
            }
        }
        let calls = Vec::from_iter(stack.iter().filter_map(|frame| self.known.get(frame)).flatten());
        // `kernel<<<...>>>()` calls a host function of the kernel's name, whose line is the kernel's definition, and that
        // function calls the stub.
        let after_stubs =
            calls.iter().rposition(|call| call.function.contains("__device_stub_")).map_or(0, |stub| stub + 2);
        calls.into_iter().skip(after_stubs).map(|call| call.line.clone()).collect()
    }
}

fn is_python(object: &Path) -> bool {
    let name = object.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libpython3") || name.starts_with("python3")
}

/// The calls at each of some frames of one object.
fn look_up(object: &Path, frames: &[Frame]) -> Option<Vec<Vec<Call>>> {
    let contents = ReadCache::new(File::open(object).ok()?);
    let elf = object::File::parse(&contents).ok()?;
    elf.section_by_name(".debug_line")?;
    let read = |id: gimli::SectionId| elf.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
    let sections = DwarfSections::load(read).ok()?;
    let dwarf: Dwarf<_> = sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian));
    let context = Context::from_dwarf(dwarf).ok()?;
    let calls_at = |frame: &Frame| {
        let mut inlined = context.find_frames(frame.address).skip_all_loads().ok()?;
        let calls = std::iter::from_fn(|| inlined.next().ok().flatten()).filter_map(|call| {
            let function =
                call.function.as_ref().and_then(|name| name.raw_name().ok()).unwrap_or_default().into_owned();
            let location = call.location?;
            Some(Call { function, line: SourceLine { file: location.file?.to_owned(), line: location.line? } })
        });
        Some(Vec::from_iter(calls))
    };
    Some(frames.iter().map(|frame| calls_at(frame).unwrap_or_default()).collect())
}
