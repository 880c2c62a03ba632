//! Loads and stores. A warp's access is split by region, and done a region at a time.

use super::cursor::{Cursor, Flow};
use crate::{
    event::{Event, MemoryEvent, Observer, RegisterEvent, Transfer},
    lanes::{self, Row, Span},
    memory::{
        PAGE, Region, Use,
        address::{Place, Space},
        load_coalesced,
    },
    program::{Access, Reg, extended},
};

fn use_of(access: &Access, writes: bool) -> Use {
    match (writes, access.strong.is_some()) {
        (false, false) => Use::Read,
        (true, false) => Use::Write,
        (false, true) => Use::StrongRead,
        (true, true) => Use::StrongWrite,
    }
}

/// What each lane of a span would read, or the first 8 bytes of it.
fn contents(region: &Region, span: &Span) -> [u64; 32] {
    let mut row = Row::default();
    region.load(span, 0, span.size.min(8), &mut row);
    row.0
}

/// Of the lanes that store copies of one total to one address, only one counts, as on hardware.
fn without_copies(addresses: &Row, lanes: u32, copies: u8) -> u32 {
    let repeats = |lane: usize| {
        let mut partners = lanes::each(u32::from(copies) & lane as u32).map(|bit| lane ^ 1 << bit);
        partners.any(|partner| lanes >> partner & 1 == 1 && addresses.0[partner] == addresses.0[lane])
    };
    lanes::each(lanes).filter(|&lane| !repeats(lane)).map(|lane| 1 << lane).sum()
}

impl<O: Observer> Cursor<'_, '_, O> {
    /// Records an access that has been made, and tells the observer of it.
    #[inline(always)]
    pub fn accessed(&mut self, event: &MemoryEvent) -> Flow {
        let (run, global) = (&mut *self.run, event.place.space == Space::Global);
        run.memory_version += u64::from(event.changed != 0);
        if event.how.is_strong() {
            let polls = event.how == Use::StrongRead || event.also_reads();
            self.warp.polled |= polls;
            self.block.polled |= polls && global;
            run.used_global_atomics |= global && event.how.writes();
        }
        if global {
            run.view.pages[event.place.index].note(event.how, event.span);
        }
        self.notify(Event::Memory(event))
    }

    /// A short cut for a lone thread or a scattered warp: does the global loads that no checker needs to hear of.
    /// Returns the lanes that are left.
    #[inline]
    fn load_unobserved(&mut self, access: &Access, base: Reg, dests: &[Reg], lanes: u32) -> u32 {
        let (&[dest], Some(Space::Global), None, false) = (dests, access.space, access.strong, self.is_followed())
        else {
            return lanes;
        };
        let (view, observer) = (&mut self.run.view, &self.observation.observer);
        let rows = &mut self.warp.state.rows[..];
        let mut left = lanes;
        for lane in lanes::each(lanes) {
            let address = rows[base as usize].0[lane].wrapping_add(access.offset);
            if let Some(page) = view.find(address).map(|index| &mut view.pages[index])
                && !observer.needs_reads(page.buffer)
                && let Some(value) = page.read_one(address, access.size)
            {
                rows[dest as usize].0[lane] = extended(value, access.width, access.extend);
                left &= !(1 << lane);
            }
        }
        left
    }

    /// [`Self::load_unobserved`] for a whole warp on consecutive elements of one page, which is in bounds if its ends
    /// are. Returns false, with nothing done, for any other load.
    #[inline(always)]
    fn load_coalesced_unobserved(&mut self, access: &Access, base: Reg, dests: &[Reg]) -> bool {
        let (Some(Space::Global), None, None, false) = (access.space, access.strong, access.extend, self.is_followed())
        else {
            return false;
        };
        let (view, rows) = (&mut self.run.view, &mut self.warp.state.rows[..]);
        let [first, .., last] = rows[base as usize].0;
        let address = first.wrapping_add(access.offset);
        if last.wrapping_sub(first) == 31 * u64::from(access.size)
            && let Some(page) = view.find(address).map(|index| &mut view.pages[index])
            && !self.observation.observer.needs_reads(page.buffer)
        {
            return page
                .read_coalesced(address, access.size, |bytes| load_coalesced(bytes, rows, base, dests, access.width));
        }
        false
    }

    #[inline(always)]
    pub fn load(&mut self, access: &Access, base: Reg, dests: &[Reg], lanes: u32) -> Flow {
        if lanes == lanes::ALL && self.load_coalesced_unobserved(access, base, dests) {
            return Ok(());
        }
        self.load_by_span(access, base, dests, lanes)
    }

    #[inline(never)]
    fn load_by_span(&mut self, access: &Access, base: Reg, dests: &[Reg], mut lanes: u32) -> Flow {
        let addresses = &self.warp.row(base).0;
        let spread = addresses[lanes::first(lanes)].abs_diff(addresses[(lanes | 1).ilog2() as usize]);
        if lanes.is_power_of_two() || spread > 8 * PAGE {
            lanes = self.load_unobserved(access, base, dests, lanes);
        }
        let span = &mut Span::default();
        while lanes != 0 {
            self.load_span(access, base, dests, lanes, span)?;
            lanes &= !span.lanes;
        }
        Ok(())
    }

    /// Loads for the first of `lanes` and those that go with it, which `span` becomes.
    #[inline(always)]
    pub fn load_span(&mut self, access: &Access, base: Reg, dests: &[Reg], lanes: u32, span: &mut Span) -> Flow<Place> {
        let how = use_of(access, false);
        let place = self.locate(access, how, base, lanes, span)?;
        let (region, rows) = self.region(place);
        for (index, &dest) in (0..).zip(dests) {
            let row = &mut rows[dest as usize];
            region.load(span, index * access.width, access.width, row);
            if access.extend.is_some() {
                let extend = |lane: usize| row.0[lane] = extended(row.0[lane], access.width, access.extend);
                lanes::each(span.lanes).for_each(extend);
            }
        }
        let (unwritten, transfer, pc) = (region.unwritten_lanes(span), Transfer::Load { dests }, self.pc);
        self.accessed(&MemoryEvent {
            place,
            span,
            how,
            access,
            transfer,
            pc,
            changed: 0,
            unwritten,
            overwritten: None,
        })?;
        if !self.observation.report.stale_lanes.is_empty() {
            self.give_stale_values(access, dests);
        }
        Ok(place)
    }

    /// Gives lanes of a load the older values that the observer has chosen for them.
    #[cold]
    fn give_stale_values(&mut self, access: &Access, dests: &[Reg]) {
        // The next load may see more, so a loop around this one is not endless.
        self.run.memory_version += 1;
        let bits = 8 * access.width;
        for (lanes, value) in std::mem::take(&mut self.observation.report.stale_lanes) {
            for (index, &dest) in (0..).zip(dests) {
                let element = extended(value >> (index * bits) & u64::MAX >> (64 - bits), access.width, access.extend);
                lanes::each(lanes).for_each(|lane| self.warp.row_mut(dest).0[lane] = element);
            }
        }
    }

    pub fn store(&mut self, access: &Access, base: Reg, values: &[Reg], mut lanes: u32) -> Flow {
        if access.copies != 0 {
            lanes = without_copies(self.warp.row(base), lanes, access.copies);
        }
        let span = &mut Span::default();
        while lanes != 0 {
            self.store_span(access, base, values, lanes, span)?;
            lanes &= !span.lanes;
        }
        Ok(())
    }

    /// Stores for the first of `lanes` and those that go with it, which `span` becomes.
    #[inline]
    pub fn store_span(
        &mut self,
        access: &Access,
        base: Reg,
        values: &[Reg],
        lanes: u32,
        span: &mut Span,
    ) -> Flow<Place> {
        let how = use_of(access, true);
        let place = self.locate(access, how, base, lanes, span)?;
        let (region, rows) = self.region(place);
        let mut changed = 0;
        let before;
        let overwritten = if how.is_strong() {
            before = contents(region, span);
            Some(&before)
        } else {
            None
        };
        for (index, &value) in (0..).zip(values) {
            changed |= region.store(span, index * access.width, access.width, &rows[value as usize]);
        }
        region.mark_written(span);
        let (transfer, pc) = (Transfer::Store { values }, self.pc);
        self.accessed(&MemoryEvent { place, span, how, access, transfer, pc, changed, unwritten: 0, overwritten })?;
        for (lane, written) in std::mem::take(&mut self.observation.report.partly_written) {
            self.region(place).0.set_written(span.offsets[lane], span.size, written);
        }
        Ok(place)
    }

    /// Reads one value at a generic address, for one lane.
    pub fn peek(&mut self, lane: usize, address: u64, size: u32) -> Flow<u64> {
        const SCRATCH: Reg = 0;
        self.warp.row_mut(SCRATCH).0[lane] = address;
        let access = Access { width: size, size, ..Access::default() };
        self.load(&access, SCRATCH, &[SCRATCH], 1 << lane)?;
        self.notify_registers(RegisterEvent::Assign { row: SCRATCH, lanes: 1 << lane });
        Ok(self.warp.row(SCRATCH).0[lane])
    }
}
