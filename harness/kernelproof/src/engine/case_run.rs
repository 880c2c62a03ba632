//! One case in progress on one device: runs an example, and enters what became of it in the ledger.

use std::collections::VecDeque;
use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};

use super::failure::{self, Bugs, ModelSays, Slowness};
use super::tally::Tally;
use super::{Settings, plan};
use crate::base::check::Check;
use crate::base::coverage::Coverage;
use crate::base::device::DeviceInfo;
use crate::base::finding::{Finding, Kind};
use crate::case::recipe::Recipe;
use crate::case::{Case, Launcher, Promise};
use crate::example::{Example, mix, vars};
use crate::executor::{Abilities, Backend, Executor, ExecutorId, PRIMARY, Request};
use crate::expr::Invalid;
use crate::generate::{Goal, cost};
use crate::ledger::{Cause, Entry, Ledger, State};
use crate::worker::protocol::{Outcome, Stop, TaskOptions};

/// A reference that outlasts a long limit on an example of at most this cost is taken never to end.
const MAX_QUICK_REFERENCE_COST: u64 = 5000;
/// A failure that depends on an earlier call is tried again after at most this many.
const MAX_RECENT: usize = 16;

pub struct CaseRun<'c> {
    pub case: &'c Case,
    /// The case's name and the device's, as reports give them.
    pub names: (&'c str, String),
    pub info: &'c DeviceInfo,
    pub settings: &'c Settings,
    pub backend: &'c dyn Backend,
    /// The same for a case on every device, and whatever other cases run.
    pub seed: u64,
    pub ledger: Ledger,
    pub tally: Tally,
    pub bugs: Bugs,
    /// The range ends and huge sizes that no example has met yet.
    pub goals: Vec<Goal>,
    /// Examples that ran to their end, for the promises and the second passes to use again.
    pub reusable: Vec<Example<'c>>,
    /// The last examples that were judged, oldest first.
    pub recent: VecDeque<Recipe>,
    /// Replaces the primary executor's usual limit, once even the smallest example has needed more.
    pub raised_limit: Option<u64>,
    /// By [`ExecutorId`]. Each is opened when it is first needed.
    executors: Vec<Option<Result<Box<dyn Executor + 'c>, State>>>,
}

/// One example on one executor.
#[derive(Clone, Copy)]
pub struct Trial<'e> {
    pub executor: ExecutorId,
    pub example: &'e Example<'e>,
    pub options: TaskOptions,
    /// The name of one of the user's own examples, which is reported as it is and not shrunk.
    pub name: Option<&'e str>,
}

pub enum Verdict {
    /// The example has no finding that the case does not waive. A waived fault may have cut it short.
    Passed,
    Failed,
    /// The example did not run to its end. The state says why.
    Skipped(State),
}

impl fmt::Display for CaseRun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}", self.names.0, self.names.1)
    }
}

impl<'c> CaseRun<'c> {
    pub fn new(
        case: &'c Case,
        names: (&'c str, String),
        info: &'c DeviceInfo,
        settings: &'c Settings,
        backend: &'c dyn Backend,
    ) -> CaseRun<'c> {
        let stem = case.origin.path.file_stem().unwrap_or_default().as_encoded_bytes();
        let seed = stem.iter().fold(settings.seed, |seed, byte| mix(seed, (*byte).into()));
        let executors = backend.abilities().iter().map(|_| None).collect();
        let (ledger, tally, bugs, goals, reusable, recent, raised_limit) = Default::default();
        CaseRun {
            case,
            names,
            info,
            settings,
            backend,
            seed,
            ledger,
            tally,
            bugs,
            goals,
            reusable,
            recent,
            raised_limit,
            executors,
        }
    }

    pub fn abilities(&self, id: ExecutorId) -> &'c Abilities {
        &self.backend.abilities()[id]
    }

    /// The error is the state of the checks that this executor would have done.
    pub fn executor(&mut self, id: ExecutorId) -> Result<&mut (dyn Executor + 'c), State> {
        let opened = self.executors[id].get_or_insert_with(|| self.backend.open(id));
        opened.as_mut().map(|executor| &mut **executor).map_err(|state| state.clone())
    }

    pub fn coverage(&mut self) -> Coverage {
        self.executor(PRIMARY).map(|executor| executor.coverage()).unwrap_or_default()
    }

    pub fn example(&self, recipe: &Recipe) -> Result<Example<'c>, Invalid> {
        Example::new(self.case, self.info, recipe)
    }

    /// An example on the first executor that can meet its conditions.
    pub fn trial<'e>(&self, example: &'e Example<'e>, options: TaskOptions) -> Trial<'e> {
        let can_run = |abilities: &Abilities| abilities.can_run(&example.recipe.conditions);
        Trial {
            executor: self.backend.abilities().iter().position(can_run).unwrap_or(PRIMARY),
            example,
            options,
            name: None,
        }
    }

    /// The options of an example that has no special purpose.
    pub fn usual_options(&self, example: &Example) -> TaskOptions {
        TaskOptions {
            second_run: self.case.promises.contains(&Promise::Deterministic),
            compare_in_part: !self.tally.distrusts_partial_values,
            sensitivity: self.tally.is_largest_to_compare(example),
            ..TaskOptions::default()
        }
    }

    pub fn request<'e>(&self, trial: Trial<'e>) -> Request<'e> {
        let limit = self.raised_limit.filter(|_| trial.executor == PRIMARY);
        Request { limit, ..Request::new(trial.example, trial.options) }
    }

    /// Runs a request, and judges nothing.
    pub fn execute(&mut self, id: ExecutorId, request: &Request) -> Result<Outcome> {
        tracing::debug!("{self}: {} runs {}", self.abilities(id).name, vars::describe(&request.example.recipe.vars));
        match self.executor(id) {
            Ok(executor) => request.run_on(executor),
            Err(state) => Ok(Outcome::stopped(match state.reason().cloned() {
                Some(reason) if reason.cause == Cause::NotOnVirtualGpu => Stop::Unsupported(reason.message),
                reason => Stop::Error(reason.map(|reason| reason.message).unwrap_or_default()),
            })),
        }
    }

    /// Runs an example and judges it.
    pub fn run(&mut self, trial: Trial) -> Result<(Verdict, Outcome)> {
        let outcome = self.execute(trial.executor, &self.request(trial))?;
        Ok((self.judge(trial, &outcome)?, outcome))
    }

    /// Counts an example for its first verdict, and not again when a promise or a second pass repeats it.
    pub fn count(&mut self, example: &Example, verdict: &Verdict) {
        if !matches!(verdict, Verdict::Skipped(_)) {
            self.tally.examples += 1;
            self.ledger.settle(Check::Examples, State::Done { examples: 1, elements: example.size() });
        }
    }

    /// Enters an outcome in the ledger, and looks into its findings. An error means that the case cannot go on.
    pub fn judge(&mut self, trial: Trial, outcome: &Outcome) -> Result<Verdict> {
        let is_mismatch = |finding: &Finding| finding.kind == Kind::Mismatch;
        if outcome.is_compared_in_part()
            && outcome.findings.iter().any(is_mismatch)
            && !failure::is_real_mismatch(self, trial)?
        {
            self.tally.distrusts_partial_values = true;
            let mut safety_only = outcome.clone();
            safety_only.findings.retain(|finding| !is_mismatch(finding));
            safety_only.checks.retain(|check| *check != Check::Reference);
            return self.judge(trial, &safety_only);
        }
        self.tally.add(trial, outcome);
        let has_failed = !outcome.findings.is_empty() && failure::investigate(self, trial, outcome)?;
        let verdict = match &outcome.stop {
            Some(_) if has_failed => Verdict::Failed,
            Some(stop) => self.judge_stop(trial, stop)?,
            None => {
                self.credit(trial, outcome)?;
                if has_failed { Verdict::Failed } else { Verdict::Passed }
            }
        };
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(trial.example.recipe.clone());
        Ok(verdict)
    }

    /// Settles the checks that an example had, and those that it could not have.
    fn credit(&mut self, Trial { executor, example, options, .. }: Trial, outcome: &Outcome) -> Result<()> {
        let (abilities, done) = (self.abilities(executor), State::Done { examples: 1, elements: example.size() });
        // An executor that passes an example without a word about one of its checks has not done that check.
        let is_missing = |check: &&Check| {
            let is_owed = self.ledger.get(**check, "").is_some_and(|entry| !entry.has_cause(Cause::NothingToCompare));
            let is_told = outcome.checks.contains(check) || outcome.entries.iter().any(|entry| entry.check == **check);
            is_owed && !is_told && !(options.skip_values && Check::OF_VALUES.contains(check))
        };
        let missing = abilities.checks.iter().find(is_missing).filter(|_| outcome.findings.is_empty());
        ensure!(
            missing.is_none(),
            "{} said nothing of the check `{}`",
            abilities.name,
            missing.unwrap_or(&Check::Other)
        );

        let first_mentions = (0..).zip(&outcome.checks).filter(|(at, check)| !outcome.checks[..*at].contains(check));
        // A promise may need the model although its pass is off, and a few small examples do not make up for that pass.
        let is_only_for_promises =
            abilities.is_model && plan::turned_off(self.case, self.settings, abilities).is_some();
        // A snapshot is done only once its file has been compared.
        first_mentions
            .filter(|(_, check)| {
                **check != Check::Snapshot && !(is_only_for_promises && abilities.checks.contains(check))
            })
            .for_each(|(_, check)| self.ledger.settle(*check, done.clone()));
        for entry in &outcome.entries {
            match entry.subject.is_empty() {
                true => self.ledger.settle(entry.check, entry.state.clone()),
                // A model's pass is a sample in any case, and the device has run the whole example.
                false if abilities.is_model => {}
                false => self.ledger.record(entry.clone()),
            }
        }
        for goal in self.goals.extract_if(.., |goal| !outcome.checks.is_empty() && goal.is_met_by(example)) {
            self.ledger.record(Entry::new(goal.check(), goal.to_string(), done.clone()));
        }
        Ok(())
    }

    fn judge_stop(&mut self, trial: Trial, stop: &Stop) -> Result<Verdict> {
        let (abilities, example) = (self.abilities(trial.executor), trial.example);
        let is_small = cost(example) <= MAX_QUICK_REFERENCE_COST;
        let in_example = || anyhow!("{stop}\nin the example {}", vars::describe(&example.recipe.vars));
        let (subject, cause, fallback) = match stop {
            Stop::Unsupported(what) if abilities.is_model => {
                return Ok(Verdict::Skipped(Cause::NotOnVirtualGpu.because(what)));
            }
            Stop::Unsupported(_) => bail!(stop.clone()),
            Stop::Lost(_) => bail!(Stop::Lost(in_example().to_string())),
            // The GPU has run the reference, so it is the model that lacks something.
            Stop::ReferenceFailed(_) if abilities.is_model => {
                let fallback = TaskOptions { skip_values: true, follow_stale_reads: false, ..trial.options };
                ("values of examples whose reference fails on the virtual GPU", Cause::NotOnVirtualGpu, Some(fallback))
            }
            Stop::Error(_) | Stop::ReferenceFailed(_) => return Err(in_example()),
            Stop::ReferenceNeverEnded if is_small && self.case.reference.as_ref().is_some_and(Launcher::is_on_host) => {
                return Err(in_example());
            }
            // A reference that has never ended gets one long chance, since without it no value would be compared.
            Stop::ReferenceOutOfTime | Stop::ReferenceNeverEnded
                if is_small && trial.executor == PRIMARY && self.tally.compared.is_none() && !trial.options.in_part =>
            {
                let long = abilities.hang_limits.last().map(|(_, long)| *long);
                return match std::mem::replace(&mut self.raised_limit, long) == long {
                    true => Err(in_example()),
                    false => Ok(self.run(trial)?.0),
                };
            }
            Stop::ReferenceOutOfTime | Stop::ReferenceNeverEnded => {
                let fallback = TaskOptions { skip_values: true, ..trial.options };
                ("values of examples whose reference takes too long", Cause::TooSlow, Some(fallback))
            }
            Stop::OutOfTime { is_progressing } => {
                if let Slowness::Failed = failure::tell_hang_from_slowness(self, trial, *is_progressing)? {
                    return Ok(Verdict::Failed);
                }
                let fallback = TaskOptions { in_part: true, skip_values: true, ..trial.options };
                ("examples that take too long", Cause::TooSlow, abilities.counts_instructions.then_some(fallback))
            }
            Stop::TooLarge if matches!(failure::ask_model(self, trial)?, ModelSays::Fails) => {
                return Ok(Verdict::Failed);
            }
            Stop::TooLarge => ("examples too large for the device's memory", Cause::TooLarge, None),
        };
        let state = self.skip(example, subject, cause);
        // What can still be checked of the example is.
        match fallback.filter(|fallback| *fallback != trial.options) {
            Some(options) => {
                Check::OF_VALUES.into_iter().for_each(|check| self.ledger.settle(check, state.clone()));
                Ok(self.run(Trial { options, ..trial })?.0)
            }
            None => Ok(Verdict::Skipped(state)),
        }
    }

    /// Lists an example that was not run to its end among `subject`, and settles the goals that it would have met.
    pub fn skip(&mut self, example: &Example, subject: &str, cause: Cause) -> State {
        let at = vars::describe(&example.recipe.vars);
        self.ledger.record(Entry::new(Check::Examples, subject, cause.because(format!("the first was {at}"))));
        let state = cause.because(format!("{at} is among the {subject}"));
        self.settle_goals(example, &state);
        state
    }

    pub fn settle_goals(&mut self, example: &Example, state: &State) {
        for goal in self.goals.iter().filter(|goal| goal.is_met_by(example)) {
            self.ledger.record(Entry::new(goal.check(), goal.to_string(), state.clone()));
        }
    }

    /// Plans the checks on every example.
    pub fn plan_examples(&mut self) {
        self.ledger = plan::for_examples(self.case, self.backend.abilities());
    }
}
