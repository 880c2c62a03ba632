//! Times two revisions of a kernel in turn, by events.

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUevent_flags;

use super::compare_revisions::Side;
use super::device::{Purpose, StagedTensors};
use super::launch::{self, Returned};
use super::protocol::Stop;
use crate::case::{Launcher, Role};
use crate::example::Example;

/// Rounds that load the modules and raise the clocks, and are not kept.
const WARM_UP: usize = 2;
const MIN_ROUNDS: usize = 20;
const MAX_ROUNDS: usize = 100;
/// Past [`MIN_ROUNDS`] rounds, when to stop.
const BUDGET: Duration = Duration::from_secs(1);
/// Cycles for which the stream waits before each launch, so that the host has queued it all by the time it starts.
const HOLD: u64 = 400_000;

/// The seconds that the old and the new revision took in each round. A round runs old, new, new, old or the reverse,
/// so that neither a drifting clock nor the other's leavings in the cache favour one.
pub fn rounds(old: Side, new: Side) -> Result<Vec<[f64; 2]>, Stop> {
    let machine = new.setup.machine;
    let staged = |example| StagedTensors::new(machine, example, Purpose::Reference(None));
    // Where a tensor lies affects its speed, so both use the same memory if they can.
    let memory = |example: &Example| Vec::from_iter(example.tensors.iter().map(|t| (t.name.clone(), t.bytes())));
    let mut stages = vec![staged(old.example)?];
    if memory(old.example) != memory(new.example) {
        stages.push(staged(new.example)?);
    }
    let has_inout = new.example.tensors.iter().any(|tensor| tensor.role == Role::Inout);
    let pristine = has_inout.then(|| staged(new.example)).transpose()?;

    let (mut rounds, started) = (Vec::new(), Instant::now());
    while rounds.len() < WARM_UP + MIN_ROUNDS || (rounds.len() < WARM_UP + MAX_ROUNDS && started.elapsed() < BUDGET) {
        let mut seconds = [0.0; 2];
        for revision in [0, 1, 1, 0].map(|revision| revision ^ (rounds.len() % 2)) {
            let (side, last) = ([old, new][revision], stages.len() - 1);
            let staged = &mut stages[revision.min(last)];
            staged.example = side.example;
            pristine.iter().try_for_each(|pristine| restore(staged, pristine))?;
            seconds[revision] += once(side, staged)? / 2.0;
        }
        rounds.push(seconds);
    }
    Ok(rounds.split_off(WARM_UP))
}

/// Gives every launch the same inputs.
fn restore(staged: &StagedTensors, pristine: &StagedTensors) -> Result<(), Stop> {
    for (position, tensor) in staged.example.tensors.iter().enumerate() {
        if let (Role::Inout, Some(source)) = (tensor.role, pristine.example.named(&tensor.name)) {
            staged.buffer(position).copy_from(pristine.buffer(source))?;
        }
    }
    Ok(())
}

fn once(Side { setup, example }: Side, staged: &StagedTensors) -> Result<f64, Stop> {
    let (launcher, device) = (&example.case.launch, setup.machine.device(0)?);
    let is_inline = matches!(launcher, Launcher::Inline(_));
    let event = || device.context.new_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
    let (start, end) = (event()?, event()?);
    setup.machine.synchronize()?;
    let stream = if is_inline || (launcher.takes_stream() && !matches!(launcher, Launcher::Python { .. })) {
        setup.machine.support()?.hold(HOLD)?;
        device.stream.clone()
    } else {
        device.context.default_stream()
    };
    // Given together, inline launches would wait for each other on the host.
    let parts = if is_inline { example.launch.chunks(1).collect() } else { vec![&example.launch[..]] };
    start.record(&stream)?;
    let launched = parts.into_iter().map(|steps| launch::start(launcher, steps, staged, setup.program, setup.registry));
    let launched = launched.collect::<Result<Vec<_>, _>>()?;
    end.record(&stream)?;
    if let Some(fault) = setup.machine.settle("the launch").findings.pop() {
        return Err(Stop::Error(fault.message));
    }
    for launched in launched {
        match launched.returned {
            Returned::Accepted => {}
            Returned::Refused(reason) => return Err(Stop::Error(format!("the launcher refused: {reason}"))),
            Returned::Failed(finding) => return Err(Stop::Error(finding.message)),
        }
    }
    Ok(f64::from(start.elapsed_ms(&end)?) / 1e3)
}
