//! A job in progress: the order of its stages, and what each outcome means.

use anyhow::{Result, anyhow};

use super::lab::Lab;
use super::tally::Tally;
use super::{Reported, Settings, promises};
use crate::base::device::DeviceInfo;
use crate::base::files::shown;
use crate::case::{Case, Launcher};
use crate::draw::cost;
use crate::example::{Example, mix, vars};
use crate::worker::protocol::{Environment, Outcome, Stop, Wants};

/// A reference on the host that outlasts the time limit on an example of at most this cost is taken never to end.
const SMALL: u64 = 5000;

/// Why a job ends before its last example.
pub enum Halt {
    Found(Vec<Reported>),
    Unsupported(String),
    Error(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Halt {
        Halt::Error(error.into())
    }
}

pub struct Run<'c> {
    pub case: &'c Case,
    pub name: &'c str,
    pub info: &'c DeviceInfo,
    pub settings: &'c Settings,
    pub lab: Lab<'c>,
    pub tally: Tally,
    /// The same for a case on every device, and whatever other cases run.
    pub seed: u64,
    /// Small examples that passed, for the sanitizers and the promises to use again.
    pub passed: Vec<Example<'c>>,
    /// How many examples that ran out of time have been looked into.
    pub suspected_hangs: usize,
}

impl<'c> Run<'c> {
    /// Of the lab's case, with no example done yet.
    pub fn new(name: &'c str, lab: Lab<'c>, info: &'c DeviceInfo, settings: &'c Settings) -> Run<'c> {
        let case = lab.case;
        let stem = case.origin.path.file_stem().unwrap_or_default().as_encoded_bytes();
        let seed = stem.iter().fold(settings.seed, |seed, byte| mix(seed, (*byte).into()));
        Run { case, name, info, settings, lab, tally: Tally::default(), seed, passed: Vec::new(), suspected_hangs: 0 }
    }

    /// With `only`, that example takes the place of every other.
    pub fn all(&mut self, only: Option<Example<'c>>) -> Result<(), Halt> {
        self.warm_up()?;
        self.foresee();
        if let Some(example) = only {
            let wants = Wants { gradient: true, ..self.wants() };
            let Some(_) = self.check(&example, wants, "the replayed example")? else {
                return Err(anyhow!("the example did not run to its end").into());
            };
            return self.sanitizers(&[example], |_| Ok(()));
        }
        self.require_a_launch()?;
        self.saved_counterexamples()?;
        let taken = self.named_examples()?;
        self.generated()?;
        if self.tally.examples == 0 || !self.tally.launched {
            let what =
                if self.tally.examples == 0 { "no example ran to its end" } else { "no example launched a kernel" };
            return Err(anyhow!("{}: {what}", shown(&self.case.origin.path)).into());
        }
        let passed = std::mem::take(&mut self.passed);
        let recipes = promises::cheapest(&passed);
        self.late_inputs(&recipes)?;
        self.sanitizers(&passed, |run| run.promises(&recipes))?;
        self.snapshots(taken)
    }

    /// Runs, judges and counts one of the user's own examples.
    pub fn check(&mut self, example: &Example<'c>, wants: Wants, name: &str) -> Result<Option<Outcome>, Halt> {
        let environment = self.lab.environment_for(example);
        let outcome = self.lab.run(example, &environment, wants)?;
        let verdict = self.judge(example, &environment, wants, Some(name), outcome);
        self.counted(verdict)
    }

    /// An example counts for its first verdict, and not when a sanitizer or a promise has it run again.
    pub fn counted(&mut self, verdict: Result<Option<Outcome>, Halt>) -> Result<Option<Outcome>, Halt> {
        self.tally.examples += usize::from(matches!(verdict, Ok(Some(_)) | Err(Halt::Found(_))));
        verdict
    }

    /// Gives the outcome if it passed, `None` if it is no verdict, and halts if it failed.
    /// An example with a `name` is the user's, and is reported as it is.
    pub fn judge(
        &mut self,
        example: &Example<'c>,
        environment: &Environment,
        wants: Wants,
        name: Option<&str>,
        outcome: Outcome,
    ) -> Result<Option<Outcome>, Halt> {
        self.tally.add(example, &outcome);
        if !outcome.findings.is_empty() {
            return Err(Halt::Found(self.investigate(example, environment, wants, name, outcome.findings)?));
        }
        let at = || vars::describe(&example.recipe.vars);
        match &outcome.stop {
            None => return Ok(Some(outcome)),
            Some(Stop::Unsupported(what)) if self.lab.device.uuid().is_some() && environment.is_virtual() => {
                self.tally.not_checked(format!("promises that need the virtual GPU: {what}"));
            }
            Some(Stop::Unsupported(what)) => return Err(Halt::Unsupported(what.clone())),
            Some(stop @ (Stop::Error(_) | Stop::ReferenceFailed(_))) => {
                return Err(anyhow!("{stop}\nin the example {}", at()).into());
            }
            Some(stop @ Stop::ReferenceNeverEnded)
                if cost(example) <= SMALL && self.case.reference.as_ref().is_some_and(Launcher::is_on_host) =>
            {
                return Err(anyhow!("{stop}\nin the example {}", at()).into());
            }
            Some(Stop::OutOfTime) => {
                self.suspect_hang(example, environment)?;
                self.tally.not_checked(format!("examples that take too long: the first was {}", at()));
            }
            Some(Stop::ReferenceOutOfTime | Stop::ReferenceNeverEnded) => self
                .tally
                .not_checked(format!("values of examples whose reference takes too long: the first was {}", at())),
            Some(Stop::TooLarge) => {
                self.tally.not_checked(format!("examples too large for the device's memory: the first was {}", at()))
            }
        }
        Ok(None)
    }
}
