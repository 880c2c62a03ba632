//! Finds data races in global and shared memory, by happens-before and so whatever the schedule.
//!
//! **Rule.** If two threads access one byte and at least one of them writes, then either the two accesses are in
//! causality order, or both are strong (atomic or volatile) with a scope that includes the other thread. Order comes
//! from barriers, `bar.warp.sync`, mbarriers, and a release pattern that an acquire pattern observes. Nothing touches
//! the footprint of an asynchronous operation until its completion has been observed. `ld.global.nc`, textures and
//! surfaces read nothing that the launch has written. A proxy fence lies between an ordinary write and a bulk copy or a
//! `wgmma` that follows it. Volatile accesses under one lock are ordered. Any other strong load may be stale. A block's
//! shared memory is used only while the block is known to be there.
//!
//! **Source.** The PTX manual: "Memory Consistency Model", "cp.async", "Async Proxy", "mbarrier" and "ld.global.nc".
//!
//! **What it can miss.**
//! - A missing acquire after an `atomicAdd` or `atomicInc` that counts arrivals, or before volatile data under no lock.
//! - A fence and its flag in different threads, if a barrier, a shuffle or a vote comes between them. A fence counts
//!   for all the lanes that execute it together.
//! - Plain writes of the value that is already there, and what `program::idioms` and `unused_loads` excuse.
//! - One of many unordered reads of a byte, when flags order the others: see `shadow`.
//! - Races with another launch or with the host. The driver's stream checker looks for those.
//!
//! Reads are far commoner than writes, and matter only where there is a write. So reads of a shared variable wait in a
//! list until it is written or a barrier passes, and reads of a buffer are not recorded at all until it is known to be
//! written. If a write then comes after all, the launch starts again.

mod accesses;
mod bulk;
mod cells;
mod clock;
mod flags;
mod groups;
mod in_flight;
mod knowledge;
mod lifetime;
mod locks;
mod order;
mod phases;
mod regions;
mod shadow;
mod store_log;
mod stripes;
mod strong;
mod trie;
mod viewpoint;
mod wording;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    groups::Groups,
    in_flight::InFlight,
    lifetime::Lifetime,
    order::{BlockOrder, History},
    phases::{ClusterBarrier, Mbarriers},
    regions::SharedVariable,
    shadow::Shadow,
    store_log::Writes,
    strong::{BlockFlags, Features, LaunchFlags},
    wording::Later,
};
use crate::{
    event::{Context, Event, MemoryEvent, Observed, Observer, Proxy, Purpose, Report, Transfer},
    launch::Launch,
    memory::{StoreLog, View, address::Space},
    program::Action,
};

/// After this much wasted work it is cheaper to watch every buffer than to learn of them one by one.
const MAX_WASTED_INSTRUCTIONS: u64 = 50_000;

/// The buffers whose reads are recorded from the start of a launch, because an earlier attempt wrote them after
/// reading.
#[derive(Clone, Default)]
struct Watched {
    starts: FxHashSet<u64>,
    wasted_instructions: u64,
}

impl Watched {
    fn contains(&self, start: u64) -> bool {
        self.wasted_instructions > MAX_WASTED_INSTRUCTIONS || self.starts.contains(&start)
    }
}

/// What has become of the reads of a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reads {
    NoneYet,
    Unrecorded,
    Recorded,
}

#[derive(Default)]
pub(super) struct Races {
    history: History,
    flags: LaunchFlags,
    watched: Watched,
    /// By the view's indices.
    buffers: Vec<Reads>,
    pages: Vec<Shadow>,
    /// For the pages that asynchronous operations have touched.
    in_flight: FxHashMap<usize, InFlight>,
    /// By slot.
    blocks: Vec<BlockRaces>,
    /// By slot and variable. Stamps left by the block that had a slot before are older than any barrier, and so
    /// harmless. In a cluster they could pass for a neighbour's, and are cleared.
    shared: Vec<Vec<SharedVariable>>,
    mbarriers: Mbarriers,
}

#[derive(Default)]
struct BlockRaces {
    order: BlockOrder,
    flags: BlockFlags,
    groups: Groups,
    lifetime: Lifetime,
    /// The first block of a cluster keeps it.
    cluster_barrier: Option<Box<ClusterBarrier>>,
}

impl Observer for Races {
    fn new(launch: &Launch, purpose: Purpose) -> Option<Races> {
        (launch.settings.checks && purpose == Purpose::Launch)
            .then(|| Races::with(Features::of(&launch.kernel), launch.cluster_size() > 1, Watched::default()))
    }

    fn fork(&self) -> Races {
        Races::with(self.flags.features, self.history.has_clusters, self.watched.clone())
    }

    #[inline(always)]
    fn observe(&mut self, event: &Event, at: &Context, report: &mut Report) -> Observed {
        let (history, blocks, slot) = (&mut self.history, &mut self.blocks, at.slot());
        match *event {
            Event::BlockStarts { warps } => self.start_block(warps, at),
            Event::BlockExits if history.has_clusters => {
                let (variables, BlockRaces { lifetime, order, .. }) =
                    (self.shared[slot].iter().enumerate(), &mut blocks[slot]);
                let footprints = variables
                    .flat_map(|(index, variable)| variable.in_flight.bulk().iter().map(move |bulk| (index, bulk)));
                lifetime.end(history, order, footprints, at, report);
            }
            Event::ClusterArrival { .. } | Event::ClusterBarrierOpens | Event::ClusterWait { .. } => {
                self.cluster_barrier(event, at)
            }
            Event::BlockResumes => blocks[slot].order.resume(history),
            Event::BarrierArrival { barrier, counted: true } => blocks[slot].order.arrive(history, barrier, at.warp()),
            Event::BarrierOpens { whole_block: true, .. } => blocks[slot].order.sync_block(history),
            Event::BarrierOpens { barrier, waiting, .. } => blocks[slot].order.sync_warps(barrier, waiting),
            Event::LanesMeet { lanes } => match at.kernel().ops[at.pc() as usize].action {
                Action::Compute(_) => blocks[slot].order.exchange(history, at.warp(), lanes, at.live_lanes()),
                _ => blocks[slot].order.sync_lanes(history, at.warp(), lanes, at.live_lanes()),
            },
            Event::Fence { fence, lanes } => blocks[slot].order.fence(history, at.warp(), lanes, fence),
            Event::AsyncWait { lanes } => blocks[slot].order.await_handed_over(at.warp(), lanes),
            Event::ProxyFence { fence, lanes } => blocks[slot].order.proxy_fence(history, at.warp(), lanes, fence),
            Event::CommitGroup { group, lanes } => {
                let BlockRaces { groups, order, .. } = &mut blocks[slot];
                groups.commit(history, order, group, at.warp(), lanes);
            }
            Event::AwaitGroups { group, pending, lanes } => {
                let BlockRaces { groups, order, .. } = &mut blocks[slot];
                groups.wait(order, group, pending, at.warp(), lanes);
            }
            Event::Bulk(access) => self.bulk(access, at, report)?,
            Event::Memory(event) if !event.is_speculative() => {
                if matches!(event.transfer, Transfer::Store { .. })
                    && at.kernel().ops[event.pc as usize].guard.is_some()
                {
                    report.stored.add(event.pc, at.warp(), event.span.lanes);
                }
                let used;
                let event = match at.launch().unused_loads.lanes(event.pc, at.warp()) & event.span.lanes {
                    0 => event,
                    unused => {
                        let Some(span) = event.span.without(unused) else { return Ok(()) };
                        used = span;
                        &MemoryEvent { span: &used, ..*event }
                    }
                };
                let conflict = match event.place.space {
                    Space::Global => self.global(event, at, report)?,
                    Space::Shared | Space::Cluster => self.shared(event, at, report),
                    Space::Local | Space::Param => None,
                };
                if let Some(conflict) = conflict {
                    let MemoryEvent { pc, how, place, span, .. } = *event;
                    let (space, address) = (place.space, at.address_of(place, span, conflict.lane));
                    let later = Later { pc, how, proxy: Proxy::Generic, space, address, size: span.size };
                    self.wording(at).report(&later, conflict, at, report);
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn needs_reads(&self, buffer: usize) -> bool {
        self.buffers.get(buffer) != Some(&Reads::Unrecorded)
    }

    fn is_full(&self) -> bool {
        self.history.is_exhausted()
    }

    fn into_store_logs(mut self, launch: &Launch, view: &View) -> Vec<(u64, Arc<dyn StoreLog>)> {
        let mut by_buffer: FxHashMap<u64, FxHashMap<u64, _>> = FxHashMap::default();
        for (index, (page, mut shadow)) in view.pages.iter().zip(self.pages).enumerate() {
            let bulk = self.in_flight.remove(&index).and_then(InFlight::into_bulk_writes);
            if shadow.forget_reads() || bulk.is_some() {
                let pages = by_buffer.entry(view.buffers[page.buffer].extent().start).or_default();
                pages.insert(page.address, (shadow, bulk));
            }
        }
        let turns = Arc::new(self.history.turns);
        let log =
            |pages| Writes { kernel: launch.kernel.clone(), geometry: launch.geometry, turns: turns.clone(), pages };
        by_buffer.into_iter().map(|(start, pages)| (start, Arc::new(log(pages)) as _)).collect()
    }
}

impl Races {
    fn with(features: Features, has_clusters: bool, watched: Watched) -> Races {
        let mut races = Races { watched, ..Races::default() };
        (races.flags.features, races.history.has_clusters) = (features, has_clusters);
        races
    }

    fn start_block(&mut self, warps: usize, at: &Context) {
        let (slot, launch) = (at.slot(), at.launch());
        self.blocks.resize_with(self.blocks.len().max(slot + 1), BlockRaces::default);
        self.shared.resize_with(self.blocks.len(), Vec::new);
        let block = &mut self.blocks[slot];
        block.order.start(&mut self.history, at.block(), warps);
        block.flags.start();
        block.groups.clear();
        block.lifetime.start();
        block.cluster_barrier = None;
        self.flags.start_block(slot);
        self.shared[slot].iter_mut().for_each(|variable| variable.in_flight.clear());
        if self.history.has_clusters {
            block.order.neighbours =
                (0..launch.cluster_size()).map(|rank| launch.block_in(at.cluster(), rank)).collect();
            self.shared[slot].clear();
        }
    }

    #[inline(never)]
    fn cluster_barrier(&mut self, event: &Event, at: &Context) {
        let blocks = &mut self.blocks[at.slot() - at.rank()..][..at.launch().cluster_size()];
        let mut barrier = blocks[0].cluster_barrier.take().unwrap_or_default();
        let (history, order) = (&mut self.history, &mut blocks[at.rank()].order);
        match *event {
            Event::ClusterArrival { lanes, releases } => barrier.arrive(history, order, at.warp(), lanes, releases),
            Event::ClusterWait { lanes } => order.acquire(at.warp(), lanes, &barrier.completed),
            _ => barrier.open(history, blocks.iter().map(|block| &block.order)),
        }
        blocks[0].cluster_barrier = Some(barrier);
    }
}
