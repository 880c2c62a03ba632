//! Runs examples again in the circumstances that a launcher promises to cope with.

use anyhow::Result;

use crate::base::check::Check;
use crate::case::Promise;
use crate::case::recipe::{Conditions, Recipe};
use crate::engine::case_run::{CaseRun, Verdict};
use crate::engine::failure;
use crate::example::Example;
use crate::generate::cost;
use crate::ledger::{Cause, Entry};
use crate::worker::protocol::{Outcome, TaskOptions};

/// Of one example's tensors, at most this many are misplaced in turn, and of its allocations this many fail.
const MAX_MISPLACED: usize = 32;
const MAX_FAILED_ALLOCATIONS: u64 = 256;
/// Late inputs and garbage outputs are written and read back whole, which a huge example has no time for.
const MAX_REPEATED_COST: u64 = 1 << 19;

/// The examples that are worth running many more times.
pub fn cheapest(examples: &[Example]) -> Vec<Recipe> {
    let usable = || examples.iter().filter(|example| !example.must_refuse && example.size() > 0);
    let max_cost = (4 * usable().map(cost).min().unwrap_or(0)).max(5000);
    usable().filter(|example| cost(example) <= max_cost).map(plain).collect()
}

/// At most `count` examples, evenly spaced from the cheapest to the costliest. There are none if all are very large.
pub fn of_every_size(examples: &[Example], count: usize) -> Vec<Recipe> {
    let is_usable =
        |example: &&Example| !example.must_refuse && example.size() > 0 && cost(example) <= MAX_REPEATED_COST;
    let mut usable = Vec::from_iter(examples.iter().filter(is_usable));
    usable.sort_by_key(|example| cost(example));
    let mut positions = Vec::from_iter((0..count).map(|step| step * usable.len().saturating_sub(1) / (count - 1)));
    positions.dedup();
    positions.into_iter().filter_map(|position| usable.get(position).copied().map(plain)).collect()
}

fn plain(example: &Example) -> Recipe {
    Recipe { conditions: Conditions::default(), ..example.recipe.clone() }
}

/// To take a stream is to promise that the work is ordered on it. This is a race, so it wants the GPU to itself.
pub fn late_inputs(run: &mut CaseRun, examples: &[Example]) -> Result<()> {
    at_every_size(run, Check::Stream, examples, &Conditions { late: true, ..Conditions::default() })
}

pub fn capture(run: &mut CaseRun, examples: &[Example]) -> Result<()> {
    at_every_size(run, Check::Capturable, examples, &Conditions { captured: true, ..Conditions::default() })
}

/// Launchers choose their path by size, so each size gets a turn.
fn at_every_size(run: &mut CaseRun, check: Check, examples: &[Example], conditions: &Conditions) -> Result<()> {
    let count = 4 * run.settings.profile.effort();
    let recipes = Vec::from_iter(cheapest(examples).into_iter().take(count).chain(of_every_size(examples, count)));
    test(run, check, recipes.iter().map(|recipe| (recipe, conditions.clone())).collect())
}

/// Tests the promises that the case states.
pub fn run(run: &mut CaseRun, recipes: &[Recipe]) -> Result<()> {
    let first = |count: usize| recipes.iter().take(count * run.settings.profile.effort());
    let (guarded, mixed, starved) = (first(60), first(4), first(6));
    let devices = |current_device, data_device, visible: &[usize]| Conditions {
        current_device,
        data_device,
        visible: visible.into(),
        ..Conditions::default()
    };
    let arrangements =
        [devices(0, 1, &[]), devices(1, 0, &[]), devices(1, 1, &[]), devices(0, 1, &[1, 0]), devices(0, 0, &[1])];
    // Some paths are taken only on certain values, as on overflow, so the likeliest arrangement gets many examples.
    let arranged = guarded.enumerate().flat_map(|(position, recipe)| {
        let chosen = if position < 3 { vec![0, 1, 2, 3, 4] } else { vec![0, 1 + position % 2] };
        Vec::from_iter(chosen.into_iter().map(|which| (recipe, arrangements[which].clone())))
    });
    test(run, Check::DeviceGuard, arranged.collect())?;

    let mut misplacements = Vec::new();
    for recipe in mixed.filter(|_| run.case.promises.contains(&Promise::RefusesMixedDevices)) {
        let example = run.example(recipe)?;
        let with_memory = example.tensors.iter().filter(|tensor| tensor.len > 0 && tensor.alias.is_none());
        let names = Vec::from_iter(with_memory.map(|tensor| &tensor.name));
        let spread = names.iter().step_by(names.len().div_ceil(MAX_MISPLACED).max(1)).chain(names.last());
        let misplaced =
            |name: &&String| (recipe, Conditions { misplaced: Some((*name).clone()), ..Conditions::default() });
        misplacements.extend(spread.filter(|_| names.len() > 1).map(misplaced));
    }
    test(run, Check::RefusesMixedDevices, misplacements)?;

    // Each allocation fails in turn. The last run has none left to fail, and shows that the launcher has recovered.
    if recipes.is_empty() {
        return test(run, Check::HandlesOom, Vec::new());
    }
    run.bugs.begin_stage();
    for recipe in starved.filter(|_| run.case.promises.contains(&Promise::HandlesOom)) {
        for failing in 0.. {
            if failing == MAX_FAILED_ALLOCATIONS {
                let state = Cause::Budget.because("no more are made to fail");
                let subject = format!("handles-oom past {MAX_FAILED_ALLOCATIONS} allocations");
                run.ledger.record(Entry::new(Check::HandlesOom, subject, state));
                break;
            }
            let conditions = Conditions { fail_allocation: Some(failing), ..Conditions::default() };
            if run_under(run, Check::HandlesOom, recipe, conditions)?
                .is_none_or(|outcome| outcome.allocations <= failing)
            {
                break;
            }
        }
    }
    Ok(())
}

/// Runs each recipe under its conditions, if the case owes `check`.
fn test(run: &mut CaseRun, check: Check, trials: Vec<(&Recipe, Conditions)>) -> Result<()> {
    run.bugs.begin_stage();
    if run.ledger.get(check, "").is_none() {
        return Ok(());
    }
    if trials.is_empty() && !run.bugs.has_stopped_examples() {
        run.ledger.settle(check, Cause::NoSuitableExample.because("no example could show it"));
    }
    trials.into_iter().try_for_each(|(recipe, conditions)| run_under(run, check, recipe, conditions).map(drop))
}

/// Gives the outcome if the example passed.
fn run_under(run: &mut CaseRun, check: Check, recipe: &Recipe, conditions: Conditions) -> Result<Option<Outcome>> {
    if run.bugs.ends_stage() {
        return Ok(None);
    }
    let example = run.example(&Recipe { conditions, ..recipe.clone() })?;
    let trial = run.trial(&example, TaskOptions::default());
    let outcome = run.execute(trial.executor, &run.request(trial))?;
    let is_in_doubt = run.abilities(trial.executor).is_model && outcome.obstacle_on_model().is_some();
    let obstacle = if is_in_doubt { failure::model_obstacle(run, trial.executor)? } else { None };
    match obstacle.map_or_else(|| run.judge(trial, &outcome), |state| Ok(Verdict::Skipped(state)))? {
        Verdict::Passed => {
            if run.abilities(trial.executor).is_model {
                let state = Cause::NotOnHardware.because("it was tested on virtual devices");
                run.ledger.record(Entry::new(check, format!("{check} on hardware"), state));
            }
            return Ok(Some(outcome));
        }
        Verdict::Skipped(state) => run.ledger.settle(check, state),
        Verdict::Failed => {}
    }
    Ok(None)
}
