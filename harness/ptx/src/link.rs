//! Links the modules of relocatable device code into one tree.
//!
//! A linked program stays text, so that it can be stored and loaded like any other PTX: its modules end to end, with a
//! comment between them. Each module keeps its own line numbers. The rules are those of the PTX manual, "Linking
//! Directives". A name that no module defines stays declared, and is an error only for the code that uses it.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use crate::{Error, Linkage, Module, cursor_at_start};

const SEPARATOR: &str = "\n// kernelproof links the next module with those above.\n";

/// The text of a program of several modules. Its header is that of the first.
pub fn link(modules: &[String]) -> String {
    modules.join(SEPARATOR)
}

/// Whether a text is several modules, which ptxas cannot assemble.
pub fn is_linked(text: &str) -> bool {
    text.contains(SEPARATOR)
}

/// How a module's names and files are told from those of the others.
#[derive(Default)]
pub(crate) struct Renaming {
    pub names: HashMap<String, String>,
    pub first_file: u32,
}

fn symbols(module: &Module) -> impl Iterator<Item = (&String, Linkage)> {
    let variables = module.variables.iter().map(|variable| (&variable.name, variable.linkage));
    variables.chain(module.functions.iter().map(|function| (&function.name, function.linkage)))
}

pub(crate) fn parse(text: &str) -> Result<Module, Error> {
    let plain = Renaming::default();
    let alone =
        text.split(SEPARATOR).map(|text| cursor_at_start(text, &plain)?.module()).collect::<Result<Vec<_>, _>>()?;
    let shared = alone.iter().flat_map(symbols).filter(|(_, linkage)| *linkage != Linkage::Internal);
    let mut taken = HashSet::<&String>::from_iter(shared.map(|(name, _)| name));
    let mut linked = cursor_at_start(text, &plain)?.header()?;
    for (index, (text, module)) in text.split(SEPARATOR).zip(&alone).enumerate() {
        // A function may be declared with no linkage before it is defined with one.
        let mut internal = HashSet::<&String>::from_iter(symbols(module).map(|(name, _)| name));
        symbols(module)
            .filter(|(_, linkage)| *linkage != Linkage::Internal)
            .for_each(|(name, _)| _ = internal.remove(name));
        let clashing = internal.into_iter().filter(|name| !taken.insert(name));
        let names = clashing.map(|name| (name.clone(), format!("{name}@{index}"))).collect();
        let first_file = linked.files.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
        let mut module = cursor_at_start(text, &Renaming { names, first_file })?.module()?;
        linked.address_size = linked.address_size.min(module.address_size);
        linked.files.append(&mut module.files);
        linked.variables.append(&mut module.variables);
        linked.functions.append(&mut module.functions);
        linked.aliases.append(&mut module.aliases);
    }
    keep_strongest(&mut linked.functions, |function| {
        (function.name.clone(), function.line, strength(function.linkage, function.body.is_some()), 0)
    })?;
    keep_strongest(&mut linked.variables, |variable| {
        // Of common variables the largest is kept, and of declarations of dynamic shared memory the most aligned.
        let size = match variable.linkage {
            Linkage::Common => variable.dims.iter().flatten().copied().fold(1, u64::saturating_mul),
            Linkage::Extern => variable.align.unwrap_or(0).into(),
            _ => 0,
        };
        (variable.name.clone(), variable.line, strength(variable.linkage, variable.linkage != Linkage::Extern), size)
    })?;
    Ok(linked)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declared,
    Weak,
    Defined,
}

fn strength(linkage: Linkage, is_defined: bool) -> Strength {
    match linkage {
        _ if !is_defined => Strength::Declared,
        Linkage::Weak | Linkage::Common => Strength::Weak,
        _ => Strength::Defined,
    }
}

/// Leaves one item of each name. `describe` gives an item's name, its line, its strength and what breaks a tie.
fn keep_strongest<T>(items: &mut Vec<T>, describe: impl Fn(&T) -> (String, u32, Strength, u64)) -> Result<(), Error> {
    let mut best = HashMap::new();
    for (index, (name, line, strength, size)) in items.iter().map(describe).enumerate() {
        match best.entry(name) {
            Entry::Vacant(entry) => _ = entry.insert((strength, size, index)),
            Entry::Occupied(entry) if strength == Strength::Defined && entry.get().0 == strength => {
                return Err(Error { line, column: 1, message: format!("`{}` is defined twice", entry.key()) });
            }
            Entry::Occupied(mut entry) if (strength, size) > (entry.get().0, entry.get().1) => {
                entry.insert((strength, size, index));
            }
            Entry::Occupied(_) => {}
        }
    }
    let (kept, mut indices) = (HashSet::<usize>::from_iter(best.into_values().map(|(.., index)| index)), 0..);
    items.retain(|_| indices.next().is_some_and(|index| kept.contains(&index)));
    Ok(())
}
