//! Runs cases on devices: draws examples, has workers run them, shrinks what fails, and gives a [`CaseResult`] for each.

mod devices;
mod drawn;
mod failure;
mod foresight;
mod generated;
mod job;
mod lab;
mod lanes;
mod pairs;
mod promises;
mod result;
mod run;
mod sanitized;
mod settings;
mod slow;
mod stored;
mod tally;
mod versus;

use std::sync::{Mutex, PoisonError};

pub use devices::{Device, DeviceChoice, devices, sanitizer_problem};
pub use job::{Job, jobs};
pub use lanes::in_lanes;
pub use result::{CaseResult, Reported, Status};
pub use settings::{Build, Profile, SanitizerMode, Settings, SnapshotMode};
pub use versus::{Agreement, Versus};

use crate::worker::Registry;

/// What reporters hear.
pub enum Event<'a> {
    Started(&'a Job),
    Finished(&'a CaseResult),
}

/// Runs each job once. Results are in the order of `jobs`.
pub fn run(jobs: &[Job], settings: &Settings, registry: &Registry, report: &(dyn Fn(Event) + Sync)) -> Vec<CaseResult> {
    let mut in_turn = Vec::from_iter(jobs.iter().enumerate());
    in_turn.sort_by_key(|(_, job)| job.is_put_off());
    let waiting = Mutex::new(in_turn);
    let mut results = in_lanes(
        jobs,
        |_| true,
        settings,
        |gpu| {
            let next = || {
                let mut waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
                waiting.iter().position(|(_, job)| job.device.uuid() == gpu).map(|position| waiting.remove(position))
            };
            let run = |(position, job): (usize, &Job)| {
                report(Event::Started(job));
                let result = job.run(settings, registry);
                report(Event::Finished(&result));
                (position, result)
            };
            std::iter::from_fn(next).map(run).collect::<Vec<_>>()
        },
    )
    .concat();
    results.sort_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}
