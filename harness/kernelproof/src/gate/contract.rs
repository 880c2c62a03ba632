//! Finds where a case promises less than it used to: fewer legal inputs, looser tolerances or fewer checks.

use std::collections::BTreeMap;

use super::{Concern, Review, aim};
use crate::base::device::DeviceInfo;
use crate::base::dtype::DType;
use crate::case::{Arg, Case, Launcher, Layouts, Role, Tolerance};
use crate::example::vars::{self, Legal};
use crate::example::{Domain, Example, Tensor, ValueKind, mix};
use crate::expr::{Formula, Value, Vars};

/// Ranges depend on each other, so they are compared by trying this many of the old case's examples on the new case.
const SAMPLES: u64 = 1500;

/// The first message for each concern and subject, so that one change is reported once.
type Changes = BTreeMap<(Concern, String), String>;

pub fn compare(old: &Case, new: &Case, device: &DeviceInfo, review: &mut Review) {
    if old.origin.text == new.origin.text {
        return;
    }
    compare_declarations(old, new, review);
    let (mut changes, mut total_values) = (Changes::new(), 0);
    let neighbours = |literal: i64| [-1, 0, 1].map(|by| literal.saturating_add(by));
    let constants = Vec::from_iter(aim::literals(new).into_iter().flat_map(neighbours));
    for sample in 0..SAMPLES {
        let mut values_chosen = 0;
        let vars = vars::choose(old, device, |_, _, legal| {
            values_chosen += 1;
            // The first samples are the simplest, since they make the clearest messages.
            (sample > 0).then(|| edge_value(legal, &constants, mix(sample, values_chosen), sample < SAMPLES / 4))
        });
        let Ok(vars) = vars else { continue };
        compare_example(old, new, device, vars, &mut changes);
        total_values += values_chosen;
        // Long lists make each sample slow, so fewer are taken.
        if total_values > 200 * SAMPLES {
            break;
        }
    }
    let is_narrowed = changes.keys().any(|(concern, _)| *concern == Concern::Narrowed);
    changes.into_iter().for_each(|((concern, _), message)| review.raise(concern, message));
    let known = Vec::from_iter(assumptions(old).map(canonical));
    for added in assumptions(new).filter(|formula| !is_narrowed && !known.contains(&canonical(formula))) {
        review.notes.push(format!("{}: this assumption is new, and ruled out no example that was tried", added.place));
    }
}

fn assumptions(case: &Case) -> impl Iterator<Item = &Formula> {
    case.assumptions.iter().chain(&case.layout_assumptions).chain(case.vars.iter().flat_map(|var| &var.assumptions))
}

/// Returns text that is equal for two formulas that differ only in spacing and place.
fn canonical(formula: &Formula) -> String {
    format!("{:?}", formula.expr)
}

/// Returns a legal value, usually one at which a range or an assumption could have changed.
fn edge_value(legal: &Legal, constants: &[i64], hash: u64, mostly_simple: bool) -> Value {
    let (kind, pick) = (hash % 8, (hash >> 16) as usize);
    match *legal {
        Legal::OneOf(ref options) => options[pick % options.len()].clone(),
        _ if mostly_simple && hash & 8 == 0 => legal.nearest(None),
        Legal::Ints(low, high) => Value::Int(match kind {
            0 | 1 => low,
            2 | 3 => high,
            4 | 5 if !constants.is_empty() => constants[pick % constants.len()],
            6 => low.saturating_add_unsigned(mix(hash, 0) % high.abs_diff(low).max(1)),
            _ => low.saturating_add(pick as i64 % 70),
        }),
        Legal::Floats(low, high) => Value::Float(match kind {
            0 | 1 => low,
            2 | 3 => high,
            4 => 0.0,
            _ => low + (high - low) * (pick % 1024) as f64 / 1024.0,
        }),
    }
}

/// Tries one set of the old case's variables on the new case.
fn compare_example(old: &Case, new: &Case, device: &DeviceInfo, vars: Vars, changes: &mut Changes) {
    let Ok(before) = Example::from_seed(old, device, vars, 0) else { return };
    let mut note = |concern, subject: &str, message: String| {
        changes.entry((concern, subject.to_owned())).or_insert(message);
    };
    let mut recipe = before.recipe.clone();
    for name in before.recipe.vars.keys().filter(|name| new.var(name).is_none()) {
        note(Concern::Narrowed, name, format!("the variable `{name}` is gone"));
        recipe.vars.shift_remove(name);
    }
    let at = || vars::describe(&before.recipe.vars);
    let after = match Example::new(new, device, &recipe) {
        Ok(after) if after.must_refuse && !before.must_refuse => {
            return note(Concern::Narrowed, "", format!("{} must now be refused", at()));
        }
        Ok(after) if before.must_refuse && !after.must_refuse && new.refuse.is_some() => {
            return note(Concern::Removed, "refuse", format!("{} need no longer be refused", at()));
        }
        Ok(after) => after,
        Err(why) => {
            let nearest = vars::nearest(new, device, &recipe.vars).unwrap_or_default();
            let moved = recipe.vars.iter().find(|(name, value)| nearest.get(*name).is_some_and(|to| !to.same(value)));
            let (subject, message) = match moved {
                Some((name, value)) => (name.as_str(), format!("`{name}` can no longer be {value}, as in {}", at())),
                None => ("", format!("{} is no longer legal: {why}", at())),
            };
            return note(Concern::Narrowed, subject, message);
        }
    };
    // A new variable is at its simplest value here, and another of its values may give the old tensors.
    let has_new_variable = after.recipe.vars.keys().any(|name| !before.recipe.vars.contains_key(name));
    for before in before.tensors.iter().filter(|tensor| tensor.member.is_none_or(|member| member < 8)) {
        let (name, after) = (&old.args[before.arg].name, after.tensor(&before.name));
        // A derived variable or a shape can rule out inputs, although every value of the variables is still legal.
        let is_kept = after.is_some_and(|after| after.dtype == before.dtype && after.len >= before.len);
        if !is_kept && !has_new_variable && before.role != Role::Scratch && new.args.iter().any(|arg| arg.name == *name)
        {
            let describe = |tensor: &Tensor| format!("{} {:?}", tensor.dtype, tensor.shape);
            let (from, to) = (describe(before), after.map_or("absent".into(), describe));
            note(
                Concern::Narrowed,
                &format!("{name} shape"),
                format!("`{name}` went from {from} to {to}, as in {}", at()),
            );
        }
        let Some(after) = after.filter(|after| after.dtype == before.dtype) else { continue };
        let mut change = |concern, what: &str, from: String, to: String| {
            note(concern, &format!("{name} {what}"), format!("the {what} of `{name}` went from {from} to {to}"));
        };
        if before.role.is_input() && after.role.is_input() && !after.allows_all_of(before) {
            change(Concern::Narrowed, "values", describe_values(before), describe_values(after));
        }
        if after.align > before.align {
            change(Concern::Narrowed, "alignment", before.align.to_string(), after.align.to_string());
        }
        if before.role.is_output() && is_looser(before.tolerance, after.tolerance, after.dtype) {
            change(Concern::Tolerance, "tolerance", describe_tolerance(before), describe_tolerance(after));
        }
    }
}

fn describe_values(tensor: &Tensor) -> String {
    let describe = |domain: &Domain| {
        let [low, high] = [domain.low, domain.high].map(|end| domain.dtype.shortest(end));
        let kind = format!("{:?}", domain.kind).to_lowercase();
        match domain.kind {
            ValueKind::Range => format!("{low}..={high}"),
            ValueKind::Coords | ValueKind::Sorted | ValueKind::Offsets | ValueKind::Distinct => {
                format!("{kind} in {low}..={high}")
            }
            _ => kind,
        }
    };
    let with_outliers = |domain: &Domain| {
        let outliers = domain.outliers().into_iter().filter(|_| !domain.has_non_finite());
        outliers.fold(describe(domain), |text, outlier| format!("{text} or {outlier}"))
    };
    let all = [&tensor.elements].into_iter().chain(&tensor.regions).map(|elements| with_outliers(&elements.domain));
    Vec::from_iter(all).join(" or, by region, ")
}

fn describe_tolerance(tensor: &Tensor) -> String {
    match tensor.tolerance {
        Tolerance::Exact => "exact".into(),
        Tolerance::Ulp(ulps) => format!("{{ulp: {ulps}}}"),
        Tolerance::Near { rtol, atol } => format!("{{rtol: {rtol}, atol: {atol}}}"),
        Tolerance::Rounding(None) => "the default".into(),
        Tolerance::Rounding(Some(compute)) => format!("{{compute: {compute}}}"),
    }
}

/// Whether `after` allows an error that `before` did not.
fn is_looser(before: Tolerance<DType>, after: Tolerance<DType>, dtype: DType) -> bool {
    let default_compute = if dtype == DType::F64 { dtype } else { DType::F32 };
    let epsilon = |compute: Option<DType>| compute.unwrap_or(default_compute).epsilon();
    // This gives the relative and the absolute error that a tolerance allows on every example.
    let least = |tolerance| match tolerance {
        Tolerance::Exact => (0.0, 0.0),
        Tolerance::Ulp(ulps) if dtype.is_float() => (ulps as f64 * dtype.epsilon(), 0.0),
        Tolerance::Ulp(ulps) => (0.0, ulps as f64),
        Tolerance::Near { rtol, atol } => (rtol, atol),
        Tolerance::Rounding(compute) => (2.0 * dtype.epsilon() + 8.0 * epsilon(compute), 0.0),
    };
    let ((old_rtol, old_atol), (rtol, atol)) = (least(before), least(after));
    // What rounding explains grows with the length of a sum, up to 1/64 of the result.
    let is_unbounded = match (before, after) {
        (Tolerance::Ulp(_), Tolerance::Rounding(_)) => true,
        (Tolerance::Near { rtol, .. }, Tolerance::Rounding(_)) => rtol < 1.0 / 64.0,
        _ => false,
    };
    rtol > old_rtol || atol > old_atol || is_unbounded
}

fn is_its_own_reference(case: &Case) -> bool {
    let kernels = |launcher: &Launcher| Vec::from_iter(launcher.launches().iter().map(|at| at.call.name.clone()));
    case.reference.as_ref().map(kernels).is_some_and(|used| !used.is_empty() && used == kernels(&case.launch))
}

/// Reports the changes that can be read off the two files, with no example.
fn compare_declarations(old: &Case, new: &Case, review: &mut Review) {
    for promise in old.promises.iter().filter(|promise| !new.promises.contains(promise)) {
        let promise = serde_json::json!(promise);
        review.raise(Concern::Narrowed, format!("it no longer promises `{}`", promise.as_str().unwrap_or_default()));
    }
    for tool in new.skip_sanitizers.keys().filter(|tool| !old.skip_sanitizers.contains_key(*tool)) {
        review.raise(Concern::Narrowed, format!("it now skips {tool}"));
    }
    let known = Vec::from_iter(old.layout_assumptions.iter().map(canonical));
    for added in new.layout_assumptions.iter().filter(|formula| !known.contains(&canonical(formula))) {
        review.raise(Concern::Narrowed, format!("{}: it has a new assumption about layouts", added.place));
    }
    for waiver in &new.waivers {
        if !old.waivers.iter().any(|known| (known.kind, &known.location) == (waiver.kind, &waiver.location)) {
            review.raise(Concern::Narrowed, format!("it now waives {waiver}"));
        }
    }
    let lost = [
        (old.reference.is_some() && new.reference.is_none(), "its `reference` is gone"),
        (is_its_own_reference(new) && !is_its_own_reference(old), "its `reference` is now the kernel under test"),
        (old.check.is_some() && new.check.is_none(), "its `check` is gone"),
        (old.gradient.is_some() && new.gradient.is_none(), "its `gradient` check is gone"),
        (old.refuse.is_some() && new.refuse.is_none(), "its `refuse` is gone"),
        (old.expect.is_none() && new.expect.is_some(), "it now has `expect`, and so passes by failing"),
    ];
    lost.into_iter().filter(|(holds, _)| *holds).for_each(|(_, message)| review.raise(Concern::Removed, message));
    for before in &old.examples {
        match new.examples.iter().find(|after| after.name == before.name) {
            None => review.raise(Concern::Removed, format!("the example `{}` is gone", before.name)),
            Some(after) if before.recipe.benchmark && !after.recipe.benchmark => {
                review.raise(Concern::Removed, format!("the example `{}` is no longer a benchmark", before.name))
            }
            Some(_) => {}
        }
    }
    for before in &old.args {
        let after = new.args.iter().find(|after| after.name == before.name);
        if before.role.is_output() && !after.is_some_and(|after| after.role.is_output()) {
            review.raise(Concern::Removed, format!("`{}` is no longer an output", before.name));
        }
        let Some(after) = after else { continue };
        let unspecified = |arg: &Arg| arg.unspecified.as_ref().map(canonical);
        let regions = |arg: &Arg| Vec::from_iter(arg.regions.iter().map(|(condition, _)| canonical(condition)));
        let has_other_unspecified = after.unspecified.is_some() && unspecified(before) != unspecified(after);
        let lost_layouts = before.layouts == Layouts::Any && after.layouts != Layouts::Any;
        let changes = [
            (lost_layouts, Concern::Narrowed, "must now be contiguous"),
            (before.alias.is_some() && before.alias != after.alias, Concern::Narrowed, "has lost its `alias`"),
            (regions(before) != regions(after), Concern::Narrowed, "has other `regions`"),
            (has_other_unspecified, Concern::Tolerance, "has other `unspecified` elements"),
        ];
        for (_, concern, change) in changes.into_iter().filter(|(holds, ..)| *holds) {
            review.raise(concern, format!("`{}` {change}", before.name));
        }
    }
}
