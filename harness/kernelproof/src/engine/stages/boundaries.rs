//! Runs the examples at the ends of the ranges, at the device's limits, and where 32-bit arithmetic overflows.

use anyhow::Result;

use super::random::INSTRUCTIONS;
use crate::base::check::Check;
use crate::base::finding::Kind;
use crate::base::text::bytes;
use crate::engine::case_run::CaseRun;
use crate::example::Example;
use crate::executor::PRIMARY;
use crate::generate::{Generator, cost};
use crate::ledger::{Cause, Entry};
use crate::worker::Scale;
use crate::worker::protocol::TaskOptions;

/// In the `ci` profile, where instructions are not counted: the elements that all boundary examples may have.
const ELEMENTS: u64 = 1 << 33;
/// Once a case has failed, the virtual GPU runs no costlier example whole, unless it is a range's end.
const MAX_COST_AFTER_A_FINDING: u64 = 1 << 20;
/// A costlier example is not run again for the promise `deterministic`, since its outputs would stay on a real GPU.
const MAX_COST_OF_A_SECOND_RUN: u64 = 1 << 20;

/// Finds the boundary examples, and owes each of their goals.
pub fn plan<'c>(run: &mut CaseRun<'c>, generator: &mut Generator<'c>) -> Result<Vec<Example<'c>>> {
    let found = generator.boundaries(&|example| run.backend.fits(example))?;
    for (goal, size) in found.goals {
        run.ledger.owe(goal.check(), &goal.to_string());
        if !found.examples.iter().any(|example| goal.is_met_by(example)) {
            let state = Cause::TooLarge.because(format!("such an example, of {}, does not fit", bytes(size)));
            run.ledger.record(Entry::new(goal.check(), goal.to_string(), state));
        }
        run.goals.push(goal);
    }
    for subject in found.unreached {
        let state = Cause::NoSuitableExample.because("no example that the case allows was found there");
        run.ledger.record(Entry::new(Check::RangeEnds, subject, state));
    }
    Ok(found.examples)
}

/// Cheapest first, while the budget lasts. The end of a range and the largest example are tried whatever the budget.
/// If there is `room` for only some, those that meet a goal have it.
pub fn run(run: &mut CaseRun, examples: Vec<Example>, room: Option<usize>) -> Result<()> {
    let largest = examples.iter().map(cost).max();
    let (mut left, mut room) = (examples.len(), room.unwrap_or(usize::MAX));
    let (mut instructions, mut elements, mut instructions_per_warp) = (0, 0, 1);
    run.bugs.begin_stage();
    for (position, example) in examples.iter().enumerate() {
        let meets = |check| run.goals.iter().any(|goal| goal.check() == check && goal.is_met_by(example));
        let (is_range_end, is_huge) = (meets(Check::RangeEnds), meets(Check::HugeSizes));
        let meets_a_goal = |later: &&Example| run.goals.iter().any(|goal| goal.is_met_by(later));
        let is_crowded_out = left > room
            && (room == 0
                || (!is_range_end && !is_huge && examples[position..].iter().filter(meets_a_goal).count() >= room));
        left -= 1;
        if run.bugs.ends_stage() {
            break;
        }
        if is_crowded_out {
            // A cheap example whose goal is already met is no loss.
            let state = Cause::Flag.because("--examples leaves no room for it");
            run.settle_goals(example, &state);
            if cost(example) > run.tally.largest.as_ref().map_or(0, |largest| 2 * largest.elements + 4096) {
                let state = Cause::Flag.because("--examples leaves no room for them");
                run.ledger.record(Entry::new(Check::Examples, "some of the largest examples", state));
            }
            continue;
        }
        let effort = if run.settings.is_past_deadline() { 1 } else { run.settings.profile.effort() as u64 };
        // An example that the device must refuse, or that runs in part, costs little.
        let is_refused = example.launch.iter().any(|step| step.refusal(run.info).is_some());
        let is_whole = Scale::of(example, true) == Scale::Host;
        let is_affordable = match run.abilities(PRIMARY).counts_instructions {
            true => !is_whole || instructions + instructions_per_warp * cost(example) / 32 <= 2 * INSTRUCTIONS * effort,
            false => Some(cost(example)) == largest || elements + example.size() <= ELEMENTS * effort,
        };
        // A known bug would make a long simulation several times as long, and most likely show nothing else.
        let is_long =
            run.abilities(PRIMARY).counts_instructions && is_whole && cost(example) > MAX_COST_AFTER_A_FINDING;
        if is_long && !is_refused && !is_range_end && !run.bugs.reported.is_empty() {
            continue;
        }
        if !is_affordable && !is_refused && !is_range_end {
            run.skip(example, "examples beyond this profile's budget", Cause::Budget);
            continue;
        }
        // Explaining a mismatch takes a dozen runs of the reference, which is too dear here for one that is known.
        let skip_values = run.bugs.has_kind(Kind::Mismatch);
        let usual = run.usual_options(example);
        let second_run = usual.second_run && cost(example) <= MAX_COST_OF_A_SECOND_RUN;
        if usual.second_run && !second_run && !is_refused {
            let state = Cause::TooLarge.because("they run once");
            run.ledger.record(Entry::new(
                Check::Deterministic,
                "the determinism of boundaries past 2^20 elements",
                state,
            ));
        }
        let options = TaskOptions { skip_values, second_run, ..usual };
        let (verdict, outcome) = run.run(run.trial(example, options))?;
        run.count(example, &verdict);
        (room, instructions, elements) = (room - 1, instructions + outcome.instructions, elements + example.size());
        if is_whole {
            instructions_per_warp = (32 * outcome.instructions / cost(example).max(1)).min(64);
        }
    }
    Ok(())
}
