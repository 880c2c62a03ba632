//! Looks into an example that outlasted its limit.

use std::time::Duration;

use super::run::{Halt, Run};
use crate::base::finding::{Finding, Kind};
use crate::draw::{cost, shrink};
use crate::example::Example;
use crate::pool::{Limit, Order};
use crate::worker::protocol::{Environment, Outcome, Stop, Wants};

const SHORT: Limit = Limit { time: Duration::from_secs(1), instructions: 1_000_000 };
const LONG: Limit = Limit { time: Duration::from_secs(20), instructions: 100_000_000 };
/// So many examples of a case are looked into, of this cost at most.
const MOST: usize = 2;
const MOST_COST: u64 = 1 << 20;

impl<'c> Run<'c> {
    /// Tells an endless loop from a lot of work. Work falls off smoothly as an example shrinks, so the smallest example
    /// that outlasts a short limit ends within a long one, unless it never ends. Any finding on the way halts the job.
    pub fn suspect_hang(&mut self, example: &Example<'c>, environment: &Environment) -> Result<(), Halt> {
        let twin = self.lab.device.twin();
        let mut on_twin = environment.is_virtual();
        if *environment == Environment::Native {
            let Outcome { findings, stop, .. } = self.lab.run(example, &twin, Wants::default()).unwrap_or_default();
            self.halt_at(example, &twin, findings)?;
            on_twin = stop == Some(Stop::OutOfTime);
        }
        if self.suspected_hangs == MOST || cost(example) > MOST_COST || matches!(environment, Environment::Sanitizer(_))
        {
            return Ok(());
        }
        self.suspected_hangs += 1;

        let (probing, mut runs_left) = if on_twin { (&twin, 80) } else { (environment, 12) };
        let mut failed = None;
        let (smallest, steps) = shrink(Example::new(self.case, self.info, &example.recipe)?, &mut |candidate| {
            runs_left = usize::checked_sub(runs_left, 1)?;
            let outcome = self.lab.run_as(candidate, probing, Order::new(Wants::default(), SHORT)).unwrap_or_default();
            failed = (!outcome.findings.is_empty()).then(|| (candidate.recipe.clone(), outcome.findings));
            failed.is_none().then_some(outcome.stop == Some(Stop::OutOfTime))
        });
        if let Some((recipe, findings)) = failed {
            self.halt_at(&Example::new(self.case, self.info, &recipe)?, probing, findings)?;
        }
        if runs_left == 0 && cost(&smallest) > 100_000 {
            return Ok(());
        }

        // It is reported as it is: within the usual limit, no example like it would end.
        let outcome = self.lab.run_as(&smallest, environment, Order::new(Wants::default(), LONG))?;
        let never_ended = (outcome.stop == Some(Stop::OutOfTime)).then(|| timeout(environment));
        let Some(finding) = outcome.findings.into_iter().next().or(never_ended) else { return Ok(()) };
        let mut reported = self.reported(finding, environment, &smallest.recipe);
        reported.inputs = smallest.notable(reported.kind == Kind::Mismatch);
        (reported.steps, reported.shrunk_from) = (steps, Some(example.recipe.vars.clone()));
        reported.counterexample = if reported.expected { None } else { self.save(&reported) };
        Err(Halt::Found(vec![reported]))
    }

    fn halt_at(&mut self, example: &Example<'c>, by: &Environment, findings: Vec<Finding>) -> Result<(), Halt> {
        if findings.is_empty() {
            return Ok(());
        }
        Err(Halt::Found(self.investigate(example, by, Wants::default(), None, findings)?))
    }
}

fn timeout(environment: &Environment) -> Finding {
    let limit = match environment.is_virtual() {
        true => format!("{} million warp instructions", LONG.instructions / 1_000_000),
        false => format!("{:?}", LONG.time),
    };
    Finding::new(Kind::Timeout, format!("the launch was still running after {limit}"))
}
