//! The interface between the executor and the checkers: what happens in a kernel, and how a checker answers.
//!
//! The executor knows no checker, only an [`Observer`]. An observer may read the machine through a [`Context`], but
//! changes what a kernel computes in only one way: it may have a strong load return an older value.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

pub(crate) use crate::state::Context;

use crate::{
    finding::{Finding, FindingKind, Site},
    isa::{
        self,
        wgmma::{Multiplicand, Wgmma},
    },
    lanes::Span,
    launch::Launch,
    memory::{
        Ranges, StoreLog, Use, View,
        address::{Place, Space},
    },
    overlap::Overlap,
    program::{Access, AtomicKind, Fence, Group, MarkedRegisters, MbarrierOp, Op, ProxyFence, Reg},
    unused_loads::ThreadsByOp,
};

/// Something that a warp or its block does. The [`Context`] tells which warp, and at which operation.
pub(crate) enum Event<'e> {
    /// A block starts, in a slot that an earlier block may have had.
    BlockStarts {
        warps: usize,
    },
    /// A block that stood aside for others goes on.
    BlockResumes,
    /// The last thread of a block has exited.
    BlockExits,
    /// Some lanes arrive at the barrier of their cluster.
    ClusterArrival {
        lanes: u32,
        releases: bool,
    },
    /// Every thread of the cluster has arrived at its barrier, or exited.
    ClusterBarrierOpens,
    /// Some lanes have waited for that.
    ClusterWait {
        lanes: u32,
    },
    /// The warp arrives at a barrier. A `counted` barrier names its number of threads, and may be for only some warps.
    BarrierArrival {
        barrier: usize,
        counted: bool,
    },
    /// A barrier lets the warps in the mask `waiting` go.
    BarrierOpens {
        barrier: usize,
        waiting: u32,
        whole_block: bool,
    },
    /// Some lanes have carried out a warp operation together, such as a shuffle, a vote or `bar.warp.sync`.
    LanesMeet {
        lanes: u32,
    },
    Fence {
        fence: Fence,
        lanes: u32,
    },
    ProxyFence {
        fence: ProxyFence,
        lanes: u32,
    },
    /// Some lanes make a group of the bulk accesses that they have issued since their last.
    CommitGroup {
        group: Group,
        lanes: u32,
    },
    /// Some lanes have waited until at most `pending` of those groups are incomplete.
    AwaitGroups {
        group: Group,
        pending: u32,
        lanes: u32,
    },
    Bulk(&'e BulkAccess<'e>),
    /// A bulk copy of one lane has stored undefined bytes to global memory, or a reduction has used some. `address` is
    /// that of its destination.
    BulkUsesUnwritten {
        lane: usize,
        space: Space,
        address: u64,
        size: u32,
    },
    /// Some lanes wait for groups of their `cp.async` operations. A [`Transfer::CopyCompletes`] follows for each
    /// access of those, unless it was handed to an mbarrier.
    AsyncWait {
        lanes: u32,
    },
    Memory(&'e MemoryEvent<'e>),
    /// Some lanes let the launches that depend on this one start.
    TriggersDependents {
        lanes: u32,
    },
    /// Some lanes have waited for the launches that this one depends on.
    AwaitsPrerequisites {
        lanes: u32,
    },
    /// Some lanes are about to execute an operation that touches the registers of a `wgmma`, or orders accesses to them.
    MarkedOp {
        marked: &'e MarkedRegisters,
        lanes: u32,
    },
    /// The `running` lanes come to an operation, and its guard holds in `lanes`. It is sent only while the observer
    /// [follows the warp's registers](Observer::follows_registers).
    BeforeOp {
        running: u32,
        lanes: u32,
    },
}

/// Some lanes have accessed one region of memory. An instruction that touches several regions sends one for each.
pub(crate) struct MemoryEvent<'e> {
    pub place: Place,
    pub span: &'e Span,
    pub how: Use,
    pub access: &'e Access,
    pub transfer: Transfer<'e>,
    /// The operation that made the access. For an asynchronous copy it is earlier than the one being executed.
    pub pc: u32,
    /// The lanes that changed what memory held.
    pub changed: u32,
    /// The lanes that read an unwritten byte.
    pub unwritten: u32,
    /// For a strong write of at most 8 bytes, what each lane found in memory.
    pub overwritten: Option<&'e [u64; 32]>,
}

/// What a bulk copy or a `wgmma` does to one region of memory. Unlike a [`MemoryEvent`] it moves no registers, and
/// its bytes belong to no lane in particular.
#[derive(Clone, Copy)]
pub(crate) struct BulkAccess<'e> {
    pub place: Place,
    /// Offsets from the region's start.
    pub bytes: &'e Ranges,
    /// A reduction is a strong write.
    pub how: Use,
    pub proxy: Proxy,
    /// The lanes that issue it together: one for a copy, and all for a `wgmma`.
    pub lanes: u32,
    pub completion: Completion,
    /// Whether it changed what memory held.
    pub changed: bool,
}

/// A way to memory. Accesses through two of them are ordered only by a proxy fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Proxy {
    Generic,
    Async,
    TensorMap,
}

/// How a thread learns that a bulk access is over.
#[derive(Clone, Copy)]
pub(crate) enum Completion {
    /// It is over when its instruction is.
    AtOnce,
    /// It joins the next group of this kind that its lanes commit.
    Group(Group),
    /// It counts towards the present phase of the mbarrier at this offset of a place.
    Mbarrier(Place, u32),
}

/// An operation on an mbarrier, and what came of it.
#[derive(Clone, Copy)]
pub(crate) struct MbarrierStep {
    pub op: MbarrierOp,
    /// Whether the phase that it counts towards, or that it waits for, is complete afterwards.
    pub phase_is_complete: bool,
    /// Whether it is an `expect_tx` that found its phase held open only by bytes that nothing had announced.
    pub expects_late: bool,
}

/// The registers that an access moves.
#[derive(Clone, Copy)]
pub(crate) enum Transfer<'e> {
    Load {
        dests: &'e [Reg],
    },
    Store {
        values: &'e [Reg],
    },
    /// `dests` is empty if the kernel does not use the old value.
    Atomic {
        dests: &'e [Reg],
        kind: AtomicKind,
    },
    Mbarrier(MbarrierStep),
    /// The thread has waited for this access of an asynchronous operation.
    CopyCompletes,
}

impl MemoryEvent<'_> {
    /// Whether it is an atomic write that also gave the old value to the kernel.
    #[inline(always)]
    pub fn also_reads(&self) -> bool {
        matches!(self.transfer, Transfer::Atomic { dests: [_, ..], .. })
    }

    /// Whether it is a load that the compiler hoisted above its condition. The lanes that keep the value repeat it
    /// later.
    #[inline(always)]
    pub fn is_speculative(&self) -> bool {
        matches!(self.transfer, Transfer::Load { .. }) && self.access.may_be_dead
    }
}

/// A change to a warp's registers other than by a load. Those that bring in no undefined value are sent only while the
/// observer [follows the warp's registers](Observer::follows_registers).
pub(crate) enum RegisterEvent<'e> {
    /// A shuffle has given `lane` the value of the lane `from`, which took no part in it.
    AbsentLane {
        row: Reg,
        lane: usize,
        from: u32,
    },
    /// An instruction of `isa` is about to run.
    Compute {
        form: &'e isa::Op,
        dests: &'e [Reg],
        sources: &'e [Reg],
        lanes: u32,
    },
    /// A `wgmma` is about to write its accumulators. It adds their old values if it `accumulates`.
    Wgmma {
        form: &'e Wgmma,
        op: &'e Op,
        accumulates: bool,
        unwritten: &'e [UnwrittenLine],
    },
    /// The executor gives some lanes a value of its own, such as the clock's.
    Assign {
        row: Reg,
        lanes: u32,
    },
    Move {
        to: Reg,
        from: Reg,
        lanes: u32,
    },
    /// `from` is one of the values of which the executor makes `to`, as a texel is of a filtered result.
    Blend {
        to: Reg,
        from: Reg,
        lanes: u32,
    },
    /// The operation of the last [`Event::BeforeOp`] is over.
    AfterOp,
}

/// A row of A or a column of B in shared memory, and the address of an unwritten byte in it.
pub(crate) struct UnwrittenLine {
    pub which: Multiplicand,
    pub line: usize,
    pub address: u64,
}

/// How an observer stops the executor.
pub(crate) enum Interrupt {
    /// Throw away all that the launch has done, and run it again with a [fork](Observer::fork) of this observer.
    Restart,
    /// In a partial run, give this block up: it depends on something that was skipped.
    CutShort,
}

pub(crate) type Observed = Result<(), Interrupt>;

/// Why blocks are being run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Launch,
    /// To choose the blocks of a partial run. What the blocks write and what the observer reports is thrown away.
    Probe,
}

/// A checker. A launch is executed as one or more runs of blocks, perhaps on several threads, and each has its own.
pub(crate) trait Observer: Sized + Send + Sync {
    /// `None` if the checker has nothing to do in this launch.
    fn new(launch: &Launch, purpose: Purpose) -> Option<Self>;

    /// An observer for another run of the same launch. It has seen no event, but knows why this one asked for a
    /// restart.
    fn fork(&self) -> Self;

    /// Implementations are marked `#[inline(always)]` and only dispatch, so that an event they ignore costs nothing.
    fn observe(&mut self, event: &Event, at: &Context, report: &mut Report) -> Observed;

    /// Whether it needs every operation of a warp, which makes that warp several times slower.
    fn follows_registers(&self, _slot: usize, _warp: usize) -> bool {
        false
    }

    fn observe_registers(&mut self, _event: &RegisterEvent, _at: &Context) {}

    /// Whether it needs to see plain reads of the written bytes of a buffer, given by its index in the run's view.
    fn needs_reads(&self, _buffer: usize) -> bool {
        true
    }

    /// Whether it can record no more, which ends the launch as a spent budget does.
    fn is_full(&self) -> bool {
        false
    }

    /// What the probes show when they are compared. It is asked of the one observer that saw them all, if none faulted.
    fn compare_probes(&self, _launch: &Launch) -> Option<Finding> {
        None
    }

    /// Ends the run. Gives a record of who stored where, by the start of each buffer, if it keeps one.
    fn into_store_logs(self, _launch: &Launch, _view: &View) -> Vec<(u64, Arc<dyn StoreLog>)> {
        Vec::new()
    }
}

/// Where the observers of a run put what they find.
#[derive(Default)]
pub(crate) struct Report {
    pub findings: Vec<Finding>,
    /// Of each of `findings`: its kind, its operation with the calls that led there, and the operation of its second site.
    /// A waiver may name any of those, so a finding that differs in one must not be dropped for the other.
    reported: FxHashSet<(FindingKind, SmallVec<[u32; 4]>, Option<u32>)>,
    /// Lanes of the store being observed that stored undefined bytes, each with the mask of its bytes that do hold a
    /// value. The executor marks the other bytes as unwritten.
    pub partly_written: Vec<(usize, u32)>,
    /// Lanes of the strong load being observed that are to get an older value, each mask with that value.
    pub stale_lanes: Vec<(u32, u64)>,
    /// The first such load of each operation. They are no faults, but may explain a wrong result.
    pub stale_reads: Vec<Finding>,
    stale_operations: FxHashSet<u32>,
    /// Whether the mbarrier wait being observed is to fail, although its phase is complete.
    pub fails_wait: bool,
    pub overlap: Overlap,
    /// The threads that have carried out each predicated store.
    pub stored: ThreadsByOp,
}

impl Report {
    /// Records that the present operation was stale. `details` gives the message, and the site of the write it missed.
    pub fn add_stale_read(&mut self, at: &Context, lane: usize, details: impl FnOnce() -> (String, Option<Site>)) {
        if self.stale_operations.insert(at.pc()) {
            let ((message, other), site) = (details(), Some(at.site(at.pc(), lane)));
            self.stale_reads.push(Finding::new(FindingKind::Race, message, site, other));
        }
    }

    /// Records a finding that does not stop the launch, unless it has been recorded.
    pub fn add(&mut self, kind: FindingKind, at: &Context, pc: u32, lane: usize, message: impl FnOnce() -> String) {
        self.add_pair(kind, at, (pc, None), lane, || (message(), None));
    }

    /// The same for one that may have a second site, at the operation `other`. `details` gives its message and that site.
    pub fn add_pair(
        &mut self,
        kind: FindingKind,
        at: &Context,
        (pc, other): (u32, Option<u32>),
        lane: usize,
        details: impl FnOnce() -> (String, Option<Site>),
    ) {
        if self.reported.insert((kind, at.stack(pc, lane).collect(), other)) {
            let (message, other) = details();
            self.findings.push(Finding::new(kind, message, Some(at.site(pc, lane)), other));
        }
    }

    /// The same for an operation of another thread. `details` gives its message and its site.
    pub fn add_elsewhere(&mut self, kind: FindingKind, pc: u32, details: impl FnOnce() -> (String, Site)) {
        if self.reported.insert((kind, smallvec![pc], None)) {
            let (message, site) = details();
            self.findings.push(Finding::new(kind, message, Some(site), None));
        }
    }
}
