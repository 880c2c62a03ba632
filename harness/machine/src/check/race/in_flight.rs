//! The footprints of asynchronous operations in one region, from their issue to their completion.
//!
//! An operation that its own thread waits for leaves here, and becomes an ordinary access at the time of the wait. One
//! that an mbarrier tracks stays, and is complete for exactly those threads that are ordered after a successful wait.

use super::{
    clock::Stamp,
    order::Viewpoint,
    shadow::{Cause, Conflict, Touch},
};
use crate::{
    lanes::{self, Span},
    memory::Use,
};

/// No asynchronous operation moves fewer bytes than this, or is aligned to fewer.
const WORD: u32 = 4;

/// For each word, the issue of the last operation that reads it, and of the last that writes it.
#[derive(Default)]
pub(super) struct InFlight([Vec<Stamp>; 2]);

fn words(span: &Span, lane: usize) -> std::ops::Range<usize> {
    (span.offsets[lane] / WORD) as usize..(span.offsets[lane] + span.size).div_ceil(WORD) as usize
}

impl InFlight {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }

    /// Adds to the footprints in a region of `length` bytes.
    pub fn issue(&mut self, touch: &Touch, length: usize) {
        let stamps = &mut self.0[usize::from(touch.how.writes())];
        stamps.resize(length.div_ceil(WORD as usize), Stamp::NONE);
        lanes::each(touch.span.lanes).for_each(|lane| stamps[words(touch.span, lane)].fill(touch.stamp.in_lane(lane)));
    }

    /// The issuing threads have waited for an access.
    pub fn complete(&mut self, touch: &Touch) {
        let stamps = &mut self.0[usize::from(touch.how.writes())];
        for lane in lanes::each(touch.span.lanes) {
            let own = (touch.stamp.pc(), touch.stamp.in_lane(lane).thread());
            let issued = stamps.get_mut(words(touch.span, lane)).into_iter().flatten();
            issued.filter(|stamp| (stamp.pc(), stamp.thread()) == own).for_each(|stamp| *stamp = Stamp::NONE);
        }
    }

    /// An operation that an access conflicts with, and that its thread does not know to be complete.
    pub fn conflict(&self, touch: &Touch, view: &Viewpoint) -> Option<Conflict> {
        let span = touch.span;
        [Use::Write, Use::Read].into_iter().find_map(|how| {
            let stamps = &self.0[usize::from(how.writes())];
            // As with ordinary writes, one that changes nothing is harmless.
            let lanes = if touch.how.writes() {
                touch.changed
            } else if how.writes() {
                span.lanes
            } else {
                0
            };
            lanes::each(if stamps.is_empty() { 0 } else { lanes }).find_map(|lane| {
                let mut known = Stamp::NONE;
                let &earlier = stamps[words(span, lane)].iter().find(|&&issued| {
                    let is_new = issued != Stamp::NONE && issued != std::mem::replace(&mut known, issued);
                    is_new && !view.knows_complete(issued, touch.stamp.in_lane(lane))
                })?;
                Some(Conflict { lane, earlier, how, cause: Cause::InFlight })
            })
        })
    }
}
