//! The table of forms: patterns in the manner of the PTX manual, each with the code that builds its operations.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::form::{Family, Form, expand, key};
use super::op::Op;
use super::{approx, bits, compare, convert, float, integer, matrix, video, warp, wmma};

pub(super) fn families() -> impl Iterator<Item = &'static Family> {
    let files = [
        integer::FORMS,
        bits::FORMS,
        float::FORMS,
        approx::FORMS,
        compare::FORMS,
        convert::FORMS,
        video::FORMS,
        warp::FORMS,
        matrix::FORMS,
        wmma::FORMS,
    ];
    files.into_iter().flatten()
}

pub(super) struct Table {
    pub ops: Vec<Op>,
    by_key: HashMap<String, Vec<usize>>,
}

impl Table {
    /// The forms with this mnemonic.
    pub fn find(&self, key: &str) -> impl Iterator<Item = &Op> + use<'_> {
        self.by_key.get(key).into_iter().flatten().map(|&index| &self.ops[index])
    }
}

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { ops: Vec::new(), by_key: HashMap::new() };
    for family in families() {
        for text in expand(family.pattern) {
            let (name, variant) = text.split_once(' ').unwrap_or((&text, ""));
            let (opcode, modifiers) = name.split_once('.').unwrap_or((name, ""));
            let op = (family.build)(&Form { opcode, words: modifiers.split('.').chain([variant]).collect() });
            table.by_key.entry(key(opcode, modifiers.split('.'))).or_default().push(table.ops.len());
            let since = family.since.max(op.since);
            table.ops.push(Op { name: name.to_owned(), variant: variant.to_owned(), since, ..op });
        }
    }
    table
});
