//! Tells an endless loop from a lot of work, for an example of any size that has outlasted its limit.
//!
//! Work falls off smoothly as an example shrinks. So the smallest example that outlasts a short limit ends within a
//! much longer one, unless it never ends. Where honest work alone outlasts the short limit at that size, the next pair
//! of limits is tried.

use std::time::Duration;

use anyhow::{Result, bail};

use super::explain::{ModelSays, ask_model};
use super::reproduce::{Smallest, histories};
use super::shrink::{Attempt, Budget, shrink};
use super::{bugs, report, sightings};
use crate::base::finding::{Finding, Kind};
use crate::engine::case_run::{CaseRun, Trial};
use crate::executor::{ExecutorId, PRIMARY, Request};
use crate::generate::cost;
use crate::worker::protocol::{Outcome, Stop, TaskOptions};

/// A real GPU does not say whether blocks are still finishing. So a costlier example than this, with no smaller one that
/// is quick, gets several times the long limit.
const SMALL_COST: u64 = 1 << 16;
const PATIENCE_WITH_LARGE: u64 = 6;

pub enum Slowness {
    OnlySlow,
    /// The example hangs, or another bug showed on the way.
    Failed,
}

/// With `is_progressing`, blocks were still finishing when the limit came.
pub fn tell_hang_from_slowness(run: &mut CaseRun, trial: Trial, is_progressing: bool) -> Result<Slowness> {
    let is_on_hardware = !run.abilities(trial.executor).counts_instructions;
    if run.bugs.has_kind(Kind::Timeout) {
        run.bugs.note_hang(is_on_hardware);
        return Ok(Slowness::Failed);
    }
    if is_progressing {
        return Ok(Slowness::OnlySlow);
    }
    let options = TaskOptions { compare_in_part: false, sensitivity: false, summary: false, ..trial.options };
    let (trial, limits) = (Trial { options, ..trial }, run.abilities(trial.executor).hang_limits);
    // A timeout costs a real GPU a second and a process, so its model does the shrinking first if it can.
    let on_model = match ask_model(run, trial)? {
        ModelSays::Fails => {
            run.bugs.note_hang(is_on_hardware);
            return Ok(Slowness::Failed);
        }
        // Probing would only lead to the smaller example that is known to end.
        _ if run.bugs.slow_cost.is_some_and(|slow| cost(trial.example) >= slow) => return Ok(Slowness::OnlySlow),
        ModelSays::Stuck(id) => Some((id, run.abilities(id).hang_limits[0].0, limits[0].1)),
        ModelSays::Nothing => None,
    };
    let mut honest_work = 0;
    for (prober, short, long) in
        on_model.into_iter().chain(limits.iter().map(|(short, long)| (trial.executor, *short, *long)))
    {
        if prober == trial.executor && short <= honest_work {
            continue;
        }
        match probe(run, trial, prober, short, long)? {
            Probed::Failed => return Ok(Slowness::Failed),
            Probed::Waived => break,
            Probed::Inconclusive => {}
            Probed::Ends { instructions } => honest_work = instructions,
        }
    }
    run.bugs.slow_cost = Some(cost(trial.example) / 2);
    Ok(Slowness::OnlySlow)
}

enum Probed {
    Failed,
    /// The example hangs, and the case waives that.
    Waived,
    /// Shrinking ran out of budget before it came near an example that ends.
    Inconclusive,
    /// The smallest slow example ends, after so many instructions.
    Ends {
        instructions: u64,
    },
}

/// Shrinks the example on `prober` under the `short` limit, and gives the result the `long` one on the trial's executor.
fn probe(run: &mut CaseRun, trial: Trial, prober: ExecutorId, short: u64, long: u64) -> Result<Probed> {
    let (case, counts_instructions) = (run.case, run.abilities(trial.executor).counts_instructions);
    let unwaived = |outcome: &Outcome| outcome.findings.iter().find(|finding| !case.waives(finding)).cloned();
    let (mut failed, mut largest_ended) = (None, None);
    let time = Budget::usual(run.abilities(prober)).time.map(|_| Duration::from_micros(40 * short));
    let budget = Budget { runs: 120, instructions: (16 * short).max(100_000_000), time };
    let shrunk = shrink(run.example(&trial.example.recipe)?, budget, |candidate| {
        let outcome = run_within(run, Trial { executor: prober, example: candidate, ..trial }, short, false)?;
        let (instructions, is_slow) = (outcome.instructions, matches!(outcome.stop, Some(Stop::OutOfTime { .. })));
        largest_ended = largest_ended.max((!is_slow).then(|| cost(candidate)));
        if failed.is_none() && prober == trial.executor && unwaived(&outcome).is_some() {
            failed = Some((candidate.recipe.clone(), outcome));
        }
        Ok(Attempt { evidence: is_slow.then_some(()), instructions })
    })?;
    if let Some((recipe, outcome)) = failed
        && super::investigate(run, Trial { example: &run.example(&recipe)?, name: None, ..trial }, &outcome)?
    {
        return Ok(Probed::Failed);
    }
    // Only next to an example that ended does an example's failure to end mean more than that it is larger.
    let has_quick_neighbour = largest_ended.is_some_and(|ended| 2 * ended >= cost(&shrunk.example));
    if !shrunk.is_minimal && !has_quick_neighbour && cost(&shrunk.example) > 1000 {
        return Ok(Probed::Inconclusive);
    }
    let needs_patience = !counts_instructions && !has_quick_neighbour && cost(&shrunk.example) > SMALL_COST;
    let long = if needs_patience { PATIENCE_WITH_LARGE * long } else { long };

    let mut recipe = shrunk.example.recipe.clone();
    let smallest = Trial { example: &shrunk.example, name: None, ..trial };
    let mut outcome = run_within(run, smallest, long, false)?;
    let is_stuck = |outcome: &Outcome| outcome.stop == Some(Stop::OutOfTime { is_progressing: false });
    // A hang may need the state of earlier calls, which a lost process takes with it and a surviving one keeps.
    let needs_state = is_stuck(&outcome) && run_within(run, smallest, short, true)?.stop.is_none();
    let may_have_lost_state = shrunk.steps == 0 && outcome.has_passed() && !counts_instructions;
    if needs_state || may_have_lost_state {
        [.., recipe.conditions.after] = histories(run, &recipe);
    }
    if may_have_lost_state {
        outcome = run_within(run, Trial { example: &run.example(&recipe)?, ..smallest }, long, true)?;
    }
    let Some(finding) = unwaived(&outcome).or(is_stuck(&outcome).then(|| timeout(long, counts_instructions))) else {
        // If no example at all is quick, the usual limit would leave the case with nothing checked.
        if largest_ended.is_none() && prober == PRIMARY && trial.executor == PRIMARY && outcome.ran_to_its_end() {
            run.raised_limit = Some(long);
        }
        return Ok(Probed::Ends { instructions: outcome.launcher_instructions });
    };
    if bugs::waive(run, &finding) {
        return Ok(Probed::Waived);
    }
    // It is reported as it is, since within the usual limit no example like it would end.
    let trial = Trial { name: trial.name.filter(|_| shrunk.steps == 0), ..trial };
    report::report(
        run,
        trial,
        Smallest { recipe, steps: shrunk.steps, seen: sightings(vec![finding], trial.executor) },
    )?;
    run.bugs.note_hang(!counts_instructions);
    Ok(Probed::Failed)
}

/// A run that breaks proves nothing, so it is an error and not an example that ended.
fn run_within(run: &mut CaseRun, trial: Trial, limit: u64, is_fresh: bool) -> Result<Outcome> {
    let request = Request { limit: Some(limit), fresh_process: is_fresh, ..Request::new(trial.example, trial.options) };
    let outcome = run.execute(trial.executor, &request)?;
    if let Some(Stop::Lost(why)) = &outcome.stop {
        bail!(Stop::Lost(format!("{why}\nwhile an example that outlasted its limit was looked into")));
    }
    Ok(outcome)
}

fn timeout(limit: u64, counts_instructions: bool) -> Finding {
    let unit = if counts_instructions { "million warp instructions" } else { "s" };
    Finding::new(Kind::Timeout, format!("the launch was still running after {} {unit}", limit / 1_000_000))
}
