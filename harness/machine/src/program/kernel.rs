//! A kernel in the form that the executor runs.

use std::{
    ops::Range,
    sync::{OnceLock, atomic::AtomicBool},
};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::{
    finding::SourceLine,
    isa,
    lanes::Row,
    memory::address::Space,
    texture::{Boundary, Fetch, Shape},
};

/// A row of a warp's register file. Constants have rows too, so every operand is one.
pub(crate) type Reg = u32;

/// The most operations in a kernel, so that the race checker can pack an index of one.
pub(crate) const MAX_OPS: usize = 1 << 21;

#[derive(Clone)]
pub(crate) struct Op {
    pub action: Action,
    pub guard: Option<Guard>,
    pub dests: SmallVec<[Reg; 4]>,
    pub sources: SmallVec<[Reg; 4]>,
    /// An index into [`Kernel::locations`].
    pub location: u32,
    /// Present if it touches the registers of a `wgmma`, or orders accesses to them.
    pub marked: Option<Box<MarkedRegisters>>,
}

/// The marked registers that an operation reads and writes. They have numbers of their own, from 0 on, since a row may
/// hold several registers in turn. A `wgmma.mma_async` reads those of A, and writes its accumulators.
#[derive(Clone, Default)]
pub(crate) struct MarkedRegisters {
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
}

impl Op {
    pub fn reads(&self) -> impl Iterator<Item = Reg> {
        self.sources.iter().copied().chain(self.guard.map(|guard| guard.predicate))
    }

    /// The quickest way to run it, if it is common and unguarded, and each lane is on its own.
    pub fn direct(&self) -> Option<isa::Direct> {
        let Action::Compute(form) = self.action else { return None };
        form.direct().filter(|_| self.guard.is_none() && self.marked.is_none() && form.lanes == isa::Lanes::Independent)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub predicate: Reg,
    pub negated: bool,
}

#[derive(Clone)]
pub(crate) enum Action {
    Nothing,
    Compute(&'static isa::Op),
    /// From the address `sources[0]` to the destinations.
    Load(Access),
    /// From the other sources to the address `sources[0]`.
    Store(Access),
    /// The address is followed by each element's operand, and then by each element of the second operand of a `cas`.
    Atomic(Access, Atomic),
    /// `cp.async`: to `sources[0]` from `sources[1]`, of which `sources[2]` bytes are read. It passes through `dests`.
    CopyAsync {
        to: Access,
        from: Access,
    },
    /// A bulk copy, a tensor copy, or a store or reduction that signals an mbarrier.
    BulkCopy(Box<BulkCopy>),
    /// The sources are the mbarrier's address, a number of arrivals or the phase to wait for, and a number of bytes.
    Mbarrier(Access, MbarrierOp),
    /// `barrier.cluster.arrive` and `barrier.cluster.wait`.
    ClusterArrive {
        releases: bool,
    },
    ClusterWait,
    /// `mapa`: the address `sources[0]` in the block of rank `sources[1]`.
    MapShared,
    /// `getctarank`.
    RankOfShared,
    /// Makes a group of the asynchronous operations that the thread has issued since the last.
    CommitGroup(Group),
    /// Completes all but this many of the latest groups.
    AwaitGroups(Group, u32),
    /// For `ldmatrix` and `stmatrix`: turns the rows' addresses into the address of each lane's element of one matrix.
    /// A transposed matrix takes two, since the `half`s of a register are in different rows.
    MatrixAddress {
        matrix: u32,
        half: Option<u32>,
    },
    Fence(Fence),
    ProxyFence(ProxyFence),
    Allocation(Allocation),
    Texture(TextureOp),
    /// Faults unless `sources[0]`, which a message calls `what`, is a multiple of `bytes`.
    RequireAligned {
        what: &'static str,
        bytes: u32,
    },
    /// `griddepcontrol.launch_dependents` and `griddepcontrol.wait`.
    TriggerDependents,
    AwaitPrerequisites,
    IsSpace(Space),
    ActiveMask,
    Clock,
    Branch(u32),
    /// `brx.idx`, by `sources[0]`.
    Switch(Box<[u32]>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    /// Waits for the whole warpgroup, in which the sources must be the same.
    MeetWarpgroup(Meeting),
    /// See [`WgmmaOperands`](super::WgmmaOperands).
    Wgmma(Box<isa::wgmma::Wgmma>),
    WgmmaFence,
    /// `bar.warp.sync` of the members `sources[0]`.
    WarpSync,
    /// The sources are the barrier's number, the threads expected (0 for all) and the predicate to reduce.
    Barrier {
        kind: BarrierKind,
        aligned: bool,
    },
}

/// An operation on the texture or surface object `sources[0]`.
#[derive(Clone, Copy)]
pub(crate) enum TextureOp {
    /// The other sources are the layer, three coordinates, the mipmap level and three offsets.
    Fetch(Fetch),
    /// Of the mipmap level `sources[1]`.
    Size { axis: usize, of_surface: bool },
    /// From a layer and three coordinates, gives the address of `size` bytes and whether they are in range.
    SurfaceAddress { shape: Shape, boundary: Boundary, size: u32 },
}

/// An operation on the heap or the stack.
#[derive(Clone, Copy)]
pub(crate) enum Allocation {
    /// Of `sources[0]` bytes, aligned to `sources[1]`.
    Malloc,
    Free,
    Alloca {
        alignment: u32,
    },
    SaveStack,
    RestoreStack,
}

/// The sources of its operation are the destination's address, the source's, the number of bytes, the mbarrier's
/// address and the mask of a multicast. After those come a tensor's coordinates and offsets, or the values to store.
#[derive(Clone)]
pub(crate) struct BulkCopy {
    pub to: BulkOperand,
    pub from: BulkOperand,
    /// The operation of a reduction, and its type unless a tensor map gives that.
    pub reduction: Option<(&'static str, Option<isa::Type>)>,
    pub is_multicast: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BulkOperand {
    /// `None` for a generic address.
    Memory(Option<Space>),
    /// Its address is that of a tensor map.
    Tensor { rank: usize, is_im2col: bool },
    /// Values of this many bytes.
    Registers(u32),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Access {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub offset: u64,
    /// The bytes of one element, and of them all.
    pub width: u32,
    pub size: u32,
    /// For a signed load into a wider register, the mask of that register.
    pub extend: Option<u64>,
    /// The scope of an atomic or volatile access.
    pub strong: Option<Scope>,
    pub order: MemoryOrder,
    pub route: Route,
    pub volatile: bool,
    /// Whether the value that it reads goes into a shuffle, a vote or a matrix operation.
    pub exchanged: bool,
    /// Whether its bytes may be of no use: a load that may be speculative, or a store that may be of padding.
    pub may_be_dead: bool,
    /// For a store of a butterfly reduction's result: lanes that differ only in these bits hold copies of one total.
    pub copies: u8,
}

/// The semantics of a fence or a strong access. With neither it is relaxed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemoryOrder {
    pub acquires: bool,
    pub releases: bool,
}

/// How an access reaches memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Route {
    #[default]
    Ordinary,
    /// Through the read-only cache, as `ld.global.nc` and the reads of textures and surfaces do.
    NonCoherent,
    /// As a store to a surface.
    Surface,
    /// At any time between the instruction's issue and its completion.
    Asynchronous,
    /// As an operation on an mbarrier, which orders memory phase by phase.
    Mbarrier,
}

#[derive(Clone, Copy)]
pub(crate) struct Fence {
    pub scope: Scope,
    pub order: MemoryOrder,
    /// Whether it is a `fence.sc` or a `membar`, which all have one order.
    pub sequential: bool,
    /// Whether it orders nothing but `mbarrier.init`.
    pub only_mbarrier_init: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum ProxyFence {
    /// Between the generic proxy and the async proxy, for these state spaces.
    Async {
        shared: bool,
        global: bool,
    },
    ReleaseTensorMap,
    AcquireTensorMap,
}

/// The kinds of asynchronous operation that are committed and awaited apart from each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Group {
    /// `cp.async`.
    Copy,
    Bulk,
    /// For a wait: only the reads of bulk groups.
    BulkReads,
    /// `wgmma`.
    Matrix,
}

/// What a warpgroup meets for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meeting {
    /// The `wgmma` instruction that the next operation carries out.
    Wgmma,
    /// `setmaxnreg`.
    SetRegisters { count: u32, increases: bool },
}

/// The warps of a warpgroup.
pub(crate) const WARPGROUP: usize = 4;

/// The threads with which an atomic or a fence takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Block,
    Cluster,
    Device,
}

#[derive(Clone, Copy)]
pub(crate) struct Atomic {
    pub combine: isa::Atomic,
    pub kind: AtomicKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AtomicKind {
    Exchange,
    CompareAndSwap,
    /// An `add`, `inc` or `dec` that names no memory order, as `atomicAdd` and `atomicInc` are.
    Count,
    Arithmetic,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MbarrierOp {
    Init,
    Invalidate,
    /// Expects some bytes, and then arrives. Either number may be 0.
    Arrive {
        drops: bool,
        may_complete: bool,
    },
    /// An arrival that stands for the completion of the thread's `cp.async` operations.
    ArriveOnCompletion,
    CompleteBytes,
    /// It names its phase by its parity, or else by what an arrival returned.
    Wait {
        by_parity: bool,
        /// Whether a lane tries again at once if it fails, and so skips a loop that only backs off.
        repeats: bool,
    },
}

impl MbarrierOp {
    /// The most arrivals or bytes that an mbarrier counts. What an arrival returns has the pending ones in these bits.
    pub const MAX_COUNT: u32 = (1 << 20) - 1;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BarrierKind {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub callee: Callee,
    /// Where they are in the caller's frame.
    pub arguments: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    /// An index into [`Kernel::functions`].
    Function(usize),
    /// The function whose address is `sources[0]`.
    Indirect,
    Printf,
    AssertFail,
}

/// What a constant row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Constant {
    Value(u64),
    /// The address of one of [`Kernel::shared`].
    SharedAddress(usize),
    /// Part of a kernel parameter, with [`Access::extend`].
    Param {
        index: usize,
        offset: u32,
        width: u32,
        extend: Option<u64>,
    },
    Thread(usize),
    BlockDim(usize),
    Block(usize),
    GridDim(usize),
    Lane,
    Warp,
    /// The lanes that are below, equal to or above this one.
    LaneMask([bool; 3]),
    Cluster(ClusterRegister),
    Multiprocessor,
    Multiprocessors,
    DynamicShared,
    TotalShared,
    /// The bits from this one on of the address at which a cooperative grid synchronises.
    GridWorkspace(u32),
}

impl Constant {
    pub fn differs_by_block(self) -> bool {
        matches!(self, Constant::Block(_) | Constant::Multiprocessor | Constant::Cluster(_))
    }
}

/// The special registers of clusters. Some have an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ClusterRegister {
    Id(usize),
    /// The grid's size in clusters.
    GridDim(usize),
    /// The block's position in its cluster.
    Block(usize),
    Dim(usize),
    Rank,
    Size,
    IsExplicit,
}

/// What a kernel's directives ask of its clusters.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClusterBounds {
    /// From `.reqnctapercluster`, which `__cluster_dims__` gives.
    pub required: Option<[u32; 3]>,
    /// From `.explicitcluster`: a launch must have clusters.
    pub is_explicit: bool,
    /// From `.maxclusterrank`.
    pub max_blocks: Option<u32>,
}

/// What the executor's inner loop needs of an [`Op`].
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// Present for a common, unguarded operation on `rows`.
    pub direct: Option<isa::Direct>,
    pub rows: [Reg; 4],
    /// Divergent lanes run lowest rank first, which brings them together again as early as possible.
    pub rank: u32,
    /// Whether it is one of [`Kernel::invariants`], so that its result is there already.
    pub is_invariant: bool,
}

impl Step {
    /// # Safety
    /// `rows` must be those of a warp of the step's kernel.
    #[inline(always)]
    pub unsafe fn run(&self, direct: isa::Direct, rows: *mut Row, lanes: u32) {
        // SAFETY: lowering gave every operand a row below `kernel.rows`, and a warp has that many.
        unsafe {
            let row = |operand: usize| rows.add(self.rows[operand] as usize);
            direct(row(0), row(1), row(2), row(3), lanes);
        }
    }
}

/// The kernel itself, or a device function that it can reach.
#[derive(Clone, Default)]
pub(crate) struct Function {
    pub name: String,
    pub address: u64,
    pub ops: Range<u32>,
    pub registers: Range<Reg>,
    /// Holds the local address of the frame, where local variables and parameters are.
    pub frame: Reg,
    pub frame_bytes: u32,
    /// The stack that a call takes on hardware, where that is known.
    pub stack_bytes: u32,
    pub params: Vec<Range<u32>>,
    pub returns: Vec<Range<u32>>,
}

#[derive(Clone, Debug)]
pub struct Param {
    /// In the buffer of all parameters.
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct SharedVariable {
    /// How a message refers to it.
    pub name: String,
    /// `None` for dynamic shared memory.
    pub bytes: Option<u32>,
    /// Whether it starts as zeros, as only what the system reserves does.
    pub zeroed: bool,
    /// The bytes of its region that lie before it. They give its address the alignment that it has on hardware, or
    /// in a kernel with `wgmma` all its low bits.
    pub padding: u32,
}

pub(crate) struct Location {
    pub line: SourceLine,
    pub column: u32,
    /// The call that this was inlined into.
    pub parent: Option<u32>,
}

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// The same for the same entry of the same text.
    pub(crate) fingerprint: u64,
    /// The instructions and features that keep it from running, by name. If there are any, it has no `steps`.
    pub unsupported: Vec<String>,
    /// An instruction that the PTX's own target lacks, and the first architecture that has it.
    pub too_new: Option<(String, u32)>,
    /// An instruction that only some targets have, of which the PTX's is not one, and what it needs.
    pub wrong_target: Option<(String, &'static str)>,
    /// The registers that each thread starts with, if it is known that ptxas lets `setmaxnreg` change them.
    pub adjustable_registers: Option<u32>,
    pub(crate) has_warpgroups: bool,
    /// How many registers [`MarkedRegisters`] tells apart.
    pub(crate) marked_registers: usize,
    pub(crate) ops: Vec<Op>,
    pub(crate) steps: Vec<Step>,
    /// The kernel's body is the first.
    pub(crate) functions: Vec<Function>,
    pub(crate) rows: u32,
    /// Those that differ from block to block come first.
    pub(crate) constants: Vec<(Reg, Constant)>,
    /// The operations that a warp computes when it is made, in order, since they give the same in every block.
    pub(crate) invariants: Vec<u32>,
    /// Registers that may be read before they are written. They start as zero, so that runs repeat.
    pub(crate) undefined: Vec<Reg>,
    pub params: Vec<Param>,
    pub(crate) shared: Vec<SharedVariable>,
    pub static_shared: u32,
    /// From `.maxntid` and `.reqntid`.
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub cluster: ClusterBounds,
    /// Whether it has `mapa` or a multicast, by which it reaches the shared memory of other blocks.
    pub(crate) maps_shared: bool,
    /// Whether it has atomic or volatile reads, with which threads can wait for each other.
    pub(crate) polls: bool,
    /// Whether all its strong accesses to global memory are atomics of the whole device, whose results are unused.
    pub(crate) can_defer_atomics: bool,
    /// Whether it calls `malloc` or `free`.
    pub uses_heap: bool,
    pub(crate) stored_loads: Vec<StoredLoad>,
    pub(crate) locations: Vec<Location>,
    /// The pairs of barriers that unrolling may have made of one, found when they are first needed.
    pub(crate) barrier_copies: OnceLock<FxHashSet<(u32, u32)>>,
    /// Whether its blocks have been seen to share memory that they write, so that more cores would not help.
    pub(crate) blocks_interfere: AtomicBool,
}

/// The first rows of every register file, where lanes that are at different instructions exchange their operands.
pub(crate) const SCRATCH_ROWS: Reg = 8;

impl Kernel {
    /// The source lines of an operation, innermost first.
    pub fn lines(&self, pc: u32) -> impl Iterator<Item = &SourceLine> {
        self.locations_of(pc).map(|at| &at.line)
    }

    pub(crate) fn locations_of(&self, pc: u32) -> impl Iterator<Item = &Location> {
        let innermost = &self.locations[self.ops[pc as usize].location as usize];
        std::iter::successors(Some(innermost), |at| Some(&self.locations[at.parent? as usize]))
    }

    /// Gives each device function, by name, the bytes of stack that a call of it takes on hardware.
    pub fn set_stack_frames(&mut self, bytes_of: impl Fn(&str) -> u32) {
        self.functions.iter_mut().for_each(|function| function.stack_bytes = bytes_of(&function.name));
    }

    /// The access of an operation that is a load, a store, an atomic or an operation on an mbarrier.
    pub(crate) fn access_at(&self, pc: u32) -> Option<&Access> {
        match &self.ops[pc as usize].action {
            Action::Load(access) | Action::Store(access) | Action::Atomic(access, _) | Action::Mbarrier(access, _) => {
                Some(access)
            }
            _ => None,
        }
    }

    /// The bytes of local memory that the kernel's own body takes in each thread.
    pub fn local_bytes(&self) -> u32 {
        self.functions[0].frame_bytes
    }

    pub(crate) fn triggers_dependents(&self) -> bool {
        self.ops.iter().any(|op| matches!(op.action, Action::TriggerDependents))
    }

    pub fn param_bytes(&self) -> u32 {
        self.params.last().map_or(0, |param| param.offset + param.bytes)
    }
}

/// Sign-extends a value of `width` bytes as [`Access::extend`] says.
#[inline]
pub(crate) fn extended(value: u64, width: u32, extend: Option<u64>) -> u64 {
    let unused = 64 - 8 * width;
    extend.map_or(value, |mask| ((value << unused) as i64 >> unused) as u64 & mask)
}

/// A global load whose value can reach nothing but the data of some predicated stores.
pub(crate) struct StoredLoad {
    pub pc: u32,
    pub stores: Vec<u32>,
    /// Whether a shuffle or the like comes on the way, so that one lane may store another's value.
    pub crosses_lanes: bool,
}
