//! One example from start to end: launches it, and sees what the launcher did beside its outputs.

use cudarc::driver::result;
use kernelproof_vgpu::Settings;

use super::check::{self, Oracle, summary};
use super::device::{Data, Machine, Purpose, Scale, Stage, Written};
use super::launch::{self, Loaded, Registry, Returned, Window};
use super::protocol::{Environment, Outcome, Stop, Task};
use crate::base::check::{Check, Tool};
use crate::base::finding::{Finding, Kind};
use crate::base::text::{bytes, count};
use crate::case::{Launcher, Promise};
use crate::example::{Example, mix};

/// What a task is run with.
#[derive(Clone, Copy)]
pub struct Bench<'a> {
    pub machine: &'a Machine,
    pub registry: &'a Registry,
    pub program: Option<&'a Loaded>,
    /// That of the task's baseline.
    pub old_program: Option<&'a Loaded>,
    pub task: &'a Task,
}

impl Bench<'_> {
    /// Readies the devices for one attempt of the launcher, or (with `None`) for a reference.
    pub fn prepare(&self, example: &Example, launcher: &Launcher, attempt: Option<u64>) -> Result<(), Stop> {
        // Only the `late` condition tests a launcher's use of streams.
        let is_late = attempt.is_some() && example.recipe.conditions.late;
        if !matches!(launcher, Launcher::Inline(_)) && !is_late {
            self.machine.synchronize()?;
        }
        self.machine.configure(Settings {
            seed: mix(example.recipe.seed, attempt.unwrap_or(0)),
            max_instructions: self.task.instructions,
            fail_allocation: attempt.and(example.recipe.conditions.fail_allocation),
            checks: attempt.is_some(),
            partial: Scale::of(example, true) != Scale::Host,
        });
        Ok(())
    }
}

pub fn example(bench: Bench, example: &Example) -> Outcome {
    let mut outcome = Outcome::default();
    let result = match &bench.task.baseline {
        Some(baseline) => super::versus::run(bench, example, baseline, &mut outcome),
        None => Run { bench, example, outcome: &mut outcome }.all(),
    };
    outcome.stop = result.err();
    outcome.findings.sort_by_key(|finding| finding.kind);
    outcome.edges = bench.machine.edges_reached();
    outcome.ruined = launch::was_abandoned() || (!outcome.has_passed() && bench.machine.synchronize().is_err());
    outcome
}

/// The outputs of one launch, poisoned beforehand as a reference's are. `None` if it has findings, or gives none.
pub fn launch_once<'a>(
    bench: Bench<'a>,
    example: &'a Example<'a>,
    outcome: &mut Outcome,
) -> Result<Option<Vec<Written<'a>>>, Stop> {
    let Attempt { findings, outputs, .. } = Run { bench, example, outcome }.attempt(2)?;
    outcome.findings = findings;
    Ok(outputs.filter(|_| outcome.findings.is_empty()))
}

pub struct Run<'a, 'o> {
    pub bench: Bench<'a>,
    pub example: &'a Example<'a>,
    pub outcome: &'o mut Outcome,
}

/// What one call of the launcher left.
#[derive(Default)]
pub struct Attempt<'a> {
    pub findings: Vec<Finding>,
    /// `None` if there is nothing to compare: it failed, refused, or ran only in part.
    pub outputs: Option<Vec<Written<'a>>>,
    /// The sizes of the allocations that it did not free.
    kept: Vec<u64>,
}

impl<'a> Run<'a, '_> {
    fn all(mut self) -> Result<(), Stop> {
        let (machine, wants) = (self.bench.machine, self.bench.task.wants);
        let Attempt { findings, outputs, kept } = self.attempt(0)?;
        self.outcome.findings = findings;
        // A launcher may keep a workspace from its first call, but not from each.
        if !kept.is_empty() && self.outcome.findings.is_empty() {
            let kept = self.attempt(0)?.kept;
            let message =
                format!("each call leaves {} of {} in all", count(kept.len(), "allocation"), bytes(kept.iter().sum()));
            self.outcome.findings.extend((!kept.is_empty()).then(|| Finding::new(Kind::Leak, message)));
        }
        let sees_values = !matches!(machine.environment, Environment::Sanitizer(tool) if tool != Tool::Memcheck);
        let Some(mut outputs) = outputs.filter(|_| sees_values) else { return Ok(()) };

        let whole = Window::whole(self.example);
        let oracle = Oracle::new(self.bench, self.example, &whole);
        let verdict = self.values(&oracle, &mut outputs);
        self.outcome.instructions += oracle.instructions.get();
        verdict?;
        if !self.outcome.findings.is_empty() {
            return Ok(());
        }
        if let Some(gradient) = self.example.case.gradient.as_ref().filter(|_| wants.gradient)
            && let Some(findings) = check::check_gradient(self.example, gradient, self.bench.registry)?
        {
            self.outcome.checks.push(Check::Gradient);
            self.outcome.findings = findings;
        }
        if wants.signals {
            let signal = |output| check::signal(machine, self.example, &whole, output);
            self.outcome.signals = outputs.iter().take(64).map(signal).collect::<Result<_, _>>()?;
        }
        // A snapshot's allowances come from the whole reference, so an example that is checked in windows has none.
        if wants.summary && self.can_rerun() {
            self.outcome.summary = summary::summarise(&oracle, &outputs, wants.allowances)?;
            self.outcome.checks.push(Check::Snapshot);
        }
        Ok(())
    }

    pub fn attempt(&mut self, attempt: u64) -> Result<Attempt<'a>, Stop> {
        let (Bench { machine, registry, program, .. }, example) = (self.bench, self.example);
        let (case, conditions) = (example.case, &example.recipe.conditions);
        let mut stage = Stage::new(machine, example, Purpose::Launch { attempt })?;
        let _late = if conditions.late { stage.make_inputs_late()? } else { Vec::new() };
        let is_host_code = !matches!(case.launch, Launcher::Inline(_));
        let before = if is_host_code { machine.live_allocations() } else { Vec::new() };

        self.bench.prepare(example, &case.launch, Some(attempt))?;
        let launched = launch::start(&case.launch, &example.launch, &stage, program, registry);
        let current = if conditions.needs_two_devices() { result::ctx::get_current().ok().flatten() } else { None };
        if conditions.late {
            stage.consume_outputs();
        }
        let settled = stage.settle(&case.launch, launched.as_ref().map_or("the launch", |launched| &launched.what));
        self.outcome.launched |=
            settled.launches.map_or(is_host_code || !example.launch.is_empty(), |launches| launches > 0);
        self.outcome.instructions += settled.instructions;
        self.outcome.allocations = settled.allocations;
        if let Some(stop) = settled.stop.filter(|_| settled.findings.is_empty()) {
            return Err(stop);
        }

        let mut findings = settled.findings;
        let starved = conditions.fail_allocation.is_some_and(|failing| failing < settled.allocations);
        let must_refuse = example.must_refuse || conditions.misplaced.is_some();
        let returned = launched?.returned;
        let accepted = matches!(returned, Returned::Accepted);
        let objection = match returned {
            // Whatever the launcher said of a fault, the fault says more.
            _ if settled.failed => None,
            Returned::Failed(finding) => Some(finding),
            Returned::Refused(_) if must_refuse || starved => None,
            Returned::Refused(reason)
                if ["OUT_OF_MEMORY", "cudaErrorMemoryAllocation"].iter().any(|name| reason.contains(name))
                    && Scale::of(example, false) != Scale::Host =>
            {
                return Err(Stop::TooLarge);
            }
            Returned::Refused(reason) => {
                Some(Finding::from_text(Kind::Launch, &format!("the launcher refused a legal example: {reason}")))
            }
            Returned::Accepted => match &conditions.misplaced {
                Some(name) => Some(Finding::new(
                    Kind::WrongDevice,
                    format!("the launcher accepted `{name}` on another device than the other tensors"),
                )),
                None => example
                    .must_refuse
                    .then(|| Finding::new(Kind::Launch, "the launcher accepted an example that it must refuse")),
            },
        };
        findings.extend(objection.filter(|objection| findings.iter().all(|finding| finding.kind > objection.kind)));
        if settled.failed {
            return Ok(Attempt { findings, ..Attempt::default() });
        }
        if case.promises.contains(&Promise::DeviceGuard)
            && conditions.needs_two_devices()
            && current != Some(machine.device(conditions.current_device)?.context.cu_ctx())
        {
            let message =
                format!("device {} was current before the call, and is not after it", conditions.current_device);
            findings.push(Finding::new(Kind::WrongDevice, message));
        }
        let after = if is_host_code { machine.live_allocations() } else { Vec::new() };
        self.outcome.held = after.len();
        let kept =
            after.iter().filter(|allocation| !before.contains(allocation)).map(|allocation| allocation.bytes).collect();

        let (changes, outputs) = stage.inspect(must_refuse && !accepted)?;
        findings.extend(changes);
        if attempt == 0 {
            self.note_checks(settled.partial);
        }
        let is_lazy = machine.is_virtual() && outputs.iter().any(|output| matches!(output.data, Data::Device(_)));
        let whole = !settled.partial && !is_lazy;
        if !whole {
            self.outcome
                .unchecked
                .push("values of huge examples: the virtual GPU runs those in part, as a safety check only".into());
        }
        Ok(Attempt { findings, outputs: (accepted && whole && !must_refuse).then_some(outputs), kept })
    }

    fn note_checks(&mut self, partial: bool) {
        let (environment, example) = (&self.bench.machine.environment, self.example);
        let conditions = &example.recipe.conditions;
        let memory = match environment {
            Environment::Native => Check::Fences,
            Environment::Sanitizer(tool) => Check::from(*tool),
            Environment::Virtual(_) => Check::Virtual,
        };
        let applied = [
            (true, memory),
            (!partial, Check::Inputs),
            (example.must_refuse, Check::Refusal),
            (conditions.late, Check::Stream),
            (conditions.misplaced.is_some(), Check::RefusesMixedDevices),
            (conditions.current_device != conditions.data_device, Check::DeviceGuard),
            (conditions.fail_allocation.is_some(), Check::HandlesOom),
            (environment.is_virtual() && !matches!(example.case.launch, Launcher::Inline(_)), Check::Leaks),
        ];
        self.outcome.checks.extend(applied.into_iter().filter_map(|(applied, check)| applied.then_some(check)));
    }
}
