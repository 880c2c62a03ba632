//! The coarse layout of a shadow, in which one cell stands for a whole access of a warp.
//!
//! A **stripe** is the bytes that neighbouring lanes touch on consecutive elements, wherever they start. Most kernels write
//! their outputs in stripes that never overlap in part, and then the shadow takes a fraction of the memory that it is about.

use std::ops::Range;

use super::cells::Cell;
use crate::lanes::{self, Span};

/// Stripes are kept in order, which is slow if they are many and short. So there may be a few, and one more for so many lanes.
const LEAST_LANES: usize = 4;
const FEW: usize = 8;
/// A longer list takes no insertion. It holds the most shared memory that a block can have, in stripes of 32 words.
const MOST: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stripe {
    start: u32,
    length: u16,
    first_lane: u8,
    /// The log of the bytes that each lane touches.
    grain: u8,
}

impl Stripe {
    #[inline]
    pub fn of(span: &Span) -> Option<Stripe> {
        span.contiguous.then(|| Stripe {
            start: span.start,
            length: (span.end - span.start) as u16,
            first_lane: lanes::first(span.lanes) as u8,
            grain: span.size.trailing_zeros() as u8,
        })
    }

    /// The bytes of one lane.
    pub fn of_lane(start: u32, grain: u32, lane: usize) -> Stripe {
        Stripe { start, length: 1 << grain, first_lane: lane as u8, grain: grain as u8 }
    }

    #[inline]
    pub fn bytes(self) -> Range<u32> {
        self.start..self.start + u32::from(self.length)
    }

    /// The lane that touches one of its bytes.
    pub fn lane_at(self, offset: u32) -> usize {
        usize::from(self.first_lane) + ((offset - self.start) >> self.grain) as usize
    }

    /// For each lane that touches any of `bytes`: the first such byte, and the lane.
    #[inline]
    pub fn lanes_in(self, bytes: Range<u32>) -> impl Iterator<Item = (u32, usize)> {
        let (start, end) = (bytes.start.max(self.start), bytes.end.min(self.bytes().end));
        let offsets =
            std::iter::successors(Some(start), move |offset| Some(((offset >> self.grain) + 1) << self.grain));
        offsets.take_while(move |&offset| offset < end).map(move |offset| (offset, self.lane_at(offset)))
    }

    /// What is left without the lanes that lie wholly in `bytes`.
    pub fn outside(self, bytes: &Range<u32>) -> impl Iterator<Item = Stripe> + use<> {
        let (Range { start, end }, size) = (self.bytes(), 1 << self.grain);
        let before = start..bytes.start.next_multiple_of(size).clamp(start, end);
        let after = (bytes.end / size * size).clamp(before.end, end)..end;
        [before, after].into_iter().filter(|part| !part.is_empty()).map(move |part| Stripe {
            start: part.start,
            length: part.len() as u16,
            first_lane: self.lane_at(part.start) as u8,
            ..self
        })
    }
}

/// Stripes in order of their bytes, none of which overlap.
#[derive(Default)]
pub(super) struct Stripes {
    pub list: Vec<Stripe>,
    /// Those of all the stripes that were ever added.
    lanes: usize,
}

impl Stripes {
    /// The indices of those that have any of some bytes.
    #[inline]
    pub fn overlapping(&self, bytes: Range<u32>) -> Range<usize> {
        let first = self.list.partition_point(|old| old.bytes().end <= bytes.start);
        first..first + self.list[first..].iter().take_while(|old| old.start < bytes.end).count()
    }

    /// The index of a stripe in a region of `length` bytes. If it is new, it gets an empty cell in each of `cells` that has
    /// any. Returns `None` if it overlaps a different stripe that is in use, or is one too many.
    #[inline]
    pub fn find_or_add(&mut self, stripe: Stripe, length: usize, cells: &mut [Vec<Cell>]) -> Option<usize> {
        // This is its place if whole, aligned warps fill the region.
        let guess = (stripe.start >> (stripe.grain + 5)) as usize;
        if self.list.get(guess) == Some(&stripe) { Some(guess) } else { self.search_or_add(stripe, length, cells) }
    }

    fn search_or_add(&mut self, stripe: Stripe, length: usize, cells: &mut [Vec<Cell>]) -> Option<usize> {
        let size = 32 << stripe.grain;
        if self.list.is_empty() && u32::from(stripe.length) == size && stripe.start.is_multiple_of(size) {
            // The rest of the region is likely to follow suit, and then no stripe needs a search.
            self.list = (0..length as u32 / size).map(|index| Stripe { start: index * size, ..stripe }).collect();
            self.lanes = 32 * self.list.len();
        }
        let Range { start: index, end } = self.overlapping(stripe.bytes());
        if self.list[index..end] == [stripe] {
            return Some(index);
        }
        let is_used =
            |index: usize| cells.iter().any(|cells| cells.get(index).is_some_and(|cell| *cell != Cell::default()));
        if (index..end).any(is_used) || self.list.len() - (end - index) >= MOST.min(FEW + self.lanes / LEAST_LANES) {
            return None;
        }
        self.list.splice(index..end, [stripe]);
        for cells in cells.iter_mut().filter(|cells| !cells.is_empty()) {
            cells.splice(index..end, [Cell::default()]);
        }
        self.lanes += usize::from(stripe.length >> stripe.grain);
        Some(index)
    }
}
