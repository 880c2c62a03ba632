//! A warp: its registers, and the paths that its lanes are on.

use smallvec::SmallVec;

use super::allocas::Allocas;
use crate::{
    lanes::{self, ALL, Row, Span},
    launch::{Launch, unflatten},
    memory::{
        Region, Use,
        address::{self, Place},
    },
    program::{ClusterRegister, Constant, Kernel, Reg, extended},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    Nothing,
    /// It gave way to the warp's other paths, which it may be waiting for.
    Turn,
    /// For the other members of a collective operation.
    Members,
    Barrier,
    /// For the other threads of its warpgroup.
    Warpgroup,
    /// For something that other warps do. The lanes try their operation again when the block is woken.
    OtherWarps,
}

/// Lanes that are at the same operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    pub pc: u32,
    pub lanes: u32,
    pub wait: Wait,
}

/// A call that a lane is in.
#[derive(Clone, PartialEq)]
pub(crate) struct Frame {
    /// The operation that made the call.
    pub call: u32,
    pub function: usize,
    /// If the function was already active, the registers of that activation.
    pub saved: Vec<u64>,
}

/// An access of an asynchronous operation that its threads have not waited for. Memory has been changed already.
pub(crate) struct PendingAccess {
    pub pc: u32,
    pub place: Place,
    pub span: Span,
    pub how: Use,
    /// How many groups each lane has committed since.
    pub age: [u32; 32],
}

/// All that decides what a warp does next, apart from memory.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct WarpState {
    /// All but the one that is running.
    pub paths: SmallVec<[Path; 4]>,
    /// The lanes that have not exited.
    pub live: u32,
    /// Whether a barrier has counted its arrival.
    pub arrived: bool,
    /// The lanes that have arrived at the cluster's barrier in its present phase, and those that have yet to wait.
    pub cluster_arrived: u32,
    pub cluster_unawaited: u32,
    /// The registers that each thread has, where `setmaxnreg` can change that.
    pub registers: u32,
    /// For each lane, once any has made a call.
    pub calls: Vec<Vec<Frame>>,
    pub rows: Vec<Row>,
}

pub(crate) struct Warp<'a> {
    pub index: usize,
    pub state: WarpState,
    /// The mask that each lane waiting for members gave.
    pub members: Row,
    /// Local memory by call depth, each with the frames of all lanes side by side.
    pub frames: Vec<Region<'a>>,
    pub allocas: Allocas<'a>,
    pub pending: Vec<PendingAccess>,
    /// Whether it has made a strong read in this slice.
    pub polled: bool,
    /// Its last wait on an mbarrier in this slice, if that failed.
    pub failed_wait: Option<FailedWait>,
}

#[derive(Clone, Copy)]
pub(crate) struct FailedWait {
    pub pc: u32,
    pub lane: usize,
    pub address: u64,
    /// What the mbarrier held.
    pub word: u64,
}

impl Warp<'_> {
    pub fn new(launch: &Launch, index: usize) -> Self {
        let kernel = &launch.kernel;
        let mut rows = vec![Row::default(); kernel.rows as usize];
        for &(row, constant) in &kernel.constants {
            rows[row as usize] = value_of(constant, launch, index);
        }
        for step in kernel.invariants.iter().map(|&pc| &kernel.steps[pc as usize]) {
            // SAFETY: these are the rows of a warp of the step's kernel.
            unsafe { step.run(step.direct.expect("an invariant is direct"), rows.as_mut_ptr(), ALL) };
        }
        let state = WarpState { rows, ..WarpState::default() };
        let frames = vec![Region::unwritten(32 * frame_stride(kernel, 0) as usize)];
        Warp {
            index,
            state,
            members: Row::default(),
            frames,
            allocas: Allocas::default(),
            pending: Vec::new(),
            polled: false,
            failed_wait: None,
        }
    }

    /// Readies it for a new block, given the constants that differ from block to block.
    pub fn start(&mut self, launch: &Launch, constants: &[(Reg, u64)]) {
        let state = &mut self.state;
        state.live = ALL >> 32_u32.saturating_sub(launch.geometry.threads() - 32 * self.index as u32);
        (state.arrived, state.cluster_arrived, state.cluster_unawaited) = (false, 0, 0);
        state.registers = launch.kernel.adjustable_registers.unwrap_or(0);
        state.calls.clear();
        state.paths.clear();
        state.paths.push(Path { pc: 0, lanes: state.live, wait: Wait::Nothing });
        constants.iter().for_each(|&(row, value)| lanes::fill(&mut state.rows[row as usize], value));
        launch.kernel.undefined.iter().for_each(|&row| lanes::fill(&mut state.rows[row as usize], 0));
        self.frames[0].reset();
        self.allocas.clear();
        self.pending.clear();
    }

    #[inline]
    pub fn row(&self, row: Reg) -> &Row {
        &self.state.rows[row as usize]
    }

    #[inline]
    pub fn row_mut(&mut self, row: Reg) -> &mut Row {
        &mut self.state.rows[row as usize]
    }

    /// Sets lanes aside at an operation, with any that are there already.
    #[inline]
    pub fn park(&mut self, pc: u32, lanes: u32, wait: Wait) {
        match self.state.paths.iter_mut().find(|path| path.pc == pc && path.wait == wait) {
            _ if lanes == 0 => {}
            Some(path) => path.lanes |= lanes,
            None => self.state.paths.push(Path { pc, lanes, wait }),
        }
    }

    /// Takes some lanes out of their paths, and returns the parts.
    pub fn unpark(&mut self, lanes: u32) -> SmallVec<[Path; 4]> {
        let parts = self.state.paths.iter().map(|path| Path { lanes: path.lanes & lanes, ..*path });
        let parts = parts.filter(|part| part.lanes != 0).collect();
        self.state.paths.retain(|path| {
            path.lanes &= !lanes;
            path.lanes != 0
        });
        parts
    }

    #[inline]
    pub fn lanes_waiting_for(&self, wait: Wait) -> u32 {
        self.state.paths.iter().filter(|path| path.wait == wait).fold(0, |lanes, path| lanes | path.lanes)
    }

    pub fn wake(&mut self) {
        let waiting = self.state.paths.iter_mut().filter(|path| path.wait == Wait::OtherWarps);
        waiting.for_each(|path| path.wait = Wait::Nothing);
    }

    pub fn can_run(&self) -> bool {
        self.state.paths.iter().any(|path| matches!(path.wait, Wait::Nothing | Wait::Turn))
    }

    /// Takes the ready path of least rank, and gives the rank at which it will have caught up with another.
    #[inline]
    pub fn next_path(&mut self, kernel: &Kernel) -> Option<(Path, u32)> {
        if let [Path { wait: Wait::Nothing, .. }] = self.state.paths[..] {
            return self.state.paths.pop().map(|path| (path, u32::MAX));
        }
        if self.lanes_waiting_for(Wait::Nothing) == 0 {
            self.state
                .paths
                .iter_mut()
                .filter(|path| path.wait == Wait::Turn)
                .for_each(|path| path.wait = Wait::Nothing);
        }
        let least = |paths: &[Path]| {
            let ready = paths.iter().enumerate().filter(|(_, path)| path.wait == Wait::Nothing);
            ready.map(|(index, path)| (kernel.steps[path.pc as usize].rank, index)).min()
        };
        let path = self.state.paths.remove(least(&self.state.paths)?.1);
        Some((path, least(&self.state.paths).map_or(u32::MAX, |(rank, _)| rank)))
    }

    /// How many calls a lane is in.
    #[inline]
    pub fn depth(&self, lane: usize) -> usize {
        self.state.calls.get(lane).map_or(0, Vec::len)
    }

    /// An operation, and the calls by which a lane came to it.
    pub fn stack(&self, pc: u32, lane: usize) -> impl Iterator<Item = u32> {
        let frames = self.state.calls.get(lane).into_iter().flatten().rev();
        std::iter::once(pc).chain(frames.map(|frame| frame.call))
    }
}

/// The bytes of a lane's frame at a call depth. Lanes at one depth may be in different functions.
pub(crate) fn frame_bytes(kernel: &Kernel, depth: usize) -> u32 {
    let functions = if depth == 0 { &kernel.functions[..1] } else { &kernel.functions[1..] };
    functions.iter().map(|function| function.frame_bytes).max().unwrap_or(0)
}

pub(crate) fn frame_stride(kernel: &Kernel, depth: usize) -> u32 {
    frame_bytes(kernel, depth).next_multiple_of(32)
}

fn value_of(constant: Constant, launch: &Launch, warp: usize) -> Row {
    let geometry = launch.geometry;
    let by_lane = |value: &dyn Fn(u32) -> u32| Row(std::array::from_fn(|lane| value(lane as u32).into()));
    let uniform = match constant {
        Constant::Thread(axis) => {
            let below: u32 = geometry.block[..axis].iter().product();
            return by_lane(&|lane| (32 * warp as u32 + lane) / below % geometry.block[axis]);
        }
        Constant::Lane => return by_lane(&|lane| lane),
        Constant::LaneMask(which) => {
            let parts = |lane: u32| [(1 << lane) - 1, 1 << lane, ALL << lane << 1].into_iter().zip(which);
            return by_lane(&|lane| parts(lane).filter(|part| part.1).map(|part| part.0).sum());
        }
        Constant::Value(value) => value,
        Constant::SharedAddress(segment) => {
            address::segment_start(segment) + u64::from(launch.kernel.shared[segment].padding)
        }
        Constant::Param { index, offset, width, extend } => {
            extended(Region::written(launch.params[index][..].into()).get(offset, width), width, extend)
        }
        Constant::BlockDim(axis) => geometry.block[axis].into(),
        Constant::GridDim(axis) => geometry.grid[axis].into(),
        Constant::Warp => warp as u64,
        Constant::Multiprocessors => launch.limits.multiprocessors.into(),
        Constant::DynamicShared => launch.dynamic_shared.into(),
        Constant::TotalShared => (launch.dynamic_shared + launch.kernel.static_shared).into(),
        Constant::GridWorkspace(shift) => (launch.workspace >> shift) as u32 as u64,
        Constant::Block(_) | Constant::Multiprocessor | Constant::Cluster(_) => 0,
    };
    Row([uniform; 32])
}

/// The constants that differ from block to block.
pub(crate) fn block_constants(launch: &Launch, number: u64, cluster: u64, rank: usize) -> SmallVec<[(Reg, u64); 4]> {
    let value = |constant| match constant {
        Constant::Block(axis) => Some(unflatten(number, launch.geometry.grid)[axis].into()),
        Constant::Multiprocessor => Some(number % u64::from(launch.limits.multiprocessors)),
        Constant::Cluster(register) => Some(match register {
            ClusterRegister::Id(axis) => unflatten(cluster, launch.cluster_grid())[axis].into(),
            ClusterRegister::GridDim(axis) => launch.cluster_grid()[axis].into(),
            ClusterRegister::Block(axis) => unflatten(rank as u64, launch.cluster_dims())[axis].into(),
            ClusterRegister::Dim(axis) => launch.cluster_dims()[axis].into(),
            ClusterRegister::Rank => rank as u64,
            ClusterRegister::Size => launch.cluster_size() as u64,
            ClusterRegister::IsExplicit => launch.cluster.is_some().into(),
        }),
        _ => None,
    };
    launch.kernel.constants.iter().map_while(|&(row, constant)| Some((row, value(constant)?))).collect()
}
