//! Patterns of instruction forms, written in the manner of the PTX manual.

use super::format::{Mode, Rounding};
use super::op::Op;
use super::types::Type;

/// Forms that share their code.
pub(super) struct Family {
    /// `{a,b}` stands for either, and `{a,}` for `a` or nothing. A word after a space tells apart forms that have the
    /// same mnemonic and different operands.
    pub pattern: &'static str,
    pub since: u32,
    pub build: fn(&Form) -> Op,
}

/// `since` is the first architecture that has these forms.
pub(super) const fn family(pattern: &'static str, since: u32, build: fn(&Form) -> Op) -> Family {
    Family { pattern, since, build }
}

/// Every text that `pattern` stands for.
pub(super) fn expand(pattern: &str) -> Vec<String> {
    let Some((head, (choices, tail))) = pattern.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?))) else {
        return vec![pattern.to_owned()];
    };
    let tails = expand(tail);
    choices.split(',').flat_map(|choice| tails.iter().map(move |tail| [head, choice, tail].concat())).collect()
}

/// One text of a pattern, as its family's code reads it.
pub(super) struct Form<'a> {
    pub opcode: &'a str,
    pub words: Vec<&'a str>,
}

impl Form<'_> {
    pub fn has(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    /// The type that it names at `index`, counting types only.
    pub fn ty(&self, index: usize) -> Type {
        self.words.iter().filter_map(|word| Type::from_name(word)).nth(index).expect("the pattern names this type")
    }

    pub fn mode(&self) -> Mode {
        let rounding = self.words.iter().find_map(|word| Rounding::from_name(word)).unwrap_or(Rounding::Nearest);
        Mode { rounding, ftz: self.has("ftz"), sat: self.has("sat"), relu: self.has("relu") }
    }
}

/// PTX takes modifiers in any order, except that types and layouts keep theirs.
pub(super) fn key<'a>(opcode: &'a str, modifiers: impl Iterator<Item = &'a str>) -> String {
    let is_positional = |word: &str| Type::from_name(word).is_some() || matches!(word, "row" | "col");
    let mut words: Vec<_> = modifiers.collect();
    words.sort_by_cached_key(|&word| if is_positional(word) { "~" } else { word });
    words.insert(0, opcode);
    words.join(".")
}
