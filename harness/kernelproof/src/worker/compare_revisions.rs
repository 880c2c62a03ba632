//! The old kernel as the oracle of the new one. `docs/gate.md` says what it means for them to agree, and why.

use std::collections::BTreeSet;
use std::ops::Range;

use super::check::{self, Expected, Oracle};
use super::device::{Data, Scale, Written};
use super::launch::Window;
use super::protocol::{Baseline, Compared, Outcome, Stop};
use super::run::{ExampleRun, TaskSetup};
use super::timing;
use crate::base::finding::{Finding, Kind};
use crate::case::recipe::Recipe;
use crate::case::{Case, Launcher, Tolerance};
use crate::example::{Example, mix};

/// An element that moves the same way on so many different inputs does so by chance about once in 2^22 times.
const TRIALS: usize = 24;
/// Of so many elements, at most one may ever differ for the others to vouch that the arithmetic is the same.
const FEW: u64 = 64;

/// One revision of the kernel, on one example.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub setup: TaskSetup<'a>,
    pub example: &'a Example<'a>,
}

pub fn run(setup: TaskSetup, example: &Example, baseline: &Baseline, outcome: &mut Outcome) -> Result<(), Stop> {
    let old_case = Case::from_origin(baseline.case.clone()).map_err(|error| Stop::Error(format!("{error:#}")))?;
    // An oracle runs the launcher of a case that has no reference.
    let [new_case, old_case] =
        [example.case.clone(), old_case].map(|case| Case { reference: None, check: None, ..case });
    let mut new = Example::new(&new_case, example.device, &example.recipe)?;
    let mut old = new.pair_with(&old_case)?;
    if example.case.reference.is_some() {
        old.tensors.iter_mut().for_each(|tensor| tensor.tolerance = on_both_sides(tensor.tolerance));
    }
    let new = Side { setup, example: &new };
    let old = Side { setup: TaskSetup { program: setup.old_program, ..setup }, example: &old };
    outcome.compared = match baseline.timed {
        true => Some(Compared::Timed(timing::rounds(old, new)?)),
        false => compare(old, new, example, outcome)?,
    };
    Ok(())
}

/// Two results that are each within a stated distance of the reference may be twice that apart.
fn on_both_sides<T>(tolerance: Tolerance<T>) -> Tolerance<T> {
    match tolerance {
        Tolerance::Ulp(ulps) => Tolerance::Ulp(ulps.saturating_mul(2)),
        Tolerance::Near { rtol, atol } => Tolerance::Near { rtol: 2.0 * rtol, atol: 2.0 * atol },
        other => other,
    }
}

/// `original` is the new example with its reference. `None` if there were no outputs to compare.
fn compare(old: Side, new: Side, original: &Example, outcome: &mut Outcome) -> Result<Option<Compared>, Stop> {
    let whole = Window::whole(old.example);
    // Attempt 2 has the poison that a reference gets, so an element that neither kernel writes is the same in both.
    let outputs = ExampleRun { setup: new.setup, example: new.example, outcome }.attempt(2)?.whole_outputs();
    let Some(mut outputs) = outputs else { return Ok(None) };
    // Either kernel's rounding may set the two apart.
    let oracle =
        Oracle::new(old.setup, old.example, &whole).with_arithmetic_of(&Oracle::new(new.setup, new.example, &whole));
    let mut expected = oracle.run(None)?;
    outcome.instructions += oracle.instructions.take();
    let old_position = |new_position: usize| old.example.named(&new.example.tensors[new_position].name);
    expected.sort_by_cached_key(|expected| new.example.named(&old.example.tensors[expected.tensor].name));
    if outputs.iter().zip(&expected).all(|(got, want)| is_same(&got.data, &want.data)) {
        return Ok(Some(Compared::Same));
    }

    let unspecified = unspecified(new, original, &outputs)?;
    for ((output, expected), runs) in outputs.iter_mut().zip(&mut expected).zip(&unspecified) {
        output.tensor = old_position(output.tensor).unwrap_or(expected.tensor);
        let dtype = old.example.tensors[output.tensor].dtype;
        [&mut output.data, &mut expected.data].into_iter().for_each(|data| check::blank(data, dtype, runs));
    }
    let pairs: Vec<(&Written, &Expected)> = outputs.iter().zip(&expected).collect();
    let comparison = check::compare(&oracle, &pairs)?;
    outcome.instructions += oracle.instructions.take();
    outcome.findings.extend(comparison.findings);
    outcome.error_share = comparison.error_share;
    for line in outcome.findings.iter_mut().flat_map(|f| [&mut f.message].into_iter().chain(&mut f.details)) {
        *line = line.replace("the reference has", "the old kernel has");
    }

    let mut compared = Compared::Same;
    for ((output, expected), runs) in pairs.into_iter().zip(&unspecified) {
        let tensor = &old.example.tensors[output.tensor];
        let (count, indices) = check::differing(new.setup.machine, tensor.dtype, &output.data, &expected.data)?;
        if count == 0 || compared == Compared::Close && count > most_differing(tensor.len) {
            continue;
        }
        compared = Compared::Close;
        let agrees = outcome.findings.iter().all(|finding| finding.kind != Kind::Mismatch);
        let is_lone = agrees && tensor.len >= 4 && count <= most_differing(tensor.len);
        if is_lone && is_systematic([old, new], &tensor.name, &indices, runs, outcome)? {
            let index = indices[0];
            let [got, want] = [&output.data, &expected.data].map(|data| {
                let bits = data.gather(new.setup.machine, tensor.dtype, &[index]);
                bits.map(|bits| tensor.dtype.shortest(tensor.dtype.decode(bits[0])))
            });
            let message = format!("{} is {}, but the old kernel has {}", tensor.element_name(index), got?, want?);
            let stored_at = output.address_of(tensor, index);
            outcome.findings.push(Finding {
                details: vec![
                    check::extent(tensor, &indices, false),
                    format!(
                        "that is within the tolerance, but no rounding: {TRIALS} other inputs move it the same way"
                    ),
                ],
                site: new.setup.machine.last_store(stored_at).unwrap_or_default(),
                map: Some(check::map(tensor, &indices)),
                ..Finding::new(Kind::Mismatch, message)
            });
        }
    }
    Ok(Some(compared))
}

fn is_same(one: &Data, other: &Data) -> bool {
    matches!((one, other), (Data::Host(one), Data::Host(other)) if one == other)
}

fn most_differing(len: u64) -> u64 {
    (len / FEW).max(1)
}

/// For each output, the elements that the new case or its reference leaves open.
fn unspecified(new: Side, original: &Example, outputs: &[Written]) -> Result<Vec<Vec<Range<u64>>>, Stop> {
    let mut runs = check::unspecified(new.example, outputs)?;
    if original.case.reference.as_ref().is_some_and(Launcher::is_on_host) && Scale::of(original, true) == Scale::Host {
        let whole = Window::whole(original);
        let expected = Oracle::new(new.setup, original, &whole).run(None)?;
        runs.iter_mut().zip(expected).for_each(|(runs, expected)| runs.extend(expected.unspecified));
    }
    Ok(runs)
}

/// Whether the first of `indices` moves the same way on other inputs of the same size, while nearly every element stays
/// as it was. Rounding has no direction, and other arithmetic does not keep to a few elements.
fn is_systematic(
    [old, new]: [Side; 2],
    name: &str,
    indices: &[u64],
    unspecified: &[Range<u64>],
    outcome: &mut Outcome,
) -> Result<bool, Stop> {
    let machine = new.setup.machine;
    let mut ever = BTreeSet::from_iter(indices.iter().copied());
    // The old values that were moved, and whether each grew: as a number, and in magnitude.
    let (mut moved, mut directions) = (BTreeSet::new(), [BTreeSet::new(), BTreeSet::new()]);
    for trial in 0..3 * TRIALS {
        let mut recipe = Recipe::of(new.example.recipe.vars.clone(), mix(new.example.recipe.seed, trial as u64));
        for (name, own) in &new.example.recipe.tensors {
            let fresh = recipe.tensor(name);
            (fresh.layout, fresh.offset) = (own.layout.clone(), own.offset);
        }
        let mut again = Example::new(new.example.case, new.example.device, &recipe)?;
        let earlier = again.pair_with(old.example.case)?;
        let tensor = &again.tensors[again.named(name).unwrap_or_default()];
        let wholes = [&earlier, &again].map(Window::whole);
        let oracles = [Oracle::new(old.setup, &earlier, &wholes[0]), Oracle::new(new.setup, &again, &wholes[1])];
        let mut results = Vec::new();
        for oracle in &oracles {
            let outputs = oracle.run(None)?.into_iter();
            results.extend(outputs.filter(|output| oracle.example.tensors[output.tensor].name == name));
            outcome.instructions += oracle.instructions.get();
        }
        results.iter_mut().for_each(|result| check::blank(&mut result.data, tensor.dtype, unspecified));
        ever.extend(check::differing(machine, tensor.dtype, &results[1].data, &results[0].data)?.1);
        let [was, is] = [0, 1].map(|side| results[side].data.gather(machine, tensor.dtype, &indices[..1]));
        let [was, is] = [was?[0], is?[0]].map(|bits| tensor.dtype.decode(bits).float());
        if was.partial_cmp(&is).is_some_and(|order| order.is_ne()) && moved.insert(was.to_bits()) {
            directions[0].insert(is > was);
            directions[1].insert(is.abs() > was.abs());
        }
        let is_rounding = directions.iter().all(|seen| seen.len() > 1) || trial >= 3 * moved.len() + 6;
        if is_rounding || ever.len() as u64 > most_differing(tensor.len) {
            return Ok(false);
        }
        if moved.len() == TRIALS {
            return Ok(true);
        }
    }
    Ok(false)
}
