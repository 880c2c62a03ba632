//! Finds the operations that give a warp the same result in every block, so that it computes them only once.
//!
//! Those are most of a kernel's index arithmetic, and the copies of its parameters.

use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{Action, Constant, Op, Reg};
use crate::isa::Lanes;

/// The indices in `ops` of a function's invariants, each after those that it needs. Each is the only writer of its
/// register, and comes before every read of it, so the register can hold the result from the start.
pub(super) fn find(ops: &[Op], constants: &FxHashMap<Constant, Reg>, undefined: &FxHashSet<Reg>) -> Vec<u32> {
    // A `shfl` without `.sync` can read a lane that has skipped an operation, and must not find the result there.
    if ops.iter().any(|op| matches!(op.action, Action::Compute(form) if form.lanes == Lanes::Converged)) {
        return Vec::new();
    }
    let mut writers: FxHashMap<Reg, u32> = FxHashMap::default();
    ops.iter().flat_map(|op| &op.dests).for_each(|&dest| *writers.entry(dest).or_default() += 1);
    let fixed = constants.iter().filter(|(constant, _)| !constant.differs_by_block());
    let mut known: FxHashSet<Reg> = fixed.map(|(_, &register)| register).collect();
    let mut is_invariant = |op: &Op| match op.dests[..] {
        [dest] if op.direct().is_some() && writers[&dest] == 1 && !undefined.contains(&dest) => {
            op.sources.iter().all(|source| known.contains(source)) && known.insert(dest)
        }
        _ => false,
    };
    (0..).zip(ops).filter(|(_, op)| is_invariant(op)).map(|(pc, _)| pc).collect()
}
