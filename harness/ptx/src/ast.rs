//! The syntax tree. Names of types, modifiers and directives are kept without their leading dot.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// `.version 8.5` is `(8, 5)`.
    pub version: (u32, u32),
    /// The words of `.target`: an architecture such as `sm_90a`, and options such as `debug`.
    pub target: Vec<String>,
    /// 64 unless `.address_size` says otherwise, as for ptxas on a 64-bit host.
    pub address_size: u32,
    /// The paths that `.file` declares, by index.
    pub files: BTreeMap<u32, String>,
    pub variables: Vec<Variable>,
    /// In order of appearance. A function may appear first as a declaration, and later with its body.
    pub functions: Vec<Function>,
    /// `.alias new, existing;`
    pub aliases: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    #[default]
    Internal,
    Visible,
    Extern,
    Weak,
    Common,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Reg,
    Param,
    Local,
    Shared,
    Const,
    Global,
    Tex,
}

/// A register, parameter or variable. `.reg .b32 a, b;` gives two.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: String,
    pub linkage: Linkage,
    pub space: Space,
    /// Whether it has `.attribute(.managed)`, so that the host can reach it.
    pub is_managed: bool,
    /// Such as `b8`, `f32`, `pred` or `texref`.
    pub ty: String,
    /// 1, or the `n` of `.vn`.
    pub vector: u32,
    /// The variable's own alignment, a power of two. What follows `.ptr` describes the pointee, and is not kept.
    pub align: Option<u32>,
    /// `%r<5>` declares `%r0` to `%r4`: its name is `%r` and its count 5. In other spaces each is a variable of its own.
    pub count: Option<u32>,
    /// The length of each array dimension, or `None` for `[]`.
    pub dims: Vec<Option<u64>>,
    pub init: Option<Initializer>,
    /// The line in the PTX text.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Initializer {
    Number(Number),
    /// `name`, `name+4` or `generic(name)+4`. With a mask, as in `0xFF00(name)`, it is one byte of that address.
    Address {
        name: String,
        offset: i64,
        generic: bool,
        mask: Option<u64>,
    },
    List(Vec<Initializer>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    /// The 64 bits of an integer, signed or not.
    Int(i64),
    /// The bits of `0f3F800000`.
    F32(u32),
    /// The bits of `0d3FF0000000000000` or `1.0`.
    F64(u64),
}

/// A kernel (`.entry`) or a device function (`.func`).
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub is_entry: bool,
    pub linkage: Linkage,
    pub returns: Vec<Variable>,
    pub params: Vec<Variable>,
    pub directives: Vec<Directive>,
    /// `None` for a declaration.
    pub body: Option<Vec<Statement>>,
    /// The line in the PTX text.
    pub line: u32,
}

/// What stands between a function's parameters and its body, such as `.maxntid 256, 1, 1` or `.noreturn`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directive {
    pub name: String,
    pub values: Vec<u32>,
}

/// A part of a function's body. Pragmas are hints to the optimiser, and are not kept.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Instruction(Instruction),
    Variable(Variable),
    Label(String),
    Loc(Loc),
    /// `{ ... }`: its variables and labels are its own.
    Scope(Vec<Statement>),
    /// `label: .callprototype (returns) _ (params);`
    CallPrototype {
        label: String,
        returns: Vec<Variable>,
        params: Vec<Variable>,
    },
    /// `label: .branchtargets a, b;`, with any `c<2>` written out as `c0, c1`.
    BranchTargets {
        label: String,
        targets: Vec<String>,
    },
    /// `label: .calltargets f, g;`
    CallTargets {
        label: String,
        targets: Vec<String>,
    },
}

/// `.loc`: where the instructions that follow come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loc {
    pub position: Position,
    /// The call that was inlined. If that was inlined too, the latest `.loc` with that position says where.
    pub inlined_at: Option<Position>,
}

/// A place in the source that the PTX was compiled from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// A key of [`Module::files`].
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    /// The first word: `ld` of `ld.global.L2::128B.f32`.
    pub opcode: String,
    /// The other words: `global`, `L2::128B` and `f32`.
    pub modifiers: Vec<String>,
    pub operands: Vec<Operand>,
    /// The line in the PTX text.
    pub line: u32,
}

impl Instruction {
    /// The opcode and its modifiers, as written.
    pub fn mnemonic(&self) -> String {
        self.modifiers.iter().fold(self.opcode.clone(), |text, modifier| text + "." + modifier)
    }
}

/// `@p` or `@!p`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: String,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register, variable, label or function, with its selector if it has one: `%r1`, `%tid.x`.
    Name(String),
    Number(Number),
    /// `_`
    Sink,
    /// `!p`
    Not(String),
    /// `-a`, which only video instructions take.
    Negated(String),
    /// `name+4`
    Offset {
        name: String,
        offset: i64,
    },
    /// `name[4]` or `name[register+4]`
    Element {
        name: String,
        register: Option<String>,
        index: i64,
    },
    /// `[base]`, `[base+4]` or `[4]`.
    Address {
        base: Option<String>,
        offset: i64,
    },
    /// `[handle, {x, y}]`, for textures, surfaces and tensors.
    Coordinates(Vec<Operand>),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `(a, b)`, the results or arguments of a call.
    List(Vec<Operand>),
    /// `a|p`
    Pair(Box<Operand>, Box<Operand>),
}
