//! Runs examples that passed natively again, under each of compute-sanitizer's tools.

use std::time::Instant;

use anyhow::{Result, anyhow};

use super::result::Pass;
use super::run::{Halt, Run};
use super::{SanitizerMode, sanitizer_problem};
use crate::base::check::Tool;
use crate::draw::cost;
use crate::example::Example;
use crate::pool::{Order, sanitizer_path};
use crate::worker::protocol::{Environment, Wants};

/// In the `ci` profile: how many examples each tool gets, and of what cost at most. They slow a launch 5 to 250 times.
const TOOLS: [(Tool, usize, u64); 4] = [
    (Tool::Memcheck, 200, 20_000),
    (Tool::Synccheck, 60, 5000),
    (Tool::Initcheck, 40, 5000),
    (Tool::Racecheck, 16, 5000),
];

impl<'c> Run<'c> {
    /// Starts the workers now, so that the sanitizers are ready by the time the native examples are done.
    pub fn warm_up(&mut self) -> Result<()> {
        if self.lab.home() == Environment::Native {
            self.lab.device.spec(Environment::Native, &[]).warm(1)?;
            if self.settings.sanitizer != SanitizerMode::Off && sanitizer_path().is_ok() {
                // One that cannot start is reported when its turn comes.
                Tool::ALL
                    .into_iter()
                    .for_each(|tool| drop(self.lab.device.spec(Environment::Sanitizer(tool), &[]).warm(1)));
            }
        }
        Ok(())
    }

    pub fn sanitizers(&mut self) -> Result<(), Halt> {
        if self.lab.home().is_virtual() {
            return Ok(());
        }
        let examples = std::mem::take(&mut self.passed);
        for (tool, count, most) in TOOLS {
            if let Some(reason) = self.case.skip_sanitizers.get(&tool) {
                self.tally.not_checked(format!("{tool}: the case skips it ({reason})"));
                continue;
            }
            let problem = match self.settings.sanitizer {
                SanitizerMode::Off => Some("--sanitizer off".to_owned()),
                _ => sanitizer_problem(self.lab.device, tool),
            };
            match problem {
                Some(problem) if self.settings.sanitizer.is_required() => {
                    return Err(anyhow!("{tool} is required: {problem}").into());
                }
                Some(problem) => self.tally.not_checked(format!("{tool}: {}", problem.replace('\n', " "))),
                None => self.under_tool(tool, suitable(&examples, count * self.settings.profile.effort(), most))?,
            }
        }
        Ok(())
    }

    fn under_tool(&mut self, tool: Tool, mut examples: Vec<&Example<'c>>) -> Result<(), Halt> {
        let (environment, started) = (Environment::Sanitizer(tool), Instant::now());
        let mut done = 0;
        // Neighbours in size can use each other's allocations, which a sanitizer makes slow.
        examples.sort_by_key(|example| (example.tensors.len(), cost(example)));
        while !examples.is_empty() {
            let order = |example| (example, Order::new(Wants::default(), self.lab.limit(example, &environment)));
            let alike = examples.iter().take_while(|own| own.recipe.conditions == examples[0].recipe.conditions);
            let batch = alike.take(self.lab.width(&environment)).copied().map(order).collect();
            let running = self.lab.begin(batch, &environment)?;
            let outcomes = self.lab.finish(running)?;
            let mut again = Vec::new();
            for (example, outcome) in examples.drain(..outcomes.len()).zip(outcomes) {
                match outcome {
                    Some(outcome) => {
                        done +=
                            usize::from(self.judge(example, &environment, Wants::default(), None, outcome)?.is_some())
                    }
                    None => again.push(example),
                }
            }
            examples.splice(..0, again);
        }
        self.lab.session(&environment, &[]).vouch()?;
        self.tally
            .sanitized
            .insert(tool.to_string(), Pass { examples: done, seconds: started.elapsed().as_secs_f64() });
        if done == 0 {
            self.tally.not_checked(format!("{tool}: no example was small enough"));
        }
        Ok(())
    }
}

/// The first of those that cost at most `most`, which are the known hazards, and a spread of the others.
fn suitable<'e, 'c>(examples: &'e [Example<'c>], count: usize, most: u64) -> Vec<&'e Example<'c>> {
    let usable = |example: &&Example| {
        !example.recipe.conditions.needs_two_devices() && example.size() > 0 && cost(example) <= 1 << 24
    };
    // A case whose every example is costly still gets its cheapest checked.
    let least = examples.iter().filter(usable).map(cost).min().unwrap_or(0);
    let cheap: Vec<&Example> =
        examples.iter().filter(usable).filter(|example| cost(example) <= most.max(2 * least)).collect();
    let (first, rest) = cheap.split_at(cheap.len().min(count / 2));
    first.iter().chain(rest.iter().step_by((2 * rest.len() / count).max(1))).take(count).copied().collect()
}
