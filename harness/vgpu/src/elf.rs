//! Reads the parts of a cubin, which is a 64-bit little-endian ELF file.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not PTX, a cubin or a fatbin: {0}")]
pub struct BadImage(pub(crate) String);

pub(crate) fn slice(bytes: &[u8], start: u64, length: u64) -> Result<&[u8], BadImage> {
    let part = bytes.get(start as usize..).and_then(|rest| rest.get(..length as usize));
    part.ok_or_else(|| BadImage("it is cut short".into()))
}

/// A little-endian field of `width` bytes.
pub(crate) fn field(bytes: &[u8], offset: u64, width: u64) -> Result<u64, BadImage> {
    Ok(slice(bytes, offset, width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

pub(crate) struct Section<'a> {
    pub name: Cow<'a, str>,
    pub size: u64,
    /// Empty for a section that takes no room in the file.
    pub contents: &'a [u8],
}

fn string(table: &[u8], offset: u64) -> Cow<'_, str> {
    let rest = table.get(offset as usize..).unwrap_or_default();
    String::from_utf8_lossy(rest.split(|&byte| byte == 0).next().unwrap_or_default())
}

pub(crate) fn sections(elf: &[u8]) -> Result<Vec<Section<'_>>, BadImage> {
    const HEADER_BYTES: usize = size_of::<libc::Elf64_Shdr>();
    let headers = slice(elf, field(elf, 40, 8)?, field(elf, 60, 2)? * HEADER_BYTES as u64)?.chunks(HEADER_BYTES);
    let contents = |header: &[u8]| slice(elf, field(header, 24, 8)?, field(header, 32, 8)?);
    let Some(names) = headers.clone().nth(field(elf, 62, 2)? as usize) else { return Ok(Vec::new()) };
    let names = contents(names)?;
    let section = |header: &[u8]| {
        let (name, size) = (string(names, field(header, 0, 4)?), field(header, 32, 8)?);
        Ok(Section { name, size, contents: contents(header).unwrap_or_default() })
    };
    headers.map(section).collect()
}

pub(crate) fn named<'a>(sections: &[Section<'a>], name: &str) -> Option<&'a [u8]> {
    sections.iter().find(|section| section.name == name).map(|section| section.contents)
}

pub(crate) struct Symbol<'a> {
    pub name: Cow<'a, str>,
    pub is_function: bool,
    /// The index of its section, and its offset there.
    pub place: (u64, u64),
}

pub(crate) fn symbols<'a>(sections: &[Section<'a>]) -> Result<Vec<Symbol<'a>>, BadImage> {
    const STT_FUNC: u64 = 2;
    let [symbols, names] = [".symtab", ".strtab"].map(|name| named(sections, name).unwrap_or_default());
    let symbol = |entry: &[u8]| {
        let (name, place) = (string(names, field(entry, 0, 4)?), (field(entry, 6, 2)?, field(entry, 8, 8)?));
        Ok(Symbol { name, is_function: field(entry, 4, 1)? & 0xf == STT_FUNC, place })
    };
    symbols.chunks(size_of::<libc::Elf64_Sym>()).map(symbol).collect()
}

/// The bytes of each function's stack frame, by [`Symbol::place`], as the unwinding table gives them. Cubins have one
/// from sm_70 on.
pub(crate) fn stack_frames(sections: &[Section], symbols: &[Symbol]) -> FxHashMap<(u64, u64), u32> {
    /// `DW_CFA_def_cfa` of the stack pointer, R1. The frame's size follows.
    const FRAME_IS: [u8; 5] = [0x0c, 0x81, 0x80, 0x80, 0x28];
    let table = named(sections, ".debug_frame").unwrap_or_default();
    // A relocation points at the start address in a function's entry, which follows a 64-bit DWARF header.
    let frame = |relocation: &[u8]| {
        let (at, symbol) = (field(relocation, 0, 8).ok()?, symbols.get(field(relocation, 12, 4).ok()? as usize)?);
        let header = slice(table, at.checked_sub(20)?, 20).ok().filter(|header| header.starts_with(&[0xff; 4]))?;
        let entry = slice(table, at, field(header, 4, 8).ok()?.checked_sub(8)?).ok()?;
        let sizes = (16..entry.len()).filter_map(|start| entry[start..].strip_prefix(&FRAME_IS)).map(leb128);
        Some(((symbol.place.0, symbol.place.1.checked_add(field(entry, 0, 8).ok()?)?), sizes.max()?))
    };
    let relocations = [(".rel.debug_frame", 16), (".rela.debug_frame", 24)];
    let relocations =
        relocations.into_iter().flat_map(|(name, size)| named(sections, name).unwrap_or_default().chunks(size));
    relocations.filter_map(frame).collect()
}

fn leb128(bytes: &[u8]) -> u32 {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0).map_or(0, |last| last + 1);
    bytes[..length].iter().rev().fold(0, |value, byte| value << 7 | u32::from(byte & 0x7f))
}

/// The attributes in a `.nv.info` or `.nv.compat` section, with their values. Each record is a format, an attribute and
/// two bytes, which hold either the value or the length of the value that follows.
pub(crate) fn attributes(mut records: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    const SIZED: u8 = 4;
    std::iter::from_fn(move || {
        let ([format, attribute, short @ ..], rest) = records.split_first_chunk::<4>()?;
        let (long, rest) =
            rest.split_at_checked(if *format == SIZED { u16::from_le_bytes(*short).into() } else { 0 })?;
        records = rest;
        Some((*attribute, if *format == SIZED { long } else { &short[..] }))
    })
}
