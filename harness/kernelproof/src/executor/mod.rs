//! What the engine runs examples on: a real GPU, a real GPU under one of compute-sanitizer's tools, or the virtual GPU.
//!
//! The engine sees only these two traits. It chooses an executor by its [`Abilities`] and never asks what it is, so its
//! tests can put a script in the place of the worker processes.

mod devices;
mod workers;

use std::sync::Arc;

use anyhow::Result;

pub use devices::{Device, DeviceChoice, devices};
#[cfg(test)]
pub use workers::abilities;
pub use workers::{Workers, sanitizer_problem};

use crate::base::check::Check;
use crate::base::coverage::Coverage;
use crate::case::recipe::Conditions;
use crate::compile::Program;
use crate::example::Example;
use crate::ledger::State;
use crate::worker::protocol::{Baseline, Outcome, Stop, TaskOptions};

/// The position of an executor among [`Backend::abilities`].
pub type ExecutorId = usize;

/// The executor that runs every example. The others give a sample of the examples a second pass.
pub const PRIMARY: ExecutorId = 0;

pub const SILENT: &str = "the executor gave no outcome";

/// The executors that one case has on one device, and the case's builds.
pub trait Backend: Sync {
    fn abilities(&self) -> &[Abilities];

    /// The virtual GPU that stands beside a real one.
    fn model(&self) -> Option<ExecutorId> {
        self.abilities().iter().position(|abilities| abilities.is_model)
    }

    /// The error is the state of the checks that this executor would have done.
    fn open(&self, id: ExecutorId) -> Result<Box<dyn Executor + '_>, State>;

    /// Whether the device, and the host, have room for an example and for its reference's copy.
    fn fits(&self, example: &Example) -> bool;

    /// The build that the primary executor runs for this example. `None` for a case with no source.
    fn program(&self, example: &Example) -> Result<Option<Arc<Program>>>;
}

pub trait Executor: Send {
    /// Runs the first request, and goes on with the others while they pass and are quick. All have the same conditions.
    /// `meanwhile` is called once while they run.
    ///
    /// Gives an outcome for each of the first so many requests. The last is never `None`. An earlier one is `None` if
    /// its process was lost before the outcome could be trusted, and then has to be run again.
    fn run(&mut self, batch: &[Request], meanwhile: &mut dyn FnMut()) -> Result<Vec<Option<Outcome>>>;

    /// The lines that all its runs have reached, if it can tell.
    fn coverage(&mut self) -> Coverage;
}

/// What an executor can check, and how it behaves.
#[derive(Clone, Debug, Default)]
pub struct Abilities {
    /// What reports call it: `native`, `virtual` or a sanitizer's tool.
    pub name: String,
    /// What it checks in every example that it passes, where the case owes the check. Its own entry comes first.
    pub checks: Vec<Check>,
    /// Whether its findings have a source line.
    pub locates_faults: bool,
    /// Whether it models the case's device in place of being that device. Its opinion that a launcher fails outright
    /// then yields to the device's.
    pub is_model: bool,
    /// Whether it measures work in instructions, the same on every machine, and can run a launch in part. Otherwise it
    /// measures microseconds.
    pub counts_instructions: bool,
    pub has_two_devices: bool,
    pub can_fail_allocations: bool,
    /// The most examples in one batch. Where each outcome guides the next example, it is 1.
    pub max_batch: usize,
    /// In the `ci` profile: how many examples its second pass takes, and of what cost at most.
    pub sample: (usize, u64),
    /// Rising pairs of limits on work. The smallest example that outlasts the first of a pair must end within the second.
    pub hang_limits: &'static [(u64, u64)],
}

impl Abilities {
    /// The entry of the ledger that stands for this executor.
    pub fn own_check(&self) -> Check {
        self.checks[0]
    }

    pub fn can_run(&self, conditions: &Conditions) -> bool {
        (self.has_two_devices || !conditions.needs_two_devices())
            && (self.can_fail_allocations || conditions.fail_allocation.is_none())
    }
}

/// One example, and how to run it.
#[derive(Clone)]
pub struct Request<'e> {
    pub example: &'e Example<'e>,
    pub options: TaskOptions,
    /// A limit on its work, in place of the usual one for its size.
    pub limit: Option<u64>,
    /// Whether it must have a process that has run nothing else.
    pub fresh_process: bool,
    /// An earlier revision of the case to compare it with, and that revision's build.
    pub baseline: Option<(Baseline, Option<Arc<Program>>)>,
}

impl<'e> Request<'e> {
    pub fn new(example: &'e Example<'e>, options: TaskOptions) -> Request<'e> {
        Request { example, options, limit: None, fresh_process: false, baseline: None }
    }

    /// Runs it by itself.
    pub fn run_on(&self, executor: &mut dyn Executor) -> Result<Outcome> {
        let outcome = executor.run(std::slice::from_ref(self), &mut || ())?.pop().flatten();
        Ok(outcome
            .filter(|outcome| !outcome.is_silent())
            .unwrap_or_else(|| Outcome::stopped(Stop::Lost(SILENT.into()))))
    }
}
