//! Atomic operations that are put off until a launch is committed, so that its blocks can run on several cores.
//!
//! Only those whose result nobody reads can wait. They are carried out in the order of one run through all blocks, so
//! even a sum of floats has the same bits on any number of cores. The commit runs on one core, so to keep it short a run
//! first combines the operands of each element where the operation is associative, as a histogram's is.

use std::ops::Range;

use super::{region::update_each, store::PAGE};
use crate::{
    isa::Atomic,
    lanes::{self, Row, Span},
};

/// Those of one page, in order.
#[derive(Default)]
pub(crate) struct Deferred {
    batches: Vec<Batch>,
    offsets: Vec<u16>,
    operands: Vec<u64>,
    /// The index of the last associative update that starts in each 4 bytes of the page. Such elements have 4 bytes or 8.
    latest: Vec<u32>,
}

/// Some neighbours in the list that have one operation and type.
struct Batch {
    atomic: Atomic,
    updates: Range<usize>,
}

impl Deferred {
    /// Adds an operation on the element that lies `skip` bytes into each lane's access. Returns how much the list grew.
    pub fn push(&mut self, atomic: &Atomic, span: &Span, skip: u32, operands: &Row) -> usize {
        let before = self.offsets.len();
        let is_like = |last: &mut Batch| last.atomic.ty == atomic.ty && last.atomic.operation == atomic.operation;
        let first = self.batches.pop_if(is_like).map_or(before, |last| last.updates.start);
        let updates = lanes::each(span.lanes).map(|lane| ((span.offsets[lane] + skip) as u16, operands.0[lane]));
        let is_associative = atomic.is_associative();
        if is_associative {
            self.latest.resize(PAGE as usize / 4, u32::MAX);
        }
        for (offset, operand) in updates {
            if is_associative {
                let latest = &mut self.latest[usize::from(offset / 4)];
                if let Some(earlier) = self.operands.get_mut(*latest as usize).filter(|_| *latest as usize >= first) {
                    *earlier = (atomic.global)(*earlier, operand, 0);
                    continue;
                }
                *latest = self.offsets.len() as u32;
            }
            self.offsets.push(offset);
            self.operands.push(operand);
        }
        self.batches.push(Batch { atomic: *atomic, updates: first..self.offsets.len() });
        self.offsets.len() - before
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn carry_out(self, page: &mut [u8]) {
        for Batch { atomic, updates } in self.batches {
            let offsets = self.offsets[updates.clone()].iter().map(|&offset| offset.into());
            let combine = |&operand, old| (atomic.global)(old, operand, 0);
            update_each(page, atomic.ty.bits() / 8, offsets.zip(&self.operands[updates]), combine);
        }
    }
}
