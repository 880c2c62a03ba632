//! Runs cases on devices, and gives a [`CaseResult`] for each. The engine is policy alone: it decides what to run and
//! what an outcome means, and leaves the running to an [`Executor`](crate::executor::Executor).
//!
//! `schedule` hands out jobs, each one case on one device. For a job, `plan` lists the checks that are owed, `stages`
//! runs the examples that settle them, and `case_run` judges every outcome. `failure` turns a failing example into a report.

mod case_run;
mod compare_revisions;
mod failure;
mod job;
mod plan;
mod prebuild;
mod result;
mod schedule;
mod settings;
mod stages;
mod tally;
#[cfg(test)]
mod tests;

pub use case_run::CaseRun;
pub use compare_revisions::{Agreement, Revisions};
pub use failure::reported;
pub use job::{Job, jobs};
pub use result::{CaseResult, Reported};
pub use schedule::Schedule;
pub use settings::{Build, FRESH_SEED, Profile, SanitizerMode, Settings, SnapshotMode, Switch};
pub use stages::generator;
