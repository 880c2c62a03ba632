//! A cluster: gives its blocks turns, opens its barrier, and notices when all its blocks get nowhere.
//!
//! In a launch without clusters, each block is a cluster of its own.

use super::{
    block::Block,
    cursor::{Flow, Observation, Stop},
    mbarrier::{counts_bytes, describe_wait},
};
use crate::{
    event::{Event, Observer},
    finding::{Fault, Finding, FindingKind, Site},
    lanes,
    launch::Launch,
    memory::Region,
    state::{Path, RunState, Wait, Warp},
};

/// A cluster that polls while it changes memory may yet be waiting, so it stands aside after this many turns.
const BUSY_POLLING_TURNS: u64 = 256;

pub(super) struct Cluster<'a> {
    /// By rank.
    blocks: Vec<Block<'a>>,
    /// If there are several blocks, their shared memory. It is lent to each in its turn.
    memory: Vec<Vec<Region<'a>>>,
    /// The order in which blocks take turns.
    order: Vec<usize>,
    /// The mask of the blocks that have not exited.
    live: u32,
    /// The block that ran last, unless another cluster has run since.
    running: Option<usize>,
    turns: u64,
    /// The version of memory with which it is proved to get nowhere.
    pub stuck_at: Option<u64>,
}

pub(super) enum Turn {
    Finished,
    Busy,
    /// It seems to be waiting for another cluster.
    Waiting,
}

impl<'a> Cluster<'a> {
    pub fn new(launch: &Launch, first_slot: usize) -> Self {
        let size = launch.cluster_size();
        let mut blocks: Vec<_> = (0..size).map(|rank| Block::new(launch, first_slot + rank, rank)).collect();
        let sharing = blocks.iter_mut().filter(|_| size > 1);
        let memory = sharing.map(|block| std::mem::take(&mut block.shared.memory)).collect();
        Cluster { blocks, memory, order: (0..size).collect(), live: 0, running: None, turns: 0, stuck_at: None }
    }

    pub fn start(&mut self, run: &RunState, observation: &mut Observation<impl Observer>, number: u64) -> Flow {
        let size = self.blocks.len();
        (self.live, self.running, self.turns, self.stuck_at) = ((1 << size) - 1, Some(size - 1), 0, None);
        if size > 1 {
            run.launch.shuffle(&mut self.order, !number.rotate_left(32));
        }
        (0..size).try_for_each(|rank| self.with_block(rank, |block| block.start(run, observation, number)))
    }

    #[inline(always)]
    fn with_block<T>(&mut self, rank: usize, action: impl FnOnce(&mut Block<'a>) -> T) -> T {
        let (block, is_alone) = (&mut self.blocks[rank], self.memory.is_empty());
        if !is_alone {
            block.shared.memory = std::mem::take(&mut self.memory[rank]);
            block.shared.neighbours = std::mem::take(&mut self.memory);
        }
        let result = action(block);
        if !is_alone {
            self.memory = std::mem::take(&mut block.shared.neighbours);
            self.memory[rank] = std::mem::take(&mut block.shared.memory);
        }
        result
    }

    /// Gives each block a turn.
    pub fn take_turn(&mut self, run: &mut RunState<'a>, observation: &mut Observation<impl Observer>) -> Flow<Turn> {
        let version = run.memory_version;
        for position in 0..self.order.len() {
            let rank = self.order[position];
            if self.live >> rank & 1 == 0 {
                continue;
            }
            let resumes = self.running.replace(rank) != Some(rank);
            let has_exited = self.with_block(rank, |block| {
                if resumes {
                    block.notify(run, observation, 0, 0, Event::BlockResumes)?;
                }
                if !block.take_turn(run, observation)? {
                    return Ok(false);
                }
                block.notify(run, observation, 0, 0, Event::BlockExits).map(|()| true)
            })?;
            self.live &= !(u32::from(has_exited) << rank);
            if self.live == 0 {
                return Ok(Turn::Finished);
            }
            if self.open_barrier() {
                run.memory_version += 1;
                self.with_block(rank, |block| block.notify(run, observation, 0, 0, Event::ClusterBarrierOpens))?;
            }
        }
        self.turns += 1;
        let is_stuck = self.live_blocks().all(|block| block.stuck_at == Some(run.memory_version));
        if is_stuck && !self.polls() {
            return Err(self.hang(run.launch));
        }
        self.stuck_at = is_stuck.then_some(run.memory_version);
        let is_idle = run.memory_version == version || self.turns.is_multiple_of(BUSY_POLLING_TURNS);
        if !(self.polls() && is_idle) {
            return Ok(Turn::Busy);
        }
        self.running = None;
        Ok(Turn::Waiting)
    }

    fn live_blocks(&self) -> impl Iterator<Item = &Block<'a>> {
        lanes::each(self.live).map(|rank| &self.blocks[rank])
    }

    /// Whether a block made a strong read of global memory in its last turn.
    fn polls(&self) -> bool {
        self.live_blocks().any(|block| block.shared.polled)
    }

    /// Completes the barrier's phase if every thread has arrived or exited, and says whether it did.
    fn open_barrier(&mut self) -> bool {
        let mut warps = self.blocks.iter().flat_map(|block| &block.warps);
        if warps.any(|warp| warp.state.live & !warp.state.cluster_arrived != 0) {
            return false;
        }
        for warp in self.blocks.iter_mut().flat_map(|block| &mut block.warps) {
            warp.state.cluster_arrived = 0;
            warp.wake();
        }
        true
    }

    pub fn running_site(&self, launch: &Launch) -> Option<Site> {
        self.live_blocks().find_map(|block| block.running_site(launch))
    }

    pub fn endless(&self, launch: &Launch, cause: &str) -> Box<Stop> {
        if launch.incomplete && self.polls() {
            return Box::new(Stop::CutShort);
        }
        let finding = Finding::host(FindingKind::EndlessLoop, format!("endless loop: {cause}"));
        Box::new(Stop::Fault(Finding { site: self.running_site(launch), ..finding }, Fault::Timeout))
    }

    /// Why the cluster gets nowhere, when nothing outside it can help.
    fn hang(&self, launch: &Launch) -> Box<Stop> {
        if let Some(stranded) = self.live_blocks().find_map(|block| block.stranded_warpgroup(launch)) {
            return stranded;
        }
        let running = self.live_blocks().flat_map(|block| block.warps.iter().map(move |warp| (block, warp)));
        let running: Vec<(&Block, &Warp)> = running.filter(|(_, warp)| warp.can_run()).collect();
        let waits = running.iter().filter_map(|&(block, warp)| Some((block, warp.index, warp.failed_wait?)));
        if let Some((block, warp, wait)) = waits.min_by_key(|&(.., wait)| !counts_bytes(wait)) {
            let site =
                Some(block.site(launch, warp, &Path { pc: wait.pc, lanes: 1 << wait.lane, wait: Wait::Nothing }));
            let message = format!("deadlock: it waits for {}", describe_wait(&launch.kernel, wait));
            return Box::new(Stop::Fault(Finding::new(FindingKind::Sync, message, site, None), Fault::Other));
        }
        // A block that waits only for the cluster's barrier is held up by another.
        let is_held_up =
            |block: &&Block| block.warps.iter().all(|warp| warp.state.live & !warp.state.cluster_arrived == 0);
        match self.live_blocks().min_by_key(is_held_up) {
            Some(block) if running.is_empty() => block.deadlock(launch),
            _ => self.endless(launch, "it comes back to the same state, and changes no memory"),
        }
    }
}
