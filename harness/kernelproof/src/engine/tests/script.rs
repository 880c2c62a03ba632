//! A backend whose executors follow a script, and keep a true record of what they did.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use clap::{Args, FromArgMatches};

use crate::base::check::{Check, Tool};
use crate::base::coverage::Coverage;
use crate::base::device::DeviceInfo;
use crate::base::finding::{Finding, Kind, Site, SourceLine};
use crate::compile::Program;
use crate::engine::job::run_case;
use crate::engine::{CaseResult, CaseRun, Settings};
use crate::example::Example;
use crate::example::tests::case;
use crate::executor::{Abilities, Backend, Executor, ExecutorId, Request, abilities};
use crate::ledger::{Cause, Entry, State};
use crate::worker::protocol::{Environment, Outcome, Stop};

const USUAL_LIMIT: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Machine {
    Virtual,
    /// One GPU, with the four tools and a virtual model.
    Gpu,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Dies,
    /// The executor's own call returns an error.
    Fails,
    Hangs,
    RunsOutOfMemory,
    /// It gives an outcome with no finding and no check.
    SaysNothing,
    GivesNoOutcome,
    OmitsACheck,
}

impl Trouble {
    pub const ALL: [Trouble; 7] = {
        use Trouble::*;
        [Dies, Fails, Hangs, RunsOutOfMemory, SaysNothing, GivesNoOutcome, OmitsACheck]
    };
}

/// How the kernel behaves, by the case's variable `n`.
#[derive(Default)]
pub struct Kernel {
    /// Each with its line, and the sizes that show it. Only the virtual GPU sees a race.
    pub bugs: Vec<(Kind, u32, Range<i64>)>,
    pub hangs_from: Option<i64>,
    /// In the executor's units. By default it is `n / 2`.
    pub work: Option<fn(u64) -> u64>,
    /// Whether its results are wrong on every call of a process but the first.
    pub fails_after_a_call: bool,
    pub reference_fails_on_model: bool,
    /// The size from which the virtual GPU proves a loop endless, even in a partial run.
    pub spins_from: Option<i64>,
    /// Whether every example hangs on hardware, and is a `sync` finding on the virtual GPU.
    pub deadlocks: bool,
    /// A line at which racecheck alone reports a race. Only line 1 is in a kernel that has clusters.
    pub racecheck_reports: Option<u32>,
    /// Whether the CPU stands in for some kernels on the virtual GPU.
    pub has_stand_in: bool,
}

#[derive(Default)]
pub struct Log {
    /// One for each check of each example that really ran to its end.
    pub checks: Vec<Check>,
    pub sizes: Vec<u64>,
    /// Whether an executor died, failed or was silent where it owed an answer.
    pub has_broken: bool,
    pub has_shown_a_finding: bool,
    /// The microseconds that each executor has waited for examples that did not end.
    pub waited: [u64; 6],
    /// The examples that the virtual pass has run under no special conditions.
    pub plain_on_model: usize,
    steps: [usize; 6],
}

pub struct Script {
    environments: Vec<Environment>,
    abilities: Vec<Abilities>,
    kernel: Kernel,
    /// Each with its executor, and the steps at which it strikes.
    troubles: Vec<(Trouble, ExecutorId, Range<usize>)>,
    pub log: Mutex<Log>,
    pub virtual_pass: &'static str,
}

impl Script {
    pub fn new(machine: Machine, kernel: Kernel, troubles: Vec<(Trouble, ExecutorId, Range<usize>)>) -> Script {
        let on_gpu = [Environment::Native].into_iter().chain(Tool::ALL.map(Environment::Sanitizer));
        let environments =
            Vec::from_iter(on_gpu.filter(|_| machine == Machine::Gpu).chain([Environment::Virtual(vec![90, 80])]));
        let abilities =
            environments.iter().map(|environment| abilities(environment, machine == Machine::Gpu, false)).collect();
        Script { environments, abilities, kernel, troubles, log: Mutex::default(), virtual_pass: "--virtual-pass=on" }
    }

    pub fn run(&self, text: &str) -> CaseResult {
        let artifacts = tempfile::tempdir().unwrap();
        let flags = [
            "kernelproof",
            "--seed=1",
            "--snapshots=off",
            "--examples=60",
            "--profile=ci",
            "--sanitizer=auto",
            self.virtual_pass,
        ];
        let matches = Settings::augment_args(clap::Command::new("kernelproof")).get_matches_from(flags);
        let settings =
            Settings { artifacts: Some(artifacts.path().into()), ..Settings::from_arg_matches(&matches).unwrap() };
        let (case, device, mut result) = (case(text), DeviceInfo::hopper(), CaseResult::default());
        let has_failed =
            run_case(CaseRun::new(&case, ("test", "gpu:0".into()), &device, &settings, self), None, &mut result);
        result.conclude(has_failed);
        result
    }
}

impl Backend for Script {
    fn abilities(&self) -> &[Abilities] {
        &self.abilities
    }

    fn open(&self, id: ExecutorId) -> Result<Box<dyn Executor + '_>, State> {
        Ok(Box::new(Scripted { script: self, id, calls: 0 }))
    }

    fn fits(&self, _: &Example) -> bool {
        true
    }

    fn program(&self, _: &Example) -> Result<Option<Arc<Program>>> {
        Ok(None)
    }
}

struct Scripted<'s> {
    script: &'s Script,
    id: ExecutorId,
    /// In its present process.
    calls: usize,
}

impl Scripted<'_> {
    /// What a healthy executor makes of a request.
    fn outcome(&mut self, Request { example, options, limit, fresh_process, .. }: &Request) -> Outcome {
        let (kernel, abilities) = (&self.script.kernel, &self.script.abilities[self.id]);
        let (n, conditions) = (example.vars["n"].int().unwrap(), &example.recipe.conditions);
        self.calls =
            if *fresh_process || !conditions.after.is_empty() { conditions.after.len() } else { self.calls } + 1;
        let is_virtual = self.script.environments[self.id].is_virtual();
        let work = kernel.work.map_or(n as u64 / 2, |work| work(n as u64));
        let limit = limit.unwrap_or(USUAL_LIMIT);
        let spins = kernel.spins_from.is_some_and(|from| n >= from);
        if spins && is_virtual {
            return Outcome { findings: vec![Finding::new(Kind::Timeout, "endless")], ..Outcome::default() };
        }
        if kernel.deadlocks && is_virtual {
            return Outcome { findings: vec![Finding::new(Kind::Sync, "deadlock")], ..Outcome::default() };
        }
        if kernel.reference_fails_on_model && abilities.is_model && !options.skip_values {
            return Outcome::stopped(Stop::ReferenceFailed("refused".into()));
        }
        let is_cut_short = spins || kernel.deadlocks || work > limit || kernel.hangs_from.is_some_and(|from| n >= from);
        let instructions = if is_cut_short { limit } else { work } * u64::from(is_virtual);
        let mut outcome = Outcome {
            launched: true,
            instructions,
            launcher_instructions: instructions,
            allocations: 2,
            ..Outcome::default()
        };
        if is_cut_short && !options.in_part {
            return Outcome { stop: Some(Stop::OutOfTime { is_progressing: false }), ruined: !is_virtual, ..outcome };
        }

        for (kind, line, _) in
            kernel.bugs.iter().filter(|(kind, _, sizes)| sizes.contains(&n) && (*kind != Kind::Race || is_virtual))
        {
            let stack =
                Vec::from_iter(abilities.locates_faults.then(|| SourceLine { file: "k.cu".into(), line: *line }));
            outcome.findings.push(Finding { site: Site { stack, thread: None }, ..Finding::new(*kind, "planted") });
        }
        let is_racecheck = self.script.environments[self.id] == Environment::Sanitizer(Tool::Racecheck);
        if let Some(line) = kernel.racecheck_reports.filter(|_| is_racecheck) {
            let site = Site { stack: vec![SourceLine { file: "k.cu".into(), line }], thread: None };
            outcome.race_reports.push(site.stack.clone());
            outcome.findings.push(Finding { site, ..Finding::new(Kind::Race, "reported") });
        }
        outcome.cluster_lines.extend(is_virtual.then(|| ("k.cu".into(), vec![1])));
        if kernel.has_stand_in && is_virtual {
            outcome.entries.push(Entry::new(Check::Virtual, "a library", Cause::RanOnCpu.because("on the CPU")));
        }
        outcome.findings.sort_by_key(|finding| finding.kind);
        if outcome.findings.iter().any(|finding| finding.kind == Kind::OutOfBounds) {
            return Outcome { ruined: !abilities.locates_faults, ..outcome };
        }
        let by_request = [
            (options.second_run, Check::Deterministic),
            (conditions.late, Check::Stream),
            (conditions.captured, Check::Capturable),
            (conditions.misplaced.is_some(), Check::RefusesMixedDevices),
            (conditions.current_device != conditions.data_device, Check::DeviceGuard),
            (conditions.fail_allocation.is_some(), Check::HandlesOom),
        ];
        outcome.checks = abilities.checks.clone();
        outcome.checks.extend(by_request.into_iter().filter_map(|(applies, check)| applies.then_some(check)));
        outcome.checks.retain(|check| !(options.skip_values || is_cut_short) || !Check::OF_VALUES.contains(check));
        if is_cut_short {
            outcome
                .entries
                .extend(Check::OF_VALUES.map(|check| Entry::new(check, "", Cause::RanInPart.because("in part"))));
        }
        if kernel.fails_after_a_call && self.calls > 1 && outcome.checks.contains(&Check::Reference) {
            outcome.findings.push(Finding::new(Kind::Mismatch, "stale"));
        }
        outcome
    }
}

impl Executor for Scripted<'_> {
    fn run(&mut self, batch: &[Request], meanwhile: &mut dyn FnMut()) -> Result<Vec<Option<Outcome>>> {
        meanwhile();
        let (mut log, mut outcomes) = (self.script.log.lock().unwrap(), Vec::new());
        for request in batch {
            let (step, mut outcome) = (log.steps[self.id], self.outcome(request));
            log.steps[self.id] += 1;
            let is_plain = request.example.recipe.conditions == Default::default();
            log.plain_on_model += usize::from(is_plain && request.options.follow_stale_reads);
            if matches!(outcome.stop, Some(Stop::OutOfTime { .. })) {
                log.waited[self.id] += request.limit.unwrap_or(USUAL_LIMIT);
            }
            let strikes =
                |(_, on, steps): &&(Trouble, ExecutorId, Range<usize>)| *on == self.id && steps.contains(&step);
            let trouble = self.script.troubles.iter().find(strikes).map(|(trouble, ..)| *trouble);
            // An example that is run only to learn whether it ends owes no check, so one that omits a check breaks nothing.
            let is_harmless =
                matches!(trouble, Some(Trouble::OmitsACheck)) && request.limit.is_some() && !request.options.in_part;
            log.has_broken |=
                !is_harmless && !matches!(trouble, None | Some(Trouble::Hangs | Trouble::RunsOutOfMemory));
            match trouble {
                None => {}
                Some(Trouble::Dies) => outcome = Outcome::ruined_by(Stop::Lost("the worker ended".into())),
                Some(Trouble::Fails) => bail!("the driver failed"),
                Some(Trouble::Hangs) => outcome = Outcome::ruined_by(Stop::OutOfTime { is_progressing: false }),
                Some(Trouble::RunsOutOfMemory) => outcome = Outcome::stopped(Stop::TooLarge),
                Some(Trouble::SaysNothing) => outcome = Outcome::default(),
                Some(Trouble::GivesNoOutcome) => return Ok(vec![None; outcomes.len()]),
                Some(Trouble::OmitsACheck) => outcome
                    .checks
                    .retain(|check| *check != Check::Bounds && *check != self.script.abilities[self.id].checks[1]),
            }
            log.has_shown_a_finding |= !outcome.findings.is_empty();
            if outcome.ruined {
                // What the lost process had passed is lost with it.
                (self.calls, outcomes) = (0, vec![None; outcomes.len()]);
            } else if outcome.stop.is_none() {
                log.checks.extend(&outcome.checks);
                log.sizes.push(request.example.size());
            }
            let goes_on = outcome.has_passed();
            outcomes.push(Some(outcome));
            if !goes_on {
                break;
            }
        }
        Ok(outcomes)
    }

    fn coverage(&mut self) -> Coverage {
        Coverage::new()
    }
}
