//! One example from start to end: calls the launcher, and checks what it did beside writing its outputs.

use cudarc::driver::result;
use kernelproof_vgpu::Settings;

use super::device::{Data, Machine, Purpose, Scale, Settled, StagedTensors, Written};
use super::launch::{self, Launched, Loaded, Registry, Returned};
use super::protocol::{Outcome, Stop, Task};
use crate::base::check::Check;
use crate::base::finding::{Finding, Kind};
use crate::base::text::{bytes, count};
use crate::case::{Launcher, Promise};
use crate::example::{Example, mix};
use crate::ledger::{Cause, Entry, State};

/// A request for this many bytes is a negative size that was converted to `size_t`.
const NEGATIVE_SIZE: u64 = 1 << 63;

/// What a task is run with.
#[derive(Clone, Copy)]
pub struct TaskSetup<'a> {
    pub machine: &'a Machine,
    pub registry: &'a Registry,
    pub program: Option<&'a Loaded>,
    /// The program of the task's baseline.
    pub old_program: Option<&'a Loaded>,
    pub task: &'a Task,
}

impl TaskSetup<'_> {
    /// Readies the devices for one attempt of the launcher, or (with `None`) for a reference.
    pub fn prepare(&self, example: &Example, launcher: &Launcher, attempt: Option<u64>) -> Result<(), Stop> {
        // Only the `late` condition tests a launcher's use of streams.
        let is_late = attempt.is_some() && example.recipe.conditions.late;
        if !matches!(launcher, Launcher::Inline(_)) && !is_late {
            self.machine.synchronize()?;
        }
        self.machine.configure(Settings {
            seed: mix(example.recipe.seed, attempt.unwrap_or(0)),
            max_instructions: self.task.limit,
            fail_allocation: attempt.and(example.recipe.conditions.fail_allocation),
            checks: attempt.is_some(),
            partial: self.task.options.in_part || Scale::of(example, true) != Scale::Host,
        });
        Ok(())
    }
}

pub fn run_example(setup: TaskSetup, example: &Example) -> Outcome {
    let mut outcome = Outcome::default();
    let ended = match &setup.task.baseline {
        Some(baseline) => super::compare_revisions::run(setup, example, baseline, &mut outcome),
        None => ExampleRun { setup, example, outcome: &mut outcome }.run(),
    };
    outcome.stop = ended.err();
    outcome.findings.sort_by_key(|finding| finding.kind);
    outcome.edges = setup.machine.edges_reached();
    outcome.ruined = launch::was_abandoned() || (!outcome.has_passed() && setup.machine.synchronize().is_err());
    outcome
}

fn describe_stale_read(read: &Finding) -> String {
    let lines = [("read", Some(&read.site)), ("written", read.other.as_ref())];
    let lines = lines.into_iter().filter_map(|(how, site)| Some(format!(", {how} at {}", site?.stack.first()?)));
    format!("possible cause: {}{}", read.message, String::from_iter(lines))
}

pub struct ExampleRun<'a, 'o> {
    pub setup: TaskSetup<'a>,
    pub example: &'a Example<'a>,
    pub outcome: &'o mut Outcome,
}

/// What one call of the launcher left. Its findings are in the outcome.
#[derive(Default)]
pub struct Attempt<'a> {
    /// `None` if the launcher failed or refused.
    outputs: Option<Vec<Written<'a>>>,
    /// Whether the virtual GPU has skipped blocks, or keeps outputs that are too large to read whole.
    is_partial: bool,
    /// The sizes of the allocations that it did not free.
    kept: Vec<u64>,
    /// Its findings that are calls which the driver refused with an error code.
    refusals: Vec<Finding>,
    stale_reads: Vec<Finding>,
}

impl<'a> Attempt<'a> {
    pub fn whole_outputs(self) -> Option<Vec<Written<'a>>> {
        self.outputs.filter(|_| !self.is_partial)
    }
}

impl<'a> ExampleRun<'a, '_> {
    fn run(mut self) -> Result<(), Stop> {
        let Attempt { outputs, is_partial, kept, refusals, stale_reads } = self.attempt(0)?;
        // A launcher may keep a workspace from its first call, but not from each.
        let kept = if kept.is_empty() { kept } else { self.attempt(0)?.kept };
        if !kept.is_empty() {
            let (number, total) = (count(kept.len(), "allocation"), bytes(kept.iter().sum()));
            self.found(Finding::new(Kind::Leak, format!("each call leaves {number} of {total} in all")));
        }
        let options = self.setup.task.options;
        let wants_values = !options.skip_values || (options.follow_stale_reads && !stale_reads.is_empty());
        let checks_values = wants_values && self.setup.machine.environment.sees_values();
        match outputs.filter(|_| checks_values) {
            Some(outputs) if is_partial => self.check_partial_outputs(&outputs)?,
            Some(outputs) => self.check_outputs(outputs)?,
            None => {}
        }
        for mismatch in self.outcome.findings.iter_mut().filter(|finding| finding.kind == Kind::Mismatch) {
            mismatch.details.extend(stale_reads.iter().take(3).map(describe_stale_read));
        }
        // The launcher has handled whatever calls the driver refused, if it accepted the example and its values are right.
        let is_refusal = |finding: &Finding| finding.kind.prevents_launch() && refusals.contains(finding);
        let is_no_wrong_value = |finding: &Finding| {
            is_refusal(finding)
                || !matches!(finding.kind, Kind::Mismatch | Kind::Unwritten)
                    && self.example.case.may_waive(finding.kind)
        };
        if self.outcome.had_whole(Check::Reference) && self.outcome.findings.iter().all(is_no_wrong_value) {
            self.outcome.findings.retain(|finding| !is_refusal(finding));
        }
        Ok(())
    }

    /// Adds a finding, unless an earlier call of the launcher has shown it. The parent, which applies the waivers, merges
    /// those that differ only in some of their lines.
    pub fn found(&mut self, new: Finding) {
        let has_same_place =
            |old: &Finding| old.lines().eq(new.lines()) && (new.location().is_some() || old.message == new.message);
        let is_same = |old: &Finding| old.is_same_bug(&new) && has_same_place(old);
        if !self.outcome.findings.iter().any(is_same) {
            self.outcome.findings.push(new);
        }
    }

    /// Notes that this example cannot have some checks. A `subject` gets the gap listed even if other examples have them.
    pub fn skip(&mut self, checks: &[Check], subject: Option<&str>, state: State) {
        self.outcome.entries.extend(checks.iter().map(|check| Entry::new(*check, "", state.clone())));
        self.outcome.entries.extend(subject.map(|subject| Entry::new(Check::Reference, subject, state)));
    }

    /// Calls the launcher once. Each `attempt` has another poison and, on the virtual GPU, another schedule.
    pub fn attempt(&mut self, attempt: u64) -> Result<Attempt<'a>, Stop> {
        let (TaskSetup { machine, registry, program, .. }, example) = (self.setup, self.example);
        let (case, conditions) = (example.case, &example.recipe.conditions);
        let mut staged = StagedTensors::new(machine, example, Purpose::Launch { attempt })?;
        let _late = if conditions.late { staged.make_inputs_late()? } else { Vec::new() };
        let is_host_code = !matches!(case.launch, Launcher::Inline(_));
        let before = machine.live_allocations();

        self.setup.prepare(example, &case.launch, Some(attempt))?;
        let launched = launch::start(&case.launch, &example.launch, &staged, program, registry);
        let current = if conditions.needs_two_devices() { result::ctx::get_current().ok().flatten() } else { None };
        if conditions.late {
            staged.consume_outputs();
        }
        let mut settled =
            staged.settle(&case.launch, launched.as_ref().map_or("the launch", |launched| &launched.what));
        self.outcome.launched |=
            settled.launches.map_or(is_host_code || !example.launch.is_empty(), |launches| launches > 0);
        for (library, name) in &settled.stand_ins {
            let state = Cause::RanOnCpu.because("the CPU ran it in their place");
            self.outcome.entries.push(Entry::new(Check::Virtual, format!("{library}'s own kernels for {name}"), state));
            self.outcome.launched = true;
        }
        self.outcome.instructions += settled.instructions;
        self.outcome.cluster_lines.append(&mut settled.cluster_lines);
        (self.outcome.launcher_instructions, self.outcome.allocations) = (settled.instructions, settled.allocations);
        let is_undefined = |finding: &Finding| finding.kind == Kind::Launch && !settled.refusals.contains(finding);
        self.outcome.has_undefined_call |= machine.is_virtual() && settled.findings.iter().any(is_undefined);
        // A finding says more than the launcher's own failure. Of waived ones, only a refused call explains a refusal.
        let has_refused = matches!(launched, Ok(Launched { returned: Returned::Refused(_), .. }));
        let explains =
            |finding: &&Finding| !case.may_waive(finding.kind) || has_refused && settled.refusals.contains(finding);
        let first_kind = settled.findings.iter().filter(explains).map(|finding| finding.kind).min();
        settled.findings.drain(..).for_each(|finding| self.found(finding));
        settled.stop.take().map_or(Ok(()), Err)?;

        let returned = launched?.returned;
        // Whatever the launcher said of a fault, the fault says more.
        if settled.failed {
            return Ok(Attempt::default());
        }
        let (accepted, must_refuse) = (matches!(returned, Returned::Accepted), self.must_refuse());
        if let Some(objection) = self.objection(returned, &settled)?
            && first_kind.is_none_or(|kind| kind > objection.kind)
        {
            self.found(objection);
        }
        if case.promises.contains(&Promise::DeviceGuard)
            && conditions.needs_two_devices()
            && current != Some(machine.device(conditions.current_device)?.context.cu_ctx())
        {
            let message =
                format!("device {} was current before the call, and is not after it", conditions.current_device);
            self.found(Finding::new(Kind::WrongDevice, message));
        }
        let (kept, held) = machine.allocations_kept_since(&before);
        self.outcome.held = held;

        let (changes, outputs) = staged.inspect(must_refuse && !accepted)?;
        changes.into_iter().for_each(|finding| self.found(finding));
        let is_lazy = machine.is_virtual() && outputs.iter().any(|output| matches!(output.data, Data::Device(_)));
        if self.outcome.checks.is_empty() {
            self.note_checks(settled.partial, is_lazy, accepted);
        }
        Ok(Attempt {
            outputs: (accepted && !must_refuse).then_some(outputs),
            is_partial: settled.partial || is_lazy,
            kept,
            refusals: settled.refusals,
            stale_reads: settled.stale_reads,
        })
    }

    fn must_refuse(&self) -> bool {
        self.example.must_refuse || self.example.recipe.conditions.misplaced.is_some()
    }

    /// What is wrong with the way that the launcher came back.
    fn objection(&self, returned: Returned, settled: &Settled) -> Result<Option<Finding>, Stop> {
        let conditions = &self.example.recipe.conditions;
        let was_starved = conditions.fail_allocation.is_some_and(|failing| failing < settled.allocations);
        let is_out_of_memory = |reason: &str| {
            ["OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "OutOfMemoryError"].iter().any(|name| reason.contains(name))
        };
        let (kind, message) = match (returned, &conditions.misplaced) {
            (Returned::Failed(finding), _) => return Ok(Some(finding)),
            (Returned::Refused(_), _) if self.must_refuse() || was_starved => return Ok(None),
            (Returned::Refused(reason), _) if settled.largest_allocation >= NEGATIVE_SIZE => {
                let size = bytes(settled.largest_allocation);
                (Kind::Launch, format!("the launcher asked for {size}, so its size has overflowed: {reason}"))
            }
            (Returned::Refused(reason), _)
                if is_out_of_memory(&reason) && Scale::of(self.example, false) != Scale::Host =>
            {
                return Err(Stop::TooLarge);
            }
            (Returned::Refused(reason), _) => (Kind::Launch, format!("the launcher refused a legal example: {reason}")),
            (Returned::Accepted, Some(name)) => {
                (Kind::WrongDevice, format!("the launcher accepted `{name}` on another device than the other tensors"))
            }
            (Returned::Accepted, None) if self.must_refuse() => {
                (Kind::Launch, "the launcher accepted an example that it must refuse".into())
            }
            (Returned::Accepted, None) => return Ok(None),
        };
        Ok(Some(Finding::from_text(kind, &message)))
    }

    /// Notes the checks that the launcher's first call has had, and those that it cannot have.
    fn note_checks(&mut self, is_partial: bool, is_lazy: bool, accepted: bool) {
        let (environment, conditions) = (&self.setup.machine.environment, &self.example.recipe.conditions);
        let mut checks = environment.launch_checks();
        checks.push(Check::Inputs);
        if is_partial || is_lazy {
            let (subject, why) = match Scale::of(self.example, true) {
                Scale::Host => {
                    ("values and hangs in the slowest examples", "the virtual GPU ran only some of their blocks")
                }
                _ => ("values and hangs in huge examples", "the virtual GPU runs only some of their blocks"),
            };
            self.skip(&Check::OF_VALUES, Some(subject), Cause::RanInPart.because(why));
            // What a skipped block would have written is not known, so no read can be called unwritten.
            let is_lost = |check: &mut Check| {
                is_partial && matches!(check, Check::Inputs | Check::UnwrittenGlobalReads | Check::UnwrittenSharedReads)
            };
            self.skip(&Vec::from_iter(checks.extract_if(.., is_lost)), None, Cause::RanInPart.because(why));
        } else if !accepted || self.must_refuse() {
            self.skip(&Check::OF_VALUES, None, Cause::NoSuitableExample.because("the launcher refused the examples"));
        }
        let by_conditions = [
            (self.example.must_refuse, Check::Refusal),
            (conditions.late, Check::Stream),
            (conditions.captured, Check::Capturable),
            (conditions.misplaced.is_some(), Check::RefusesMixedDevices),
            (conditions.current_device != conditions.data_device, Check::DeviceGuard),
            (conditions.fail_allocation.is_some(), Check::HandlesOom),
            (environment.is_virtual(), Check::Leaks),
        ];
        checks.extend(by_conditions.into_iter().filter_map(|(applies, check)| applies.then_some(check)));
        self.outcome.checks = checks;
    }
}
