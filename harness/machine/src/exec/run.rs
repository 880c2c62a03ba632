//! Runs blocks one after another, and lets a block that is waiting for others stand aside.

use std::{collections::VecDeque, sync::Arc};

use super::{
    block::{Block, Turn},
    cursor::{Flow, Observation, Stop},
};
use crate::{
    coverage::Counts,
    event::{Event, Observer, Report},
    finding::{Fault, Finding, FindingKind},
    launch::Launch,
    memory::{Changes, StoreLog},
    overlap::Overlap,
    state::RunState,
    unused_loads::ThreadsByOp,
};

/// The pages that a partial run may touch: 512 MiB.
const MAX_PARTIAL_PAGES: usize = 1 << 17;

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
    /// The position of the next block to start.
    pub next: u64,
    waiting: VecDeque<Box<Block<'a>>>,
    /// Waiting blocks and new ones take turns.
    just_resumed: bool,
    /// Finished blocks, whose memory and slots later blocks reuse.
    spare: VecDeque<Box<Block<'a>>>,
    /// How many slots have been given out.
    slots: usize,
    /// The count of instructions when a block last finished.
    last_progress: u64,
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
        }
    }

    /// Runs the next block. Returns false if it is left waiting, and so needs [`Run::complete`].
    pub fn run_next(&mut self) -> Flow<bool> {
        self.next += 1;
        self.run_block(self.state.launch.block_at(self.next - 1))
    }

    /// Runs a block by its number, with the same result.
    pub fn run_block(&mut self, number: u64) -> Flow<bool> {
        let mut block = self.spare.pop_back().unwrap_or_else(|| {
            self.slots += 1;
            Box::new(Block::new(self.state.launch, self.slots - 1))
        });
        block.start(&self.state, &mut self.observation, number)?;
        self.just_resumed = false;
        self.go_on(block)
    }

    /// Runs all the blocks that are left.
    pub fn complete(&mut self) -> Flow {
        loop {
            let room = self.next < self.state.launch.geometry.blocks()
                && self.waiting.len() < self.state.launch.resident_blocks;
            let hopeful = self.waiting.iter().position(|block| block.stuck_at != Some(self.state.memory_version));
            if let Some(block) = hopeful.filter(|_| !room || !self.just_resumed).and_then(|at| self.waiting.remove(at))
            {
                block.notify(&self.state, &mut self.observation, 0, 0, Event::BlockResumes)?;
                self.just_resumed = true;
                self.go_on(block)?;
            } else if room {
                self.run_next()?;
            } else {
                let cause = "it waits for memory that no running thread will change";
                return self.waiting.front().map_or(Ok(()), |block| Err(block.endless(self.state.launch, cause)));
            }
        }
    }

    /// Drops the blocks that are waiting.
    pub fn abandon_waiting(&mut self) {
        self.waiting.clear();
    }

    fn go_on(&mut self, mut block: Box<Block<'a>>) -> Flow<bool> {
        loop {
            let turn = block.take_turn(&mut self.state, &mut self.observation)?;
            let too_wide = self.state.launch.settings.partial && self.state.view.pages.len() > MAX_PARTIAL_PAGES;
            if self.state.instructions > self.limit || self.observation.observer.is_full() || too_wide {
                return Err(self.over_budget(&block));
            }
            match turn {
                Turn::Busy => {}
                Turn::Finished => {
                    self.last_progress = self.state.instructions;
                    self.state.launch.blocks_done.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                    self.spare.push_back(block);
                    return Ok(true);
                }
                Turn::Waiting => {
                    self.waiting.push_back(block);
                    return Ok(false);
                }
            }
        }
    }

    fn over_budget(&self, block: &Block) -> Box<Stop> {
        if self.state.launch.settings.partial {
            return Box::new(Stop::CutShort);
        }
        let message =
            format!("still running after the budget of {} instructions", self.state.launch.settings.max_instructions);
        let finding = Finding {
            site: block.running_site(self.state.launch),
            ..Finding::host(FindingKind::BudgetExceeded, message)
        };
        Box::new(Stop::Fault(finding, Fault::Timeout))
    }

    /// Ends the run, however its execution ended.
    pub fn finish(self, ending: Flow) -> Result<Part, Restart<O>> {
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
