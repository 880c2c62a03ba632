//! Lowers PTX to the operations that the executor runs.
//!
//! `lower` walks an entry and the functions that it can reach. It offers each instruction to the families, such as
//! `transfer`, `mbarrier` and `control`, each of which lists its own opcodes, and looks any other up in the table of `isa`.

mod alignment;
mod allocation;
mod async_copy;
mod backoff;
mod bulk_copy;
mod call;
mod cluster;
mod control;
mod fence;
mod flow;
mod idioms;
mod invariants;
mod kernel;
mod lower;
mod mbarrier;
mod module;
mod operands;
mod shared;
mod stored_loads;
mod symbols;
mod tensor_map;
mod texture;
mod transfer;
mod unrolling;
mod vectors;
mod warpgroup;
mod wgmma_registers;

pub(crate) use kernel::{
    Access, Action, Allocation, Atomic, AtomicKind, BarrierKind, BulkCopy, BulkOperand, Call, Callee, ClusterRegister,
    Constant, Fence, Group, MarkedRegisters, MbarrierOp, Meeting, MemoryOrder, Op, ProxyFence, Reg, Route,
    SCRATCH_ROWS, Scope, StoredLoad, TextureOp, WARPGROUP, extended,
};
pub use kernel::{ClusterBounds, Kernel, Param};
pub use module::{Module, plain_name};
pub(crate) use wgmma_registers::WgmmaOperands;
