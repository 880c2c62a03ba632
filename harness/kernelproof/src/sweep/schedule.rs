//! Which job a free lane takes next.

use std::collections::HashMap;
use std::time::Instant;

use crate::engine::{CaseResult, Job, Status};
use crate::report::Shard;

/// Every job gets its first round whatever the clock says, so that no case goes unchecked. A job that passed gets
/// further rounds while its last one would fit in what is left of the budget.
pub struct Schedule<'j> {
    jobs: &'j [Job],
    /// By job, its next round that is this shard's and how many seconds the last took; `None` while it runs, and for good
    /// once there is nothing more to learn from it.
    waiting: Vec<Option<(usize, f64)>>,
    shard: Shard,
    deadline: Option<Instant>,
}

impl<'j> Schedule<'j> {
    /// `kept` are the rounds that are already done, in the order in which they ended.
    pub fn new(jobs: &'j [Job], shard: Shard, deadline: Option<Instant>, kept: &[CaseResult]) -> Schedule<'j> {
        let waiting = (0..jobs.len()).map(|position| Some((shard.first_round(position), 0.0))).collect();
        let mut schedule = Schedule { jobs, waiting, shard, deadline };
        let key = |result: &CaseResult| (result.case.clone(), result.target());
        let positions: HashMap<_, _> = jobs.iter().map(|job| key(&job.blank_result())).zip(0..).collect();
        for result in kept {
            positions.get(&key(result)).inspect(|position| schedule.finished(**position, result));
        }
        schedule
    }

    /// The earliest round that waits for this GPU, or for a core.
    pub fn next(&mut self, gpu: Option<&str>) -> Option<(usize, Job)> {
        let left = self.deadline.map_or(0.0, |end| end.saturating_duration_since(Instant::now()).as_secs_f64());
        let ready = |(position, job): (usize, &Job)| {
            let (round, seconds) = self.waiting[position].filter(|_| job.device.uuid() == gpu)?;
            (round == 0 || (seconds < left && is_worth_repeating(job))).then_some((round, job.is_put_off(), position))
        };
        let (round, _, position) = self.jobs.iter().enumerate().filter_map(ready).min()?;
        self.waiting[position] = None;
        Some((position, Job { round, ..self.jobs[position].clone() }))
    }

    pub fn finished(&mut self, position: usize, result: &CaseResult) {
        let next = (result.round + self.shard.count.get(), result.seconds);
        self.waiting[position] = (result.status == Status::Passed).then_some(next);
    }
}

/// A case that expects a finding has shown all it can once that is found.
fn is_worth_repeating(job: &Job) -> bool {
    (*job.case).as_ref().is_ok_and(|case| case.expect.is_none())
}
