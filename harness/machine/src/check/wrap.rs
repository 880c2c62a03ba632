//! Finds offsets that wrap at 2^32. An unsigned one lands inside its buffer, so nothing faults.
//!
//! **Rule.** If an instruction's addresses advance evenly, by loop iteration or by block, they do not then fall short
//! of that line by an exact multiple of 2^32 while the line is still inside the buffer.
//!
//! **Source.** No manual forbids it: the PTX manual defines 32-bit arithmetic to wrap. But a kernel that means to go
//! back by exactly 4 GiB is far rarer than one whose index is too narrow.
//!
//! **What it can miss.** Addresses that do not advance evenly, such as a gather's, and any lane but the first of an
//! access. It observes only partial runs, since no other run has buffers this large.

use std::collections::BTreeMap;

use crate::{
    event::{Context, Event, MemoryEvent, Observed, Observer, Purpose, Report},
    finding::{Finding, FindingKind},
    lanes,
    launch::{Launch, unflatten},
    memory::{Memory, address::Space},
};

pub(super) struct WrappedOffsets {
    purpose: Purpose,
    /// By block. Those of finished blocks are kept only for probes, which are compared at the end.
    traces: BTreeMap<u64, Trace>,
}

impl Observer for WrappedOffsets {
    fn new(launch: &Launch, purpose: Purpose) -> Option<Self> {
        launch.settings.partial.then(|| WrappedOffsets { purpose, traces: BTreeMap::new() })
    }

    fn fork(&self) -> Self {
        WrappedOffsets { purpose: self.purpose, traces: BTreeMap::new() }
    }

    #[inline(always)]
    fn observe(&mut self, event: &Event, at: &Context, report: &mut Report) -> Observed {
        match event {
            Event::BlockStarts { .. } => {
                if self.purpose == Purpose::Launch {
                    self.traces.clear();
                }
                self.traces.insert(at.block(), Trace::default());
            }
            Event::Memory(event) if event.place.space == Space::Global => self.access(event, at, report),
            _ => {}
        }
        Ok(())
    }

    fn compare_probes(&self, launch: &Launch) -> Option<Finding> {
        let geometry = launch.geometry;
        let traces = self.traces.iter().map(|(&block, trace)| (unflatten(block, geometry.grid), trace));
        let ((pc, thread), block, message) = across_blocks(&launch.memory, &traces.collect())?;
        let site = Some(geometry.site(&launch.kernel, [pc], geometry.block_number(block), thread));
        Some(Finding::new(FindingKind::OutOfBounds, message, site, None))
    }
}

impl WrappedOffsets {
    #[cold]
    fn access(&mut self, event: &MemoryEvent, at: &Context, report: &mut Report) {
        let lane = lanes::first(event.span.lanes);
        let (address, thread) = (at.address_of(event.place, event.span, lane), (32 * at.warp() + lane) as u32);
        let trace = self.traces.entry(at.block()).or_default();
        if let Some(message) = trace.step(&at.launch().memory, event.pc, thread, address) {
            report.add(FindingKind::OutOfBounds, at, event.pc, lane, || message);
        }
    }
}

/// The addresses that one thread's accesses at one operation have had.
struct Walk {
    first: u64,
    last: u64,
    stride: u64,
    /// How many steps in a row had that stride.
    streak: u32,
}

/// The global addresses of one block, by operation and by the first thread of each access.
#[derive(Default)]
struct Trace(BTreeMap<(u32, u32), Walk>);

impl Trace {
    /// Records an access. Returns what is wrong if it wrapped within a loop.
    fn step(&mut self, memory: &Memory, pc: u32, thread: u32, address: u64) -> Option<String> {
        let walk = self.0.entry((pc, thread)).or_insert(Walk { first: address, last: address, stride: 0, streak: 0 });
        let (expected, stride) = (walk.last.wrapping_add(walk.stride), address.wrapping_sub(walk.last));
        let wrapped = if walk.streak >= 2 { wrapped(memory, expected, address) } else { None };
        (walk.last, walk.streak) = (address, if stride == walk.stride { walk.streak.saturating_add(1) } else { 1 });
        walk.stride = stride;
        wrapped
    }

    fn first(&self, key: (u32, u32)) -> Option<u64> {
        self.0.get(&key).map(|walk| walk.first)
    }
}

/// Given the traces of some blocks by index, finds an operation, thread and block that wrapped, and what is wrong.
fn across_blocks(memory: &Memory, traces: &BTreeMap<[u32; 3], &Trace>) -> Option<((u32, u32), [u32; 3], String)> {
    let origin = traces.get(&[0; 3])?;
    origin.0.iter().find_map(|(&key, walk)| {
        let along = |axis: usize, steps: u32| {
            let trace = traces.get(&std::array::from_fn(|a| if a == axis { steps } else { 0 }))?;
            Some(trace.first(key)?.wrapping_sub(walk.first))
        };
        let slope = |axis| along(axis, 1).filter(|&one| along(axis, 2).is_none_or(|two| two == one.wrapping_mul(2)));
        traces.iter().find_map(|(&block, trace)| {
            let mut moved = (0..3).filter(|&axis| block[axis] > 0);
            let step = |at: u64, axis: usize| Some(at.wrapping_add(slope(axis)?.wrapping_mul(block[axis].into())));
            Some((key, block, wrapped(memory, moved.try_fold(walk.first, step)?, trace.first(key)?)?))
        })
    })
}

fn wrapped(memory: &Memory, expected: u64, actual: u64) -> Option<String> {
    if expected <= actual || !(expected - actual).is_multiple_of(1 << 32) {
        return None;
    }
    let buffer = memory.containing(actual).filter(|buffer| buffer.extent().contains(&expected))?;
    let (name, start) = (&buffer.owner.name, buffer.extent().start);
    Some(format!("offset into {name} wraps at 2^32: it is at byte {}, not {}", actual - start, expected - start))
}
