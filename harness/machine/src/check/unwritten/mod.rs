//! Finds uses of memory that nothing has written, and of values shuffled from an absent lane.
//!
//! **Rule.** An undefined value does not decide a branch, an address, a barrier or an atomic operation, and does not
//! reach global memory. Loading one is no finding: compilers and libraries load padding and whole vectors, and drop
//! what they do not need. Undefined bits are followed through every instruction, and through shared and local memory.
//!
//! **Source.** The CUDA runtime's manual says that an allocation is not cleared. The PTX manual gives shared and local
//! variables no initial value, and leaves the result of `shfl.sync` undefined for a source lane that takes no part.
//!
//! **What it can miss.**
//! - Pinned and managed memory, which the host writes unseen, and so all counts as written.
//! - A register that is read before it is written, which starts as zero.
//! - Undefined bytes that are stored to global memory as a structure's padding would be: beside written bytes, and
//!   only moved or masked since they were loaded. They stay unwritten there.
//! - Everything in a partial run that skipped a block, since that block might have written the bytes.
//!
//! Memory keeps a bit for each byte. Registers are followed only in a warp that holds undefined bits, so that other
//! warps pay nothing.

mod taint;
mod wgmma;

use rustc_hash::FxHashMap;

use self::taint::{Cause, Handling, Source, Stain, Taint};

use crate::{
    event::{Context, Event, Interrupt, MemoryEvent, Observed, Observer, Purpose, RegisterEvent, Report, Transfer},
    finding::FindingKind,
    lanes::{self, ALL},
    launch::Launch,
    memory::{
        Use,
        address::{Place, Space},
    },
    program::{Action, AtomicKind, Reg, extended},
};

/// Where the undefined bytes that a block has stored came from, and what was done with them on the way. The key is the
/// block's slot, the thread if the memory is local, and the address.
type Origins = FxHashMap<(usize, Option<usize>, u64), (Source, Handling)>;

#[derive(Default)]
pub(super) struct UnwrittenBytes {
    /// By slot and warp, for the warps that hold undefined bits.
    warps: FxHashMap<(usize, usize), Taint>,
    origins: Origins,
    /// The lanes of the present operation whose guard is undefined, which makes their results undefined too.
    undefined_guards: Vec<(usize, Stain)>,
}

impl Observer for UnwrittenBytes {
    /// A partial run needs it even without checks, to keep from following addresses that a skipped block would have
    /// set.
    fn new(launch: &Launch, _: Purpose) -> Option<Self> {
        (launch.settings.checks || launch.settings.partial).then(Self::default)
    }

    fn fork(&self) -> Self {
        Self::default()
    }

    #[inline(always)]
    fn observe(&mut self, event: &Event, at: &Context, report: &mut Report) -> Observed {
        match *event {
            Event::BlockStarts { .. } => self.forget_block(at.slot()),
            Event::Memory(event) if event.unwritten != 0 || self.follows_registers(at.slot(), at.warp()) => {
                self.with_warp(at, |warp| warp.access(event, report));
            }
            Event::BulkUsesUnwritten { lane, space, address, size }
                if at.launch().settings.checks && !at.is_incomplete() =>
            {
                report.add(FindingKind::Uninitialized, at, at.pc(), lane, || {
                    format!("{} uses bytes that nothing has written", at.describe(Use::Write, space, address, size))
                });
            }
            Event::BeforeOp { running, lanes } => {
                return self.with_warp(at, |warp| warp.before_op(running, lanes, report));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn follows_registers(&self, slot: usize, warp: usize) -> bool {
        !self.warps.is_empty() && self.holds_undefined_bits(slot, warp)
    }

    fn observe_registers(&mut self, event: &RegisterEvent, at: &Context) {
        self.with_warp(at, |warp| match *event {
            RegisterEvent::AbsentLane { row, lane, from } => {
                let source = Source { pc: at.pc(), lane, cause: Cause::AbsentLane(from) };
                warp.stain(row, lane, Stain { bits: ALL.into(), handling: Handling::Computed, copy_width: 0, source });
            }
            RegisterEvent::Compute { form, dests, sources, lanes } => {
                warp.taint.compute(form, dests, sources, at.rows(), lanes)
            }
            RegisterEvent::Wgmma { form, op, accumulates, unwritten } => warp.wgmma(form, op, accumulates, unwritten),
            RegisterEvent::Assign { row, lanes } => warp.taint.clear(row, lanes),
            RegisterEvent::Move { to, from, lanes } => warp.taint.copy(to, from, lanes),
            RegisterEvent::Blend { to, from, lanes } => warp.taint.blend(to, from, lanes),
            RegisterEvent::AfterOp => warp.after_op(),
        });
    }

    fn needs_reads(&self, _buffer: usize) -> bool {
        false
    }
}

impl UnwrittenBytes {
    #[cold]
    fn holds_undefined_bits(&self, slot: usize, warp: usize) -> bool {
        self.warps.contains_key(&(slot, warp))
    }

    fn forget_block(&mut self, slot: usize) {
        self.warps.retain(|key, _| key.0 != slot);
        self.origins.retain(|key, _| key.0 != slot);
        self.undefined_guards.clear();
    }

    #[cold]
    fn with_warp<T>(&mut self, at: &Context, action: impl FnOnce(&mut Tracker) -> T) -> T {
        let key = (at.slot(), at.warp());
        let UnwrittenBytes { warps, origins, undefined_guards } = self;
        let taint = warps.entry(key).or_default();
        let result = action(&mut Tracker { taint, origins, undefined_guards, at });
        if taint.is_clean() && undefined_guards.is_empty() {
            warps.remove(&key);
        }
        result
    }
}

/// The checker, as it follows one warp through one event.
struct Tracker<'t> {
    taint: &'t mut Taint,
    origins: &'t mut Origins,
    undefined_guards: &'t mut Vec<(usize, Stain)>,
    at: &'t Context<'t>,
}

impl Tracker<'_> {
    fn stain(&mut self, row: Reg, lane: usize, stain: Stain) {
        if self.at.launch().settings.checks || self.at.is_incomplete() {
            self.taint.set(row, lane, stain);
        }
    }

    fn before_op(&mut self, running: u32, lanes: u32, report: &mut Report) -> Observed {
        let op = &self.at.kernel().ops[self.at.pc() as usize];
        let guard = op.guard.map(|guard| guard.predicate);
        if let (Action::Compute(_), Some(guard)) = (&op.action, guard) {
            *self.undefined_guards =
                lanes::each(running).filter_map(|lane| Some((lane, self.taint.get(guard, lane)?))).collect();
            return Ok(());
        }
        // A load into nothing only stands in for a speculative one.
        let decides = guard.filter(|_| !matches!(op.action, Action::Load(_)) || !op.dests.is_empty());
        self.require_defined(decides.as_slice(), running, "decides a branch", report)?;
        let (rows, usage) = match op.action {
            Action::Load(_) | Action::Store(_) => (&op.sources[..1], "is used in an address"),
            Action::CopyAsync { .. }
            | Action::BulkCopy(_)
            | Action::MapShared
            | Action::Texture(_)
            | Action::MeetWarpgroup(_) => (&op.sources[..], "is used in an address"),
            Action::Allocation(_) => (&op.sources[..], "is used in an allocation or a free"),
            Action::Atomic(..) => (&op.sources[..], "is used in an atomic operation"),
            Action::Switch(_) | Action::Call(_) => (&op.sources[..], "decides a branch"),
            Action::Barrier { .. } | Action::WarpSync | Action::Mbarrier(..) => {
                (&op.sources[..], "is used in a barrier")
            }
            _ => return Ok(()),
        };
        self.require_defined(rows, lanes, usage, report)?;
        if let Action::Barrier { .. } = op.action {
            op.dests.iter().for_each(|&dest| self.taint.clear(dest, lanes));
        }
        Ok(())
    }

    fn after_op(&mut self) {
        for (lane, stain) in std::mem::take(self.undefined_guards) {
            for &dest in &self.at.kernel().ops[self.at.pc() as usize].dests {
                self.stain(dest, lane, Stain { bits: u64::MAX, handling: Handling::Computed, ..stain });
            }
        }
    }

    /// Some rows must be defined for the kernel to go on as it would on a real device.
    fn require_defined(&self, rows: &[Reg], lanes: u32, usage: &str, report: &mut Report) -> Observed {
        match rows.iter().find_map(|&row| self.taint.find(row, lanes)) {
            Some(_) if self.at.is_incomplete() => return Err(Interrupt::CutShort),
            Some((lane, stain)) => self.report_use(stain.source, lane, usage, report),
            None => {}
        }
        Ok(())
    }

    /// The finding is at the instruction that made the undefined value, and its second site is the use.
    fn report_use(&self, source: Source, lane: usize, usage: &str, report: &mut Report) {
        let at = self.at;
        let kind = if let Cause::Read { .. } = source.cause { FindingKind::Uninitialized } else { FindingKind::Sync };
        report.add_pair(kind, at, (source.pc, Some(at.pc())), source.lane, || {
            let origin = match source.cause {
                Cause::Read { space, address, size } => {
                    format!("{}, which nothing has written", at.describe(Use::Read, space, address, size))
                }
                Cause::AbsentLane(from) => format!("a shuffle reads lane {from}, which takes no part in it"),
            };
            (format!("{origin}; the value {usage}"), Some(at.site(at.pc(), lane)))
        });
    }

    fn access(&mut self, event: &MemoryEvent, report: &mut Report) {
        match event.transfer {
            Transfer::Load { dests } => self.load(event, dests),
            Transfer::Store { values } => self.store(event, values, report),
            Transfer::Atomic { dests, kind } => {
                self.load(event, dests);
                if event.unwritten != 0 && kind != AtomicKind::Exchange {
                    self.report_atomic(event, report);
                }
            }
            Transfer::Mbarrier(_) | Transfer::CopyCompletes => {}
        }
    }

    fn report_atomic(&self, &MemoryEvent { place, span, how, unwritten, .. }: &MemoryEvent, report: &mut Report) {
        let (at, lane) = (self.at, lanes::first(unwritten));
        if at.launch().settings.checks && !at.is_incomplete() {
            report.add(FindingKind::Uninitialized, at, at.pc(), lane, || {
                let access = at.describe(how, place.space, at.address_of(place, span, lane), span.size);
                format!("{access} updates a value that nothing has written")
            });
        }
    }

    /// Gives loaded registers the stains of their bytes.
    fn load(&mut self, &MemoryEvent { place, span, access, unwritten, .. }: &MemoryEvent, dests: &[Reg]) {
        let (at, region, width) = (self.at, self.at.region(place), access.width);
        for (skip, &dest) in (0..).step_by(width as usize).zip(dests) {
            self.taint.clear(dest, span.lanes);
            for lane in lanes::each(unwritten) {
                let written = region.written_at(span.offsets[lane] + skip, width);
                let bits: u64 = (0..width).filter(|byte| written >> byte & 1 == 0).map(|byte| 0xFF << (8 * byte)).sum();
                if bits == 0 {
                    continue;
                }
                let partly = region.written_at(span.offsets[lane], span.size) != 0;
                let handling = if partly { Handling::Padding } else { Handling::Copied };
                let address = at.address_of(place, span, lane) + u64::from(skip);
                let read =
                    Source { pc: at.pc(), lane, cause: Cause::Read { space: place.space, address, size: width } };
                let first = address + u64::from(bits.trailing_zeros() / 8);
                let origin = self.origin_key(place, lane, first).and_then(|key| self.origins.get(&key));
                let (source, handling) = match origin {
                    Some(&(source, Handling::Computed)) => (source, Handling::Computed),
                    _ => (origin.map_or(read, |origin| origin.0), handling),
                };
                let bits = extended(bits, width, access.extend);
                self.stain(dest, lane, Stain { bits, handling, copy_width: width, source });
            }
        }
    }

    /// Stained bytes that were just stored stay unwritten. In global memory only padding may: part of a mere copy.
    fn store(&mut self, &MemoryEvent { place, span, access, .. }: &MemoryEvent, values: &[Reg], report: &mut Report) {
        let (at, width) = (self.at, access.width);
        for lane in lanes::each(span.lanes) {
            let (mut unwritten, mut handling, mut source) = (0, Handling::Padding, None);
            for (skip, &value) in (0..).step_by(width as usize).zip(values) {
                let Some(stain) = self.taint.get(value, lane) else { continue };
                for byte in (0..width).filter(|byte| stain.bits >> (8 * byte) & 0xFF != 0) {
                    unwritten |= 1 << (skip + byte);
                    let is_copy = width <= stain.copy_width || access.may_be_dead;
                    handling = handling.max(if is_copy { stain.handling } else { Handling::Computed });
                    source = Some(stain.source);
                }
            }
            let (Some(source), all) = (source, ALL >> (32 - span.size)) else { continue };
            let padding = match handling {
                Handling::Computed => false,
                _ if access.may_be_dead => true,
                _ => handling == Handling::Padding && unwritten != all,
            };
            if place.space == Space::Global && !padding && !at.is_incomplete() {
                let name = &at.view().buffers[at.view().pages[place.index].buffer].owner.name;
                self.report_use(source, lane, &format!("goes into {name}"), report);
                continue;
            }
            report.partly_written.push((lane, all & !unwritten));
            for byte in lanes::each(unwritten) {
                let key = self.origin_key(place, lane, at.address_of(place, span, lane) + byte as u64);
                self.origins.extend(key.map(|key| (key, (source, handling))));
            }
        }
    }

    /// Origins are kept for memory that lasts as long as the block, which the frame of a device function does not.
    fn origin_key(&self, place: Place, lane: usize, address: u64) -> Option<(usize, Option<usize>, u64)> {
        match place.space {
            Space::Shared => Some((self.at.slot(), None, address)),
            Space::Local if place.index == 0 => Some((self.at.slot(), Some(32 * self.at.warp() + lane), address)),
            _ => None,
        }
    }
}
