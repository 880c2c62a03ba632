//! PTX text to a syntax tree.
//!
//! The tree is generic: an instruction is an opcode, its modifiers and its operands, whatever they mean. So the parser
//! accepts instructions newer than itself, and leaves it to its caller to say which ones it supports.
//!
//! ```
//! let module = kernelproof_ptx::parse(".version 8.0 .target sm_80 .entry nothing() { ret; }")?;
//! assert_eq!(module.functions[0].name, "nothing");
//! # Ok::<(), kernelproof_ptx::Error>(())
//! ```

mod ast;
mod constants;
mod cursor;
mod declarations;
mod link;
mod statements;

pub use ast::*;
pub use link::{is_linked, link};

use link::Renaming;

/// The deepest nesting of scopes, operands and initialisers that [`parse`] accepts.
pub const MAX_NESTING: usize = 64;

/// Why a text is not PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Error {
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1, in characters.
    pub column: u32,
    pub message: String,
}

/// Parses a module, in time linear in the length of `text`. A NUL ends the text, as it does for the driver.
/// The modules of a text that [`link`] made become one.
pub fn parse(text: &str) -> Result<Module, Error> {
    if is_linked(text) { link::parse(text) } else { cursor_at_start(text, &Renaming::default())?.module() }
}

/// Parses only the `.version` and `.target` with which a module starts.
pub fn parse_header(text: &str) -> Result<Module, Error> {
    cursor_at_start(text, &Renaming::default())?.header()
}

fn cursor_at_start<'a>(text: &'a str, renaming: &'a Renaming) -> Result<cursor::Cursor<'a>, Error> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    cursor::Cursor::new(text.split_once('\0').map_or(text, |(before, _)| before), renaming)
}
