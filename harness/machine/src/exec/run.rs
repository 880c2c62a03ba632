//! Runs clusters one after another, and lets a cluster that is waiting for others stand aside.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
};

use super::{
    cluster::{Cluster, Turn},
    cursor::{Flow, Observation, Stop},
};
use crate::{
    coverage::Counts,
    event::{Observer, Report},
    finding::{Fault, Finding, FindingKind},
    launch::Launch,
    memory::{Changes, StoreLog},
    overlap::Overlap,
    state::RunState,
    unused_loads::ThreadsByOp,
};

/// The pages that a partial run may touch: 512 MiB.
const MAX_PARTIAL_PAGES: usize = 1 << 17;
/// Short blocks are added to `blocks_done` once in this many instructions, or the cores would queue for that counter.
const COUNTING_INTERVAL: u64 = 1 << 16;

/// What one run of blocks did.
pub(crate) struct Part {
    pub changes: Changes,
    pub findings: Vec<Finding>,
    pub stale_reads: Vec<Finding>,
    pub fault: Option<Fault>,
    pub instructions: u64,
    /// Those since a block last finished.
    pub instructions_since_progress: u64,
    pub counts: Vec<Counts>,
    pub printed: Vec<u8>,
    /// By the start of the buffer that each is about.
    pub store_logs: Vec<(u64, Arc<dyn StoreLog>)>,
    /// Whether a block was skipped or cut short.
    pub incomplete: bool,
    pub overlap: Overlap,
    /// The threads that carried out each predicated store.
    pub stored: ThreadsByOp,
}

/// The launch must start again with this observer, which knows why.
pub(super) struct Restart<O>(pub Box<O>);

pub(super) struct Run<'a, O> {
    pub state: RunState<'a>,
    pub observation: Observation<O>,
    /// The count of instructions at which to give up.
    pub limit: u64,
    /// The position of the next cluster to start.
    pub next: u64,
    waiting: VecDeque<Box<Cluster<'a>>>,
    /// Waiting clusters and new ones take turns.
    just_resumed: bool,
    /// Finished clusters, whose memory and slots later clusters reuse.
    spare: VecDeque<Box<Cluster<'a>>>,
    /// How many slots have been given out.
    slots: usize,
    /// The count of instructions when a cluster last finished.
    last_progress: u64,
    /// Finished clusters that the launch's `blocks_done` does not have yet.
    uncounted_clusters: u64,
}

impl<'a, O: Observer> Run<'a, O> {
    pub fn new(launch: &'a Launch, observer: O, first: u64) -> Self {
        Run {
            state: RunState::new(launch),
            observation: Observation { observer, report: Report::default() },
            limit: launch.budget,
            next: first,
            waiting: VecDeque::new(),
            just_resumed: false,
            spare: VecDeque::new(),
            slots: 0,
            last_progress: 0,
            uncounted_clusters: 0,
        }
    }

    /// Runs the next cluster. Returns false if it is left waiting, and so needs [`Run::complete`].
    pub fn run_next(&mut self) -> Flow<bool> {
        self.next += 1;
        self.run_cluster(self.state.launch.cluster_at(self.next - 1))
    }

    /// Runs a cluster by its number, with the same result.
    pub fn run_cluster(&mut self, number: u64) -> Flow<bool> {
        let mut cluster = self.spare.pop_back().unwrap_or_else(|| {
            let first_slot = self.slots;
            self.slots += self.state.launch.cluster_size();
            Box::new(Cluster::new(self.state.launch, first_slot))
        });
        cluster.start(&self.state, &mut self.observation, number)?;
        self.just_resumed = false;
        self.go_on(cluster)
    }

    /// Runs all the clusters that are left.
    pub fn complete(&mut self) -> Flow {
        loop {
            let room =
                self.next < self.state.launch.clusters() && self.waiting.len() < self.state.launch.resident_clusters();
            let hopeful = self.waiting.iter().position(|cluster| cluster.stuck_at != Some(self.state.memory_version));
            if let Some(cluster) =
                hopeful.filter(|_| !room || !self.just_resumed).and_then(|at| self.waiting.remove(at))
            {
                self.just_resumed = true;
                self.go_on(cluster)?;
            } else if room {
                self.run_next()?;
            } else {
                let cause = "it waits for memory that no running thread will change";
                return self.waiting.front().map_or(Ok(()), |cluster| Err(cluster.endless(self.state.launch, cause)));
            }
        }
    }

    /// Drops the clusters that are waiting.
    pub fn abandon_waiting(&mut self) {
        self.waiting.clear();
    }

    fn go_on(&mut self, mut cluster: Box<Cluster<'a>>) -> Flow<bool> {
        loop {
            let turn = cluster.take_turn(&mut self.state, &mut self.observation)?;
            let too_wide = self.state.launch.settings.partial && self.state.view.pages.len() > MAX_PARTIAL_PAGES;
            if self.state.instructions > self.limit || self.observation.observer.is_full() || too_wide {
                return Err(self.over_budget(&cluster));
            }
            match turn {
                Turn::Busy => self.count_blocks(),
                Turn::Finished => {
                    self.uncounted_clusters += 1;
                    if self.state.instructions / COUNTING_INTERVAL > self.last_progress / COUNTING_INTERVAL {
                        self.count_blocks();
                    }
                    self.last_progress = self.state.instructions;
                    self.spare.push_back(cluster);
                    return Ok(true);
                }
                Turn::Waiting => {
                    self.count_blocks();
                    self.waiting.push_back(cluster);
                    return Ok(false);
                }
            }
        }
    }

    fn count_blocks(&mut self) {
        let (launch, clusters) = (self.state.launch, std::mem::take(&mut self.uncounted_clusters));
        launch.blocks_done.fetch_add(clusters * launch.cluster_size() as u64, Ordering::Relaxed);
    }

    fn over_budget(&self, cluster: &Cluster) -> Box<Stop> {
        if self.state.launch.settings.partial {
            return Box::new(Stop::CutShort);
        }
        let message =
            format!("still running after the budget of {} instructions", self.state.launch.settings.max_instructions);
        let finding = Finding {
            site: cluster.running_site(self.state.launch),
            ..Finding::host(FindingKind::BudgetExceeded, message)
        };
        Box::new(Stop::Fault(finding, Fault::Timeout))
    }

    /// Ends the run, however its execution ended.
    pub fn finish(mut self, ending: Flow) -> Result<Part, Restart<O>> {
        self.count_blocks();
        let RunState { launch, view, instructions, counts, printed, mut incomplete, .. } = self.state;
        let Observation { observer, report: Report { mut findings, stale_reads, overlap, stored, .. } } =
            self.observation;
        let mut fault = None;
        match ending.err().map(|stop| *stop) {
            Some(Stop::Restart) => return Err(Restart(Box::new(observer.fork()))),
            Some(Stop::Fault(finding, cause)) => {
                findings.push(finding);
                fault = Some(cause);
            }
            Some(Stop::CutShort) => incomplete = true,
            None => {}
        }
        let store_logs = observer.into_store_logs(launch, &view);
        Ok(Part {
            changes: view.into_changes(),
            findings,
            stale_reads,
            fault,
            instructions,
            instructions_since_progress: instructions - self.last_progress,
            counts,
            printed,
            store_logs,
            incomplete,
            overlap,
            stored,
        })
    }
}
