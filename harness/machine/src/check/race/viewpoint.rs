//! Answers questions about order for one warp.

use super::{
    clock::{Accesses, Clock, Layer, Stamp, Ticket, Time},
    knowledge::Knowledge,
    order::{BlockOrder, History, WarpOrder},
};
use crate::program::{Access, Action, Kernel, MbarrierOp, Scope};

/// The quickest sufficient test that one access is ordered before another. It has no branches, so it vectorises.
#[derive(Clone, Copy)]
pub(super) struct Horizon {
    own_since: Time,
    barrier: Time,
    synced: Time,
}

impl Horizon {
    #[inline(always)]
    pub fn settles(self, earlier: Stamp, now: Stamp) -> bool {
        let before = |time: Time| earlier.0 < u64::from(time) << 32;
        let apart = (earlier.0 ^ now.0) & 1023;
        let in_block = (apart == 0) | before(self.barrier) | (apart < 32) & before(self.synced);
        (earlier.0 == 0) | !before(self.own_since) & in_block
    }

    /// Whether an access is none, or is ordered before those of every thread by the block's last barrier.
    #[inline(always)]
    pub fn is_behind(self, earlier: Stamp) -> bool {
        earlier == Stamp::NONE || (self.own_since..self.barrier).contains(&earlier.time())
    }
}

impl BlockOrder {
    /// The view from one warp. Stamps from `own_since` on are known to be this block's.
    #[inline]
    pub fn seen_from<'a>(
        &'a self,
        history: &'a History,
        kernel: &'a Kernel,
        warp: usize,
        own_since: Time,
    ) -> Viewpoint<'a> {
        let warp = &self.warps[warp];
        let horizon = Horizon { own_since, barrier: self.barrier, synced: warp.synced };
        Viewpoint { history, kernel, block: self, warp, horizon }
    }
}

/// Answers whether an `earlier` access is ordered before one that a lane of some warp makes `now`.
pub(super) struct Viewpoint<'a> {
    history: &'a History,
    pub kernel: &'a Kernel,
    block: &'a BlockOrder,
    warp: &'a WarpOrder,
    pub horizon: Horizon,
}

impl Viewpoint<'_> {
    /// Whether `earlier` is none, or is ordered before `now` by the block's own synchronisation since it last resumed.
    #[inline]
    pub fn plainly_ordered(&self, earlier: Stamp, now: Stamp) -> bool {
        earlier == Stamp::NONE || self.is_plainly_own(earlier) && self.ordered_in_block(earlier, now)
    }

    #[inline]
    fn ordered_in_block(&self, earlier: Stamp, now: Stamp) -> bool {
        let before = |time: Time| earlier.time() < time;
        let met = || self.warp.lanes.as_ref().is_some_and(|lanes| before(lanes[now.lane()][earlier.lane()]));
        earlier.thread() == now.thread()
            || before(self.horizon.barrier)
            || earlier.warp() == now.warp() && (before(self.horizon.synced) || met())
            || self.warp.warps.as_ref().is_some_and(|warps| before(warps[earlier.warp()]))
    }

    /// Whether `earlier` happens before `now`, or is one of the kinds of access that need less than that.
    #[inline]
    pub fn ordered(&self, earlier: Stamp, now: Stamp) -> bool {
        self.plainly_ordered(earlier, now) || self.happens_before(earlier, now) || self.is_excused(earlier, now)
    }

    #[cold]
    pub fn happens_before(&self, earlier: Stamp, now: Stamp) -> bool {
        let block = self.block_of(earlier);
        block == self.block.block && self.ordered_in_block(earlier, now)
            || self.knowledge(now).is_some_and(|knowledge| knowledge.acquired.covers(block, earlier))
    }

    /// A read is over once a shuffle or a vote has used its value. And volatile data needs no fence after its flag.
    #[cold]
    fn is_excused(&self, earlier: Stamp, now: Stamp) -> bool {
        let is = |stamp: Stamp, test: fn(&Access) -> bool| self.kernel.access_at(stamp.pc()).is_some_and(test);
        let (block, exchanged) = (self.block_of(earlier), Accesses::Exchanged(earlier.warp()));
        let in_warp = (block, earlier.warp()) == (self.block.block, now.warp())
            && earlier.time() < self.warp.last_exchange(earlier.lane()).min(self.warp.last_exchange(now.lane()));
        let passed_on = || self.knowledge(now).is_some_and(|known| known.acquired.has(block, exchanged, earlier));
        is(earlier, |access| access.exchanged) && (in_warp || passed_on())
            || [earlier, now].into_iter().all(|stamp| is(stamp, |access| access.volatile))
                && self.lacks_only_acquire(earlier, now)
            || match self.kernel.ops[earlier.pc() as usize].action {
                Action::Load(_) => self.is_in(Layer::Finished, earlier, now),
                Action::Mbarrier(_, MbarrierOp::Init) => self.is_in(Layer::MbarrierInit, earlier, now),
                _ => false,
            }
    }

    /// Whether `earlier` is in one layer of what the thread knows.
    pub fn is_in(&self, layer: Layer, earlier: Stamp, now: Stamp) -> bool {
        self.knowledge(now).is_some_and(|known| known.acquired.covers_in(layer, self.block_of(earlier), earlier))
    }

    /// The same for all lanes of its instruction. A layer that has each of them singly does not count.
    pub fn is_wholly_in(&self, layer: Layer, earlier: Stamp, now: Stamp) -> bool {
        self.knowledge(now).is_some_and(|known| known.acquired.covers_warp_in(layer, self.block_of(earlier), earlier))
    }

    /// The lanes that know an operation of the async proxy to be complete.
    pub fn lanes_knowing(&self, ticket: Ticket) -> u32 {
        let groups = self.warp.knowledge.0.iter().filter(|(_, known)| known.acquired.knows_complete(ticket));
        groups.fold(0, |all, (lanes, _)| all | lanes)
    }

    /// Whether `earlier` was released to a flag that the thread has read, so that a fence would order the two.
    pub fn lacks_only_acquire(&self, earlier: Stamp, now: Stamp) -> bool {
        let covers = |observed: &Clock| observed.covers(self.block_of(earlier), earlier);
        self.knowledge(now).is_some_and(|knowledge| knowledge.observed.iter().any(covers))
    }

    /// Whether the thread has learnt from an mbarrier that the asynchronous operation `issued` is complete.
    pub fn knows_complete(&self, issued: Stamp, now: Stamp) -> bool {
        let operations = Accesses::Asynchronous(issued.warp());
        self.knowledge(now).is_some_and(|known| known.acquired.has(self.block_of(issued), operations, issued))
    }

    /// Whether an access came before a `fence.sc` whose scope includes this warp.
    pub fn is_flushed(&self, stamp: Stamp) -> bool {
        [&self.block.flushed, &self.history.flushed].iter().any(|clock| clock.covers(self.block_of(stamp), stamp))
    }

    fn knowledge(&self, now: Stamp) -> Option<&Knowledge> {
        self.warp.knowledge.of(1 << now.lane()).next()
    }

    fn block_of(&self, stamp: Stamp) -> u64 {
        if self.is_recent(stamp) { self.block.block } else { self.history.turns.block_of(stamp) }
    }

    pub fn is_own(&self, stamp: Stamp) -> bool {
        self.block_of(stamp) == self.block.block
    }

    /// Whether two strong accesses, of which one has a narrow scope, are each within the other's scope.
    pub fn share_scope(&self, earlier: Stamp, now: Stamp) -> bool {
        let is_wide = |stamp: Stamp| {
            !stamp.has_narrow_scope()
                || self.kernel.access_at(stamp.pc()).is_some_and(|access| access.strong == Some(Scope::Cluster))
        };
        self.is_own(earlier)
            || self.block.neighbours.contains(&self.block_of(earlier)) && is_wide(earlier) && is_wide(now)
    }

    /// The blocks of a cluster take turns so often that their older stamps are worth looking up.
    #[inline]
    pub fn is_plainly_own(&self, stamp: Stamp) -> bool {
        self.is_recent(stamp)
            || !self.block.neighbours.is_empty() && stamp.time() >= self.block.started && self.is_own(stamp)
    }

    /// No stamp from before this time is [plainly its own](Self::is_plainly_own).
    pub fn earliest_own_time(&self) -> Time {
        self.horizon.own_since.min(self.block.started)
    }

    #[inline]
    fn is_recent(&self, stamp: Stamp) -> bool {
        stamp.time() >= self.horizon.own_since
    }
}
