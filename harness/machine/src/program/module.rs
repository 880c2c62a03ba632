//! A parsed module: its variables, their first values, and its kernels.

use std::hash::BuildHasher;

use kernelproof_ptx::{self as ptx, Initializer, Linkage, Operand, Statement};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{isa::Type, memory::address};

pub struct Module {
    pub(super) tree: ptx::Module,
    pub(super) fingerprint: u64,
    /// Indices into the tree's functions: the definition, where there is one.
    pub(super) functions: FxHashMap<String, usize>,
    /// Indices into the tree's variables.
    pub(super) variables: FxHashMap<String, usize>,
    /// The addresses of global and constant variables, which whoever loads the module supplies.
    pub addresses: FxHashMap<String, u64>,
}

impl Module {
    pub fn parse(text: &str) -> Result<Module, ptx::Error> {
        let mut tree = ptx::parse(text)?;
        for function in &tree.functions {
            hoist_variables(
                function,
                function.body.as_deref().unwrap_or_default(),
                &mut Vec::new(),
                &mut tree.variables,
            );
        }
        let mut functions = FxHashMap::default();
        for (index, function) in tree.functions.iter().enumerate() {
            if function.body.is_some() || !functions.contains_key(&function.name) {
                functions.insert(function.name.clone(), index);
            }
        }
        for (alias, existing) in &tree.aliases {
            if let Some(&index) = functions.get(existing) {
                functions.insert(alias.clone(), index);
            }
        }
        let variables = tree.variables.iter().enumerate().map(|(index, v)| (v.name.clone(), index)).collect();
        let (fingerprint, addresses) = (FxBuildHasher.hash_one(text), FxHashMap::default());
        Ok(Module { tree, fingerprint, functions, variables, addresses })
    }

    /// The architecture that `.target` names: 90 for `sm_90a`.
    pub(super) fn target(&self) -> Option<u32> {
        let digits = self.tree.target.iter().find_map(|word| word.strip_prefix("sm_"))?;
        digits.trim_end_matches(['a', 'f']).parse().ok()
    }

    /// Whether its target is one such as `sm_90a`, for which ptxas allows more than 48 KiB of static shared memory.
    pub fn is_arch_specific(&self) -> bool {
        self.tree.target.iter().any(|word| word.starts_with("sm_") && word.ends_with(['a', 'f']))
    }

    pub fn entries(&self) -> impl Iterator<Item = &str> {
        let entries = self.tree.functions.iter().filter(|function| function.is_entry && function.body.is_some());
        entries.map(|function| function.name.as_str())
    }

    /// The variables that live in device memory, with their sizes.
    pub fn globals(&self) -> impl Iterator<Item = (&ptx::Variable, u64)> {
        let defined = self.tree.variables.iter().filter(|variable| variable.linkage != Linkage::Extern);
        let in_memory = defined.filter(|variable| matches!(variable.space, ptx::Space::Global | ptx::Space::Const));
        in_memory.filter_map(|variable| Some((variable, size_of(variable)?)))
    }

    /// The bytes that a variable's initialiser gives. The rest are zero.
    pub(crate) fn initial_bytes(&self, variable: &ptx::Variable) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        if let Some(init) = &variable.init {
            self.initialise(variable, init, &mut bytes)?;
        }
        if Some(bytes.len() as u64) > size_of(variable) {
            return Err(format!("`{}` has more initial values than elements", variable.name));
        }
        Ok(bytes)
    }

    /// The manual has a short inner list padded with zeros, but ptxas puts all the values end to end, as this does.
    fn initialise(&self, variable: &ptx::Variable, init: &Initializer, bytes: &mut Vec<u8>) -> Result<(), String> {
        let value = match init {
            Initializer::List(items) => {
                return items.iter().try_for_each(|item| self.initialise(variable, item, bytes));
            }
            Initializer::Number(number) => Type::from_name(&variable.ty).unwrap_or(Type::B64).encode(*number),
            Initializer::Address { name, offset, mask, .. } => {
                let function = || self.functions.get(name).map(|&index| address::function(index));
                // Only unsupported instructions can use the handle of a texture, so any value serves.
                let handle = || self.tree.variables[*self.variables.get(name)?].ty.ends_with("ref").then_some(0);
                let base = self.addresses.get(name).copied().or_else(function).or_else(handle);
                let address = base.ok_or_else(|| format!("the address of `{name}`"))?.wrapping_add_signed(*offset);
                mask.map_or(address, |mask| (address & mask).wrapping_shr(mask.trailing_zeros()))
            }
        };
        bytes.extend(&u128::from(value).to_le_bytes()[..scalar_size(variable).unwrap_or(0) as usize]);
        Ok(())
    }

    /// The device functions whose address is taken anywhere, which an indirect call may reach.
    pub(super) fn indirect_targets(&self) -> Vec<usize> {
        fn in_initializer<'a>(init: &'a Initializer, names: &mut Vec<&'a String>) {
            match init {
                Initializer::Address { name, .. } => names.push(name),
                Initializer::List(items) => items.iter().for_each(|item| in_initializer(item, names)),
                Initializer::Number(_) => {}
            }
        }
        fn in_body<'a>(statements: &'a [Statement], names: &mut Vec<&'a String>) {
            for statement in statements {
                match statement {
                    Statement::Scope(inner) => in_body(inner, names),
                    Statement::Instruction(mov) if mov.opcode == "mov" => {
                        if let [_, Operand::Name(name)] = &mov.operands[..] {
                            names.push(name);
                        }
                    }
                    _ => {}
                }
            }
        }
        let mut names = Vec::new();
        self.tree.variables.iter().filter_map(|v| v.init.as_ref()).for_each(|init| in_initializer(init, &mut names));
        self.tree.functions.iter().filter_map(|f| f.body.as_ref()).for_each(|body| in_body(body, &mut names));
        let defined =
            |&index: &usize| !self.tree.functions[index].is_entry && self.tree.functions[index].body.is_some();
        names.into_iter().filter_map(|name| self.functions.get(name).copied()).filter(defined).collect()
    }
}

/// The name in the module of a global or constant variable that a function declares.
pub(super) fn hoisted_name(function: &ptx::Function, variable: &ptx::Variable) -> String {
    format!("{}@{}:{}", variable.name, function.name, variable.line)
}

/// Adds to a module's variables those of a function that live as long as the module. `outer` are those in scope.
fn hoist_variables<'a>(
    function: &ptx::Function,
    scope: &'a [Statement],
    outer: &mut Vec<&'a ptx::Variable>,
    variables: &mut Vec<ptx::Variable>,
) {
    fn rename(init: &mut Initializer, function: &ptx::Function, outer: &[&ptx::Variable]) {
        match init {
            Initializer::List(items) => items.iter_mut().for_each(|item| rename(item, function, outer)),
            Initializer::Address { name, .. } => {
                if let Some(variable) = outer.iter().rfind(|variable| variable.name == *name) {
                    *name = hoisted_name(function, variable);
                }
            }
            Initializer::Number(_) => {}
        }
    }
    let depth = outer.len();
    for statement in scope {
        match statement {
            Statement::Scope(inner) => hoist_variables(function, inner, outer, variables),
            Statement::Variable(variable) if matches!(variable.space, ptx::Space::Global | ptx::Space::Const) => {
                outer.push(variable);
                let mut hoisted = ptx::Variable { name: hoisted_name(function, variable), ..variable.clone() };
                hoisted.init.iter_mut().for_each(|init| rename(init, function, outer));
                variables.push(hoisted);
            }
            _ => {}
        }
    }
    outer.truncate(depth);
}

/// The bytes of a variable's type, without its vector length.
pub(super) fn scalar_size(variable: &ptx::Variable) -> Option<u64> {
    Some(if variable.ty == "b128" { 16 } else { Type::from_name(&variable.ty)?.bits().div_ceil(8).into() })
}

/// The bytes of one element of a variable.
fn element_size(variable: &ptx::Variable) -> Option<u64> {
    Some(scalar_size(variable)? * u64::from(variable.vector))
}

/// `None` for an opaque type, or an array of unknown length.
pub(super) fn size_of(variable: &ptx::Variable) -> Option<u64> {
    let initialised = match &variable.init {
        Some(Initializer::List(items)) => Some(items.len() as u64),
        _ => None,
    };
    variable.dims.iter().try_fold(element_size(variable)?, |bytes, length| bytes.checked_mul(length.or(initialised)?))
}

pub(super) fn align_of(variable: &ptx::Variable) -> u64 {
    variable.align.map(u64::from).or(element_size(variable)).unwrap_or(1).max(1)
}

/// The name that a kernel or variable has in the source, without its namespaces, template arguments and parameters.
pub fn plain_name(name: &str) -> String {
    let name = name.split_once('@').map_or(name, |(hoisted, _)| hoisted);
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    let Some(full) = symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()) else {
        return name.to_owned();
    };
    let stem = if full.ends_with('>') { full.split('<').next() } else { Some(&*full) };
    stem.and_then(|stem| stem.rsplit("::").next()).unwrap_or(name).to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_given_as_in_the_source() {
        let mangled = ["_Z6kernelILi1EEvPKfPfi", "_ZZ6kernelILi1EEvPKfPfiE7partial", "_ZN3ops5tableE", "plain", "_Z"];
        assert_eq!(mangled.map(super::plain_name), ["kernel", "partial", "table", "plain", "_Z"]);
    }
}
