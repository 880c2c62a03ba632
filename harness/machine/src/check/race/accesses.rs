//! Takes each access to the state of its page or its shared variable.

use super::{
    BlockRaces, Races, Reads,
    bulk::BulkCheck,
    clock::Stamp,
    lifetime::Visit,
    regions::{MAX_WAITING_READS, check, check_in_flight, variable},
    shadow::{Conflict, Shadow, Touch},
    strong::StrongAccess,
    wording::{Later, Wording},
};
use crate::{
    event::{BulkAccess, Completion, Context, Interrupt, MbarrierStep, MemoryEvent, Observed, Proxy, Report, Transfer},
    lanes,
    memory::{Use, View, address::Space},
    program::{Group, MbarrierOp, Route},
};

/// What a restart costs beside the instructions that it throws away, counted in instructions.
const RESTART_COST: u64 = 1000;

impl Races {
    pub(super) fn wording(&self, at: &Context) -> Wording<'_> {
        Wording { history: &self.history, order: &self.blocks[at.slot()].order }
    }

    /// Whether an access to a page of the view needs to be checked and recorded.
    #[inline(always)]
    fn records(&mut self, index: usize, how: Use, at: &Context) -> Result<bool, Interrupt> {
        let view = at.view();
        let page = &view.pages[index];
        if self.pages.len() < view.pages.len() {
            self.add_pages(view);
        }
        let reads = &mut self.buffers[page.buffer];
        match (*reads, how.writes()) {
            (Reads::Recorded, _) => {}
            (Reads::NoneYet, true) => *reads = Reads::Recorded,
            (Reads::Unrecorded, true) => {
                self.watched.starts.insert(view.buffers[page.buffer].extent().start);
                self.watched.wasted_instructions += at.instructions() + RESTART_COST;
                return Err(Interrupt::Restart);
            }
            (_, false) => {
                *reads = Reads::Unrecorded;
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn global(
        &mut self,
        event: &MemoryEvent,
        at: &Context,
        report: &mut Report,
    ) -> Result<Option<Conflict>, Interrupt> {
        let index = event.place.index;
        if !self.records(index, event.how, at)? {
            return Ok(None);
        }
        let length = at.view().pages[index].region.data.len();
        let (touch, under_lock) = self.begin(event, at, report);
        let order = &self.blocks[at.slot()].order;
        let view = order.seen_from(&self.history, at.kernel(), at.warp(), order.resumed);
        if !matches!(event.access.route, Route::NonCoherent | Route::Asynchronous) && self.in_flight.is_empty() {
            return Ok(check(&mut self.pages[index], event, &touch, length, &view).or(under_lock));
        }
        let special = match event.access.route {
            Route::NonCoherent => self.pages[index]
                .earlier_write(event.span)
                .or_else(|| self.in_flight.get(&index)?.earlier_write(event.span)),
            _ => None,
        };
        let early = match event.access.route {
            Route::Asynchronous => {
                check_in_flight(self.in_flight.entry(index).or_default(), event, &touch, length, &view)
            }
            _ => self.in_flight.get(&index).and_then(|in_flight| in_flight.conflict(&touch, &view)),
        };
        Ok(early.or(special).or(check(&mut self.pages[index], event, &touch, length, &view)).or(under_lock))
    }

    /// Catches up with the pages and buffers that the view has opened.
    fn add_pages(&mut self, view: &View) {
        self.pages.resize_with(view.pages.len(), Shadow::default);
        let watched = view.buffers[self.buffers.len()..].iter().map(|new| self.watched.contains(new.extent().start));
        self.buffers.extend(watched.map(|watched| if watched { Reads::Recorded } else { Reads::NoneYet }));
    }

    /// Stamps an access, and lets a strong one synchronise. Also returns its conflict under a lock, if it has one.
    #[inline(always)]
    fn begin<'e>(
        &mut self,
        event: &MemoryEvent<'e>,
        at: &Context,
        report: &mut Report,
    ) -> (Touch<'e>, Option<Conflict>) {
        // The tick tells the reads that came before a strong write from those that may have observed it.
        let time = if event.how == Use::StrongWrite { self.history.tick() } else { self.history.now };
        // An mbarrier counts every arrival, whatever its scope.
        let scope = event.access.strong.filter(|_| event.access.route != Route::Mbarrier);
        let stamp = Stamp::new(time, event.pc, scope, at.warp());
        let touch = Touch { span: event.span, how: event.how, stamp, changed: event.changed };
        if event.access.route == Route::Mbarrier {
            self.mbarriers.perform(&mut self.history, &mut self.blocks[at.slot()].order, event, at, report);
            return (touch, None);
        }
        if !event.how.is_strong() {
            return (touch, None);
        }
        let (BlockRaces { order, flags: block, .. }, history) = (&mut self.blocks[at.slot()], &mut self.history);
        (touch, StrongAccess { launch: &mut self.flags, block, history, order, event, at, stamp }.perform(report))
    }

    #[inline(always)]
    pub(super) fn shared(&mut self, event: &MemoryEvent, at: &Context, report: &mut Report) -> Option<Conflict> {
        let ((touch, under_lock), (owner, index)) = (self.begin(event, at, report), at.owner(event.place));
        if owner != at.slot() {
            let (span, how) = (event.span, event.how);
            let address = at.address_of(event.place, span, lanes::first(span.lanes));
            let is_tracked =
                matches!(event.transfer, Transfer::Mbarrier(MbarrierStep { op: MbarrierOp::CompleteBytes, .. }));
            self.visit(
                owner,
                Visit { stamp: touch.stamp, lanes: span.lanes, how, address, size: span.size },
                is_tracked,
                at,
                report,
            );
        }
        let (order, variable) = (&self.blocks[at.slot()].order, variable(&mut self.shared[owner], index));
        variable.pass_barrier(order.barrier);
        let (history, length) = (&self.history, || at.region(event.place).data.len());
        let view_from = |warp| order.seen_from(history, at.kernel(), warp, order.owns_shared_since());
        let early = (event.access.route == Route::Asynchronous || !variable.in_flight.is_empty())
            .then(|| check_in_flight(&mut variable.in_flight, event, &touch, length(), &view_from(at.warp())))
            .flatten();
        // In a cluster, a block's own barrier does not make a read harmless.
        let may_wait = event.how == Use::Read && !history.has_clusters && variable.last_write < order.barrier;
        if may_wait && variable.waiting.len() < MAX_WAITING_READS {
            variable.waiting.push((touch.stamp, event.span.clone()));
            return early;
        }
        let length = length();
        variable.record_waiting(length, view_from);
        if event.how.writes() {
            variable.last_write = history.now;
        }
        early.or(check(&mut variable.shadow, event, &touch, length, &view_from(at.warp()))).or(under_lock)
    }

    #[inline(never)]
    fn visit(&mut self, owner: usize, visit: Visit, is_tracked: bool, at: &Context, report: &mut Report) {
        let [owner, visitor] =
            self.blocks.get_disjoint_mut([owner, at.slot()]).expect("a visitor is another resident block");
        owner.lifetime.visit(visit, is_tracked, owner.order.block, &visitor.order, at, report);
    }

    #[inline(never)]
    pub(super) fn bulk(&mut self, access: &BulkAccess, at: &Context, report: &mut Report) -> Observed {
        let BulkAccess { place, how, proxy, bytes, .. } = *access;
        if place.space == Space::Param || place.space == Space::Global && !self.records(place.index, how, at)? {
            return Ok(());
        }
        let (stamp, lane) = (Stamp::new(self.history.now, at.pc(), None, at.warp()), lanes::first(access.lanes));
        let run_from = |offset: u32| {
            let rest = bytes.within(offset.into()..u64::MAX).next().unwrap_or_default();
            (at.address(place, rest.start as u32), (rest.end - rest.start) as u32)
        };
        if place.space == Space::Cluster {
            let (address, size) = run_from(0);
            self.visit(at.owner(place).0, Visit { stamp, lanes: access.lanes, how, address, size }, true, at, report);
        }
        let BlockRaces { order, groups, .. } = &mut self.blocks[at.slot()];
        let ticket = match access.completion {
            Completion::AtOnce => None,
            Completion::Group(group) => Some(groups.ticket(&mut self.history, group, at.warp(), lane, how)),
            Completion::Mbarrier(place, offset) => Some(self.mbarriers.ticket(place, offset, at)),
        };
        // Before CUTLASS rewrites a tensor map, it awaits the loads that use it by a bulk group, not by their mbarriers.
        let other_ticket = (proxy == Proxy::TensorMap && matches!(access.completion, Completion::Mbarrier(..)))
            .then(|| groups.ticket(&mut self.history, Group::Bulk, at.warp(), lane, how));
        let (history, length) = (&self.history, at.region(place).data.len());
        let (shadow, in_flight, own_since, since) = if place.space == Space::Global {
            (&mut self.pages[place.index], self.in_flight.entry(place.index).or_default(), order.resumed, 0)
        } else {
            let (owner, index) = at.owner(place);
            let variable = variable(&mut self.shared[owner], index);
            if how.writes() {
                variable.pass_barrier(order.barrier);
                variable.record_waiting(length, |warp| order.seen_from(history, at.kernel(), warp, 0));
            }
            let since = if history.has_clusters { 0 } else { order.started };
            (&mut variable.shadow, &mut variable.in_flight, order.owns_shared_since(), since)
        };
        let (stamp, view) = (stamp.in_lane(lane), &order.seen_from(history, at.kernel(), at.warp(), own_since));
        if let Some((offset, conflict)) =
            (BulkCheck { access, stamp, ticket, other_ticket, view, since }).perform(shadow, in_flight, length)
        {
            let (address, size) = run_from(offset);
            self.wording(at).report(
                &Later { pc: at.pc(), how, proxy, space: place.space, address, size },
                conflict,
                at,
                report,
            );
        }
        Ok(())
    }
}
