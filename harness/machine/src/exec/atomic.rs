//! `atom` and `red`. The lanes take their turns in order.

use super::cursor::{Cursor, Flow, Stop};
use crate::{
    event::{MemoryEvent, Observer, Transfer},
    lanes::{self, Row, Span},
    memory::{
        Region, Use,
        address::{Place, Space},
    },
    program::{Access, Atomic, AtomicKind, Op, Reg},
};

/// The new contents of an element, from `(old, b, c)`.
type Combine = fn(u64, u64, u64) -> u64;

impl<O: Observer> Cursor<'_, '_, O> {
    pub fn atomic(&mut self, access: &Access, atomic: &Atomic, op: &Op, mut lanes: u32) -> Flow {
        let (span, before) = (&mut Span::default(), &mut Row::default());
        while lanes != 0 {
            let place = self.locate(access, Use::StrongWrite, op.sources[0], lanes, span)?;
            lanes &= !span.lanes;
            let unwritten = self.region(place).0.unwritten_lanes(span);
            let changed = if place.space == Space::Global && self.run.room_to_defer.is_some() {
                self.defer(access, atomic, op, place, span, unwritten)?
            } else {
                let combine = if place.space.is_shared() { atomic.combine.shared } else { atomic.combine.global };
                let (region, rows) = self.region(place);
                update(region, rows, span, (access.width, atomic.kind, combine), op, before)
            };
            let (how, transfer) = (Use::StrongWrite, Transfer::Atomic { dests: &op.dests, kind: atomic.kind });
            let (pc, overwritten) = (self.pc, Some(&before.0));
            // The observer is told first, since it may ask which of the old bytes were unwritten.
            self.accessed(&MemoryEvent { place, span, how, access, transfer, pc, changed, unwritten, overwritten })?;
            self.region(place).0.mark_written(span);
        }
        Ok(())
    }

    /// Puts a span off until the launch is committed, and returns the lanes that may change memory.
    fn defer(
        &mut self,
        access: &Access,
        atomic: &Atomic,
        op: &Op,
        at: Place,
        span: &Span,
        unwritten: u32,
    ) -> Flow<u32> {
        let view = &mut self.run.view;
        let page = &mut view.pages[at.index];
        for (skip, &operand) in (0..).step_by(access.width as usize).zip(&op.sources[1..]) {
            let added = page.deferred.push(&atomic.combine, span, skip, self.warp.row(operand));
            self.run.room_to_defer = self.run.room_to_defer.and_then(|room| room.checked_sub(added));
        }
        // An earlier block may have written the bytes, and the host may be looking at its own memory.
        if self.run.room_to_defer.is_none() || unwritten != 0 || view.buffers[page.buffer].store.is_on_host() {
            return Err(Box::new(Stop::CutShort));
        }
        Ok(span.lanes)
    }
}

/// Carries out a span's operations. Returns the lanes that changed memory, and leaves in `before` the first 8 bytes that
/// each found there.
fn update(
    region: &mut Region,
    rows: &mut [Row],
    span: &Span,
    (width, kind, combine): (u32, AtomicKind, Combine),
    op: &Op,
    before: &mut Row,
) -> u32 {
    let count = (span.size / width) as usize;
    let (operands, swapped_in) = (&op.sources[1..][..count], &op.sources[op.sources.len() - count..]);
    let mut changed = 0;
    if let (&[b], &[c]) = (operands, swapped_in) {
        let (b, c) = (&rows[b as usize].0, &rows[c as usize].0);
        region.update(span, width, |lane, old| {
            let new = combine(old, b[lane], c[lane]);
            (before.0[lane], changed) = (old, changed | u32::from(new != old) << lane);
            new
        });
        if let [dest] = op.dests[..] {
            lanes::each(span.lanes).for_each(|lane| rows[dest as usize].0[lane] = before.0[lane]);
        }
        return changed;
    }
    for lane in lanes::each(span.lanes) {
        let (mut olds, of_lane) = ([0; 8], |row: Reg| rows[row as usize].0[lane]);
        before.0[lane] = region.get(span.offsets[lane], span.size.min(8));
        // A `cas` of 128 bits swaps both halves or neither.
        let differs = |half: u32| region.get(span.offsets[lane] + 8 * half, 8) != of_lane(operands[half as usize]);
        let keeps = kind == AtomicKind::CompareAndSwap && (differs(0) || differs(1));
        for (index, old) in olds[..count].iter_mut().enumerate() {
            let offset = span.offsets[lane] + index as u32 * width;
            *old = region.get(offset, width);
            let new = if keeps { *old } else { combine(*old, of_lane(operands[index]), of_lane(swapped_in[index])) };
            region.put(offset, width, new);
            changed |= u32::from(new != *old) << lane;
        }
        op.dests.iter().zip(olds).for_each(|(&dest, old)| rows[dest as usize].0[lane] = old);
    }
    changed
}
