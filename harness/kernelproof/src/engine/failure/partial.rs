//! Whether to believe a mismatch in an example that ran only in part.
//!
//! An element that a partial run wrote may not be final: a skipped block or a second pass would have written it again.
//! Such a kernel differs in partial runs of moderate size too, where a whole run then shows it to be right. A real
//! overflow differs only past some size, and agrees just below it.

use anyhow::Result;

use super::shrink::{Attempt, Budget, shrink};
use crate::base::finding::Kind;
use crate::engine::case_run::{CaseRun, Trial};
use crate::example::Example;
use crate::executor::Request;
use crate::worker::Scale;
use crate::worker::protocol::{Outcome, Stop, TaskOptions};

/// The instructions that a huge example gets, so that a smaller one is cut short in the same way.
const LIMIT: u64 = 2_000_000;
const MIN_OVERFLOW_BYTES: u64 = 1 << 31;

fn can_overflow(example: &Example) -> bool {
    example.tensors.iter().any(|tensor| tensor.bytes() >= MIN_OVERFLOW_BYTES)
}

pub fn is_real_mismatch(run: &mut CaseRun, trial: Trial) -> Result<bool> {
    let differs = |outcome: &Outcome| outcome.findings.iter().any(|finding| finding.kind == Kind::Mismatch);
    let (in_part, mut agreed) =
        (TaskOptions { in_part: true, compare_in_part: true, ..TaskOptions::default() }, Vec::new());
    let budget = Budget::usual(run.abilities(trial.executor));
    let mut is_decided = false;
    let attempt = |candidate: &Example| {
        // Shrinking further would only cost time.
        if is_decided {
            return Ok(Attempt { evidence: None, instructions: 0 });
        }
        let outcome =
            run.execute(trial.executor, &Request { limit: Some(LIMIT), ..Request::new(candidate, in_part) })?;
        if outcome.has_passed() && outcome.is_compared_in_part() {
            agreed.push((candidate.size(), candidate.recipe.vars.clone()));
        }
        is_decided = differs(&outcome) && Scale::of(candidate, true) == Scale::Host;
        Ok(Attempt { evidence: differs(&outcome).then_some(()), instructions: outcome.instructions })
    };
    let start = Example::new(trial.example.case, trial.example.device, &trial.example.recipe)?;
    let smallest = shrink(start, budget, attempt)?.example;
    if Scale::of(&smallest, true) == Scale::Host {
        let whole = run.execute(trial.executor, &Request::new(&smallest, TaskOptions::default()))?;
        return match whole.stop {
            Some(lost @ Stop::Lost(_)) => Err(lost.into()),
            _ => Ok(differs(&whole)),
        };
    }
    // Where a loop is cut short depends on the size, so below any overflow a difference may be that and no more.
    Ok(can_overflow(&smallest)
        && agreed.iter().any(|(size, vars)| 2 * size >= smallest.size() && *vars != smallest.recipe.vars))
}
