//! Turns a conflict between two accesses into a finding.

use super::{
    clock::Stamp,
    order::{BlockOrder, History},
    shadow::{Cause, Conflict},
};
use crate::{
    event::{Context, Proxy, Report},
    finding::FindingKind,
    memory::{Use, address::Space},
    program::Scope,
};

/// The later access of a conflict.
pub(super) struct Later {
    pub pc: u32,
    pub how: Use,
    pub proxy: Proxy,
    pub space: Space,
    pub address: u64,
    pub size: u32,
}

/// What a message needs to know of the launch, and of the block that made the later access.
pub(super) struct Wording<'a> {
    pub history: &'a History,
    pub order: &'a BlockOrder,
}

impl Wording<'_> {
    #[cold]
    pub fn report(&self, event: &Later, conflict: Conflict, at: &Context, report: &mut Report) {
        let Conflict { lane, earlier, how, cause } = conflict;
        let (block, order) = (self.history.turns.block_of(earlier), self.order);
        let now = Stamp::new(self.history.now, event.pc, None, at.warp()).in_lane(lane);
        let is_own = (block, earlier.thread()) == (at.block(), now.thread());
        // A thread that reads ahead of its own copy races with no other thread: the data is just not there yet.
        let reads_ahead = cause == Cause::InFlight && is_own && !event.how.writes();
        let kind = if reads_ahead { FindingKind::Uninitialized } else { FindingKind::Race };
        report.add_pair(kind, at, (event.pc, Some(earlier.pc())), lane, || {
            let access = at.describe(event.how, event.space, event.address, event.size);
            let noun = at.noun(how, earlier.pc());
            let article = if noun.starts_with('a') || noun.starts_with("mbarrier") { "an" } else { "a" };
            let whose = match (is_own, block == at.block()) {
                (true, _) => "the same thread",
                (_, true) => "another thread of its block",
                _ => "another block",
            };
            let other = format!("{article} {noun} by {whose}");
            let view = order.seen_from(self.history, at.kernel(), at.warp(), order.resumed);
            let message = match cause {
                Cause::InFlight => format!("{access} does not wait for the completion of {other}"),
                Cause::NonCoherent => format!(
                    "{access} can be stale: it follows {other}, but uses the read-only cache (ld.global.nc, __ldg, a texture \
                     or a surface), which is only for data that the kernel does not write"
                ),
                Cause::LacksProxyFence => {
                    let fence = match event.proxy {
                        Proxy::TensorMap => "fence.proxy.tensormap::generic, to release and then to acquire,",
                        _ if event.space == Space::Global => "fence.proxy.async for global memory",
                        _ => "fence.proxy.async for shared memory",
                    };
                    let verb = if event.how.writes() { "can overtake" } else { "can miss" };
                    format!("{access} {verb} {other}: it goes through another proxy, and no {fence} lies between them")
                }
                Cause::LockLacksFence => {
                    let verb = if event.how.writes() { "can overtake" } else { "can be stale, and miss" };
                    let place = if view.lacks_only_acquire(earlier, now) {
                        "after it is taken"
                    } else {
                        "before it is released"
                    };
                    format!("{access} {verb} {other}: their lock needs a fence {place}, with a scope that covers both")
                }
                Cause::Unordered if how.is_strong() && event.how.is_strong() => {
                    let is_of_block =
                        |pc| at.kernel().access_at(pc).is_some_and(|access| access.strong == Some(Scope::Block));
                    let scope = if is_of_block(event.pc) || is_of_block(earlier.pc()) { "block" } else { "cluster" };
                    format!("{access} races with {other}, as one is atomic only in its {scope}")
                }
                Cause::Unordered if view.lacks_only_acquire(earlier, now) => {
                    format!(
                        "{access} races with {other}: no acquire or fence follows the read of their flag or lock, in a scope that covers both"
                    )
                }
                Cause::Unordered => format!("{access} races with {other}"),
            };
            (message, Some(at.launch().geometry.site(at.kernel(), [earlier.pc()], block, earlier.thread())))
        });
    }
}
