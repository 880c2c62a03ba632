//! A case file to a [`Case`]: checked, with every name resolved.

mod compile_commands;
pub mod discover;
mod file;
mod known;
mod launch;
mod load;
pub mod recipe;
pub mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use compile_commands::CompileCommands;
pub use file::schema;
pub use known::{Expect, Waiver};
pub use launch::{Calling, HostCall, Launch, Launcher};
pub use load::constant;

use crate::base::check::{Check, Tool};
use crate::base::finding::{Finding, Kind};
use crate::base::flags;
use crate::expr::{Expr, Formula, Span, Value};
use recipe::Recipe;

#[derive(Clone, Debug)]
pub struct Case {
    /// What a worker needs to arrive at the same case.
    pub origin: Origin,
    pub source: Option<Source>,
    pub vars: Vec<Var>,
    /// Assumptions that read no variable.
    pub assumptions: Vec<Formula>,
    /// Assumptions about the tensors' sizes and strides.
    pub layout_assumptions: Vec<Formula>,
    pub args: Vec<Arg>,
    pub launch: Launcher,
    pub reference: Option<Launcher>,
    pub check: Option<Launcher>,
    pub promises: Vec<Promise>,
    pub refuse: Option<Formula>,
    pub batch: Option<String>,
    pub gradient: Option<Gradient>,
    pub examples: Vec<NamedExample>,
    /// Each with the reason.
    pub skip_sanitizers: IndexMap<Tool, String>,
    pub expect: Option<Expect>,
    pub waivers: Vec<Waiver>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Absolute.
    pub path: PathBuf,
    pub text: String,
    pub pins: Vec<(String, Value)>,
}

#[derive(Clone, Debug)]
pub struct Source {
    /// Absolute.
    pub path: PathBuf,
    /// The files that are compiled after it, in the same unit.
    pub further: Vec<PathBuf>,
    pub defines: IndexMap<String, Formula>,
    /// [Normalised](flags::normalised). The folders of headers are in `include`, however they were given.
    pub options: Vec<String>,
    pub include: Vec<PathBuf>,
    /// [`Case::load`] has added its flags to `options` and `include`. A worker compiles nothing, and never reads it.
    pub compile_commands: Option<CompileCommands>,
    /// The place of the case's `check`, if that is code in this source. It may reject by `assert`, which must then work.
    pub check_place: Option<Arc<str>>,
}

impl Source {
    /// Whether it is CUDA C++, and not an image.
    pub fn is_compiled(&self) -> bool {
        self.path.extension().is_some_and(|end| end == "cu" || end == "cuh")
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.path].into_iter().chain(&self.further)
    }

    /// Puts normalised flags before its own. As to a compiler, a flag's folder need not exist.
    fn prepend_flags(&mut self, given: Vec<String>, folder: &Path) {
        let (folders, options): (Vec<_>, Vec<_>) = given.into_iter().partition(|flag| flag.starts_with(flags::INCLUDE));
        let folders = flags::values(&folders, flags::INCLUDE).filter_map(|name| folder.join(name).canonicalize().ok());
        self.include.splice(..0, folders);
        self.options.splice(..0, options);
    }

    /// Its options, and one for each folder of headers.
    pub fn flags(&self) -> Vec<String> {
        let folders = self.include.iter().map(|folder| format!("{}{}", flags::INCLUDE, folder.display()));
        self.options.iter().cloned().chain(folders).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Var {
    pub name: String,
    pub place: Arc<str>,
    pub choices: Choices,
    /// The number of members, for a list variable.
    pub each: Option<Formula>,
    /// The value that `--set` gave it.
    pub pinned: Option<Value>,
    /// The assumptions of which this is the last variable.
    pub assumptions: Vec<Formula>,
}

impl Var {
    /// Whether recipes hold its value.
    pub fn is_generated(&self) -> bool {
        !matches!(self.choices, Choices::Derived(_))
    }

    pub fn formulas(&self) -> Vec<&Formula> {
        let own = match &self.choices {
            Choices::OneOf(options) => options.iter().collect(),
            Choices::Range(span) => vec![&span.low, &span.high],
            Choices::Derived(formula) => vec![formula],
        };
        own.into_iter().chain(&self.each).collect()
    }
}

#[derive(Clone, Debug)]
pub enum Choices {
    OneOf(Vec<Formula>),
    Range(Span),
    Derived(Formula),
}

/// A tensor, or a list of them.
#[derive(Clone, Debug)]
pub struct Arg {
    pub name: String,
    pub place: Arc<str>,
    pub dtype: Formula,
    pub shape: Vec<Formula>,
    pub role: Role,
    pub values: Values,
    /// Whether the case leaves `values` out.
    pub has_default_values: bool,
    /// Whether its `tolerance` is the one for the whole case.
    pub inherits_tolerance: bool,
    pub sentinel: Option<Formula>,
    pub regions: Vec<(Formula, Values)>,
    pub unspecified: Option<Formula>,
    pub layouts: Layouts,
    pub align: Option<Formula>,
    pub alias: Option<String>,
    pub tolerance: Tolerance<Formula>,
    pub condition: Option<Formula>,
    pub list: Option<Formula>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Must come back unchanged.
    In,
    /// Poisoned first; every element must be written.
    Out,
    /// Filled, then compared.
    Inout,
    /// Not initialised, not compared.
    Scratch,
}

impl Role {
    /// As a case spells it.
    pub fn name(self) -> &'static str {
        match self {
            Role::In => "in",
            Role::Out => "out",
            Role::Inout => "inout",
            Role::Scratch => "scratch",
        }
    }

    pub fn is_input(self) -> bool {
        matches!(self, Role::In | Role::Inout)
    }

    pub fn is_output(self) -> bool {
        matches!(self, Role::Out | Role::Inout)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Layouts {
    Contiguous,
    /// Permuted, padded, stepped or, for an input, broadcast.
    Any,
}

#[derive(Clone, Debug)]
pub enum Values {
    Normal,
    Range(Span),
    Constant(Formula),
    Finite,
    Any,
    Flow,
    Coords(Option<Span>),
    Sorted(Option<Span>),
    Offsets(Option<Formula>),
    Permutation,
    Distinct(Span),
    /// Every pattern of bits.
    Bits,
    Formula(Formula),
}

/// `T` is a formula in a case, and a dtype in an example.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance<T> {
    /// What rounding explains, in f32 (f64 for f64) or in the dtype given.
    Rounding(Option<T>),
    Ulp(u64),
    Near {
        rtol: f64,
        atol: f64,
    },
    Exact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Promise {
    /// A second run gives the same bits.
    Deterministic,
    /// Works whichever device is current, and restores it.
    DeviceGuard,
    /// Refuses tensors on different devices before writing anything.
    RefusesMixedDevices,
    /// Returns an error when an allocation fails, and leaks nothing.
    HandlesOom,
    /// Can be captured in a CUDA graph, whose replays are right for the inputs of their time.
    Capturable,
}

impl Promise {
    pub fn check(self) -> Check {
        match self {
            Promise::Deterministic => Check::Deterministic,
            Promise::DeviceGuard => Check::DeviceGuard,
            Promise::RefusesMixedDevices => Check::RefusesMixedDevices,
            Promise::HandlesOom => Check::HandlesOom,
            Promise::Capturable => Check::Capturable,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Gradient {
    pub forward: Launcher,
    pub outputs: IndexMap<String, String>,
    pub inputs: IndexMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct NamedExample {
    pub name: String,
    pub place: Arc<str>,
    pub recipe: Recipe,
}

impl Case {
    pub fn var(&self, name: &str) -> Option<&Var> {
        self.vars.iter().find(|var| var.name == name)
    }

    /// The launcher, and then the references and the check if there are any.
    pub fn launchers(&self) -> impl Iterator<Item = &Launcher> {
        let forward = self.gradient.as_ref().map(|gradient| &gradient.forward);
        [&self.launch].into_iter().chain(&self.reference).chain(&self.check).chain(forward)
    }

    /// The files that the case names for its launchers, references and check.
    pub fn code_files(&self) -> impl Iterator<Item = &PathBuf> {
        let scripts = self.launchers().filter_map(|launcher| match launcher {
            Launcher::Python { file, .. } => Some(file),
            _ => None,
        });
        scripts.chain(self.source.iter().flat_map(Source::files))
    }

    pub fn waives(&self, finding: &Finding) -> bool {
        self.waivers.iter().any(|waiver| waiver.covers(finding))
    }

    /// Whether a finding of this kind might be waived, and so must not stand for any other. That is all that can be told
    /// before its lines have the names that the user knows them by.
    pub fn may_waive(&self, kind: Kind) -> bool {
        self.waivers.iter().any(|waiver| waiver.kind == kind)
    }

    /// Keeps one of the faults that an example shows at one place. Those that a waiver tells apart both stay, or a waived
    /// one would hide the other.
    pub fn merge_repeats(&self, findings: &mut Vec<Finding>) {
        for new in std::mem::take(findings) {
            let is_repeated_by = |old: &Finding| {
                let is_at_its_place =
                    old.kind == new.kind && (old.site.stack == new.site.stack || old.is_same_bug(&new));
                let is_waived_alike = self.waivers.iter().all(|waiver| waiver.covers(old) == waiver.covers(&new));
                is_at_its_place && is_waived_alike && (new.location().is_some() || old.message == new.message)
            };
            if !(new.kind.is_fault() && findings.iter().any(is_repeated_by)) {
                findings.push(new);
            }
        }
    }

    /// Whether it calls host code, or has host code make a struct, and so needs nvcc.
    pub fn has_cpp(&self) -> bool {
        self.launchers().any(|launcher| matches!(launcher, Launcher::Cpp(_)) || launcher.names_fields())
    }

    /// Gives a variable one value in every example. Returns whether the case has it.
    pub fn pin(&mut self, name: &str, value: &Value) -> Result<bool> {
        let Some(var) = self.vars.iter_mut().find(|var| var.name == name) else { return Ok(false) };
        ensure!(var.each.is_some() || !matches!(value, Value::List(_)), "{}: `{name}` is not a list", var.place);
        match &mut var.choices {
            Choices::Derived(formula) => formula.expr = Expr::Literal(value.clone()),
            _ => var.pinned = Some(value.clone()),
        }
        self.origin.pins.push((name.to_owned(), value.clone()));
        Ok(true)
    }
}
