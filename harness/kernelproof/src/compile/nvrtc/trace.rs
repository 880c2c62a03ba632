//! Watches which files and environment variables NVRTC asks for, since it cannot list them itself.
//!
//! NVRTC calls libc through its own table of imports. The entries for opening a file point to the functions here
//! instead, which note the path and then call libc. Nothing else in the process is affected.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, ReadCache, SymbolIndex};

use crate::compile::inputs::{Stamp, Trace, now};

thread_local! {
    /// NVRTC reads its sources on the thread that calls it, so builds on other threads do not mix with this one.
    static TRACE: RefCell<Trace> = RefCell::default();
}

/// NVRTC may read a variable only once in a process, so each one that it has ever read counts for every build.
static VARIABLES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Adds to `trace` whatever NVRTC asks for during `compile`.
pub fn watch<T>(trace: &mut Trace, compile: impl FnOnce() -> T) -> T {
    TRACE.set(std::mem::take(trace));
    let result = compile();
    *trace = TRACE.take();
    trace.variables.extend(VARIABLES.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned());
    result
}

/// Defines a replacement for a libc function, which notes its argument `$name` and then makes `$call`.
macro_rules! replacement {
    ($note:ident($name:ident), fn($($parameter:ident: $type:ty),*) -> $result:ty, $call:expr) => {{
        unsafe extern "C" fn replacement($($parameter: $type),*) -> $result {
            // SAFETY: NVRTC calls this as it would call libc, so the name is a C string and libc accepts the rest.
            unsafe {
                (!$name.is_null()).then(|| $note(CStr::from_ptr($name)));
                $call
            }
        }
        Some(replacement as *const () as usize)
    }};
}

fn note_path(path: &CStr) {
    let (path, time) = (Path::new(OsStr::from_bytes(path.to_bytes())), now());
    // NVRTC may also be called while the thread exits, when there is no trace.
    let _ = TRACE.try_with(|trace| trace.borrow_mut().add_lookup(path.to_owned(), Stamp::of(path), time));
}

fn note_variable(name: &CStr) {
    VARIABLES.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_string_lossy().into_owned());
}

fn replacement_for(import: &str) -> Option<usize> {
    use libc::{FILE, fopen, getenv, stat};
    type Text = *const c_char;
    match import.trim_end_matches("64") {
        "fopen" => replacement!(note_path(path), fn(path: Text, mode: Text) -> *mut FILE, fopen(path, mode)),
        "stat" => replacement!(note_path(path), fn(path: Text, to: *mut stat) -> c_int, stat(path, to)),
        "__xstat" => replacement!(note_path(path), fn(_abi: c_int, path: Text, to: *mut stat) -> c_int, stat(path, to)),
        "getenv" => replacement!(note_variable(name), fn(name: Text) -> *mut c_char, getenv(name)),
        _ => None,
    }
}

/// Points the library's imports to our replacements.
///
/// # Safety
/// `library` is an NVRTC that was loaded from `file`, and no thread is running it.
pub unsafe fn redirect_imports(library: &Library, file: File) -> Result<()> {
    let file = ReadCache::new(file);
    let elf = object::File::parse(&file)?;
    let symbols = elf.dynamic_symbol_table().context("it has no symbols")?;
    let landmark = symbols.symbols().find(|symbol| symbol.name() == Ok("nvrtcVersion")).context("it is not NVRTC")?;
    // SAFETY: only the symbol's address is used.
    let base = *unsafe { library.get::<*const ()>("nvrtcVersion") }? as usize - landmark.address() as usize;
    let relocations = elf.section_by_name(".rela.plt").map_or(Ok(&[][..]), |section| section.data())?;
    // A relocation is three words: the offset of an entry in the table, the index of its symbol, and an addend.
    for [offset, info, _] in relocations.as_chunks::<8>().0.as_chunks().0 {
        let symbol = symbols.symbol_by_index(SymbolIndex(usize::from_ne_bytes(*info) >> 32));
        let Some(replacement) = symbol.and_then(|symbol| symbol.name()).ok().and_then(replacement_for) else {
            continue;
        };
        let entry = base + usize::from_ne_bytes(*offset);
        // SAFETY: the entry is an aligned word in the library's data, and the replacement has the import's signature.
        unsafe {
            let page = entry - entry % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            ensure!(libc::mprotect(page as _, 1, libc::PROT_READ | libc::PROT_WRITE) == 0, "its imports are read-only");
            (entry as *mut usize).write(replacement);
        }
    }
    Ok(())
}
