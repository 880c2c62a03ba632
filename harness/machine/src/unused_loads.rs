//! Finds the threads that load a value and do nothing with it, so that the load cannot race.
//!
//! Triton gives every thread a part of each tensor, so one that is smaller than the block is held several times over.
//! All its holders load it and compute on it, but a predicate lets only one store. In a kernel that works in place, the
//! others' loads are not ordered with that store, and do not matter.
//!
//! Only a load whose value can reach nothing but the data of predicated stores is considered. Which threads carry those
//! out is known once the launch has run, so a launch with a race runs again without the other threads' loads.

use rustc_hash::FxHashMap;

use crate::{lanes::ALL, program::StoredLoad};

/// For some operations, a mask of lanes for each warp of a block. It holds for all of a launch's blocks.
#[derive(Default)]
pub(crate) struct ThreadsByOp(FxHashMap<u32, [u32; 32]>);

impl ThreadsByOp {
    pub fn add(&mut self, pc: u32, warp: usize, lanes: u32) {
        self.0.entry(pc).or_default()[warp] |= lanes;
    }

    #[inline(always)]
    pub fn lanes(&self, pc: u32, warp: usize) -> u32 {
        if self.is_empty() { 0 } else { self.0.get(&pc).map_or(0, |warps| warps[warp]) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The threads in which each load is unused. `stored` has those that carried out each predicated store, for each run.
pub(crate) fn find(loads: &[StoredLoad], warps: usize, stored: &[&ThreadsByOp]) -> ThreadsByOp {
    let mut unused = ThreadsByOp::default();
    for load in loads {
        for warp in 0..warps {
            let storing = load.stores.iter().flat_map(|&store| stored.iter().map(move |run| run.lanes(store, warp)));
            let using = storing.fold(0, |all, lanes| all | lanes);
            if using != ALL && (using == 0 || !load.crosses_lanes) {
                unused.add(load.pc, warp, !using);
            }
        }
    }
    unused
}
