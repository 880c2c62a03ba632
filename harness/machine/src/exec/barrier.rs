//! Barriers. A warp arrives once all its live lanes have, and threads that have exited are never waited for.
//!
//! **Rule.** There are 16 barriers, each for a multiple of 32 threads. The lanes of a warp come to the same aligned
//! barrier instruction, and so do the warps of a block if it names no number of threads. The warps that meet at a barrier
//! agree on the number of threads, and either all of them reduce a predicate or none does.
//!
//! **Source.** The PTX manual, "bar, barrier".
//!
//! **What it can miss.** The copies that unrolling makes of a loop's barrier count as one instruction, so warps may be in
//! different iterations of that loop. A barrier in a function that is not inlined is one instruction, whoever calls it.

use super::{
    block::Block,
    cursor::{Flow, Observation, Stop},
};
use crate::{
    event::{Event, Observer},
    finding::{Fault, Finding, FindingKind},
    lanes,
    program::{Action, BarrierKind, Kernel},
    state::{Barrier, Path, RunState, Wait, Warp},
};

const BARRIERS: u64 = 16;

/// The kind and alignment of the barrier that a path is at, and its number and count of threads.
fn operands(kernel: &Kernel, warp: &Warp, path: &Path) -> (BarrierKind, bool, [u64; 2]) {
    let op = &kernel.ops[path.pc as usize];
    let Action::Barrier { kind, aligned } = op.action else { unreachable!("the path waits at a barrier") };
    let source = |index: usize| warp.row(op.sources[index]).0[lanes::first(path.lanes)];
    (kind, aligned, [source(0), source(1)])
}

fn reduces(kind: BarrierKind) -> bool {
    !matches!(kind, BarrierKind::Sync | BarrierKind::Arrive)
}

impl Block<'_> {
    pub fn arrive_if_waiting(
        &mut self,
        run: &RunState,
        observation: &mut Observation<impl Observer>,
        index: usize,
    ) -> Flow {
        let (kernel, warp) = (&*run.launch.kernel, &self.warps[index]);
        let paths = &warp.state.paths;
        if warp.state.arrived || paths.is_empty() || paths.iter().any(|path| path.wait != Wait::Barrier) {
            return Ok(());
        }
        let (kind, _, [number, threads]) = operands(kernel, warp, &paths[0]);
        if number >= BARRIERS || !threads.is_multiple_of(32) {
            let message = format!("barrier {number} for {threads} threads: there are 16, each for whole warps");
            return Err(self.misuse(run, message, (index, &paths[0]), None));
        }
        let (number, expected) = (number as usize, (threads / 32) as u32);
        let at = self.barriers.iter().position(|barrier| barrier.number == number).unwrap_or_else(|| {
            let first = (index, paths[0]);
            self.barriers.push(Barrier { number, expected, arrivals: 0, waiting: 0, first, votes: [0; 2] });
            self.barriers.len() - 1
        });
        for path in paths {
            // A whole warp must take an aligned barrier together, and a whole block one that has no count.
            let leader = if expected == 0 { self.barriers[at].first } else { (index, paths[0]) };
            let (_, aligned, [its_number, _]) = operands(kernel, warp, path);
            let apart = aligned && !kernel.is_same_barrier(path.pc, leader.1.pc);
            if apart || its_number != number as u64 {
                let message = "threads of one block wait at different barriers".to_owned();
                return Err(self.misuse(run, message, (index, path), Some((leader.0, &leader.1))));
            }
            if let Some(message) = self.disagreement(kernel, at, operands(kernel, warp, path)) {
                let first = &self.barriers[at].first;
                return Err(self.misuse(run, message, (index, path), Some((first.0, &first.1))));
            }
            if reduces(kind) {
                let holds = lanes::truth(warp.row(kernel.ops[path.pc as usize].sources[2]));
                self.barriers[at].votes[0] += (path.lanes & !holds).count_ones();
                self.barriers[at].votes[1] += (path.lanes & holds).count_ones();
            }
        }
        self.notify(
            run,
            observation,
            index,
            paths[0].pc,
            Event::BarrierArrival { barrier: number, counted: expected != 0 },
        )?;
        let barrier = &mut self.barriers[at];
        barrier.arrivals += 1;
        if kind == BarrierKind::Arrive {
            leave(kernel, &mut self.warps[index], [0; 2]);
        } else {
            barrier.waiting |= 1 << index;
            self.warps[index].state.arrived = true;
        }
        if barrier.arrivals == barrier.expected {
            let everyone = barrier.arrivals as usize == self.warps.len() && barrier.waiting.count_ones() == expected;
            self.open(run, observation, at, everyone)?;
        }
        Ok(())
    }

    /// How an arrival with these operands differs from the first at its barrier.
    fn disagreement(&self, kernel: &Kernel, at: usize, arrival: (BarrierKind, bool, [u64; 2])) -> Option<String> {
        let (barrier, (kind, _, [number, threads])) = (&self.barriers[at], arrival);
        let Action::Barrier { kind: first, .. } = kernel.ops[barrier.first.1.pc as usize].action else { return None };
        let or_all = |threads: u64| if threads == 0 { 32 * self.warps.len() as u64 } else { threads };
        let (ours, theirs) = (or_all(threads), or_all(32 * u64::from(barrier.expected)));
        if ours != theirs {
            return Some(format!("barrier {number} is for {ours} threads here, but for {theirs} in another warp"));
        }
        (reduces(kind) != reduces(first)).then(|| format!("only some threads at barrier {number} reduce a predicate"))
    }

    /// Opens the barrier, if any, at which all `live` warps wait. Returns whether there was one.
    pub fn open_barriers(
        &mut self,
        run: &RunState,
        observation: &mut Observation<impl Observer>,
        live: u32,
    ) -> Flow<bool> {
        let in_block = |barrier: &Barrier| barrier.expected as usize <= self.warps.len();
        let full = self.barriers.iter().position(|barrier| barrier.waiting == live && in_block(barrier));
        full.map_or(Ok(false), |at| self.open(run, observation, at, true).map(|()| true))
    }

    fn open(
        &mut self,
        run: &RunState,
        observation: &mut Observation<impl Observer>,
        at: usize,
        whole_block: bool,
    ) -> Flow {
        let Barrier { number, waiting, votes, first: (first, path), .. } = self.barriers.remove(at);
        lanes::each(waiting).for_each(|warp| leave(&run.launch.kernel, &mut self.warps[warp], votes));
        self.notify(run, observation, first, path.pc, Event::BarrierOpens { barrier: number, waiting, whole_block })
    }

    fn misuse(&self, run: &RunState, message: String, at: (usize, &Path), other: Option<(usize, &Path)>) -> Box<Stop> {
        let [site, other] = [Some(at), other].map(|at| at.map(|(warp, path)| self.site(run.launch, warp, path)));
        Box::new(Stop::Fault(Finding::new(FindingKind::Sync, message, site, other), Fault::Other))
    }
}

fn leave(kernel: &Kernel, warp: &mut Warp, [against, in_favour]: [u32; 2]) {
    warp.state.arrived = false;
    for index in 0..warp.state.paths.len() {
        let path = warp.state.paths[index];
        warp.state.paths[index] = Path { pc: path.pc + 1, wait: Wait::Nothing, ..path };
        let op = &kernel.ops[path.pc as usize];
        let result = match op.action {
            Action::Barrier { kind: BarrierKind::Count, .. } => in_favour,
            Action::Barrier { kind: BarrierKind::All, .. } => (against == 0).into(),
            Action::Barrier { kind: BarrierKind::Any, .. } => (in_favour > 0).into(),
            _ => continue,
        };
        lanes::each(path.lanes).for_each(|lane| warp.row_mut(op.dests[0]).0[lane] = result.into());
    }
}
