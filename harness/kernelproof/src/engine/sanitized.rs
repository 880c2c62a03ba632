//! Runs examples that passed natively again, under each of compute-sanitizer's tools.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{panic, thread};

use anyhow::{Result, anyhow};

use super::lab::Lab;
use super::result::Pass;
use super::run::{Halt, Run};
use super::{SanitizerMode, Settings, sanitizer_problem};
use crate::base::check::Tool;
use crate::draw::cost;
use crate::example::Example;
use crate::pool::{Order, sanitizer_path};
use crate::worker::protocol::{Environment, Outcome, Stop, Wants};

/// In the `ci` profile: how many examples each tool gets, and of what cost at most. They slow a launch 5 to 250 times.
const TOOLS: [(Tool, usize, u64); 4] = [
    (Tool::Memcheck, 200, 20_000),
    (Tool::Synccheck, 60, 5000),
    (Tool::Initcheck, 40, 5000),
    (Tool::Racecheck, 16, 5000),
];

/// What became of one tool, before it is judged.
enum Attempted<'e, 'c> {
    /// With the case's reason.
    Skipped(&'c str),
    /// With why it cannot be trusted.
    Unusable(String),
    Ran {
        outcomes: Vec<(&'e Example<'c>, Outcome)>,
        /// Whether it was still looking after them.
        vouched: Result<()>,
        seconds: f64,
    },
}

impl<'c> Run<'c> {
    /// Starts the workers now, so that the sanitizers are ready by the time the other examples are done.
    pub fn warm_up(&mut self) -> Result<()> {
        if !self.lab.home().is_virtual() {
            self.lab.device.spec(self.lab.home(), &[]).warm(1)?;
            if self.settings.sanitizer != SanitizerMode::Off && sanitizer_path().is_ok() {
                // One that cannot start is reported when its turn comes.
                Tool::ALL
                    .into_iter()
                    .for_each(|tool| drop(self.lab.device.spec(Environment::Sanitizer(tool), &[]).warm(1)));
            }
        }
        Ok(())
    }

    /// The tools share the GPU, since most of their time goes on the host, and `meanwhile` has the other cores. What it
    /// finds comes first, and then the tools in order.
    pub fn sanitizers(
        &mut self,
        passed: &[Example<'c>],
        meanwhile: impl FnOnce(&mut Self) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        if self.lab.home().is_virtual() {
            return meanwhile(self);
        }
        let (settings, is_over) = (self.settings, &AtomicBool::new(false));
        let attempts = thread::scope(|scope| {
            let tools = TOOLS.map(|share| {
                let lab = self.lab.another();
                scope.spawn(move || attempt(lab, share, passed, settings, is_over))
            });
            meanwhile(self).inspect_err(|_| is_over.store(true, Relaxed))?;
            Ok::<_, Halt>(tools.map(|tool| tool.join().unwrap_or_else(|panic| panic::resume_unwind(panic))))
        })?;
        TOOLS.into_iter().zip(attempts).try_for_each(|((tool, ..), attempted)| self.judge_tool(tool, attempted))?;
        Ok(self.lab.vouch()?)
    }

    fn judge_tool(&mut self, tool: Tool, attempted: Attempted<'_, 'c>) -> Result<(), Halt> {
        match attempted {
            Attempted::Skipped(reason) => self.tally.not_checked(format!("{tool}: the case skips it ({reason})")),
            Attempted::Unusable(problem) if self.settings.sanitizer.is_required() => {
                return Err(anyhow!("{tool} is required: {problem}").into());
            }
            Attempted::Unusable(problem) => self.tally.not_checked(format!("{tool}: {}", problem.replace('\n', " "))),
            Attempted::Ran { outcomes, vouched, seconds } => {
                let (environment, mut examples) = (Environment::Sanitizer(tool), 0);
                for (example, outcome) in outcomes {
                    examples +=
                        usize::from(self.judge(example, &environment, Wants::default(), None, outcome)?.is_some());
                }
                vouched?;
                self.tally.sanitized.insert(tool.to_string(), Pass { examples, seconds });
                if examples == 0 {
                    self.tally.not_checked(format!("{tool}: no example was small enough"));
                }
            }
        }
        Ok(())
    }
}

/// It stops short only at an outcome that will halt the job, or once the job `is_over`.
fn attempt<'e, 'c>(
    mut lab: Lab<'c>,
    (tool, count, most): (Tool, usize, u64),
    passed: &'e [Example<'c>],
    settings: &Settings,
    is_over: &AtomicBool,
) -> Attempted<'e, 'c> {
    if let Some(reason) = lab.case.skip_sanitizers.get(&tool) {
        return Attempted::Skipped(reason);
    }
    let problem = match settings.sanitizer {
        SanitizerMode::Off => Some("--sanitizer off".to_owned()),
        _ => sanitizer_problem(lab.device, tool),
    };
    if let Some(problem) = problem {
        return Attempted::Unusable(problem);
    }
    let (environment, started, mut outcomes) = (Environment::Sanitizer(tool), Instant::now(), Vec::new());
    let mut waiting = suitable(passed, count * settings.profile.effort(), most);
    let mut run = || {
        while !is_over.load(Relaxed) {
            if waiting.is_empty() {
                return lab.session(&environment, &[]).vouch();
            }
            let order = |example| (example, Order::new(Wants::default(), lab.limit(example, &environment)));
            let alike = waiting.iter().take_while(|own| own.recipe.conditions == waiting[0].recipe.conditions);
            let batch = alike.take(lab.width(&environment)).copied().map(order).collect();
            let running = lab.begin(batch, &environment)?;
            let (told, mut untold) = (lab.finish(running)?, Vec::new());
            for (example, outcome) in waiting.drain(..told.len()).zip(told) {
                let Some(outcome) = outcome else {
                    untold.push(example);
                    continue;
                };
                let halts = !outcome.findings.is_empty() || matches!(outcome.stop, Some(Stop::Error(_)));
                outcomes.push((example, outcome));
                if halts {
                    return Ok(());
                }
            }
            waiting.splice(..0, untold);
        }
        Ok(())
    };
    let vouched = run();
    Attempted::Ran { outcomes, vouched, seconds: started.elapsed().as_secs_f64() }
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
    let spread = rest.iter().step_by((2 * rest.len() / count).max(1));
    let mut chosen = Vec::from_iter(first.iter().chain(spread).take(count).copied());
    // Neighbours in size can use each other's allocations, which a sanitizer makes slow.
    chosen.sort_by_key(|example| (example.tensors.len(), cost(example)));
    chosen
}
