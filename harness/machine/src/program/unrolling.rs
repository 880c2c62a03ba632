//! Tells the copies that unrolling makes of one barrier from barriers that differ in the source.
//!
//! Compilers never copy a barrier into the two arms of a branch on which threads may disagree. They do unroll a loop
//! whose number of iterations differs between warps. One warp then waits in the unrolled loop, and another in the loop
//! for the remaining iterations.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    flow::Graph,
    kernel::{Action, Kernel},
};

/// Unrolling by two gives two copies and one for the remainder.
const FEWEST_COPIES: usize = 3;

impl Kernel {
    /// Whether two barrier instructions stand for one barrier in the source.
    #[inline]
    pub(crate) fn is_same_barrier(&self, a: u32, b: u32) -> bool {
        a == b || self.barrier_copies.get_or_init(|| copies(self)).contains(&(a.min(b), a.max(b)))
    }
}

/// The pairs of barriers that may be copies. A macro gives all its barriers one source position, so that is not enough:
/// the position's barriers must also look like an unrolled loop, and one of the pair must follow the other.
fn copies(kernel: &Kernel) -> FxHashSet<(u32, u32)> {
    let mut pairs = FxHashSet::default();
    for function in &kernel.functions {
        let graph = Graph::new(&kernel.ops, function.ops.clone());
        let mut by_position: FxHashMap<Vec<_>, Vec<u32>> = FxHashMap::default();
        for pc in function.ops.clone().filter(|&pc| matches!(kernel.ops[pc as usize].action, Action::Barrier { .. })) {
            let position = kernel.locations_of(pc).map(|at| (&at.line.file, at.line.line, at.column));
            by_position.entry(position.collect()).or_default().push(pc);
        }
        let rank = |block: usize| kernel.steps[graph.blocks[block].start].rank;
        let loops = |&pc: &u32| graph.after(graph.block_of(pc), |_, _| true).contains(&graph.block_of(pc));
        for group in by_position.values().filter(|group| group.len() >= FEWEST_COPIES && group.iter().any(loops)) {
            for &first in group {
                let mut later = graph.after(graph.block_of(first), |from, to| rank(from) < rank(to));
                later.insert(graph.block_of(first));
                let following = group.iter().filter(|&&second| later.contains(&graph.block_of(second)));
                pairs.extend(following.map(|&second| (first.min(second), first.max(second))));
            }
        }
    }
    pairs
}
