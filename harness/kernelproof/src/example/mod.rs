//! Turns a case and a recipe into an [`Example`], whose shapes, elements and launches are all known, although no memory
//! is allocated yet.

mod describe;
mod domain;
mod elements;
mod pair;
mod steps;
mod tensor;
#[cfg(test)]
pub mod tests;
pub mod vars;

use std::borrow::Cow;
use std::ops::Range;

pub use domain::{Domain, ValueKind};
pub use elements::{Elements, Nudge, mix};
pub use steps::{Argument, Step};
pub use tensor::Tensor;

use crate::base::device::DeviceInfo;
use crate::base::number::Number;
use crate::base::text::unknown;
use crate::case::recipe::{Recipe, split_member};
use crate::case::{Case, Launcher, Values};
use crate::expr::{Expr, Invalid, Measure, Scope, Tensors, Value, Vars};

/// The most members that a list may have.
pub const MAX_MEMBERS: i64 = 100_000;

pub struct Example<'c> {
    pub case: &'c Case,
    pub device: &'c DeviceInfo,
    /// The recipe has a value for every variable that is not derived.
    pub recipe: Recipe,
    /// All variables, including the derived ones.
    pub vars: Vars,
    pub tensors: Vec<Tensor>,
    /// For each of the case's args, the positions of its tensors: none if it is absent, and several if it is a list.
    spans: Vec<Range<usize>>,
    /// The inline launches that are not skipped, or the one call of a C++ or Python launcher.
    pub launch: Vec<Step>,
    pub reference: Vec<Step>,
    pub check: Vec<Step>,
    pub must_refuse: bool,
}

impl<'c> Example<'c> {
    pub fn new(case: &'c Case, device: &'c DeviceInfo, recipe: &Recipe) -> Result<Example<'c>, Invalid> {
        Example::with_vars(case, device, recipe, vars::exact(case, device, &recipe.vars)?)
    }

    /// Like [`Example::new`], for variables that are known to be legal and complete. They replace the recipe's.
    pub fn with_vars(case: &'c Case, device: &'c DeviceInfo, recipe: &Recipe, vars: Vars) -> Result<Self, Invalid> {
        let recipe = Recipe { vars: vars::generated(case, &vars), ..recipe.clone() };
        let (mut tensors, mut spans) = (Vec::new(), Vec::new());
        let scope = Scope::new(&vars, device);
        for (position, arg) in case.args.iter().enumerate() {
            let start = tensors.len();
            if scope.allows(arg.condition.as_ref())? {
                let count = arg.list.as_ref().map(|count| vars::member_count(&scope, count)).transpose()?;
                for member in (0..count.unwrap_or(1)).map(|member| count.map(|_| member)) {
                    tensors.push(Tensor::new(position, arg, &Scope { member, ..scope }, &recipe)?);
                }
            }
            spans.push(start..tensors.len());
        }
        let must_refuse = case.refuse.is_some() && scope.allows(case.refuse.as_ref())?;
        let (launch, reference, check) = Default::default();
        let mut example = Example { case, device, recipe, vars, tensors, spans, launch, reference, check, must_refuse };
        for assumption in &case.layout_assumptions {
            if !example.scope().allows(Some(assumption))? {
                return Err(Invalid::Outside(format!("{}: the assumption does not hold", assumption.place)));
            }
        }
        example.check_tensor_names()?;
        example.resolve_aliases()?;
        example.launch = steps::resolve(&example, &case.launch)?;
        if let Some(reference) = &case.reference {
            example.reference = steps::resolve(&example, reference)?;
        }
        if let Some(check) = &case.check {
            example.check = steps::resolve(&example, check)?;
        }
        Ok(example)
    }

    /// The launcher, and the reference and the check if there are any, each with its steps.
    pub fn sides(&self) -> impl Iterator<Item = (&Launcher, &Vec<Step>)> {
        let launchers = [Some(&self.case.launch), self.case.reference.as_ref(), self.case.check.as_ref()];
        let sides = launchers.into_iter().zip([&self.launch, &self.reference, &self.check]);
        sides.filter_map(|(launcher, steps)| Some((launcher?, steps)))
    }

    /// Like [`Example::with_vars`], for a recipe that holds nothing but a seed.
    pub fn from_seed(case: &'c Case, device: &'c DeviceInfo, vars: Vars, seed: u64) -> Result<Self, Invalid> {
        Example::with_vars(case, device, &Recipe::of(Vars::new(), seed), vars)
    }

    fn check_tensor_names(&self) -> Result<(), Invalid> {
        let known = || self.case.args.iter().map(|arg| arg.name.as_str());
        for name in self.recipe.tensors.keys().chain(&self.recipe.conditions.misplaced) {
            let arg = name.split_once('[').map_or(name.as_str(), |(list, _)| list);
            if !known().any(|known| known == arg) {
                return Err(Invalid::Outside(unknown("tensor", arg, known())));
            }
        }
        Ok(())
    }

    fn resolve_aliases(&mut self) -> Result<(), Invalid> {
        for position in 0..self.tensors.len() {
            let output = &self.tensors[position];
            if self.recipe.of_tensor(&output.name).is_some_and(|recipe| recipe.alias) {
                let input = self.alias_of(output).ok_or_else(|| {
                    Invalid::Outside(format!("`{}` has no `alias` of its own dtype, shape and layout", output.name))
                })?;
                self.tensors[position].alias = Some(input);
            }
        }
        Ok(())
    }

    /// Returns the position of the input that `output` could share memory with.
    pub fn alias_of(&self, output: &Tensor) -> Option<usize> {
        let position = self.find(self.case.args[output.arg].alias.as_ref()?, output.member)?;
        let input = &self.tensors[position];
        let is_taken = self.tensors.iter().any(|other| other.alias == Some(position));
        let is_alike = (input.dtype, &input.shape, &input.strides) == (output.dtype, &output.shape, &output.strides);
        (is_alike && !is_taken && input.offset.is_multiple_of(output.align)).then_some(position)
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { tensors: Some(self), ..Scope::new(&self.vars, self.device) }
    }

    /// Returns the positions in `tensors` of an arg's members.
    pub fn span(&self, arg: &str) -> Option<Range<usize>> {
        self.case.args.iter().position(|known| known.name == arg).map(|position| self.spans[position].clone())
    }

    /// Returns the position of an arg's tensor. A list needs `member`, and any other arg ignores it.
    pub fn find(&self, arg: &str, member: Option<usize>) -> Option<usize> {
        let mut span = self.span(arg)?;
        let is_list = span.clone().next().is_some_and(|first| self.tensors[first].member.is_some());
        span.nth(if is_list { member? } else { 0 })
    }

    /// Returns the position of a tensor by the name that reports use: `x` or `x[3]`.
    pub fn named(&self, name: &str) -> Option<usize> {
        split_member(name).map_or_else(|| self.find(name, None), |(list, member)| self.find(list, Some(member)))
    }

    /// Like [`Example::named`], but returns the tensor itself.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.named(name).map(|position| &self.tensors[position])
    }

    pub fn is_list(&self, arg: &str) -> bool {
        self.case.args.iter().any(|known| known.name == arg && known.list.is_some())
    }

    /// Returns the legal value nearest to zero for the named tensor, which is what `Fill::Zero` gives it.
    pub fn zero_of(&self, name: &str) -> Number {
        self.tensor(name).map_or(Number::Int(0), |tensor| tensor.elements.domain.nearest(Number::Int(0)))
    }

    /// Evaluates the macros that this example's build defines.
    pub fn defines(&self) -> Result<Vec<(String, String)>, Invalid> {
        let defines = self.case.source.iter().flat_map(|source| &source.defines);
        defines.map(|(name, formula)| Ok((name.clone(), self.scope().value(formula)?.cpp()))).collect()
    }

    /// Returns the bits of an input's element at a row-major index.
    pub fn element(&self, tensor: &Tensor, index: u64, nudge: Option<&Nudge>) -> Result<u64, Invalid> {
        self.element_in(tensor, self.region(tensor, tensor.unbroadcast(index))?, index, nudge)
    }

    /// The position of the last region that holds an element.
    fn region(&self, tensor: &Tensor, index: u64) -> Result<Option<usize>, Invalid> {
        for (position, (condition, _)) in self.case.args[tensor.arg].regions.iter().enumerate().rev() {
            let scope = Scope { member: tensor.member, index: &tensor.coordinates(index), ..self.scope() };
            if scope.get(condition, Value::truth)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn element_in(
        &self,
        tensor: &Tensor,
        region: Option<usize>,
        index: u64,
        nudge: Option<&Nudge>,
    ) -> Result<u64, Invalid> {
        let (arg, index) = (&self.case.args[tensor.arg], tensor.unbroadcast(index));
        let (values, elements) =
            region.map_or((&arg.values, &tensor.elements), |at| (&arg.regions[at].1, &tensor.regions[at]));
        let Values::Formula(formula) = values else { return Ok(elements.at(index, nudge)) };
        let scope = Scope { member: tensor.member, index: &tensor.coordinates(index), ..self.scope() };
        let (number, dtype) = (scope.get(formula, Value::number)?, tensor.dtype);
        if !dtype.is_float() && !dtype.round(number).same(number) {
            return Err(Invalid::Case(format!("{}: {dtype} cannot hold {number}", formula.place)));
        }
        Ok(dtype.encode(number))
    }

    /// Returns a range of an input's elements in row-major order, as little-endian bytes.
    pub fn contents<'t>(
        &self,
        tensor: &'t Tensor,
        range: Range<u64>,
        nudge: Option<&Nudge>,
    ) -> Result<Cow<'t, [u8]>, Invalid> {
        // The launcher and the reference both ask for the whole tensor, so that request is cached.
        let is_cacheable = range == (0..tensor.len) && nudge.is_none();
        if let Some(known) = tensor.contents.get().filter(|_| is_cacheable) {
            return Ok(known.into());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize * tensor.dtype.size()];
        if tensor.is_plain() {
            tensor.elements.write(range.start, &mut bytes, nudge);
        } else {
            // A condition may be slow, so it is worked out once for all the elements that it cannot tell apart.
            let conditions = self.case.args[tensor.arg].regions.iter().map(|(condition, _)| &condition.expr);
            let alike: u64 =
                tensor.shape.iter().skip(conditions.map(Expr::coordinates_read).max().unwrap_or(0)).product();
            let mut region = None;
            for (position, index) in range.enumerate() {
                if position == 0 || index.is_multiple_of(alike) {
                    region = self.region(tensor, tensor.unbroadcast(index))?;
                }
                tensor.dtype.write(&mut bytes, position, self.element_in(tensor, region, index, nudge)?);
            }
        }
        Ok(if is_cacheable { tensor.contents.get_or_init(|| bytes).into() } else { bytes.into() })
    }

    /// Counts the elements of memory that all tensors span, including the gaps of strided ones.
    pub fn size(&self) -> u64 {
        self.tensors.iter().fold(0, |sum, tensor| sum.saturating_add(tensor.extent))
    }

    pub fn bytes(&self) -> u64 {
        self.tensors.iter().fold(0, |sum, tensor| sum.saturating_add(tensor.bytes()))
    }

    /// Counts the threads of the inline launches that the device would accept.
    pub fn threads(&self) -> u64 {
        let legal = self.launch.iter().filter(|step| step.refusal(self.device).is_none());
        legal.fold(0, |sum, step| sum.saturating_add(step.threads()))
    }
}

impl Tensors for Example<'_> {
    fn measure(&self, name: &str, member: Option<usize>, measure: Measure, dim: i64) -> Result<i64, String> {
        let Some(tensor) = self.find(name, member).map(|position| &self.tensors[position]) else {
            let is_absent = self.span(name).is_some_and(|span| span.is_empty());
            return if is_absent { Ok(0) } else { Err(format!("`{name}` is a list")) };
        };
        let (shape, strides) = tensor.declared_dims();
        let values = match measure {
            Measure::Numel => return Ok(shape.iter().product::<u64>() as i64),
            Measure::Stride => &strides,
            Measure::Size => shape,
        };
        let found = values.get(if dim < 0 { dim + values.len() as i64 } else { dim } as usize);
        found.map(|value| *value as i64).ok_or_else(|| format!("`{name}` has no dimension {dim}"))
    }

    fn element(&self, name: &str, member: Option<usize>, index: &[i64]) -> Result<Number, String> {
        let tensor = &self.tensors[self.find(name, member).ok_or_else(|| format!("`{name}` is absent, or a list"))?];
        let bits = self.element(tensor, tensor.index(index)?, None).map_err(|error| error.to_string())?;
        Ok(tensor.dtype.decode(bits))
    }
}
