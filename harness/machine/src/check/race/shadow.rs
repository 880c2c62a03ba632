//! The accesses that a later one could race with, for each byte of a region.

use std::{collections::VecDeque, ops::Range};

use super::{
    cells::{
        Cell, Line, Scattered, all_settled, overwrite, record, record_beside_earlier_blocks, record_settled, settled,
    },
    clock::Stamp,
    stripes::{Stripe, Stripes},
    viewpoint::{Horizon, Viewpoint},
};
use crate::{
    lanes::{self, Span},
    memory::Use,
    program::Action,
};

/// A flag can order some threads of a block and not others, so a kernel that polls keeps this many dropped accesses.
const MAX_DROPPED: usize = 32;

/// An access that a cell had no room for.
#[derive(Clone, Copy)]
struct Dropped {
    how: Use,
    stamp: Stamp,
    /// The bytes of the cell, and the lanes that it stood for.
    stripe: Stripe,
}

impl Dropped {
    /// The stamp of each lane that touched any of `bytes`, with the first such byte.
    fn lanes_in(self, bytes: Range<u32>) -> impl Iterator<Item = (u32, Stamp)> {
        self.stripe.lanes_in(bytes).map(move |(offset, lane)| (offset, self.stamp.in_lane(lane)))
    }
}

/// Cells are as coarse as the accesses so far allow: at first one for each stripe, and then one for each grain.
pub(super) struct Shadow {
    /// For each [`Use`], once there has been one.
    cells: [Vec<Cell>; 4],
    /// The log of the fewest bytes that a lane has touched.
    grain: u32,
    /// While there are stripes, a cell has the stamp of lane 0, and its stripe says which lanes are meant.
    stripes: Option<Stripes>,
    has_narrow_scope: bool,
    /// The latest, oldest first.
    dropped: VecDeque<Dropped>,
}

impl Default for Shadow {
    fn default() -> Shadow {
        let (cells, dropped) = Default::default();
        Shadow {
            cells,
            grain: Span::MAX_SIZE.ilog2(),
            stripes: Some(Stripes::default()),
            has_narrow_scope: false,
            dropped,
        }
    }
}

/// A warp's access.
pub(super) struct Touch<'a> {
    pub span: &'a Span,
    pub how: Use,
    /// That of lane 0.
    pub stamp: Stamp,
    /// The lanes that changed memory. A write that changes nothing does not race with the write before it.
    pub changed: u32,
}

/// An earlier access that nothing orders before that of `lane`.
#[derive(Clone, Copy)]
pub(super) struct Conflict {
    pub lane: usize,
    pub earlier: Stamp,
    pub how: Use,
    pub cause: Cause,
}

/// Why two accesses conflict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Unordered,
    /// The earlier one is asynchronous, and may not be complete.
    InFlight,
    /// The later one reads through the non-coherent cache, which no synchronisation brings up to date.
    NonCoherent,
    /// Both are volatile, and under a lock that does not order them.
    LockLacksFence,
    /// The earlier one is an ordinary write, which no proxy fence shows to the later one.
    LacksProxyFence,
}

impl Shadow {
    /// Checks and records an access to a region of `length` bytes.
    #[inline]
    pub fn touch(&mut self, touch: &Touch, length: usize, view: &Viewpoint) -> Option<Conflict> {
        if self.dropped.is_empty() {
            return self.touch_cells(touch, length, view);
        }
        let with_dropped = self.conflict_with_dropped(touch, view);
        self.touch_cells(touch, length, view).or(with_dropped)
    }

    #[inline]
    fn touch_cells(&mut self, touch: &Touch, length: usize, view: &Viewpoint) -> Option<Conflict> {
        let span = touch.span;
        let grain = span.size.trailing_zeros();
        if self.touch_stripe(touch, length, view) {
            self.grain = self.grain.min(grain);
            return None;
        }
        if self.stripes.is_some() || grain < self.grain {
            self.refine(grain.min(self.grain), length);
        }
        if self.cells[touch.how as usize].is_empty() {
            self.cells[touch.how as usize] = vec![Cell::default(); length.div_ceil(1 << self.grain)];
        }
        self.has_narrow_scope |= touch.stamp.has_narrow_scope();
        if span.contiguous
            && span.lanes.count_ones() > 2
            && self.may_forget(touch.how)
            && self.touch_in_line(touch, view.horizon)
        {
            return None;
        }
        self.touch_by_lane(touch, view)
    }

    /// Whether an access may take the place of all those of its kind that are ordered before it. It may not where scopes
    /// differ, and an older strong read may be what shows that a write [was observed](Self::was_observed).
    fn may_forget(&self, how: Use) -> bool {
        !how.is_strong() || how == Use::StrongWrite && !self.has_narrow_scope
    }

    /// The indices of the cells that have any of some bytes.
    fn overlapping(&self, bytes: Range<u32>) -> Range<usize> {
        match &self.stripes {
            Some(stripes) => stripes.overlapping(bytes),
            None => (bytes.start >> self.grain) as usize..bytes.end.div_ceil(1 << self.grain) as usize,
        }
    }

    /// Returns false, with nothing recorded, if the lanes must be looked at one by one.
    #[inline]
    fn touch_stripe(&mut self, touch: &Touch, length: usize, view: &Viewpoint) -> bool {
        let Some(stripes) = &mut self.stripes else { return false };
        let Some(stripe) = Stripe::of(touch.span).filter(|_| !touch.how.is_strong()) else { return false };
        let Some(index) = stripes.find_or_add(stripe, length, &mut self.cells) else { return false };
        if self.cells[touch.how as usize].is_empty() {
            self.cells[touch.how as usize] = vec![Cell::default(); stripes.list.len()];
        }
        let clear = |how: Use| {
            self.cells[how as usize]
                .get(index)
                .is_none_or(|cell| cell.iter().all(|&s| view.plainly_ordered(s, touch.stamp)))
        };
        let safe = clear(Use::Write) && (touch.how == Use::Read || clear(Use::Read));
        if safe && let Some(stamp) = record(&mut self.cells[touch.how as usize][index], touch.stamp, view) {
            keep(&mut self.dropped, Dropped { how: touch.how, stamp, stripe });
        }
        safe
    }

    /// Records a contiguous access once the cells are grains. Returns false unless every earlier access is plainly ordered.
    fn touch_in_line(&mut self, touch: &Touch, horizon: Horizon) -> bool {
        let span = touch.span;
        let range = (span.start >> self.grain) as usize..(span.end >> self.grain) as usize;
        let line = Line {
            stamp: touch.stamp,
            first_lane: lanes::first(span.lanes),
            shift: span.size.trailing_zeros() - self.grain,
        };
        let safe =
            self.cells.iter().all(|cells| cells.get(range.clone()).is_none_or(|cells| settled(cells, line, horizon)));
        if safe {
            overwrite(&mut self.cells[touch.how as usize][range], line);
        }
        safe
    }

    #[cold]
    fn refine(&mut self, grain: u32, length: usize) {
        for how in 0..self.cells.len() {
            if !self.cells[how].is_empty() {
                let mut fine = vec![Cell::default(); length.div_ceil(1 << grain)];
                let mut copy = |bytes: Range<u32>| {
                    bytes.step_by(1 << grain).for_each(|at| fine[(at >> grain) as usize] = self.cell(how, at as usize));
                };
                match &self.stripes {
                    Some(stripes) => stripes.list.iter().for_each(|stripe| copy(stripe.bytes())),
                    None => copy(0..length as u32),
                }
                self.cells[how] = fine;
            }
        }
        (self.grain, self.stripes) = (grain, None);
    }

    /// The stamps of a byte.
    #[inline]
    fn cell(&self, how: usize, offset: usize) -> Cell {
        let (cells, offset) = (&self.cells[how], offset as u32);
        let Some(stripes) = &self.stripes else {
            return cells.get((offset >> self.grain) as usize).copied().unwrap_or_default();
        };
        let Some(index) = stripes.overlapping(offset..offset + 1).find(|_| !cells.is_empty()) else {
            return Cell::default();
        };
        let lane = stripes.list[index].lane_at(offset);
        cells[index].map(|stamp| if stamp == Stamp::NONE { stamp } else { stamp.in_lane(lane) })
    }

    fn touch_by_lane(&mut self, touch: &Touch, view: &Viewpoint) -> Option<Conflict> {
        let Touch { span, how, stamp, changed } = *touch;

        let (grain, count) = (self.grain, (span.size >> self.grain) as usize);
        let first_cell = |lane: usize| (span.offsets[lane] >> grain) as usize;
        let (scattered, mut conflict) = (Scattered { span, grain, stamp, horizon: view.horizon }, None);
        for earlier in Use::ALL {
            let may_race = (how.writes() || earlier.writes())
                && (!how.is_strong() || !earlier.is_strong() || self.has_narrow_scope)
                && (how, earlier) != (Use::Write, Use::Write);
            let cells = &self.cells[earlier as usize];
            if !may_race || cells.is_empty() || conflict.is_some() || all_settled(cells, scattered) {
                continue;
            }
            'lanes: for lane in lanes::each(span.lanes) {
                let now = stamp.in_lane(lane);
                for (index, &cell) in (first_cell(lane)..).zip(&cells[first_cell(lane)..][..count]) {
                    for other in cell {
                        if !view.plainly_ordered(other, now)
                            && self.races(index << grain, (earlier, other), (how, now), view)
                        {
                            conflict = Some(Conflict { lane, earlier: other, how: earlier, cause: Cause::Unordered });
                            break 'lanes;
                        }
                    }
                }
            }
        }
        // Plain writes are checked against each other as they are recorded, since lanes of this warp may collide.
        let overwriting = if how == Use::Write { changed } else { 0 };
        let (may_forget, cells) = (self.may_forget(how), &mut self.cells[how as usize]);
        let mut left = if may_forget { record_settled(cells, scattered) } else { span.lanes };
        if overwriting == 0 && !view.kernel.polls {
            left = record_beside_earlier_blocks(cells, scattered, left, view.earliest_own_time());
        }
        for lane in lanes::each(left) {
            let now = stamp.in_lane(lane);
            for (index, cell) in (first_cell(lane) as u32..).zip(&mut cells[first_cell(lane)..][..count]) {
                if overwriting >> lane & 1 == 0 {
                    if let Some(stamp) = record(cell, now, view) {
                        let stripe = Stripe::of_lane(index << grain, grain, stamp.lane());
                        keep(&mut self.dropped, Dropped { how, stamp, stripe });
                    }
                    continue;
                }
                if let Some(&earlier) = cell.iter().find(|&&other| conflict.is_none() && !view.ordered(other, now)) {
                    conflict = Some(Conflict { lane, earlier, how, cause: Cause::Unordered });
                }
                *cell = [now, Stamp::NONE];
            }
        }
        conflict
    }

    fn conflict_with_dropped(&self, touch: &Touch, view: &Viewpoint) -> Option<Conflict> {
        let Touch { span, how, stamp, changed } = *touch;
        let near = |dropped: &&Dropped| dropped.lanes_in(span.start..span.end).next().is_some();
        self.dropped.iter().filter(near).find_map(|dropped| {
            let lanes = match (dropped.how, how) {
                (Use::Write, Use::Write) => changed,
                (a, b) if a.is_strong() && b.is_strong() && !self.has_narrow_scope && !stamp.has_narrow_scope() => 0,
                (a, b) if a.writes() || b.writes() => span.lanes,
                _ => 0,
            };
            lanes::each(lanes).find_map(|lane| {
                let (start, now) = (span.offsets[lane], stamp.in_lane(lane));
                let (_, earlier) = dropped.lanes_in(start..start + span.size).find(|&(offset, earlier)| {
                    !view.plainly_ordered(earlier, now)
                        && self.races(offset as usize, (dropped.how, earlier), (how, now), view)
                })?;
                Some(Conflict { lane, earlier, how: dropped.how, cause: Cause::Unordered })
            })
        })
    }

    #[cold]
    fn races(&self, offset: usize, earlier: (Use, Stamp), now: (Use, Stamp), view: &Viewpoint) -> bool {
        let narrow = earlier.1.has_narrow_scope() || now.1.has_narrow_scope();
        let morally_strong =
            earlier.0.is_strong() && now.0.is_strong() && (!narrow || view.share_scope(earlier.1, now.1));
        !(morally_strong || view.ordered(earlier.1, now.1) || self.was_observed(offset, earlier, now.1, view))
    }

    /// Whether a strong write was observed by a strong read that comes before `now`. So whoever has seen a counter
    /// reach its total comes after all who added to it, and may reset it.
    fn was_observed(&self, offset: usize, (how, write): (Use, Stamp), now: Stamp, view: &Viewpoint) -> bool {
        let is_atomic = |stamp: Stamp| matches!(view.kernel.ops[stamp.pc() as usize].action, Action::Atomic(..));
        let at_offset = |read: &&Dropped| read.how == Use::StrongRead && read.stripe.bytes().contains(&(offset as u32));
        let dropped = self.dropped.iter().filter(at_offset).map(|read| read.stamp);
        // A cell has room for only some lanes of a warp that polls together.
        let in_warp = |read: Stamp| !is_atomic(read) && read.warp() == now.warp() && view.is_own(read);
        let observes = |read: Stamp| read.time() >= write.time() && (in_warp(read) || view.ordered(read, now));
        (how == Use::StrongWrite || how == Use::StrongRead && is_atomic(write))
            && self.cell(Use::StrongRead as usize, offset).into_iter().chain(dropped).any(observes)
    }

    pub fn has_any(&self, how: Use) -> bool {
        !self.cells[how as usize].is_empty()
    }

    /// The first of the accesses of one kind to some bytes of which `judge` makes something, with its offset.
    pub fn find<T>(&self, how: Use, bytes: Range<u32>, mut judge: impl FnMut(Stamp) -> Option<T>) -> Option<(u32, T)> {
        let cells = self.cells[how as usize].get(self.overlapping(bytes.clone()))?;
        if cells.as_flattened().iter().all(|&stamp| stamp == Stamp::NONE) {
            return None;
        }
        let (mut last, step) = (Cell::default(), 1 << self.grain);
        let mut offset = bytes.start >> self.grain << self.grain;
        while offset < bytes.end {
            let cell = self.cell(how as usize, offset as usize);
            if std::mem::replace(&mut last, cell) != cell
                && let Some(found) = cell.into_iter().filter(|&stamp| stamp != Stamp::NONE).find_map(&mut judge)
            {
                return Some((offset.max(bytes.start), found));
            }
            offset += step;
        }
        let dropped = self.dropped.iter().filter(|old| old.how == how);
        let mut dropped = dropped.flat_map(|old| old.lanes_in(bytes.clone()));
        dropped.find_map(|(offset, stamp)| Some((offset, judge(stamp)?)))
    }

    /// Forgets the accesses to some bytes, once a write that is recorded elsewhere has come after them all.
    pub fn forget(&mut self, bytes: Range<u32>, length: usize) {
        let is_inside = |stripe: Stripe| bytes.start <= stripe.bytes().start && stripe.bytes().end <= bytes.end;
        if let Some(stripes) = &self.stripes
            && !stripes.list[stripes.overlapping(bytes.clone())].iter().copied().all(is_inside)
        {
            self.refine(self.grain, length);
        }
        let range = match &self.stripes {
            Some(stripes) => stripes.overlapping(bytes.clone()),
            None => bytes.start.div_ceil(1 << self.grain) as usize..(bytes.end >> self.grain) as usize,
        };
        self.cells.iter_mut().filter_map(|cells| cells.get_mut(range.clone())).for_each(|c| c.fill(Cell::default()));
        let left = |&old: &Dropped| old.stripe.outside(&bytes).map(move |stripe| Dropped { stripe, ..old });
        self.dropped = self.dropped.iter().flat_map(left).collect();
    }

    /// A write of the launch to what an access reads.
    pub fn earlier_write(&self, span: &Span) -> Option<Conflict> {
        let cells = self.overlapping(span.start..span.end);
        let how = [Use::Write, Use::StrongWrite].into_iter().find(|&how| {
            self.cells[how as usize]
                .get(cells.clone())
                .is_some_and(|cells| cells.iter().any(|cell| cell[0] != Stamp::NONE))
        })?;
        lanes::each(span.lanes).find_map(|lane| {
            let mut offsets = (span.offsets[lane]..span.offsets[lane] + span.size).step_by(1 << self.grain);
            let earlier = offsets.find_map(|offset| self.last_write(offset as usize))?;
            Some(Conflict { lane, earlier, how, cause: Cause::NonCoherent })
        })
    }

    /// The latest write to a byte.
    pub fn last_write(&self, offset: usize) -> Option<Stamp> {
        let writes = [Use::Write, Use::StrongWrite].into_iter().flat_map(|how| self.cell(how as usize, offset));
        writes.max().filter(|&stamp| stamp != Stamp::NONE)
    }

    /// Keeps only the writes, and says whether there are any.
    pub fn forget_reads(&mut self) -> bool {
        self.cells[Use::Read as usize] = Vec::new();
        self.cells[Use::StrongRead as usize] = Vec::new();
        self.dropped = VecDeque::new();
        !self.cells.iter().all(Vec::is_empty)
    }
}

fn keep(latest: &mut VecDeque<Dropped>, dropped: Dropped) {
    if latest.len() >= MAX_DROPPED {
        latest.pop_front();
    }
    latest.push_back(dropped);
}
