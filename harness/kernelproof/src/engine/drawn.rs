//! Runs drawn examples for as long as the profile's budget lasts. The next are drawn while the worker runs the last.

use std::collections::VecDeque;

use anyhow::anyhow;

use super::run::{Halt, Run};
use crate::draw::{Drawer, cost};
use crate::example::{Example, vars};
use crate::expr::Invalid;
use crate::pool::Order;
use crate::worker::protocol::{Environment, Outcome, Stop, Wants};

/// In the `ci` profile: the usual number of drawn examples, the fewest however slow they are, and the most however quick.
pub const EXAMPLES: usize = 500;
const FEWEST: usize = 120;
const MOST: usize = 2000;
/// In the `ci` profile on the virtual GPU: warp instructions for drawn examples, and twice as many for boundaries.
pub const INSTRUCTIONS: u64 = 50_000_000;
/// In the `ci` profile: how many examples are kept for the sanitizers and the promises, and of what cost at most.
const REUSED: usize = 400;
const REUSED_COST: u64 = 20_000;

pub type Waiting<'c> = VecDeque<Result<Example<'c>, Invalid>>;

/// Counts decide how far the draws go and how large they are, not the clock, so a seed repeats a run exactly.
#[derive(Default)]
struct Progress {
    done: usize,
    /// Examples that gave no verdict.
    lost: usize,
    edges: u64,
    instructions: u64,
    elements: u64,
}

impl<'c> Run<'c> {
    /// `count` examples, or else as many as the profile's budget allows. Those that were drawn ahead stay `waiting`.
    pub fn drawn(
        &mut self,
        drawer: &mut Drawer<'c>,
        waiting: &mut Waiting<'c>,
        count: Option<usize>,
    ) -> Result<(), Halt> {
        let (home, mut progress) = (self.lab.home(), Progress::default());
        // Freed only when the worker has its next request, as it would wait for that.
        let mut spent = Vec::new();
        if waiting.is_empty() {
            waiting.push_back(drawer.next());
        }
        while let room @ 1.. = count.map_or_else(|| self.room(&progress), |count| count - progress.done) {
            if let Some(Err(invalid)) = waiting.front() {
                return Err(invalid.clone().into());
            }
            let width = self.lab.width(&home).min(room);
            let examples = waiting.iter().map_while(|example| example.as_ref().ok().filter(|own| self.fits(own)));
            let orders =
                examples.take(width).zip(progress.done..).map(|(own, done)| (own, self.order(own, done, &home)));
            let batch = Vec::from_iter(orders);
            let wants = Vec::from_iter(batch.iter().map(|(_, order)| order.wants));
            let running = (!batch.is_empty()).then(|| self.lab.begin(batch, &home)).transpose()?;
            spent.clear();
            while waiting.len() < (2 * width).min(room + 1) {
                waiting.push_back(drawer.next());
            }
            let too_large = || Ok(vec![Some(Outcome { stop: Some(Stop::TooLarge), ..Outcome::default() })]);
            let outcomes = running.map_or_else(too_large, |running| self.lab.finish(running))?;

            let ran = Vec::from_iter(waiting.drain(..outcomes.len()));
            for (position, (example, outcome)) in ran.into_iter().zip(outcomes).enumerate() {
                let wants = wants.get(position).copied().unwrap_or_default();
                match outcome {
                    Some(outcome) => spent.extend(self.account_for(example?, wants, outcome, drawer, &mut progress)?),
                    None => waiting.insert(position, example),
                }
            }
        }
        Ok(())
    }

    /// How many more examples the budget allows, as far as can be told now.
    fn room(&mut self, &Progress { done, instructions, elements, .. }: &Progress) -> usize {
        let effort = self.settings.profile.effort();
        let (usual, budget) = (EXAMPLES * effort, INSTRUCTIONS * effort as u64);
        let most = match self.lab.home().is_virtual() {
            true if instructions >= budget => FEWEST,
            true if instructions + elements < budget / 2 => MOST * effort,
            _ => usual,
        };
        if (FEWEST..most).contains(&done) && self.settings.is_past_deadline() {
            self.tally.not_checked(format!("further examples: the time budget ended after {done}"));
            return 0;
        }
        most.saturating_sub(done)
    }

    /// For the example that follows `done` others.
    fn order(&self, example: &Example, done: usize, home: &Environment) -> Order {
        let is_plain = example.recipe.tensors.values().all(|entry| entry.plant.is_empty() && entry.fill.is_none());
        let gradient = is_plain && cost(example) <= 2000 && done < 150 * self.settings.profile.effort();
        let wants = Wants { gradient, signals: done < 200 && self.tally.wants_signals(self.case), ..self.wants() };
        Order::new(wants, self.lab.limit(example, home))
    }

    /// Gives the example back, unless it is kept.
    fn account_for(
        &mut self,
        example: Example<'c>,
        wants: Wants,
        outcome: Outcome,
        drawer: &mut Drawer<'c>,
        progress: &mut Progress,
    ) -> Result<Option<Example<'c>>, Halt> {
        let effort = self.settings.profile.effort();
        progress.instructions += outcome.instructions;
        progress.elements += cost(&example).min(1 << 32) + 2000;
        // Slow kernels get smaller examples.
        drawer.ceiling =
            (1_000_000 * effort.min(5) as u64 / (progress.instructions / progress.elements).max(2)).max(600);
        let is_new = outcome.edges > progress.edges;
        progress.edges = if outcome.ruined { 0 } else { progress.edges.max(outcome.edges) };
        let verdict = self.judge(&example, &self.lab.home(), wants, None, outcome);
        if self.counted(verdict)?.is_none() {
            progress.lost += 1;
            let at = vars::describe(&example.recipe.vars);
            let give_up = || anyhow!("most examples are too large or too slow to run here; the last was {at}").into();
            return if progress.lost > 20 + progress.done { Err(give_up()) } else { Ok(Some(example)) };
        }
        progress.done += 1;
        if is_new {
            drawer.keep(&example);
        }
        if (cost(&example) <= REUSED_COST || progress.done < 8) && self.passed.len() < REUSED * effort {
            self.passed.push(example);
            return Ok(None);
        }
        Ok(Some(example))
    }
}
