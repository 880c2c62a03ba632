//! A read-only look at the machine from one warp, and the words with which findings describe it.

use super::{
    block::BlockState,
    run::RunState,
    warp::{Warp, frame_bytes, frame_stride},
};
use crate::{
    finding::Site,
    lanes::{Row, Span},
    launch::Launch,
    memory::{
        Region, Use, View,
        address::{self, ALLOCA_SEGMENTS, Place, Space},
        relative_to,
    },
    program::{Access, Action, Kernel, MbarrierOp},
};

/// Where an event happens. Its fields are private, so that checkers depend on its methods alone.
pub(crate) struct Context<'c> {
    run: &'c RunState<'c>,
    block: &'c BlockState<'c>,
    warp: &'c Warp<'c>,
    pc: u32,
}

impl<'c> Context<'c> {
    #[inline(always)]
    pub fn new(run: &'c RunState, block: &'c BlockState, warp: &'c Warp, pc: u32) -> Self {
        Context { run, block, warp, pc }
    }

    #[inline(always)]
    pub fn launch(&self) -> &'c Launch {
        self.run.launch
    }

    #[inline(always)]
    pub fn kernel(&self) -> &'c Kernel {
        &self.run.launch.kernel
    }

    /// The index of the operation being executed.
    #[inline(always)]
    pub fn pc(&self) -> u32 {
        self.pc
    }

    /// The block's position in the grid, counted along x first.
    #[inline(always)]
    pub fn block(&self) -> u64 {
        self.block.number
    }

    /// A small number that no other resident block of the run has, by which a checker can keep a block's state.
    #[inline(always)]
    pub fn slot(&self) -> usize {
        self.block.slot
    }

    /// The position of the block's cluster among the grid's.
    #[inline(always)]
    pub fn cluster(&self) -> u64 {
        self.block.cluster
    }

    /// The block's position in its cluster. The cluster's blocks have consecutive slots.
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.block.rank
    }

    /// For a place in shared memory, the slot of the block that it belongs to and the index of its variable.
    #[inline(always)]
    pub fn owner(&self, place: Place) -> (usize, usize) {
        if place.space == Space::Shared {
            return (self.block.slot, place.index);
        }
        let (rank, segment) = place.rank_and_segment();
        (self.block.slot - self.block.rank + rank, segment)
    }

    /// The warp's index in its block.
    #[inline(always)]
    pub fn warp(&self) -> usize {
        self.warp.index
    }

    /// The warp's lanes that have not exited.
    #[inline(always)]
    pub fn live_lanes(&self) -> u32 {
        self.warp.state.live
    }

    /// The warp's registers.
    #[inline(always)]
    pub fn rows(&self) -> &'c [Row] {
        &self.warp.state.rows
    }

    /// The instructions that the run has executed.
    #[inline(always)]
    pub fn instructions(&self) -> u64 {
        self.run.instructions
    }

    /// Whether blocks were skipped or cut short, so that memory may lack what they would have written.
    #[inline(always)]
    pub fn is_incomplete(&self) -> bool {
        self.run.incomplete || self.run.launch.incomplete
    }

    /// The pages and buffers of global memory that the run has touched.
    #[inline(always)]
    pub fn view(&self) -> &'c View<'c> {
        &self.run.view
    }

    #[inline(always)]
    pub fn region(&self, place: Place) -> &'c Region<'c> {
        match place.space {
            Space::Global => &self.run.view.pages[place.index].region,
            Space::Shared => &self.block.memory[place.index],
            Space::Local if place.index >= ALLOCA_SEGMENTS.start => &self.warp.allocas.by_segment[&place.index].region,
            Space::Cluster => {
                let (rank, segment) = place.rank_and_segment();
                &self.block.neighbours[rank][segment]
            }
            Space::Local => &self.warp.frames[place.index],
            Space::Param => &self.run.params[place.index],
        }
    }

    /// An operation in one lane of this warp, and the calls that led there.
    pub fn stack(&self, pc: u32, lane: usize) -> impl Iterator<Item = u32> {
        // The lane's calls are those that led to `pc` only if it is still in the same function.
        let function = |pc| self.kernel().functions.iter().position(|function| function.ops.contains(&pc));
        self.warp.stack(pc, lane).take(if function(pc) == function(self.pc) { usize::MAX } else { 1 })
    }

    /// The site of that [stack](Self::stack).
    pub fn site(&self, pc: u32, lane: usize) -> Site {
        let stack = self.stack(pc, lane);
        self.run.launch.geometry.site(self.kernel(), stack, self.block.number, (32 * self.warp.index + lane) as u32)
    }

    /// The name, start and length of the object that an address is in or near.
    pub fn object(&self, space: Space, address: u64) -> Option<(String, u64, u64)> {
        let segment = address::segment_of(address);
        let (name, length) = match space {
            Space::Global => {
                let (memory, view) = (&self.run.launch.memory, &self.run.view);
                let buffer = memory.containing(address).or_else(|| view.heap_allocation(memory, address));
                let buffer = buffer.filter(|_| !view.is_freed(address))?;
                return Some((buffer.owner.name.clone(), buffer.extent().start, buffer.bytes()));
            }
            Space::Shared => {
                let variable = self.kernel().shared.get(segment)?;
                let (padding, end) = (u64::from(variable.padding), self.block.memory[segment].data.len() as u64);
                return Some((variable.name.clone(), address::segment_start(segment) + padding, end - padding));
            }
            Space::Cluster => {
                let (rank, local) = (address::rank_of(address)?, address::local_part(address));
                let (name, start, length) =
                    self.object(Space::Shared, local).filter(|_| rank < self.launch().cluster_size())?;
                return Some((format!("{name} in the block of rank {rank}"), address - local + start, length));
            }
            Space::Param => {
                (format!("parameter {}", segment.wrapping_add(1)), self.run.launch.params.get(segment)?.len())
            }
            Space::Local if ALLOCA_SEGMENTS.contains(&segment) => {
                let alloca = self.warp.allocas.by_segment.get(&segment)?;
                let (padding, end) = (u64::from(alloca.padding), alloca.region.data.len() as u64);
                return Some(("an alloca".to_owned(), address::segment_start(segment) + padding, end - padding));
            }
            Space::Local => {
                self.warp.frames.get(segment)?;
                ("the thread's local variables".to_owned(), frame_bytes(self.kernel(), segment) as usize)
            }
        };
        Some((name, address::segment_start(segment), length as u64))
    }

    /// Such as "4-byte read at byte 12 of `x`".
    pub fn describe(&self, how: Use, space: Space, address: u64, size: u32) -> String {
        self.describe_at(self.pc, how, space, address, size)
    }

    /// The same for the access of another operation.
    pub fn describe_at(&self, pc: u32, how: Use, space: Space, address: u64, size: u32) -> String {
        let place = match (space, self.object(space, address)) {
            (Space::Global, _) => self.run.view.describe(&self.run.launch.memory, address, size.into()),
            (_, Some((name, start, length))) => {
                relative_to(&name, address.wrapping_sub(start) as i64, size.into(), length)
            }
            (Space::Cluster, None) if self.launch().kernel.maps_shared => match self.launch().cluster_size() {
                1 => "in another block's shared memory, but the launch has no clusters".to_owned(),
                size => format!("outside the shared memory of the {size} blocks of its cluster"),
            },
            (Space::Shared | Space::Cluster, None) => "far outside every shared variable".to_owned(),
            (Space::Local, None) if ALLOCA_SEGMENTS.contains(&address::segment_of(address)) => {
                "of an alloca after its function returned or the stack was restored".to_owned()
            }
            (Space::Local, None) => "far outside the thread's local variables".to_owned(),
            (Space::Param, None) => "far outside the kernel's parameters".to_owned(),
        };
        format!("{size}-byte {} {place}", self.noun(how, pc))
    }

    /// What to call the access that an operation made.
    pub fn noun(&self, how: Use, pc: u32) -> &'static str {
        match self.kernel().ops[pc as usize].action {
            Action::Load(Access { volatile: true, .. }) => "volatile read",
            Action::Store(Access { volatile: true, .. }) => "volatile write",
            Action::Mbarrier(_, MbarrierOp::Init) => "mbarrier initialisation",
            Action::Mbarrier(..) => "mbarrier operation",
            Action::BulkCopy(_) if how.is_strong() => "asynchronous update",
            Action::BulkCopy(_) if how.writes() => "asynchronous write",
            Action::BulkCopy(_) => "asynchronous read",
            Action::CopyAsync { .. } if how.writes() => "asynchronous write",
            Action::CopyAsync { .. } => "asynchronous read",
            Action::Allocation(_) => "free",
            Action::Wgmma(_) => "wgmma read",
            Action::Texture(_) => "texture read",
            _ => how.noun(),
        }
    }

    /// The address, in its space, that a lane of a span touches.
    pub fn address_of(&self, place: Place, span: &Span, lane: usize) -> u64 {
        self.address(place, span.offsets[lane])
    }

    /// The address, in its space, of a byte of a region.
    pub fn address(&self, place: Place, offset: u32) -> u64 {
        let offset = u64::from(offset);
        match place.space {
            Space::Global => self.run.view.pages[place.index].address + offset,
            Space::Local if place.index < ALLOCA_SEGMENTS.start => {
                address::segment_start(place.index) + offset % u64::from(frame_stride(self.kernel(), place.index))
            }
            _ => address::segment_start(place.index) + offset,
        }
    }
}
