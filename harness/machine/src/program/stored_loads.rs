//! Finds the global loads whose value can reach nothing but the data of predicated stores, for `unused_loads`.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{Access, Action, Op, Reg, StoredLoad};
use crate::{isa::Lanes, memory::address::Space};

/// The operations must still have the PTX's own registers, since rows are reused for unrelated values.
pub(super) fn find(ops: &[Op], labels: &[u32]) -> Vec<StoredLoad> {
    // nvcc branches round a store, so its kernels end here.
    if !ops.iter().any(|op| matches!(op.action, Action::Store(_)) && op.guard.is_some()) {
        return Vec::new();
    }
    let mut readers: FxHashMap<Reg, Vec<u32>> = FxHashMap::default();
    for (pc, op) in (0..).zip(ops) {
        op.reads().for_each(|register| readers.entry(register).or_default().push(pc));
    }
    let is_plain = |op: &Op| matches!(op.action, Action::Load(Access { space: Some(Space::Global), strong: None, .. }));
    (0..).zip(ops).filter(|(_, op)| is_plain(op)).filter_map(|(pc, _)| follow(ops, labels, &readers, pc)).collect()
}

fn follow(ops: &[Op], labels: &[u32], readers: &FxHashMap<Reg, Vec<u32>>, pc: u32) -> Option<StoredLoad> {
    let mut load = StoredLoad { pc, stores: Vec::new(), crosses_lanes: false };
    let (mut pending, mut seen) = (ops[pc as usize].dests.to_vec(), FxHashSet::default());
    while let Some(value) = pending.pop() {
        for &reader in readers.get(&value).into_iter().flatten() {
            let op = &ops[reader as usize];
            let affected = match op.action {
                Action::Compute(_) => vec![op],
                Action::Branch(_) => arms(ops, labels, reader)?,
                Action::Store(_) if op.guard?.predicate != value && op.sources[0] != value => {
                    load.stores.push(reader);
                    continue;
                }
                _ => return None,
            };
            for op in affected {
                load.crosses_lanes |= matches!(op.action, Action::Compute(form) if form.lanes != Lanes::Independent);
                pending.extend(op.dests.iter().filter(|&&dest| seen.insert(dest)));
            }
        }
    }
    (!load.stores.is_empty()).then_some(load)
}

/// The operations between a branch and the place where its ways meet, if they only compute, as those of `logf` do.
fn arms<'a>(ops: &'a [Op], labels: &[u32], branch: u32) -> Option<Vec<&'a Op>> {
    let (mut ways, mut arms) = (BTreeSet::from([branch]), Vec::new());
    while arms.is_empty() || ways.len() > 1 {
        let pc = ways.pop_first()?;
        let op = ops.get(pc as usize)?;
        match op.action {
            Action::Compute(_) | Action::Nothing => _ = ways.insert(pc + 1),
            Action::Branch(label) if labels[label as usize] > pc => {
                ways.insert(labels[label as usize]);
                ways.extend(op.guard.map(|_| pc + 1));
            }
            _ => return None,
        }
        arms.push(op);
    }
    Some(arms)
}
