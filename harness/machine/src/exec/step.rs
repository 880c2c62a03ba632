//! The interpreter's loop, and control flow within a warp.

use smallvec::SmallVec;

use super::{
    cursor::{Cursor, Flow, Next},
    mbarrier::describe_wait,
};
use crate::{
    event::{Event, Observer, RegisterEvent},
    finding::{Fault, FindingKind},
    isa::{self, Lanes},
    lanes::{self, Row},
    memory::address::Space,
    program::{Action, MbarrierOp, Op, Reg},
    state::{Path, Wait},
};

impl<O: Observer> Cursor<'_, '_, O> {
    /// Runs the warp until no lane can go on, or for about `slice` instructions.
    pub fn run(&mut self, slice: u64) -> Flow {
        let end = self.run.instructions + slice;
        (self.warp.polled, self.warp.failed_wait) = (false, None);
        while let Some((path, limit)) = self.warp.next_path(self.kernel) {
            let in_time = self.run_path(path, limit, end)?;
            self.release_members()?;
            if !in_time || self.run.instructions > end + slice {
                break;
            }
        }
        Ok(())
    }

    /// Runs some lanes until they reach the rank `limit`, part or wait. Returns false if they loop past the time `end`.
    fn run_path(&mut self, Path { mut pc, lanes, .. }: Path, limit: u32, end: u64) -> Flow<bool> {
        let steps = &self.kernel.steps[..];
        loop {
            if !self.is_followed() {
                let (rows, counts, from) = (self.warp.state.rows.as_mut_ptr(), &mut self.run.counts[..], pc);
                while let step = &steps[pc as usize]
                    && let Some(direct) = step.direct
                    && step.rank < limit
                {
                    counts[pc as usize].hits += 1;
                    if !step.is_invariant {
                        // SAFETY: these are the rows of a warp of the step's kernel.
                        unsafe { step.run(direct, rows, lanes) };
                    }
                    pc += 1;
                }
                self.run.instructions += u64::from(pc - from);
            }
            let rank = steps[pc as usize].rank;
            if rank >= limit {
                self.warp.park(pc, lanes, Wait::Nothing);
                return Ok(true);
            }
            self.pc = pc;
            self.run.instructions += 1;
            self.run.counts[pc as usize].hits += 1;
            match self.execute(&self.kernel.ops[pc as usize], lanes)? {
                Next::Step => pc += 1,
                // A loop laid out with its last block first falls through to its head, and only jumps back in the text.
                Next::Jump(to) if self.run.instructions >= end && (steps[to as usize].rank <= rank || to <= pc) => {
                    let wait = if self.warp.polled || self.block.fair { Wait::Turn } else { Wait::Nothing };
                    self.warp.park(to, lanes, wait);
                    return Ok(false);
                }
                Next::Jump(target) => pc = target,
                Next::Parked => return Ok(true),
            }
        }
    }

    #[inline]
    fn execute(&mut self, op: &Op, running: u32) -> Flow<Next> {
        let lanes = op.guard.map_or(running, |guard| {
            let holds = lanes::truth(self.warp.row(guard.predicate));
            running & if guard.negated { !holds } else { holds }
        });
        if self.is_followed() {
            return self.execute_followed(op, running, lanes);
        }
        self.dispatch(op, running, lanes)
    }

    #[cold]
    fn execute_followed(&mut self, op: &Op, running: u32, lanes: u32) -> Flow<Next> {
        self.notify(Event::BeforeOp { running, lanes })?;
        let next = self.dispatch(op, running, lanes)?;
        self.notify_registers(RegisterEvent::AfterOp);
        Ok(next)
    }

    /// Executes an operation in `lanes`. The rest of `running` skip it.
    #[inline(always)]
    fn dispatch(&mut self, op: &Op, running: u32, lanes: u32) -> Flow<Next> {
        let skipping = running & !lanes;
        if let Action::Branch(target) = op.action {
            let counts = &mut self.run.counts[self.pc as usize].branch;
            counts[0] += u64::from(lanes != 0);
            counts[1] += u64::from(skipping != 0);
            if skipping == 0 {
                return Ok(Next::Jump(target));
            }
        }
        if lanes == 0 {
            return Ok(Next::Step);
        }
        if let Some(marked) = &op.marked {
            self.notify(Event::MarkedOp { marked, lanes })?;
        }
        let next = self.act(op, lanes)?;
        if skipping == 0 || matches!(next, Next::Step) {
            return Ok(next);
        }
        if let Next::Jump(target) = next {
            self.warp.park(target, lanes, Wait::Nothing);
        }
        self.warp.park(self.pc + 1, skipping, Wait::Nothing);
        Ok(Next::Parked)
    }

    #[inline]
    fn act(&mut self, op: &Op, lanes: u32) -> Flow<Next> {
        match &op.action {
            Action::Nothing | Action::WgmmaFence => {}
            Action::Compute(form) if matches!(form.lanes, Lanes::Independent | Lanes::Converged) => {
                self.compute(form, &op.dests, &op.sources, lanes);
            }
            Action::Compute(_) | Action::WarpSync | Action::MatrixAddress { .. } => return self.collective(op, lanes),
            Action::Load(access) => self.load(access, op.sources[0], &op.dests, lanes)?,
            Action::Store(access) => self.store(access, op.sources[0], &op.sources[1..], lanes)?,
            Action::Atomic(access, atomic) => self.atomic(access, atomic, op, lanes)?,
            Action::CopyAsync { to, from } => self.copy_async(to, from, op, lanes)?,
            Action::BulkCopy(copy) => lanes::each(lanes).try_for_each(|lane| self.bulk_copy(copy, op, lane))?,
            Action::Mbarrier(access, what @ MbarrierOp::Wait { repeats: true, .. }) => {
                self.mbarrier(access, *what, op, lanes)?;
                return self.scatter(lanes, |cursor, lane| Ok(cursor.pc + cursor.warp.row(op.dests[0]).0[lane] as u32));
            }
            Action::Mbarrier(access, what) => self.mbarrier(access, *what, op, lanes)?,
            Action::ClusterArrive { releases } => self.arrive_in_cluster(*releases, lanes)?,
            Action::ClusterWait => return self.await_cluster(lanes),
            Action::MapShared | Action::RankOfShared => self.map_shared(op, lanes),
            Action::CommitGroup(group) => self.commit_group(*group, lanes)?,
            Action::AwaitGroups(group, pending) => self.await_groups(*group, *pending, lanes)?,
            Action::ProxyFence(fence) => self.notify(Event::ProxyFence { fence: *fence, lanes })?,
            Action::Fence(fence) => self.notify(Event::Fence { fence: *fence, lanes })?,
            Action::Allocation(allocation) => self.allocation(*allocation, op, lanes)?,
            Action::Texture(operation) => self.texture(operation, op, lanes)?,
            Action::RequireAligned { what, bytes } => self.require_aligned(op.sources[0], what, *bytes, lanes)?,
            Action::TriggerDependents => self.notify(Event::TriggersDependents { lanes })?,
            Action::AwaitPrerequisites => self.notify(Event::AwaitsPrerequisites { lanes })?,
            Action::IsSpace(space) => {
                let addresses = *self.warp.row(op.sources[0]);
                let is_in = |found: Space| found == *space || *space == Space::Cluster && found == Space::Shared;
                self.set(op.dests[0], lanes, |lane| is_in(Space::of_generic(addresses.0[lane])).into());
            }
            Action::ActiveMask => self.set(op.dests[0], lanes, |_| lanes.into()),
            Action::Clock => {
                // A loop that reads the clock may be waiting for it, and then is not endless.
                self.run.memory_version += 1;
                let now = 32 * (self.run.instructions - self.block.started_at);
                self.set(op.dests[0], lanes, |_| now);
            }
            Action::Branch(target) => return Ok(Next::Jump(*target)),
            Action::Switch(targets) => {
                return self.scatter(lanes, |cursor, lane| {
                    let index = cursor.warp.row(op.sources[0]).0[lane];
                    let message = || format!("indirect branch to target {index} of {}", targets.len());
                    let fault = || cursor.fault(FindingKind::Trap, Fault::InvalidPc, lane, message());
                    targets.get(index as usize).copied().ok_or_else(fault)
                });
            }
            Action::Call(call) => return self.call(call, op, lanes),
            Action::Return => return self.scatter(lanes, |cursor, lane| Ok(cursor.leave_function(lane))),
            Action::Exit => {
                self.warp.state.live &= !lanes;
                return Ok(Next::Parked);
            }
            Action::Trap => {
                // A bounded wait traps where an endless one would hang.
                let wait =
                    self.warp.failed_wait.map(|wait| format!(" after a wait for {}", describe_wait(self.kernel, wait)));
                let message = format!("the kernel calls `__trap`{}", wait.unwrap_or_default());
                return Err(self.fault(FindingKind::Trap, Fault::Other, lanes::first(lanes), message));
            }
            Action::Wgmma(form) => self.wgmma(form, op)?,
            Action::MeetWarpgroup(_) => {
                self.warp.park(self.pc, lanes, Wait::Warpgroup);
                return Ok(Next::Parked);
            }
            Action::Barrier { .. } => {
                self.warp.park(self.pc, lanes, Wait::Barrier);
                return Ok(Next::Parked);
            }
        }
        Ok(Next::Step)
    }

    /// Sends each lane to a target of its own.
    pub fn scatter(&mut self, lanes: u32, mut target: impl FnMut(&mut Self, usize) -> Flow<u32>) -> Flow<Next> {
        let mut targets = [0; 32];
        for lane in lanes::each(lanes) {
            targets[lane] = target(self, lane)?;
        }
        let first = targets[lanes::first(lanes)];
        if lanes::each(lanes).all(|lane| targets[lane] == first) {
            return Ok(Next::Jump(first));
        }
        lanes::each(lanes).for_each(|lane| self.warp.park(targets[lane], 1 << lane, Wait::Nothing));
        Ok(Next::Parked)
    }

    pub fn compute(&mut self, form: &isa::Op, dests: &[Reg], sources: &[Reg], lanes: u32) {
        self.notify_registers(RegisterEvent::Compute { form, dests, sources, lanes });
        let rows = self.warp.state.rows.as_mut_ptr();
        let dests: SmallVec<[*mut Row; 8]> = dests.iter().map(|&row| rows.wrapping_add(row as usize)).collect();
        let sources = sources.iter().map(|&row| rows.wrapping_add(row as usize).cast_const());
        // SAFETY: lowering gave every operand a row below `kernel.rows`, and the warp has that many.
        unsafe { form.run(&dests, &sources.collect::<SmallVec<[*const Row; 16]>>(), lanes) };
    }
}
