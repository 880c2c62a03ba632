//! Finds the global loads whose value can reach nothing but the data of predicated stores, for `unused_loads`.

use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{Access, Action, Op, Reg, StoredLoad};
use crate::{isa::Lanes, memory::address::Space};

/// The operations must still have the PTX's own registers, since rows are reused for unrelated values.
pub(super) fn find(ops: &[Op]) -> Vec<StoredLoad> {
    // nvcc branches round a store, so its kernels end here.
    if !ops.iter().any(|op| matches!(op.action, Action::Store(_)) && op.guard.is_some()) {
        return Vec::new();
    }
    let mut readers: FxHashMap<Reg, Vec<u32>> = FxHashMap::default();
    for (pc, op) in (0..).zip(ops) {
        op.reads().for_each(|register| readers.entry(register).or_default().push(pc));
    }
    let is_plain = |op: &Op| matches!(op.action, Action::Load(Access { space: Some(Space::Global), strong: None, .. }));
    (0..).zip(ops).filter(|(_, op)| is_plain(op)).filter_map(|(pc, _)| follow(ops, &readers, pc)).collect()
}

fn follow(ops: &[Op], readers: &FxHashMap<Reg, Vec<u32>>, pc: u32) -> Option<StoredLoad> {
    let mut load = StoredLoad { pc, stores: Vec::new(), crosses_lanes: false };
    let (mut pending, mut seen) = (ops[pc as usize].dests.to_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        for &reader in readers.get(&value).into_iter().flatten() {
            let op = &ops[reader as usize];
            match op.action {
                Action::Compute(form) => {
                    load.crosses_lanes |= form.lanes != Lanes::Independent;
                    pending.extend(op.dests.iter().filter(|&&dest| seen.insert(dest)));
                }
                Action::Store(_) if op.guard?.predicate != value && op.sources[0] != value => load.stores.push(reader),
                _ => return None,
            }
        }
    }
    (!load.stores.is_empty()).then_some(load)
}
