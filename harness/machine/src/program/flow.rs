//! Makes a lowered kernel ready to run: ranks its operations, and packs its registers into rows.

use std::{collections::BTreeSet, ops::Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{Access, Action, AtomicKind, Constant, Kernel, MbarrierOp, Op, Reg, SCRATCH_ROWS, Scope, Step};
use crate::memory::address::Space;

pub(super) fn finish(kernel: &mut Kernel, labels: &[u32], constants: FxHashMap<Constant, Reg>, registers: Reg) {
    for op in &mut kernel.ops {
        match &mut op.action {
            Action::Branch(target) => *target = labels[*target as usize],
            Action::Switch(targets) => targets.iter_mut().for_each(|target| *target = labels[*target as usize]),
            _ => {}
        }
    }
    find_polls(kernel);
    super::backoff::mark_waits(&mut kernel.ops, &constants);
    kernel.can_defer_atomics = kernel.ops.iter().all(allows_deferral);

    let mut rows = Rows { assigned: vec![None; registers as usize], count: SCRATCH_ROWS };
    kernel.constants = constants.iter().map(|(&constant, &register)| (rows.of(register), constant)).collect();
    kernel.constants.sort_by_key(|(_, constant)| !constant.differs_by_block());
    let mut ranks = vec![0; kernel.ops.len()];
    let mut next_rank = 0..;
    // Functions were reached after their callers, and must run before them.
    for function in kernel.functions.iter_mut().rev() {
        let graph = Graph::new(&kernel.ops, function.ops.clone());
        for pc in graph.order().into_iter().flat_map(|block| graph.blocks[block].clone()) {
            ranks[pc] = next_rank.next().unwrap_or_default();
        }
        let first = rows.count;
        function.frame = rows.of(function.frame);
        let undefined = rows.assign_live_across_blocks(&kernel.ops, &graph);
        kernel.undefined.extend(undefined.iter().map(|&register| rows.of(register)));
        let (start, end) = (function.ops.start, function.ops.end);
        for position in super::invariants::find(&kernel.ops[start as usize..end as usize], &constants, &undefined) {
            // An invariant needs a row of its own, so that `pack_block` does not use it again.
            rows.of(kernel.ops[(start + position) as usize].dests[0]);
            kernel.invariants.push(start + position);
        }
        let mut free = Vec::new();
        graph.blocks.iter().for_each(|block| rows.pack_block(&mut kernel.ops[block.clone()], &mut free));
        function.registers = first..rows.count;
    }
    kernel.rows = rows.count;
    kernel.steps = kernel.ops.iter().zip(ranks).map(|(op, rank)| step(op, rank)).collect();
    kernel.invariants.iter().for_each(|&pc| kernel.steps[pc as usize].is_invariant = true);
}

fn step(op: &Op, rank: u32) -> Step {
    let mut rows = op.dests.iter().chain(&op.sources).copied();
    Step { direct: op.direct(), rows: std::array::from_fn(|_| rows.next().unwrap_or(0)), rank, is_invariant: false }
}

/// An atomic whose result nobody looks at learns nothing. Any other strong read may be waiting for something.
fn find_polls(kernel: &mut Kernel) {
    let used: FxHashSet<Reg> = kernel.ops.iter().flat_map(Op::reads).collect();
    for op in &mut kernel.ops {
        match op.action {
            Action::Atomic(..) if !op.dests.iter().any(|dest| used.contains(dest)) => op.dests.clear(),
            Action::Atomic(..) | Action::Load(Access { strong: Some(_), .. }) => kernel.polls = true,
            Action::Mbarrier(_, MbarrierOp::Wait { .. }) => kernel.polls = true,
            _ => {}
        }
    }
}

/// Whether an operation neither observes a strong write to global memory, nor makes one that could not be deferred.
///
/// Only `atom` and `red` with one operand can be. Bulk reductions and surface atomics have code of their own.
fn allows_deferral(op: &Op) -> bool {
    match &op.action {
        Action::Load(access) | Action::Store(access) | Action::Atomic(access, _)
            if access.space == Some(Space::Shared) =>
        {
            true
        }
        Action::Load(access) | Action::Store(access) => access.strong.is_none(),
        Action::Atomic(access, atomic) => {
            op.dests.is_empty() && access.strong == Some(Scope::Device) && atomic.kind != AtomicKind::CompareAndSwap
        }
        Action::BulkCopy(_) | Action::Texture(_) => false,
        _ => true,
    }
}

/// A function's basic blocks. The first is its entry.
pub(super) struct Graph {
    pub blocks: Vec<Range<usize>>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
}

impl Graph {
    pub fn new(ops: &[Op], range: Range<u32>) -> Graph {
        // Where an operation may jump to, and whether it may also go on.
        let exits = |pc: u32| match &ops[pc as usize].action {
            Action::Branch(target) => Some(std::slice::from_ref(target)),
            Action::Switch(targets) => Some(&targets[..]),
            Action::Return | Action::Exit | Action::Trap => Some(&[][..]),
            _ => None,
        };
        let mut starts = BTreeSet::from([range.start, range.end]);
        starts.extend(range.clone().filter_map(|pc| Some(exits(pc)?.iter().copied().chain([pc + 1]))).flatten());
        let starts: Vec<u32> = starts.into_iter().collect();
        let blocks: Vec<_> = starts.windows(2).map(|pair| pair[0] as usize..pair[1] as usize).collect();
        let (mut successors, mut predecessors) = (vec![Vec::new(); blocks.len()], vec![Vec::new(); blocks.len()]);
        for (index, block) in blocks.iter().enumerate() {
            let last = block.end as u32 - 1;
            let next = (exits(last).is_none() || ops[last as usize].guard.is_some()).then_some(last + 1);
            for target in exits(last).unwrap_or_default().iter().copied().chain(next) {
                let target = starts.partition_point(|&start| start < target);
                successors[index].push(target);
                predecessors[target].push(index);
            }
        }
        Graph { blocks, successors, predecessors }
    }

    pub fn block_of(&self, pc: u32) -> usize {
        self.blocks.partition_point(|block| block.end <= pc as usize)
    }

    /// The blocks that can come after `start`, by edges that are `allowed`.
    pub fn after(&self, start: usize, allowed: impl Fn(usize, usize) -> bool) -> FxHashSet<usize> {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![start]);
        while let Some(block) = pending.pop() {
            pending.extend(self.successors[block].iter().filter(|&&next| allowed(block, next) && seen.insert(next)));
        }
        seen
    }

    /// The blocks in reverse post-order, with each loop kept together so that it comes before all that follows it.
    fn order(&self) -> Vec<usize> {
        let count = self.blocks.len();
        let (mut position, mut unplaced) = (vec![usize::MAX; count], count);
        let (mut seen, mut stack) = (vec![false; count], vec![(0, 0)]);
        seen[0] = true;
        while let Some((block, child)) = stack.pop() {
            if let Some(&next) = self.successors[block].get(child) {
                stack.push((block, child + 1));
                if !std::mem::replace(&mut seen[next], true) {
                    stack.push((next, 0));
                }
            } else {
                unplaced -= 1;
                position[block] = unplaced;
            }
        }
        let mut order: Vec<usize> = (0..count).collect();
        order.sort_by_key(|&block| position[block]);

        // A block sorts by the positions of the loops around it, outermost first, and then by its own.
        let mut keys = vec![Vec::new(); count];
        for &header in order.iter().filter(|&&block| seen[block]) {
            let inside = |block: &&usize| seen[**block] && position[**block] >= position[header];
            let mut body: Vec<usize> = self.predecessors[header].iter().filter(inside).copied().collect();
            keys[header].push(position[header]);
            while let Some(block) = body.pop() {
                if keys[block].last() != Some(&position[header]) {
                    keys[block].push(position[header]);
                    body.extend(self.predecessors[block].iter().filter(inside));
                }
            }
        }
        order.sort_by_key(|&block| (!seen[block], &keys[block]));
        order
    }

    /// Whether some way from the entry reaches one of `readers` without passing one of `writers`.
    fn reaches(&self, readers: &[usize], writers: &[usize]) -> bool {
        let mut seen: FxHashSet<usize> = writers.iter().copied().collect();
        let mut pending = readers.to_vec();
        while let Some(block) = pending.pop() {
            if block == 0 {
                return true;
            }
            pending.extend(self.predecessors[block].iter().filter(|&&earlier| seen.insert(earlier)));
        }
        false
    }
}

struct Rows {
    assigned: Vec<Option<Reg>>,
    count: Reg,
}

/// The blocks that read a register before they write it, and those that certainly write it.
#[derive(Default)]
struct Usage {
    readers: Vec<usize>,
    writers: Vec<usize>,
}

impl Rows {
    fn of(&mut self, register: Reg) -> Reg {
        *self.assigned[register as usize].get_or_insert_with(|| {
            self.count += 1;
            self.count - 1
        })
    }

    /// Gives a row of its own to each register of a function that outlives a basic block. Returns those that may be
    /// read before they are written.
    fn assign_live_across_blocks(&mut self, ops: &[Op], graph: &Graph) -> FxHashSet<Reg> {
        let mut usage: FxHashMap<Reg, Usage> = FxHashMap::default();
        for (index, block) in graph.blocks.iter().enumerate() {
            for op in &ops[block.clone()] {
                let kept = op.dests.iter().copied().filter(|_| op.guard.is_some());
                for register in op.reads().chain(kept).filter(|&register| self.assigned[register as usize].is_none()) {
                    let usage = usage.entry(register).or_default();
                    if usage.writers.last() != Some(&index) && usage.readers.last() != Some(&index) {
                        usage.readers.push(index);
                    }
                }
                for &register in op.dests.iter().filter(|_| op.guard.is_none()) {
                    usage.entry(register).or_default().writers.push(index);
                }
            }
        }
        let mut undefined = FxHashSet::default();
        for (&register, usage) in usage.iter().filter(|(_, usage)| !usage.readers.is_empty()) {
            self.of(register);
            undefined.extend(graph.reaches(&usage.readers, &usage.writers).then_some(register));
        }
        undefined
    }

    /// Rewrites a block's registers as rows.
    ///
    /// Most values die in the block that made them. These share rows, which keeps a warp's registers in the cache.
    fn pack_block(&mut self, ops: &mut [Op], free: &mut Vec<Reg>) {
        let mentions = |op: &Op| op.reads().chain(op.dests.iter().copied()).collect::<Vec<_>>();
        let indexed = ops.iter().enumerate();
        let last: FxHashMap<Reg, usize> =
            indexed.flat_map(|(at, op)| mentions(op).into_iter().map(move |r| (r, at))).collect();
        let mut borrowed: FxHashMap<Reg, Reg> = FxHashMap::default();
        for (at, op) in ops.iter_mut().enumerate() {
            let dying: Vec<Reg> = mentions(op).into_iter().filter(|register| last[register] == at).collect();
            let guard = op.guard.iter_mut().map(|guard| &mut guard.predicate);
            for register in op.sources.iter_mut().chain(guard).chain(&mut op.dests) {
                *register = self.assigned[*register as usize].unwrap_or_else(|| {
                    *borrowed.entry(*register).or_insert_with(|| {
                        free.pop().unwrap_or_else(|| {
                            self.count += 1;
                            self.count - 1
                        })
                    })
                });
            }
            free.extend(dying.iter().filter_map(|register| borrowed.remove(register)));
        }
    }
}
