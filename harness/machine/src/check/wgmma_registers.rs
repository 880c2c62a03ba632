//! Finds uses of a `wgmma`'s registers that no `wgmma.fence` or `wgmma.wait_group` orders with it.
//!
//! **Rule.** Until a wait has covered a `wgmma`, nothing touches its accumulators or writes its registers of A, except
//! that a later `wgmma` may go on accumulating. A `wgmma.fence` comes before the first `wgmma`, and between an access to a
//! register and a `wgmma` that uses it, unless both accumulate with one shape. An accumulator that is added to has a value.
//!
//! **Source.** The PTX manual, "wgmma.fence" and "wgmma.wait_group".
//!
//! **What it can miss.** Compilers break the letter of the rule in two ways that ptxas undoes, so both are allowed.
//! - They copy accumulators at any time. So a `mov` only passes a value on, and the rule applies to the copy.
//! - They put arithmetic off until after a fence. So arithmetic between a fence and the next commit or wait counts as
//!   having come before that fence.
//!
//! It takes what one lane does to a register as done by the whole warp.

use std::collections::VecDeque;

use crate::{
    event::{Context, Event, Observed, Observer, Purpose, Report},
    finding::FindingKind,
    lanes,
    launch::Launch,
    program::{Action, Group, MarkedRegisters, Op, WgmmaOperands},
};

/// An operation that a warp executed. Later ones are greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Moment {
    time: u64,
    pc: u32,
    /// The warp's fences before it, not counting one that it may be moved above.
    fences: u64,
}

#[derive(Clone, Copy, Default)]
struct Register {
    /// What computed its value, however often that was moved since. A constant's time is 0.
    origin: Option<Moment>,
    /// The last read other than by a move.
    read: Option<Moment>,
    /// The last `wgmma` that had this very register as an operand.
    used: Option<Moment>,
}

#[derive(Clone, Default)]
struct WarpRegisters {
    registers: Vec<Register>,
    time: u64,
    fences: u64,
    /// Whether no commit or wait has come since the last fence.
    just_fenced: bool,
    /// The times of the commits that no wait has covered, and that of the last which one has.
    commits: VecDeque<u64>,
    complete_before: u64,
}

pub(super) struct WgmmaRegisters {
    /// By slot and warp.
    blocks: Vec<Vec<WarpRegisters>>,
}

impl Observer for WgmmaRegisters {
    fn new(launch: &Launch, purpose: Purpose) -> Option<Self> {
        let applies = launch.settings.checks && purpose == Purpose::Launch && launch.kernel.marked_registers > 0;
        applies.then(|| WgmmaRegisters { blocks: Vec::new() })
    }

    fn fork(&self) -> Self {
        WgmmaRegisters { blocks: Vec::new() }
    }

    #[inline(always)]
    fn observe(&mut self, event: &Event, at: &Context, report: &mut Report) -> Observed {
        match *event {
            Event::BlockStarts { warps } => self.start_block(at, warps),
            Event::MarkedOp { marked, lanes } => {
                Step { warp: &mut self.blocks[at.slot()][at.warp()], at, lane: lanes::first(lanes), report }
                    .take(marked);
            }
            _ => {}
        }
        Ok(())
    }
}

impl WgmmaRegisters {
    fn start_block(&mut self, at: &Context, warps: usize) {
        let registers = vec![Register::default(); at.kernel().marked_registers];
        self.blocks.resize_with(self.blocks.len().max(at.slot() + 1), Vec::new);
        self.blocks[at.slot()] = vec![WarpRegisters { registers, ..WarpRegisters::default() }; warps];
    }
}

/// The checker, as it follows one warp through one operation.
struct Step<'s> {
    warp: &'s mut WarpRegisters,
    at: &'s Context<'s>,
    lane: usize,
    report: &'s mut Report,
}

impl Step<'_> {
    fn take(&mut self, marked: &MarkedRegisters) {
        let (op, warp) = (&self.at.kernel().ops[self.at.pc() as usize], &mut *self.warp);
        warp.time += 1;
        let may_move_up = warp.just_fenced && matches!(op.action, Action::Compute(_));
        let now = Moment { time: warp.time, pc: self.at.pc(), fences: warp.fences - u64::from(may_move_up) };
        match op.action {
            Action::WgmmaFence => (warp.fences, warp.just_fenced) = (warp.fences + 1, true),
            Action::CommitGroup(Group::Matrix) => {
                warp.commits.push_back(now.time);
                warp.just_fenced = false;
            }
            Action::AwaitGroups(Group::Matrix, pending) => {
                let covered = warp.commits.len().saturating_sub(pending as usize);
                warp.complete_before = warp.commits.drain(..covered).next_back().unwrap_or(warp.complete_before);
                warp.just_fenced = false;
            }
            Action::Wgmma(_) => self.multiply(op, marked, now),
            _ if op.is_move() => {
                let origins = marked.reads.iter().map(|&register| warp.registers[register].origin);
                let origin = origins.max().unwrap_or(Some(Moment::default()));
                marked.writes.iter().for_each(|&register| self.write(register, origin));
            }
            _ => {
                for &register in &marked.reads {
                    self.read(register);
                    self.warp.registers[register].read = Some(now);
                }
                marked.writes.iter().for_each(|&register| self.write(register, Some(now)));
            }
        }
    }

    /// The N and K of an operation that is a `wgmma`.
    fn shape(&self, moment: Moment) -> Option<(usize, usize)> {
        match &self.at.kernel().ops[moment.pc as usize].action {
            Action::Wgmma(form) if moment.time != 0 => Some((form.n, form.k)),
            _ => None,
        }
    }

    fn in_flight(&self, moment: Option<Moment>) -> Option<Moment> {
        moment.filter(|&moment| moment.time > self.warp.complete_before && self.shape(moment).is_some())
    }

    fn read(&mut self, register: usize) {
        if let Some(wgmma) = self.in_flight(self.warp.registers[register].origin) {
            self.race(
                "an accumulator is read before a wgmma.wait_group has covered the wgmma that writes it",
                Some(wgmma),
            );
        }
    }

    fn write(&mut self, register: usize, origin: Option<Moment>) {
        let before = self.warp.registers[register];
        if let Some(wgmma) = self.in_flight(before.used).filter(|_| origin != before.origin) {
            let what = if before.origin == before.used { "an accumulator" } else { "a register of A" };
            let message = format!("{what} is overwritten before a wgmma.wait_group has covered the wgmma that uses it");
            self.race(&message, Some(wgmma));
        }
        self.warp.registers[register].origin = origin;
    }

    fn multiply(&mut self, op: &Op, marked: &MarkedRegisters, now: Moment) {
        if now.fences == 0 {
            self.race("no wgmma.fence comes before the first wgmma", None);
        }
        for &register in &marked.reads {
            self.read(register);
            self.require_fence(self.warp.registers[register].origin, "a register of A");
            self.warp.registers[register].used = Some(now);
        }
        let adds = lanes::truth(&self.at.rows()[WgmmaOperands::of(op).scale_d as usize]) != 0;
        for &register in &marked.writes {
            let Register { origin, read, .. } = self.warp.registers[register];
            self.require_fence(origin.filter(|&origin| self.shape(origin) != self.shape(now)), "an accumulator");
            self.require_fence(read, "an accumulator");
            if adds && origin.is_none() {
                let message =
                    "a wgmma adds to an accumulator that nothing has written: clear it, or make scale-d false";
                self.report.add(FindingKind::Uninitialized, self.at, now.pc, self.lane, || message.into());
            }
            self.warp.registers[register] = Register { origin: Some(now), read: None, used: Some(now) };
        }
    }

    fn require_fence(&mut self, access: Option<Moment>, what: &str) {
        if access.is_some_and(|access| access.time != 0 && access.fences == self.warp.fences) {
            self.race(&format!("no wgmma.fence comes between a wgmma and an earlier access to {what}"), access);
        }
    }

    #[cold]
    fn race(&mut self, message: &str, other: Option<Moment>) {
        let (at, lane, other) = (self.at, self.lane, other.map(|other| other.pc));
        let details = || (message.into(), other.map(|other| at.site(other, lane)));
        self.report.add_pair(FindingKind::Race, at, (at.pc(), other), lane, details);
    }
}
