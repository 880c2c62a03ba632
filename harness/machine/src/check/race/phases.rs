//! The order that mbarriers and the barrier of a cluster give, phase by phase.
//!
//! An arrival at another block's mbarrier makes writes visible only if both it and the wait have the cluster's scope.
//! CUTLASS releases its stages with the default scope, the block, so that much still lets the bytes be overwritten.

use rustc_hash::FxHashMap;

use super::{
    clock::{Accesses, Clock, Ticket, only},
    order::{BlockOrder, History},
};
use crate::{
    event::{Context, MbarrierStep, MemoryEvent, Report, Transfer},
    finding::FindingKind,
    lanes,
    memory::address::{Place, Space},
    program::{Access, MbarrierOp, MemoryOrder, Scope},
};

const OVERTAKES: &str = "a copy can end its mbarrier's last phase in the place of an earlier copy: either expect_tx \
    announced too few bytes, or nothing waits for that phase before this copy starts";

const EXPECTS_LATE: &str = "an expect_tx comes after the last arrival of its mbarrier's phase, so the phase can end \
    before its copies do: announce the bytes before that arrival, or with it";

#[derive(Default)]
struct Mbarrier {
    counter: u64,
    phase: u32,
    /// What the arrivals have released to a wait of the block's scope, and to one of the cluster's.
    arrived: [Clock; 2],
    /// The same up to the end of the last complete phase, which a successful wait acquires.
    completed: [Clock; 2],
    /// Whether copies count towards the present phase, and whether some did towards the last.
    has_copies: bool,
    had_copies: bool,
    /// The warps for which a wait for the last phase has been made to fail.
    delayed: u32,
}

impl Mbarrier {
    /// Whether the copies of the last phase may still be under way, for all that some lanes know.
    fn may_be_late(&self, order: &BlockOrder, warp: usize, lanes: u32) -> bool {
        let last = || Ticket { counter: self.counter, number: self.phase - 1 };
        self.had_copies && !order.known_to(warp, lanes).any(|known| known.knows_complete(last()))
    }
}

/// By the slot of a block, a shared variable and an offset. The executor lets nothing use an mbarrier before its `init`.
#[derive(Default)]
pub(super) struct Mbarriers(FxHashMap<((usize, usize), u32), Mbarrier>);

impl Mbarriers {
    /// The ticket of a copy that an mbarrier tracks.
    pub fn ticket(&mut self, place: Place, offset: u32, at: &Context) -> Ticket {
        let mbarrier = self.0.entry((at.owner(place), offset)).or_default();
        mbarrier.has_copies = true;
        Ticket { counter: mbarrier.counter, number: mbarrier.phase }
    }

    pub fn perform(
        &mut self,
        history: &mut History,
        order: &mut BlockOrder,
        event: &MemoryEvent,
        at: &Context,
        report: &mut Report,
    ) {
        let Transfer::Mbarrier(MbarrierStep { op, phase_is_complete, expects_late }) = event.transfer else { return };
        let (mbarrier, access) = (self.0.entry((at.owner(event.place), event.span.start)).or_default(), event.access);
        let (warp, lanes, is_wide) = (at.warp(), event.span.lanes, access.strong == Some(Scope::Cluster));
        let mut race =
            |message: &str| report.add(FindingKind::Race, at, event.pc, lanes::first(lanes), || message.to_owned());
        if mbarrier.has_copies && expects_late {
            race(EXPECTS_LATE);
        }
        if mbarrier.has_copies && op == MbarrierOp::CompleteBytes && mbarrier.may_be_late(order, warp, lanes) {
            race(OVERTAKES);
        }
        match op {
            MbarrierOp::Init => *mbarrier = Mbarrier { counter: history.new_counter(), ..Mbarrier::default() },
            MbarrierOp::Wait { .. } if phase_is_complete => {
                // The machine's copies end at once. Hardware's do not, so each warp's first look comes too soon.
                if mbarrier.delayed >> warp & 1 == 0 && mbarrier.may_be_late(order, warp, lanes) {
                    mbarrier.delayed |= 1 << warp;
                    report.fails_wait = true;
                    return;
                }
                let [narrow, wide] = mbarrier.completed.clone();
                let seen = [narrow, if is_wide { wide } else { Clock::default() }, Clock::default()];
                return order.observe(warp, lanes, &seen, access.strong.filter(|_| access.order.acquires));
            }
            MbarrierOp::Wait { .. } | MbarrierOp::Invalidate => {}
            // The end of a bulk copy releases nothing but that copy. That of `st.async` releases as an arrival does.
            MbarrierOp::CompleteBytes if !access.order.releases => {}
            MbarrierOp::Arrive { .. } | MbarrierOp::ArriveOnCompletion | MbarrierOp::CompleteBytes => {
                let [mut released, to_cluster, _] = order.release(history, warp, lanes, access);
                if event.place.space == Space::Cluster {
                    released = released.narrowed();
                    mbarrier.arrived[1].join(&to_cluster);
                }
                if history.has_clusters && !access.order.releases {
                    released.join(&order.past(history, warp, lanes).relaxed());
                }
                if op == MbarrierOp::ArriveOnCompletion {
                    released.join(&order.hand_over(history, warp, lanes));
                }
                mbarrier.arrived[0].join(&released);
            }
        }
        if phase_is_complete {
            mbarrier.phase += 1;
            (mbarrier.had_copies, mbarrier.delayed) = (std::mem::take(&mut mbarrier.has_copies), 0);
            mbarrier.completed = mbarrier.arrived.clone();
            mbarrier.completed[0].join(&Clock::counted(mbarrier.counter, mbarrier.phase));
        }
    }
}

/// The barrier of one cluster.
#[derive(Default)]
pub(super) struct ClusterBarrier {
    /// The lanes that have arrived in the present phase, by block and warp.
    present: FxHashMap<(u64, usize), u32>,
    arrived: Clock,
    pub completed: Clock,
}

impl ClusterBarrier {
    pub fn arrive(&mut self, history: &mut History, order: &BlockOrder, warp: usize, lanes: u32, releases: bool) {
        let access = Access {
            strong: Some(Scope::Cluster),
            order: MemoryOrder { acquires: false, releases },
            ..Access::default()
        };
        self.arrived.join(&order.release(history, warp, lanes, &access)[usize::from(history.has_clusters)]);
        if !releases {
            self.arrived.join(&order.past(history, warp, lanes).relaxed());
        }
        *self.present.entry((order.block, warp)).or_default() |= lanes;
    }

    /// As at a block's barrier, all that the threads which have exited did comes before it.
    pub fn open<'a>(&mut self, history: &mut History, blocks: impl Iterator<Item = &'a BlockOrder>) {
        for (order, warp) in blocks.flat_map(|order| (0..order.warps.len()).map(move |warp| (order, warp))) {
            let exited = !self.present.remove(&(order.block, warp)).unwrap_or(0);
            if exited != 0 {
                self.arrived.join(&Clock::of(order.block, Accesses::OfLanes(warp), only(exited, history.tick())));
                order.known_to(warp, exited).for_each(|known| self.arrived.join(&known.relaxed()));
            }
        }
        self.completed = self.arrived.clone();
    }
}
