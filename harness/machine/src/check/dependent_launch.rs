//! Finds a programmatic dependent launch that does not wait for the kernel before it.
//!
//! **Rule.** Until it has passed `griddepcontrol.wait`, a thread of such a launch may not use memory that the earlier
//! kernel writes, or write memory that the earlier kernel still reads after `griddepcontrol.launch_dependents`. A write
//! that is followed by a fence and then by that trigger is complete. If the earlier kernel triggers before it has
//! waited itself, the rule also holds for the kernel before that one.
//!
//! **Source.** The CUDA programming guide, "Programmatic Dependent Launch and Synchronization"; the PTX manual,
//! `griddepcontrol`; the runtime's manual, `cudaTriggerProgrammaticLaunchCompletion`.
//!
//! **What it can miss.** A thread counts as having waited once it meets one that has at a barrier or a warp operation,
//! or makes an atomic or volatile read of global memory, which may be the program's own way to wait. In a kernel with
//! any such reads, one thread's wait counts for its block. One thread's fence counts for its block too.

use std::ops::Range;

use crate::{
    event::{BulkAccess, Context, Event, MemoryEvent, Observed, Observer, Purpose, Report},
    finding::FindingKind,
    lanes,
    launch::Launch,
    memory::{Footprint, Use, address::Space},
    program::{Scope, plain_name},
};

/// Masks of lanes, by warp.
#[derive(Clone, Default)]
struct BlockProgress {
    waited: [u32; 32],
    triggered: [u32; 32],
}

pub(super) struct DependentLaunches {
    /// Whether the kernel has a trigger. If not, all its writes are in flight, and they need no record here.
    triggers: bool,
    /// By slot.
    blocks: Vec<BlockProgress>,
}

impl Observer for DependentLaunches {
    fn new(launch: &Launch, purpose: Purpose) -> Option<Self> {
        let has_work = launch.settings.checks && purpose == Purpose::Launch;
        let triggers = has_work && launch.kernel.triggers_dependents();
        (triggers || has_work && !launch.prerequisites.0.is_empty()).then(|| Self { triggers, blocks: Vec::new() })
    }

    fn fork(&self) -> Self {
        DependentLaunches { triggers: self.triggers, blocks: Vec::new() }
    }

    #[inline(always)]
    fn observe(&mut self, event: &Event, at: &Context, report: &mut Report) -> Observed {
        self.follow(event, at, report);
        Ok(())
    }
}

impl DependentLaunches {
    #[cold]
    fn follow(&mut self, event: &Event, at: &Context, report: &mut Report) {
        let (slot, warp, overlap) = (at.slot(), at.warp(), &mut report.overlap);
        if self.blocks.len() <= slot {
            self.blocks.resize(slot + 1, BlockProgress::default());
            overlap.unfenced.resize(slot + 1, Vec::new());
        }
        let block = &mut self.blocks[slot];
        let release_scope = match *event {
            Event::Fence { fence, .. } => fence.order.releases.then_some(fence.scope),
            Event::Memory(MemoryEvent { access, .. }) => access.strong.filter(|_| access.order.releases),
            _ => None,
        };
        if release_scope == Some(Scope::Device) && block.triggered[warp] != at.live_lanes() {
            overlap.unfenced[slot].clear();
        }
        match *event {
            Event::BlockStarts { .. } => {
                *block = BlockProgress::default();
                overlap.accesses.append(&mut overlap.unfenced[slot]);
            }
            Event::TriggersDependents { lanes } => block.triggered[warp] |= lanes,
            Event::AwaitsPrerequisites { lanes } => {
                overlap.waited_first |= lanes & !block.triggered[warp] != 0;
                block.waited[warp] |= lanes;
                if at.kernel().polls {
                    block.waited = [lanes::ALL; 32];
                }
            }
            Event::BarrierOpens { waiting, .. } if block.waited != [0; 32] => {
                lanes::each(waiting).for_each(|warp| block.waited[warp] = lanes::ALL);
            }
            Event::LanesMeet { lanes, .. } if block.waited[warp] & lanes != 0 => block.waited[warp] |= lanes,
            Event::Memory(event) if event.place.space == Space::Global && !event.is_speculative() => {
                if event.how == Use::StrongRead || event.also_reads() {
                    block.waited[warp] |= event.span.lanes;
                }
                for lane in lanes::each(event.span.lanes) {
                    let start = at.address_of(event.place, event.span, lane);
                    let bytes = start..start + u64::from(event.span.size);
                    self.access(
                        &Touch { pc: event.pc, lane, how: event.how, page: event.place.index, bytes },
                        at,
                        report,
                    );
                }
            }
            Event::Bulk(&BulkAccess { place, bytes, how, lanes, .. }) if place.space == Space::Global => {
                let (start, lane) = (at.address(place, 0), lanes::first(lanes));
                for bytes in bytes.iter().map(|offsets| start + offsets.start..start + offsets.end) {
                    self.access(&Touch { pc: at.pc(), lane, how, page: place.index, bytes }, at, report);
                }
            }
            _ => {}
        }
    }

    fn access(&self, touch: &Touch, at: &Context, report: &mut Report) {
        let block = &self.blocks[at.slot()];
        if block.waited[at.warp()] >> touch.lane & 1 == 0 {
            check(touch, at, report);
        }
        if self.triggers {
            record(touch, block.triggered[at.warp()] >> touch.lane & 1 == 1, at, report);
        }
    }
}

/// One lane's access to consecutive bytes in a page of global memory.
struct Touch {
    pc: u32,
    lane: usize,
    how: Use,
    page: usize,
    bytes: Range<u64>,
}

/// Compares the access of a lane that has not waited with all that is in flight.
fn check(&Touch { pc, lane, how, page, ref bytes }: &Touch, at: &Context, report: &mut Report) {
    let start = at.view().buffers[at.view().pages[page].buffer].extent().start;
    for earlier in &at.launch().prerequisites.0 {
        let Some(theirs) = earlier.footprints.get(&start) else { continue };
        let ours = Footprint::of(how, bytes.clone().into());
        let counts = |&(now, before, _): &(Use, Use, u64)| {
            (before.writes() || !earlier.only_writes) && !(now.is_strong() && before.is_strong())
        };
        if let Some((_, before, _)) = ours.conflicts(theirs).find(counts) {
            report.add(FindingKind::Race, at, pc, lane, || {
                let access = at.describe(how, Space::Global, bytes.start, (bytes.end - bytes.start) as u32);
                let (name, verb) = (plain_name(&earlier.name), if before.writes() { "writing" } else { "reading" });
                let wait = "cudaGridDependencySynchronize";
                format!("{access} in a dependent launch comes before any {wait}, so `{name}` may still be {verb} it")
            });
        }
    }
}

/// Notes an access if the next launch may overtake it.
fn record(Touch { how, bytes, .. }: &Touch, has_triggered: bool, at: &Context, report: &mut Report) {
    let list = match has_triggered {
        true => &mut report.overlap.accesses,
        false if how.writes() => &mut report.overlap.unfenced[at.slot()],
        false => return,
    };
    match list.last_mut() {
        Some((before, last)) if before == how && (last.start..=last.end).contains(&bytes.start) => {
            last.end = last.end.max(bytes.end);
        }
        _ => list.push((*how, bytes.clone())),
    }
}
