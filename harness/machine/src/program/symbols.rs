//! What the names in a PTX function stand for.

use std::ops::Range;

use kernelproof_ptx as ptx;
use rustc_hash::FxHashMap;

use super::{kernel::Reg, shared::Rank};

#[derive(Clone)]
pub(super) enum Symbol<'a> {
    /// Its number and width. A 128-bit register also takes the next number.
    Register(Reg, u32),
    /// The number and width of its first element, and how many there are.
    Vector(Reg, u32, u32),
    /// A local variable, or a parameter of a device function or of a call.
    Frame(Range<u32>),
    /// A kernel's parameter.
    Param(usize),
    Shared(&'a ptx::Variable, Rank),
    /// A global or constant variable, or a function.
    Address(u64),
    Label(u32),
    Targets(&'a [String]),
    /// The results and parameters of whatever an indirect call reaches.
    Prototype(&'a [ptx::Variable], &'a [ptx::Variable]),
}

/// What one scope declares.
#[derive(Default)]
pub(super) struct Names<'a> {
    pub symbols: FxHashMap<&'a str, Symbol<'a>>,
    /// The declarations of the symbols that are in memory.
    pub variables: FxHashMap<&'a str, &'a ptx::Variable>,
    /// `%r<5>`: the declaration, and the width of an element. Each register becomes a symbol when it is first used.
    pub families: Vec<(&'a ptx::Variable, u32)>,
}
