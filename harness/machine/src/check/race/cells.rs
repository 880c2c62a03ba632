//! Cells, which a shadow is made of, and the quick ways to check and record a warp's access in them.

use super::{
    clock::{Stamp, Time},
    viewpoint::{Horizon, Viewpoint},
};
use crate::lanes::{self, Span, vectorised};

/// Two accesses of one kind, as far apart as were seen: in two blocks, else two warps, else two lanes. Whatever
/// barrier or warp sync orders both before a later access also orders those that were dropped.
pub(super) type Cell = [Stamp; 2];

/// The stamps of neighbouring lanes on consecutive cells, `1 << shift` to a lane.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub stamp: Stamp,
    pub first_lane: usize,
    pub shift: u32,
}

impl Line {
    #[inline(always)]
    fn stamp(self, cell: usize) -> Stamp {
        self.stamp.in_lane(self.first_lane + (cell >> self.shift))
    }
}

vectorised! {
    pub(super) fn settled(cells: &[Cell], line: Line, horizon: Horizon) -> bool {
        let mut doubts = 0;
        for (index, &earlier) in cells.as_flattened().iter().enumerate() {
            doubts |= u64::from(!horizon.settles(earlier, line.stamp(index / 2)));
        }
        doubts == 0
    }
}

vectorised! {
    pub(super) fn overwrite(cells: &mut [Cell], line: Line) {
        for (index, stamp) in cells.as_flattened_mut().iter_mut().enumerate() {
            *stamp = if index % 2 == 0 { line.stamp(index / 2) } else { Stamp::NONE };
        }
    }
}

/// A warp's access whose lanes may be anywhere.
#[derive(Clone, Copy)]
pub(super) struct Scattered<'a> {
    pub span: &'a Span,
    /// The log of the bytes that a cell stands for.
    pub grain: u32,
    /// That of lane 0.
    pub stamp: Stamp,
    pub horizon: Horizon,
}

/// Evaluates an expression with the number of cells that each lane has, compiled apart for the usual numbers.
macro_rules! with_count {
    ($access:ident, |$count:ident| $body:expr) => {
        with_count!($access, |$count| $body, 1 2 4 8)
    };
    ($access:ident, |$count:ident| $body:expr, $($usual:literal)+) => {
        match ($access.span.size >> $access.grain) as usize {
            $($usual => {
                let $count = $usual;
                $body
            })+
            $count => $body,
        }
    };
}

impl Scattered<'_> {
    #[inline(always)]
    fn first_cell(self, lane: usize) -> usize {
        (self.span.offsets[lane] >> self.grain) as usize
    }

    #[inline(always)]
    fn settles(self, cells: &[Cell], lane: usize) -> bool {
        let (mut doubts, now) = (0, self.stamp.in_lane(lane));
        for &earlier in cells.as_flattened() {
            doubts |= u64::from(!self.horizon.settles(earlier, now));
        }
        doubts == 0
    }
}

vectorised! {
    /// Whether the horizon settles every access in the cells of a span.
    pub(super) fn all_settled(cells: &[Cell], access: Scattered) -> bool {
        with_count!(access, |count| {
            for lane in lanes::each(access.span.lanes) {
                if !access.settles(&cells[access.first_cell(lane)..][..count], lane) {
                    return false;
                }
            }
        });
        true
    }
}

vectorised! {
    /// Records the first lanes of a span, for as long as the horizon settles all that is in their cells. Returns the rest.
    pub(super) fn record_settled(cells: &mut [Cell], access: Scattered) -> u32 {
        with_count!(access, |count| {
            for lane in lanes::each(access.span.lanes) {
                let cells = &mut cells[access.first_cell(lane)..][..count];
                if !access.settles(cells, lane) {
                    return access.span.lanes >> lane << lane;
                }
                cells.fill([access.stamp.in_lane(lane), Stamp::NONE]);
            }
        });
        0
    }
}

/// Does what [`record`] would in a kernel that does not poll, for the first lanes of a span, as long as each has one cell
/// and that starts with an access of an earlier block, as a histogram's bins do. Returns the other lanes.
pub(super) fn record_beside_earlier_blocks(
    cells: &mut [Cell],
    access: Scattered,
    mut lanes: u32,
    earliest_own_time: Time,
) -> u32 {
    while lanes != 0 && access.span.size >> access.grain == 1 {
        let lane = lanes::first(lanes);
        let [first, second] = &mut cells[access.first_cell(lane)];
        if *first == Stamp::NONE || first.time() >= earliest_own_time {
            break;
        }
        (*second, lanes) = (access.stamp.in_lane(lane), lanes & (lanes - 1));
    }
    lanes
}

/// Puts an access into its cell. Returns the one that gave way, if a kernel with flags could still race with it.
#[inline(always)]
pub(super) fn record(cell: &mut Cell, now: Stamp, view: &Viewpoint) -> Option<Stamp> {
    let [first, second] = *cell;
    let stands_for = |old: Stamp| view.plainly_ordered(old, now) && (!old.has_narrow_scope() || now.has_narrow_scope());
    if stands_for(first) {
        cell[0] = now;
        return None;
    }
    let keeps_first = !view.is_plainly_own(first)
        || now.warp() != first.warp()
        || second.warp() == first.warp()
        || stands_for(second);
    let old = std::mem::replace(&mut cell[usize::from(keeps_first)], now);
    (view.kernel.polls && !old.is_same_instruction(now) && !stands_for(old)).then_some(old)
}
