//! Generates the variables of an example. Sizes favour the edges of vectors, warps, blocks and tiles, and are then
//! lowered until the example fits a budget.

use super::rng::Rng;
use super::{Constants, cost};
use crate::base::device::DeviceInfo;
use crate::base::dtype::DType;
use crate::case::{Case, Choices, Launch, Var};
use crate::example::Example;
use crate::example::vars::{self, Legal};
use crate::expr::{Formula, Invalid, Value, Vars};

/// These sizes are tried with their two neighbours, in the order in which they tend to find bugs.
const EDGE_SIZES: [i64; 13] = [32, 4, 256, 1024, 8, 64, 128, 16, 2, 512, 2048, 4096, 96];

/// A value that often breaks kernels, to be given to one size while the other sizes stay small.
pub struct SizeHazard {
    /// `None` gives the value to every size at once.
    var: Option<String>,
    value: i64,
    /// Whether the inputs' values crowd together too, so that all of them fall into one bin, bucket or expert.
    pub is_crowded: bool,
}

/// The sizes of a case, which are the integer ranges that its shapes, lists and grids depend on.
pub struct Sizes<'c> {
    pub case: &'c Case,
    pub device: &'c DeviceInfo,
    names: Vec<&'c str>,
}

type Generated<'c> = Result<Example<'c>, Invalid>;

impl<'c> Sizes<'c> {
    pub fn new(case: &'c Case, device: &'c DeviceInfo) -> Sizes<'c> {
        let shapes = case.args.iter().flat_map(|arg| arg.shape.iter().chain(&arg.list));
        let geometry = case.launch.launches().iter().flat_map(Launch::geometry);
        let lists = case.vars.iter().flat_map(|var| &var.each);
        Sizes { case, device, names: ranges_behind(case, shapes.chain(geometry).chain(lists)) }
    }

    pub fn names(&self) -> &[&'c str] {
        &self.names
    }

    fn is_size(&self, var: &Var) -> bool {
        self.names.contains(&var.name.as_str())
    }

    /// Builds the example whose variables are the legal ones nearest to `requested`.
    pub fn example(&self, requested: &Vars, seed: u64) -> Generated<'c> {
        Example::from_seed(self.case, self.device, vars::nearest(self.case, self.device, requested)?, seed)
    }

    /// Lists the hazards of every size, the likeliest to find a bug first.
    pub fn hazards(&self, constants: &Constants, rng: &mut Rng) -> Vec<SizeHazard> {
        let edges = EDGE_SIZES[..4].iter().chain(&constants.ints).chain(&EDGE_SIZES[4..]);
        let mut values = indexmap::IndexSet::from([0, 1]);
        values.extend(edges.flat_map(|edge| [edge + 1, edge - 1, *edge]));
        let mut hazards: Vec<_> = [1, 0].map(|value| SizeHazard { var: None, value, is_crowded: false }).into();
        let mut names = self.names.clone();
        rng.shuffle(&mut names);
        let mut values = Vec::from_iter(values.into_iter().map(|value| (value, false)));
        // These overfill an array that has room for the usual share of the elements. They come after the first edges.
        values.splice(8..8, constants.capacities.iter().map(|capacity| (4 * capacity + 1, true)));
        for (value, is_crowded) in values {
            hazards.extend(names.iter().map(|name| SizeHazard { var: Some((*name).to_owned()), value, is_crowded }));
        }
        hazards
    }

    /// Gives the sizes different small primes, so that swapped dimensions show. A lone size spans several warps.
    pub fn ordinary(&self, rng: &mut Rng) -> Generated<'c> {
        let (mut primes, base) = ([3, 5, 7, 11, 37, 67], if self.names.len() == 1 { 300 } else { 0 });
        rng.shuffle(&mut primes);
        self.within_budget(rng, 4000, None, lower_to_edge, |rng, var, member, legal| {
            match self.names.iter().position(|name| *name == var.name) {
                Some(position) => Value::Int(base + primes[(position + member.unwrap_or(0)) % primes.len()]),
                None => plain(rng, legal),
            }
        })
    }

    pub fn at_hazard(&self, hazard: &SizeHazard, rng: &mut Rng, constants: &Constants, ceiling: u64) -> Generated<'c> {
        let (fixed, value) = (hazard.var.as_deref(), hazard.value);
        let budget = (12 * value as u64).clamp(400, ceiling.max(400));
        let example = self.within_budget(rng, budget, fixed, lower_to_edge, |rng, var, member, legal| match fixed {
            _ if !self.is_size(var) => random_scalar(rng, legal, constants),
            None => Value::Int(value),
            Some(name) if name == var.name && (member.is_none() || rng.one_in(2)) => Value::Int(value),
            Some(_) => Value::Int(*rng.pick(&[1, 2, 2, 3, 3, 5, 9, 33])),
        })?;
        let reached = fixed.and_then(|name| example.vars[name].int().ok()).unwrap_or(value);
        if (value > 1 && reached < value / 2) || cost(&example) > 64 * ceiling {
            return Err(Invalid::Outside("the size is out of reach".into()));
        }
        Ok(example)
    }

    pub fn random(&self, rng: &mut Rng, constants: &Constants, budget: u64, nonempty: bool) -> Generated<'c> {
        self.within_budget(rng, budget, None, lower_to_edge, |rng, var, member, legal| match legal {
            Legal::Ints(..) if !self.is_size(var) => random_scalar(rng, legal, constants),
            // A size may be negative, as a padding that crops is.
            Legal::Ints(low, high) if *low < 0 && (*high <= 0 || rng.one_in(2)) => {
                Value::Int(-random_size(rng, constants, low.unsigned_abs().min(budget.max(1))))
            }
            Legal::Ints(..) if (!nonempty || member.is_some()) && rng.one_in(5) => Value::Int(0),
            Legal::Ints(low, high) => {
                let max = (*high as u64).min(budget / if member.is_some() { 4 } else { 1 });
                let value = random_size(rng, constants, max.max(1));
                Value::Int(if value < *low { low.saturating_add(value - 1) } else { value })
            }
            _ => random_scalar(rng, legal, constants),
        })
    }

    /// Lets some sizes share nearly all of the budget, without favouring edges, and keeps the others small.
    pub fn near_budget(&self, rng: &mut Rng, constants: &Constants, budget: u64) -> Generated<'c> {
        let lower_slightly = |rng: &mut Rng, size: u64| rng.sample(size / 2..=size * 7 / 8) as i64;
        self.within_budget(rng, budget, None, lower_slightly, |rng, var, member, legal| match legal {
            Legal::Ints(low, high) if self.is_size(var) => {
                let span = if member.is_some() || rng.one_in(3) { 4 } else { budget as i64 };
                let min = (*low).max(1).min(*high);
                Value::Int(rng.sample(min..=min.saturating_add(span).min(*high)))
            }
            _ => random_scalar(rng, legal, constants),
        })
    }

    /// Makes one size equal to another, one apart, or twice or half as large, because fast paths test for that.
    pub fn tie_two_sizes(&self, example: Example<'c>, rng: &mut Rng, budget: u64) -> Example<'c> {
        let mut names = Vec::from_iter(self.names.iter().filter(|name| example.vars[**name].int().is_ok()));
        rng.shuffle(&mut names);
        let [tied, other, ..] = names[..] else { return example };
        let (mut requested, size) = (example.recipe.vars.clone(), example.vars[*other].int().unwrap_or(0));
        let sizes = [size, size, size, size, size.saturating_add(1), size - 1, size.saturating_mul(2), size / 2];
        requested[*tied] = Value::Int(*rng.pick(&sizes));
        self.example(&requested, example.recipe.seed).ok().filter(|tied| cost(tied) <= 4 * budget).unwrap_or(example)
    }

    /// Asks `propose` for each variable, and then applies `lower` to sizes other than `fixed` until the example's cost
    /// is within `budget`, or no size can go lower.
    fn within_budget(
        &self,
        rng: &mut Rng,
        budget: u64,
        fixed: Option<&str>,
        lower: fn(&mut Rng, u64) -> i64,
        mut propose: impl FnMut(&mut Rng, &Var, Option<usize>, &Legal) -> Value,
    ) -> Generated<'c> {
        let (case, device) = (self.case, self.device);
        let list_lengths = Vec::from_iter(case.vars.iter().flat_map(|var| &var.each).flat_map(|each| each.expr.vars()));
        let mut vars = vars::choose(case, device, |var, member, legal| match propose(rng, var, member, legal) {
            // An example with long lists is slow even to build, so lengths are capped before the first one is built.
            Value::Int(length) if list_lengths.contains(&var.name.as_str()) && fixed != Some(&var.name) => {
                Some(Value::Int(length.min(budget as i64 / 32 + 3)))
            }
            value => Some(value),
        })?;
        let seed = rng.seed();
        let largest = |value: &Value| value.members().iter().filter_map(|member| member.int().ok()).max().unwrap_or(0);
        let mut lowerable: Vec<&str> = self.names.iter().copied().filter(|name| Some(*name) != fixed).collect();
        loop {
            let example = Example::from_seed(case, device, vars.clone(), seed)?;
            lowerable.retain(|name| largest(&vars[*name]) > 1);
            if cost(&example) <= budget || lowerable.is_empty() {
                return Ok(example);
            }
            let weights = Vec::from_iter(lowerable.iter().map(|&name| (largest(&vars[name]).ilog2().into(), name)));
            let name = *rng.weighted(&weights);
            let before = largest(&vars[name]);
            let lowered = |_, old: &Value| Value::Int(old.int().unwrap_or(0).min(lower(rng, before as u64)));
            vars[name] = vars[name].map_members(lowered);
            vars = vars::nearest(case, device, &vars)?;
            if largest(&vars[name]) >= before {
                lowerable.retain(|other| *other != name);
            }
        }
    }
}

/// Names the unpinned range variables that `formulas` depend on, directly or not, in the case's order.
pub fn ranges_behind<'c>(case: &'c Case, formulas: impl Iterator<Item = &'c Formula>) -> Vec<&'c str> {
    let mut names: Vec<&str> = formulas.flat_map(|formula| formula.expr.vars()).collect();
    for var in case.vars.iter().rev() {
        if names.contains(&var.name.as_str()) {
            // The value of a list's member does not depend on the list's length.
            let is_length = |formula: &Formula| var.each.as_ref().is_some_and(|each| std::ptr::eq(each, formula));
            let inputs = var.formulas().into_iter().filter(|formula| !is_length(formula));
            names.extend(inputs.flat_map(|formula| formula.expr.vars()));
        }
    }
    let is_range = |var: &&Var| matches!(var.choices, Choices::Range(_)) && var.pinned.is_none();
    case.vars.iter().filter(is_range).map(|var| var.name.as_str()).filter(|name| names.contains(name)).collect()
}

fn lower_to_edge(rng: &mut Rng, size: u64) -> i64 {
    random_size(rng, &Constants::default(), size / 2)
}

/// Returns a size from 1 to `max`, often next to a power of two, a multiple of a tile or one of the kernel's constants.
fn random_size(rng: &mut Rng, constants: &Constants, max: u64) -> i64 {
    let size = rng.log_uniform(max) as i64;
    let edge = match rng.below(8) {
        0 | 1 => 1 << size.ilog2(),
        2 => size - size % *rng.pick(&[4, 8, 32, 128, 256]),
        3 if !constants.ints.is_empty() => rng.pick(&constants.ints) * *rng.pick(&[1, 1, 2, 3]),
        4 => return max.min(i64::MAX as u64) as i64,
        _ => return size,
    };
    Some(edge + rng.sample(-1i64..=1)).filter(|value| (1..=max as i64).contains(value)).unwrap_or(size)
}

/// Returns a legal value of small magnitude, without favouring edges.
pub fn plain(rng: &mut Rng, legal: &Legal) -> Value {
    match *legal {
        Legal::OneOf(ref options) => rng.pick(options).clone(),
        Legal::Ints(min, max) => Value::Int(rng.sample(min.max(max.min(1))..=max.min(min.max(0).saturating_add(16)))),
        Legal::Floats(low, high) => {
            let (from, to) = if low < 4.0 && high > -4.0 { (low.max(-4.0), high.min(4.0)) } else { (low, high) };
            nearest_f32(from + (to - from) * rng.unit(), low, high)
        }
    }
}

/// Returns a value for a variable that is not a size, and so can go to the ends of its range at no cost.
fn random_scalar(rng: &mut Rng, legal: &Legal, constants: &Constants) -> Value {
    match (legal, rng.below(8)) {
        (&Legal::Ints(low, high), 0..=2) => {
            Value::Int(*rng.pick(&[low, high, high, 0, 1, -1, low.saturating_add(1), high.saturating_sub(1)]))
        }
        (&Legal::Ints(low, high), 3 | 4) => Value::Int(rng.sample(low..=high)),
        (&Legal::Ints(low, high), 5 | 6) => {
            let (sign, end) = if low < 0 && (high <= 0 || rng.one_in(2)) { (-1, low) } else { (1, high) };
            Value::Int(sign * random_size(rng, constants, end.unsigned_abs().min(1 << 62)))
        }
        (&Legal::Floats(low, high), 0 | 1) => nearest_f32(*rng.pick(&[low, high, 0.0, 1.0, -1.0]), low, high),
        (&Legal::Floats(low, high), 2 | 3) => nearest_f32(low + (high - low) * rng.unit(), low, high),
        // This arm is log-uniform, so that tiny values such as an epsilon are tried.
        (&Legal::Floats(low, high), 4) => {
            let (min, max) = if high > 0.0 { (low, high) } else { (-high, -low) };
            let min = if min > 0.0 { min } else { max.min(1.0) / f64::from(1 << 20) };
            nearest_f32((min * (max / min).powf(rng.unit())).copysign(high.max(-1.0)), low, high)
        }
        _ => plain(rng, legal),
    }
}

/// Rounds to an f32 within `low..=high`, so that a kernel and a reference in f64 see the same value.
pub fn nearest_f32(value: f64, low: f64, high: f64) -> Value {
    let rounded = f64::from(value.max(low).min(high) as f32);
    Value::Float(DType::F32.step(rounded, i64::from(rounded < low) - i64::from(rounded > high)))
}
