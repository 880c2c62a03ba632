//! Checks a bulk access against what came before it.
//!
//! Bulk copies and `wgmma` reach memory through the **async proxy**, and tensor maps are read through the tensormap
//! proxy. An ordinary write must be ordered before such an access, and a proxy fence must lie between them.
//!
//! The manual asks for that fence after reads and after `cp.async` too. CUTLASS and Triton have none there, so neither
//! does this rule.

use super::{
    clock::{Layer, Stamp, Ticket, Time},
    in_flight::{BulkFootprint, InFlight},
    shadow::{Cause, Conflict, Shadow},
    viewpoint::Viewpoint,
};
use crate::{
    event::{BulkAccess, Proxy},
    memory::{Use, address::Space},
    program::{Action, Route},
};

/// One bulk access, as its warp sees it.
pub(super) struct BulkCheck<'a> {
    pub access: &'a BulkAccess<'a>,
    /// That of the first lane that issues it.
    pub stamp: Stamp,
    /// `None` if it is over when its instruction is.
    pub ticket: Option<Ticket>,
    pub other_ticket: Option<Ticket>,
    pub view: &'a Viewpoint<'a>,
    /// Earlier stamps were left by a block that had this shared memory before.
    pub since: Time,
}

impl BulkCheck<'_> {
    /// Checks and records the access to a region of `length` bytes. Returns its first conflict, with the offset of that.
    pub fn perform(&self, shadow: &mut Shadow, in_flight: &mut InFlight, length: usize) -> Option<(u32, Conflict)> {
        let BulkAccess { bytes, how, changed, .. } = *self.access;
        let kinds: &[Use] = match how {
            Use::Read | Use::StrongRead => &[Use::Write, Use::StrongWrite],
            Use::StrongWrite => &[Use::Write, Use::Read],
            Use::Write if changed => &Use::ALL,
            Use::Write => &[Use::Read, Use::StrongRead],
        };
        let ranges = || bytes.iter().map(|range| range.start as u32..range.end as u32);
        let conflict = in_flight.conflict_with_bulk(bytes, kinds, self.stamp, self.view).or_else(|| {
            kinds.iter().find_map(|&how| {
                // Neighbouring bytes are mostly those of one instruction's lanes.
                let mut cleared = None;
                let mut judge = |earlier: Stamp| {
                    if cleared.is_some_and(|cleared| earlier.is_same_instruction(cleared)) {
                        return None;
                    }
                    cleared = self.clears_instruction(how, earlier).then_some(earlier);
                    cleared.map_or_else(|| self.judge(how, earlier), |_| None)
                };
                ranges().take_while(|_| shadow.has_any(how)).find_map(|range| shadow.find(how, range, &mut judge))
            })
        });
        if let Some(ticket) = self.ticket {
            let (issued, other_ticket) = (self.stamp, self.other_ticket);
            in_flight.issue_bulk(BulkFootprint { issued, how, ticket, other_ticket, bytes: bytes.clone() }, self.view);
            ranges().filter(|_| how == Use::Write).for_each(|range| shadow.forget(range, length));
        }
        conflict
    }

    /// The layer that an ordinary write must be in.
    fn fenced(&self) -> Option<Layer> {
        match (self.access.proxy, self.access.place.space) {
            (Proxy::Generic, _) => None,
            (Proxy::TensorMap, _) => Some(Layer::MapAcquired),
            (Proxy::Async, Space::Global) => Some(Layer::AsyncGlobal),
            (Proxy::Async, _) => Some(Layer::AsyncShared),
        }
    }

    fn needs_fence(&self, how: Use, earlier: Stamp) -> bool {
        let (kernel, pc) = (self.view.kernel, earlier.pc());
        let is_exempt = matches!(kernel.ops[pc as usize].action, Action::CopyAsync { .. })
            || kernel.access_at(pc).is_some_and(|access| access.route == Route::Mbarrier);
        how.writes() && self.fenced().is_some() && !is_exempt
    }

    /// A sufficient test that [`judge`](Self::judge) has nothing against any lane of an earlier instruction.
    fn clears_instruction(&self, how: Use, earlier: Stamp) -> bool {
        earlier.time() < self.since
            || self.view.horizon.is_behind(earlier) && !self.needs_fence(how, earlier)
            || self.fenced().is_some_and(|layer| self.view.is_wholly_in(layer, earlier, self.stamp))
    }

    fn judge(&self, how: Use, earlier: Stamp) -> Option<Conflict> {
        let (view, now) = (self.view, self.stamp);
        if earlier.time() < self.since || self.fenced().is_some_and(|layer| view.is_in(layer, earlier, now)) {
            return None;
        }
        let is_issuer = earlier.warp() == now.warp() && self.access.lanes >> earlier.lane() & 1 == 1;
        let is_ordered = is_issuer && view.is_own(earlier)
            || view.ordered(earlier, now)
            || self.access.how.writes() && view.is_in(Layer::Finished, earlier, now);
        let cause = match is_ordered {
            false => Cause::Unordered,
            true if self.needs_fence(how, earlier) => Cause::LacksProxyFence,
            true => return None,
        };
        Some(Conflict { lane: now.lane(), earlier, how, cause })
    }
}
