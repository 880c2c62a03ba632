//! Examples at both ends of every range, with the other sizes as small as the case allows, so that values can be compared.

use super::goals::Goal;
use super::sizes::{Sizes, nearest_f32, ranges_behind};
use super::values::MAX_SUM_TERMS;
use crate::base::number::Number;
use crate::case::recipe::{Fill, Positions, Recipe};
use crate::case::{Choices, Var};
use crate::example::vars::{self, Legal};
use crate::example::{Example, ValueKind};
use crate::expr::{Formula, Value, Vars};

/// So many values at the declared end are tried one by one, for assumptions such as `n % 1000 == 24`.
const SCANNED: i64 = 1024;

/// Each end of each range, with an example that is there, and in words the ends for which none was found. `ordinary`
/// supplies the variables that are left open.
pub fn search<'c>(sizes: &Sizes<'c>, ordinary: &Example) -> (Vec<(Goal, Example<'c>)>, Vec<String>) {
    let ranges = sizes.case.vars.iter().filter(|var| matches!(var.choices, Choices::Range(_)) && var.pinned.is_none());
    let (mut found, mut unreached) = (Vec::new(), Vec::new());
    for (var, is_upper) in ranges.flat_map(|var| [(var, false), (var, true)]) {
        let mut least = ordinary.recipe.vars.clone();
        if sizes.names().contains(&var.name.as_str()) {
            least.retain(|name, _| !sizes.names().contains(&name.as_str()));
        }
        // Assumptions may leave only the sizes that the generator has found.
        let furthest = |allows_refusal| {
            let end = End { sizes, var, is_upper, seed: ordinary.recipe.seed, allows_refusal };
            end.furthest(least.clone()).or_else(|| end.furthest(ordinary.recipe.vars.clone()))
        };
        // No kernel runs at an end that the launcher must refuse, so the furthest value that it accepts is owed too.
        let end = furthest(true);
        let accepted = end.as_ref().is_some_and(|end| end.example.must_refuse).then(|| furthest(false));
        for reached in [end].into_iter().chain(accepted) {
            let (name, which) = (&var.name, if is_upper { "upper" } else { "lower" });
            let Some(Reached { value, example, falls_short, .. }) = reached else {
                unreached.push(format!("a launch at the {which} end of `{name}`"));
                continue;
            };
            let beyond = if is_upper { "above" } else { "below" };
            unreached.extend(falls_short.then(|| format!("values of `{name}` {beyond} {value}")));
            let (var, may_be_empty, is_refused) = (name.clone(), example.size() == 0, example.must_refuse);
            found.push((Goal::RangeEnd { var, is_upper, value, may_be_empty, is_refused, falls_short }, example));
        }
    }
    (found, unreached)
}

/// One end of one variable's range.
struct End<'s, 'c> {
    sizes: &'s Sizes<'c>,
    var: &'s Var,
    is_upper: bool,
    seed: u64,
    allows_refusal: bool,
}

/// A value of the variable, and an example that has it.
struct Reached<'c> {
    value: Value,
    example: Example<'c>,
    /// The end of the range, given the example's other variables.
    declared: Value,
    falls_short: bool,
}

impl<'c> End<'_, 'c> {
    /// A range may depend on other variables, as `1..=heads` does. Each of those is moved only if that takes this
    /// variable further, and only as far as is needed.
    fn furthest(&self, mut base: Vars) -> Option<Reached<'c>> {
        let formulas = self.var.formulas().into_iter().chain(self.assumptions());
        let formulas =
            formulas.chain(self.sizes.case.refuse.iter().filter(|refuse| !self.allows_refusal && self.is_in(refuse)));
        let mut others = ranges_behind(self.sizes.case, formulas);
        others.retain(|name| *name != self.var.name);
        let mut best = self.legal_extreme(&base);
        // A chain such as `a <= b <= c` moves only when all of it does.
        let groups = others.iter().map(std::slice::from_ref).chain([&others[..]]).filter(|group| !group.is_empty());
        for group in groups {
            for target in [i64::MAX, 0] {
                let moved = |value: i64| {
                    let mut vars = base.clone();
                    vars.extend(group.iter().map(|name| ((*name).to_owned(), Value::Int(value))));
                    vars
                };
                let distance = |value| self.distance(&self.legal_extreme(&moved(value)));
                let target = last_where(1, target, |value| distance(value).is_some());
                let reached = distance(target);
                if reached > self.distance(&best) {
                    base = moved(last_where(target, 1, |value| distance(value) >= reached));
                    best = self.legal_extreme(&base);
                }
            }
        }
        let best = best?;
        Some(if self.assumptions().next().is_some() { self.scan(&base, best) } else { best })
    }

    /// Whether a formula reads this variable, directly or through a derived one.
    fn is_in(&self, formula: &'c Formula) -> bool {
        ranges_behind(self.sizes.case, [formula].into_iter()).contains(&self.var.name.as_str())
    }

    fn assumptions(&self) -> impl Iterator<Item = &'c Formula> {
        self.sizes.case.vars.iter().flat_map(|var| &var.assumptions).filter(|formula| self.is_in(formula))
    }

    /// Bisection is misled by an assumption that holds here and there, so this walks in from the declared end.
    fn scan(&self, base: &Vars, best: Reached<'c>) -> Reached<'c> {
        let (&Value::Int(found), &Value::Int(declared)) = (&best.value, &best.declared) else {
            return Reached { falls_short: !best.value.same(&best.declared), ..best };
        };
        let inwards = (0..SCANNED).map(|step| declared.saturating_add(if self.is_upper { -step } else { step }));
        let has = |value| self.at(base, value).filter(|reached| reached.value == Value::Int(value));
        let further = inwards.take_while(|value| *value != found).find_map(has);
        let is_scanned = further.is_some() || found.abs_diff(declared) <= SCANNED.unsigned_abs();
        // The walk holds the other variables still, and with other values they might allow more.
        let is_alone = self.assumptions().flat_map(|formula| formula.expr.vars()).all(|name| name == self.var.name);
        let best = further.unwrap_or(best);
        let is_end = best.value == Value::Int(declared) || is_scanned && is_alone;
        Reached { falls_short: self.allows_refusal && !is_end, ..best }
    }

    /// How far towards this end a value lies.
    fn distance(&self, reached: &Option<Reached>) -> Option<f64> {
        let value = reached.as_ref()?.value.float().ok()?;
        Some(if self.is_upper { value } else { -value })
    }

    /// The end itself or, where sizes overflow or assumptions fail there, the nearest value that has an example.
    fn legal_extreme(&self, base: &Vars) -> Option<Reached<'c>> {
        let end = if self.is_upper { i64::MAX } else { i64::MIN };
        let start = base.get(&self.var.name).and_then(|value| value.int().ok()).unwrap_or(1);
        let any = self.at(base, last_where(start, end, |value| self.at(base, value).is_some()));
        if any.as_ref().is_none_or(|any| any.value.same(&any.declared)) {
            return any;
        }
        // An assumption such as `n < 7000` sends a value that is well past it to some round number.
        let stays_near = |value: i64| {
            let reached = self.at(base, value).and_then(|reached| reached.value.int().ok());
            reached.is_some_and(|reached| reached.abs_diff(value) <= 64)
        };
        let near = self.at(base, last_where(start, end, stays_near));
        if self.distance(&near) > self.distance(&any) { near } else { any }
    }

    /// With the variable as near to `value` as its range allows. For a float, `value` is the share of `i64::MAX` by
    /// which it moves from `base` to its end. Of a list only the first member moves.
    fn at(&self, base: &Vars, value: i64) -> Option<Reached<'c>> {
        let (case, device) = (self.sizes.case, self.sizes.device);
        let (mut declared, mut float) = (None, None);
        let chosen = vars::choose(case, device, |var, member, legal| {
            let usual = base.get(&var.name).and_then(|usual| usual.members().get(member.unwrap_or(0)));
            match *legal {
                _ if var.name != self.var.name || member > Some(0) => usual.cloned(),
                Legal::Floats(low, high) => {
                    let (from, to) = (legal.nearest(usual).float().ok()?, if self.is_upper { high } else { low });
                    let share = (value as f64 / i64::MAX as f64).abs();
                    declared = Some(nearest_f32(to, low, high));
                    float = Some(nearest_f32(from * (1.0 - share) + to * share, low, high));
                    float.clone()
                }
                _ => {
                    declared = Some(legal.nearest(Some(&Value::Int(if self.is_upper { i64::MAX } else { i64::MIN }))));
                    Some(Value::Int(value))
                }
            }
        });
        let example = Example::with_vars(case, device, &Recipe::of(Vars::new(), self.seed), chosen.ok()?).ok()?;
        let value = example.vars[&self.var.name].members().first()?.clone();
        // A float that an assumption has moved may be anywhere.
        let is_usable = float.is_none_or(|float| float.same(&value)) && (self.allows_refusal || !example.must_refuse);
        is_usable.then_some(Reached { value, example, declared: declared?, falls_short: false })
    }
}

/// The last integer from `from` towards `to` for which `holds` is true, given that it changes at most once.
fn last_where(mut from: i64, mut to: i64, holds: impl Fn(i64) -> bool) -> i64 {
    if holds(to) {
        return to;
    }
    while from.abs_diff(to) > 1 {
        let middle = from.midpoint(to);
        *(if holds(middle) { &mut from } else { &mut to }) = middle;
    }
    from
}

/// `example` with each input's one greatest, or least, value in its last element. An index that is too narrow shows only
/// when the answer lies at the far end, and among random values an earlier tie usually hides it.
pub fn with_extreme_last<'c>(example: &Example<'c>, is_greatest: bool) -> Option<Example<'c>> {
    let mut recipe = Recipe::of(example.recipe.vars.clone(), example.recipe.seed);
    for tensor in example.tensors.iter().filter(|tensor| tensor.can_vary() && tensor.len > 1).take(8) {
        let domain = &tensor.elements.domain;
        let (low, high) = match domain.kind {
            ValueKind::Normal | ValueKind::Range => (domain.low, domain.high),
            _ if domain.is_unordered() => (domain.nearest(Number::Int(-8)), domain.nearest(Number::Int(8))),
            _ => continue,
        };
        let (bottom, top) = (low.float(), high.float());
        // A long sum of like values drifts too far to be judged, so a long tensor is mostly zeros.
        let (fill, center) = match tensor.len > MAX_SUM_TERMS {
            true => (Fill::Sparse, 0f64.clamp(bottom, top)),
            false => (Fill::Normal, bottom.midpoint(top)),
        };
        let entry = recipe.tensor(&tensor.name);
        (entry.fill, entry.center) = (Some(fill), Some(center));
        entry.scale = Some((top / 32.0 - bottom / 32.0).log2().floor().exp2().min(1.0));
        entry.plant.insert(Positions::one(tensor.len - 1), if is_greatest { high } else { low });
    }
    Example::new(example.case, example.device, &recipe).ok().filter(|_| !recipe.tensors.is_empty())
}
