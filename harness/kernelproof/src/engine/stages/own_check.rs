//! Makes sure that a case's own `check` is worth its entry in the ledger: that it ran, and that it can reject.

use anyhow::{Result, bail, ensure};

use super::promises;
use crate::base::check::Check;
use crate::base::files::shown;
use crate::base::finding::Kind;
use crate::engine::case_run::CaseRun;
use crate::executor::PRIMARY;
use crate::ledger::{Cause, Entry};
use crate::worker::protocol::{Stop, TaskOptions};

/// In every dtype these bytes make zero, then -1 or NaN, a large positive number and a large negative one.
const GARBAGE: [u8; 4] = [0x00, 0xff, 0x7b, 0xeb];
/// A check may have something to say of only some examples.
const MAX_EXAMPLES: usize = 24;

pub fn run(run: &mut CaseRun) -> Result<()> {
    if run.case.check.is_none() || !run.bugs.reported.is_empty() {
        return Ok(());
    }
    let path = shown(&run.case.origin.path);
    let entries = || run.ledger.entries().iter().filter(|entry| entry.check == Check::Predicate);
    let was_left_out = entries().any(|entry| !entry.subject.is_empty()) && !entries().any(Entry::is_done);
    ensure!(!was_left_out, "{path}: the `if` or `for` of the check left it out of every example");
    match rejects_garbage(run)? {
        Some(true) => {}
        Some(false) => bail!(
            "{path}: the check accepts outputs that are garbage, so it checks nothing; a function that computes the outputs is a `reference`"
        ),
        None => {
            let state = Cause::NoSuitableExample.because("no example could give it garbage to reject");
            run.ledger.record(Entry::new(Check::Predicate, "whether the check can fail", state));
        }
    }
    Ok(())
}

/// Whether the check ever rejects garbage in place of the outputs. `None` if it could not be given any.
fn rejects_garbage(run: &mut CaseRun) -> Result<Option<bool>> {
    let (mut recipes, mut rejects) = (promises::of_every_size(&run.reusable, MAX_EXAMPLES), None);
    if recipes.is_empty() {
        recipes.extend(promises::cheapest(&run.reusable).into_iter().take(1));
    }
    for recipe in recipes {
        let example = run.example(&recipe)?;
        for byte in GARBAGE {
            let options = TaskOptions { garbage_outputs: Some(byte), ..TaskOptions::default() };
            let request = run.request(run.trial(&example, options));
            let mut outcome = run.execute(PRIMARY, &request)?;
            // A worker that is lost only once was not lost to the garbage.
            if let Some(Stop::Lost(_)) = outcome.stop {
                outcome = run.execute(PRIMARY, &request)?;
            }
            match outcome.stop {
                // The launcher did not come as far as the check.
                Some(Stop::TooLarge | Stop::Unsupported(_)) => break,
                // The launcher has ended this example within this limit before, so it is the check that crashes or hangs
                // on garbage. That is not to pass it either.
                Some(_) => return Ok(Some(true)),
                None if outcome.findings.iter().any(|finding| finding.kind == Kind::Mismatch) => return Ok(Some(true)),
                None => rejects = rejects.or(outcome.checks.contains(&Check::Predicate).then_some(false)),
            }
        }
    }
    Ok(rejects)
}
