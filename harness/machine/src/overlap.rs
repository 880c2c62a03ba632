//! What a kernel may still be doing when a programmatic dependent launch starts behind it.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::memory::{Footprint, Memory, Use};

/// One kernel's accesses that a dependent launch may overtake.
#[derive(Clone, Debug)]
pub(crate) struct Prerequisite {
    /// The kernel's name in the PTX.
    pub name: Arc<str>,
    /// By the buffer's start.
    pub footprints: BTreeMap<u64, Footprint>,
    /// A kernel that never triggers has done all its reads by the time that its dependent starts.
    pub only_writes: bool,
}

/// The accesses of earlier kernels that are complete only after a launch's `griddepcontrol.wait`.
#[derive(Clone, Debug, Default)]
pub struct InFlight(pub(crate) Vec<Prerequisite>);

/// What a run of blocks has done that the next launch may overtake.
#[derive(Debug, Default)]
pub(crate) struct Overlap {
    /// In no order. They are kept only for a kernel that has `griddepcontrol.launch_dependents`.
    pub accesses: Vec<(Use, Range<u64>)>,
    /// More of them, by the block's slot: the writes that a fence before the trigger would still complete.
    pub unfenced: Vec<Vec<(Use, Range<u64>)>>,
    /// Whether some thread waited for this launch's own prerequisites before it let the next launch start.
    pub waited_first: bool,
}

impl InFlight {
    /// What is in flight behind a launch that had `self` in flight before it. `footprints` is all that the launch
    /// used, and is `None` if the kernel has a trigger, so that `overlaps` tells which part counts.
    pub(crate) fn then(
        &self,
        name: Arc<str>,
        memory: &Memory,
        overlaps: Vec<Overlap>,
        footprints: Option<&BTreeMap<u64, Footprint>>,
    ) -> InFlight {
        let mut all = if overlaps.iter().any(|overlap| overlap.waited_first) { Vec::new() } else { self.0.clone() };
        let only_writes = footprints.is_some();
        let footprints = footprints.cloned().unwrap_or_else(|| by_buffer(memory, overlaps));
        // One entry for each kernel keeps a long chain of launches small.
        match all.iter_mut().find(|earlier| earlier.name == name && earlier.only_writes == only_writes) {
            Some(same) => footprints.iter().for_each(|(&at, used)| same.footprints.entry(at).or_default().add(used)),
            None => all.push(Prerequisite { name, footprints, only_writes }),
        }
        InFlight(all)
    }
}

fn by_buffer(memory: &Memory, overlaps: Vec<Overlap>) -> BTreeMap<u64, Footprint> {
    let lists = overlaps.into_iter().flat_map(|overlap| overlap.unfenced.into_iter().chain([overlap.accesses]));
    let located = |(how, range): (Use, Range<u64>)| Some((memory.containing(range.start)?.extent().start, how, range));
    let mut accesses: Vec<_> = lists.flatten().filter_map(located).collect();
    accesses.sort_unstable_by_key(|(start, how, range)| (*start, *how as u8, range.start));
    let mut footprints = BTreeMap::<u64, Footprint>::new();
    for alike in accesses.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let ranges = alike.iter().map(|access| access.2.clone()).collect();
        footprints.entry(alike[0].0).or_default().add(&Footprint::of(alike[0].1, ranges));
    }
    footprints
}
