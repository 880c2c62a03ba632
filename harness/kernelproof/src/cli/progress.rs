//! Results as they come and, on a terminal, a line under them that says what is still running.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::say;
use crate::base::text::join;
use crate::engine::{CaseResult, Job};
use crate::ledger::Status;
use crate::report::text;

/// The line is on standard error, and only if that is a terminal. It goes when this is dropped.
pub struct Progress {
    bar: ProgressBar,
    running: Mutex<Vec<String>>,
}

impl Progress {
    pub fn new(jobs: usize) -> Progress {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} done in {elapsed}, running {wide_msg}");
        let bar = ProgressBar::new(jobs as u64).with_style(style.expect("a valid template"));
        bar.enable_steady_tick(Duration::from_millis(200));
        Progress { bar: bar.with_finish(ProgressFinish::AndClear), running: Mutex::default() }
    }

    /// Names the job while `work` runs.
    pub fn track<T>(&self, job: &Job, work: impl FnOnce() -> T) -> T {
        let label = format!("{} on {}", job.found.name.escape_debug(), job.blank_result().target());
        let update = |change: &dyn Fn(&mut Vec<String>)| {
            let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
            change(&mut running);
            self.bar.set_message(join(running.iter(), ", "));
        };
        update(&|running| running.push(label.clone()));
        let value = work();
        update(&|running| running.retain(|other| *other != label));
        value
    }

    /// Of a budget's later rounds, only those that do not pass are news.
    pub fn show(&self, result: CaseResult) -> CaseResult {
        self.bar.inc((result.round == 0).into());
        if result.round == 0 || result.status != Status::Passed {
            self.bar.suspend(|| say(text::result(&result)));
        }
        result
    }
}
