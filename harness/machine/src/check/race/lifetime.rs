//! The lifetime of a block's shared memory.
//!
//! Another block may access it only once it knows that the block has started. Before the block exits, one of its threads
//! must know that those accesses have been made, and that other blocks' copies into its shared memory are complete. Its
//! own copies need no wait: hardware was seen to keep the memory until they are over.

use rustc_hash::FxHashMap;

use super::{
    clock::{Clock, Stamp},
    in_flight::BulkFootprint,
    order::{BlockOrder, History},
};
use crate::{
    event::{Context, Report},
    finding::FindingKind,
    lanes::{self, ALL},
    memory::{
        Use,
        address::{self, Place, Space},
    },
};

/// An access by some lanes of a warp to another block's shared memory.
#[derive(Clone, Copy)]
pub(super) struct Visit {
    /// That of lane 0.
    pub stamp: Stamp,
    pub lanes: u32,
    pub how: Use,
    pub address: u64,
    pub size: u32,
}

#[derive(Default)]
pub(super) struct Lifetime {
    has_exited: bool,
    /// The latest of each thread, by its block and warp.
    visits: FxHashMap<(u64, usize), Vec<Visit>>,
}

const TOO_LATE: &str = "can come after that block has exited: end the kernel with a cluster barrier";

impl Visit {
    fn report(self, block: u64, lane: usize, fault: &str, at: &Context, report: &mut Report) {
        let (pc, thread) = (self.stamp.pc(), self.stamp.in_lane(lane).thread());
        report.add_elsewhere(FindingKind::Race, pc, || {
            let access = at.describe_at(pc, self.how, Space::Cluster, self.address, self.size);
            (format!("{access} {fault}"), at.launch().geometry.site(at.kernel(), [pc], block, thread))
        });
    }
}

impl Lifetime {
    #[inline]
    pub fn start(&mut self) {
        self.has_exited = false;
        self.visits.clear();
    }

    /// `is_tracked` tells that an mbarrier tracks the access, so that its footprint stands for it from here on.
    pub fn visit(
        &mut self,
        visit: Visit,
        is_tracked: bool,
        owner: u64,
        visitor: &BlockOrder,
        at: &Context,
        report: &mut Report,
    ) {
        let is_early = |&lane: &usize| !visitor.known_to(at.warp(), 1 << lane).any(|known| known.knows_started(owner));
        if let Some(lane) = lanes::each(visit.lanes).find(is_early) {
            visit.report(
                at.block(),
                lane,
                "can come before that block has started: begin with a cluster barrier",
                at,
                report,
            );
        } else if self.has_exited {
            visit.report(at.block(), lanes::first(visit.lanes), TOO_LATE, at, report);
        } else if !is_tracked {
            let visits = self.visits.entry((at.block(), at.warp())).or_default();
            visits.retain_mut(|earlier| {
                earlier.lanes &= !visit.lanes;
                earlier.lanes != 0
            });
            visits.push(visit);
        }
    }

    /// `footprints` are those of the bulk operations in the block's shared memory, each with its variable.
    pub fn end<'a>(
        &mut self,
        history: &History,
        order: &BlockOrder,
        footprints: impl Iterator<Item = (usize, &'a BulkFootprint)>,
        at: &Context,
        report: &mut Report,
    ) {
        self.has_exited = true;
        let mut copies = footprints.filter(|(_, copy)| history.turns.block_of(copy.issued) != order.block).peekable();
        if self.visits.is_empty() && copies.peek().is_none() {
            return;
        }
        let mut known = Clock::default();
        (0..order.warps.len()).flat_map(|warp| order.known_to(warp, ALL)).for_each(|clock| known.join(clock));
        for (&(block, _), visit) in
            self.visits.iter().flat_map(|(key, visits)| visits.iter().map(move |visit| (key, visit)))
        {
            if let Some(lane) =
                lanes::each(visit.lanes).find(|&lane| !known.knows_executed(block, visit.stamp.in_lane(lane)))
            {
                visit.report(block, lane, TOO_LATE, at, report);
            }
        }
        for (index, &BulkFootprint { issued, how, ref bytes, .. }) in
            copies.filter(|(_, copy)| !known.knows_complete(copy.ticket))
        {
            report.add_elsewhere(FindingKind::Race, issued.pc(), || {
                let (block, first) = (history.turns.block_of(issued), bytes.iter().next().unwrap_or_default());
                let address = address::in_block(
                    at.address(Place { space: Space::Shared, index }, first.start as u32),
                    at.rank() as u64,
                    usize::MAX,
                );
                let access =
                    at.describe_at(issued.pc(), how, Space::Cluster, address, (first.end - first.start) as u32);
                let message =
                    format!("{access} can come after that block has exited: none of its threads waits for the copy");
                (message, at.launch().geometry.site(at.kernel(), [issued.pc()], block, issued.thread()))
            });
        }
    }
}
