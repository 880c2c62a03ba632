//! A block: gives its warps turns, and notices when they get nowhere.

use super::{
    cursor::{Cursor, Flow, Observation, Stop},
    progress::CycleDetector,
};
use crate::{
    event::{Event, Observer},
    finding::{Fault, Finding, FindingKind, Site},
    lanes,
    launch::Launch,
    memory::Region,
    program::Action,
    state::{Barrier, BlockState, Context, Path, RunState, Wait, Warp, WarpState, block_constants},
};

/// The instructions that a warp runs before the next has a turn: few if it may be waiting for that one.
const SLICE: u64 = 20_000;
const POLLING_SLICE: u64 = 200;

pub(super) struct Block<'a> {
    pub shared: BlockState<'a>,
    pub warps: Vec<Warp<'a>>,
    /// Those that some warp has arrived at.
    pub barriers: Vec<Barrier>,
    /// The order in which warps take turns.
    order: Vec<usize>,
    cycles: CycleDetector<(Vec<WarpState>, Vec<Barrier>)>,
    /// The version of memory with which it is proved to get nowhere.
    pub stuck_at: Option<u64>,
}

impl<'a> Block<'a> {
    pub fn new(launch: &Launch, slot: usize, rank: usize) -> Self {
        let sizes =
            launch.kernel.shared.iter().map(|shared| shared.padding + shared.bytes.unwrap_or(launch.dynamic_shared));
        let memory = sizes.map(|bytes| Region::unwritten(bytes as usize)).collect();
        let shared = BlockState { slot, rank, memory, ..BlockState::default() };
        let count = launch.geometry.threads().div_ceil(32) as usize;
        let (warps, order) = ((0..count).map(|index| Warp::new(launch, index)).collect(), (0..count).collect());
        Block { shared, warps, barriers: Vec::new(), order, cycles: CycleDetector::default(), stuck_at: None }
    }

    pub fn start(&mut self, run: &RunState, observation: &mut Observation<impl Observer>, cluster: u64) -> Flow {
        let launch = run.launch;
        let number = launch.block_in(cluster, self.shared.rank);
        self.shared.cluster = cluster;
        (self.shared.number, self.shared.started_at, self.shared.fair) = (number, run.instructions, false);
        (self.cycles, self.stuck_at) = (CycleDetector::default(), None);
        self.barriers.clear();
        for (region, variable) in self.shared.memory.iter_mut().zip(&launch.kernel.shared) {
            if variable.zeroed {
                *region = Region::written(vec![0; region.data.len()].into());
            } else {
                region.reset();
            }
        }
        let constants = block_constants(launch, number, cluster, self.shared.rank);
        self.warps.iter_mut().for_each(|warp| warp.start(launch, &constants));
        launch.shuffle(&mut self.order, number);
        self.notify(run, observation, 0, 0, Event::BlockStarts { warps: self.warps.len() })
    }

    /// Tells the observer of an event of the block, as seen from one of its warps at an operation.
    #[inline(always)]
    pub fn notify(
        &self,
        run: &RunState,
        observation: &mut Observation<impl Observer>,
        warp: usize,
        pc: u32,
        event: Event,
    ) -> Flow {
        observation.send(&event, &Context::new(run, &self.shared, &self.warps[warp], pc))
    }

    /// Runs each warp in turn until they have done a slice of work between them. Returns whether all have exited.
    pub fn take_turn(&mut self, run: &mut RunState<'a>, observation: &mut Observation<impl Observer>) -> Flow<bool> {
        let launch = run.launch;
        let slice = if launch.kernel.polls { POLLING_SLICE } else { SLICE };
        let start = run.instructions;
        // A partial run has no time for every warp, and would rather see one loop to its end.
        let depth_first = launch.settings.partial && !launch.kernel.polls && !self.shared.fair;
        self.shared.polled = false;
        while run.instructions - start < slice {
            let mut any_ran = false;
            for position in 0..self.order.len() {
                let index = self.order[position];
                let warp = &mut self.warps[index];
                if warp.can_run() {
                    any_ran = true;
                    let (kernel, block) = (&*launch.kernel, &mut self.shared);
                    Cursor { launch, kernel, run, block, warp, observation, pc: 0 }.run(slice)?;
                    if kernel.has_warpgroups {
                        self.release_warpgroups(run, observation)?;
                    }
                    if depth_first && self.warps[index].can_run() {
                        break;
                    }
                    self.arrive_if_waiting(run, observation, index)?;
                }
            }
            let live = self.warps.iter().fold(0, |live, warp| live | u32::from(warp.state.live != 0) << warp.index);
            if live == 0 {
                return Ok(true);
            }
            if !self.open_barriers(run, observation, live)? && !any_ran {
                (self.stuck_at, self.shared.polled) = (Some(run.memory_version), false);
                return Ok(false);
            }
        }
        self.stuck_at = self.is_stuck(run.memory_version).then_some(run.memory_version);
        Ok(false)
    }

    fn is_stuck(&mut self, memory_version: u64) -> bool {
        let states = || self.warps.iter().map(|warp| &warp.state).filter(|state| state.live != 0);
        let is = |(warps, barriers): &(Vec<WarpState>, Vec<Barrier>)| *barriers == self.barriers && states().eq(warps);
        let repeats = self.cycles.repeats(memory_version, is, || (states().cloned().collect(), self.barriers.clone()));
        if repeats && !self.shared.fair {
            // The proof holds only once every path has had its chance.
            (self.shared.fair, self.cycles) = (true, CycleDetector::default());
            return false;
        }
        repeats
    }

    pub fn site(&self, launch: &Launch, warp: usize, path: &Path) -> Site {
        let lane = lanes::first(path.lanes);
        let stack = self.warps[warp].stack(path.pc, lane);
        launch.geometry.site(&launch.kernel, stack, self.shared.number, (32 * warp + lane) as u32)
    }

    /// The paths that wait for one of some things, each with its warp.
    pub fn paths<'s>(&'s self, waits: &'s [Wait]) -> impl Iterator<Item = (usize, &'s Path)> {
        let all = self.warps.iter().flat_map(|warp| warp.state.paths.iter().map(|path| (warp.index, path)));
        all.filter(|(_, path)| waits.contains(&path.wait))
    }

    pub fn running_site(&self, launch: &Launch) -> Option<Site> {
        self.paths(&[Wait::Turn, Wait::Nothing]).next().map(|(warp, path)| self.site(launch, warp, path))
    }

    /// Why a block in which no lane can run gets nowhere.
    pub fn deadlock(&self, launch: &Launch) -> Box<Stop> {
        let mut waiting =
            self.paths(&[Wait::Members]).chain(self.paths(&[Wait::OtherWarps])).chain(self.paths(&[Wait::Barrier]));
        let (warp, path) = waiting.next().expect("a live lane that cannot run is waiting");
        let message = if path.wait == Wait::Members {
            let members = self.warps[warp].members.0[lanes::first(path.lanes)] as u32;
            let present = path.lanes & lanes::equal(&self.warps[warp].members, members);
            let missing = members & self.warps[warp].state.live & !present;
            format!("deadlock: the mask {members:#010x} names lanes {missing:#010x}, which never arrive with that mask")
        } else if let Action::ClusterWait = launch.kernel.ops[path.pc as usize].action {
            "deadlock: the cluster's barrier waits for threads that never arrive at it".to_owned()
        } else {
            "deadlock: a barrier waits for threads that never arrive at it".to_owned()
        };
        let other = waiting.find(|(_, other)| other.pc != path.pc).map(|(warp, path)| self.site(launch, warp, path));
        let finding = Finding::new(FindingKind::Sync, message, Some(self.site(launch, warp, path)), other);
        Box::new(Stop::Fault(finding, Fault::Other))
    }
}
