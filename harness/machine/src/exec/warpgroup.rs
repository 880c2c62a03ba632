//! Warpgroups: four consecutive warps, which meet before each `wgmma` instruction and at `setmaxnreg`.
//!
//! **Rule.** All 128 threads execute the same `wgmma` instruction, with the same descriptors. All warps of a warpgroup
//! execute the same `setmaxnreg`. Its `.dec` does not raise the count of registers, and its `.inc` does not lower it. An
//! `.inc` waits until other warps of the block have released enough. A meeting orders no memory between warps.
//!
//! **Source.** The PTX manual, "wgmma.mma_async" and "setmaxnreg".
//!
//! **What it can miss.** The manual also asks for a barrier between two `setmaxnreg`, which Triton leaves out. Counts are
//! followed only if ptxas's code for the kernel is known, and ptxas did not ignore the instruction.

use std::ops::Range;

use super::{
    block::Block,
    cursor::{Flow, Observation, Stop},
};
use crate::{
    event::{Event, Observer},
    finding::{Fault, Finding, FindingKind},
    lanes::ALL,
    launch::Launch,
    program::{Action, Kernel, Meeting, WARPGROUP},
    state::{Path, RunState, Wait, Warp},
};

fn meeting_at(kernel: &Kernel, path: &Path) -> Meeting {
    let Action::MeetWarpgroup(meeting) = kernel.ops[path.pc as usize].action else {
        unreachable!("it waits at a meeting")
    };
    meeting
}

fn name(meeting: Meeting) -> &'static str {
    if meeting == Meeting::Wgmma { "wgmma" } else { "setmaxnreg" }
}

impl Block<'_> {
    fn warpgroup_of(&self, warp: usize) -> Range<usize> {
        let first = warp / WARPGROUP * WARPGROUP;
        first..self.warps.len().min(first + WARPGROUP)
    }

    fn has_met(&self, group: Range<usize>) -> bool {
        self.warps[group]
            .iter()
            .all(|warp| warp.state.live != 0 && warp.lanes_waiting_for(Wait::Warpgroup) == warp.state.live)
    }

    /// Lets each warpgroup go on whose threads have all arrived, and have the registers that they ask for.
    pub fn release_warpgroups(&mut self, run: &RunState, observation: &mut Observation<impl Observer>) -> Flow {
        let (launch, mut first) = (run.launch, 0);
        while first < self.warps.len() {
            let group = self.warpgroup_of(first);
            first += WARPGROUP;
            if !self.has_met(group.clone()) {
                continue;
            }
            if let Meeting::SetRegisters { count, increases } = self.agreed_meeting(launch, group.clone())? {
                if !self.set_registers(launch, group.clone(), count, increases)? {
                    continue;
                }
                // An earlier warpgroup may be waiting for these registers.
                first = 0;
            }
            for warp in group {
                let path = &mut self.warps[warp].state.paths[0];
                let Path { pc, lanes, .. } =
                    std::mem::replace(path, Path { pc: path.pc + 1, wait: Wait::Nothing, ..*path });
                self.notify(run, observation, warp, pc, Event::LanesMeet { lanes })?;
            }
        }
        Ok(())
    }

    /// What the threads of a warpgroup, which are all waiting, have come for.
    fn agreed_meeting(&self, launch: &Launch, group: Range<usize>) -> Flow<Meeting> {
        let (leader, kernel) = (&self.warps[group.start], &*launch.kernel);
        let first = (group.start, &leader.state.paths[0]);
        let (meeting, uniform) = (meeting_at(kernel, first.1), &kernel.ops[first.1.pc as usize].sources);
        for warp in &self.warps[group.clone()] {
            for path in &warp.state.paths {
                // The warps of a warpgroup may have different roles, each with its own copy of one `setmaxnreg`.
                let is_copy =
                    meeting != Meeting::Wgmma && meeting_at(kernel, path) == meeting && warp.state.paths.len() == 1;
                let message = if path.pc != first.1.pc && !is_copy {
                    format!("threads of one warpgroup are at different {} instructions", name(meeting))
                } else if meeting == Meeting::Wgmma && (warp.state.live != ALL || group.len() < WARPGROUP) {
                    let threads: u32 = self.warps[group].iter().map(|warp| warp.state.live.count_ones()).sum();
                    format!("a wgmma needs all 128 threads of a warpgroup, but this one has {threads}")
                } else if uniform.iter().any(|&row| warp.row(row).0 != [leader.row(row).0[0]; 32]) {
                    "threads of one warpgroup give a wgmma different descriptors".to_owned()
                } else {
                    continue;
                };
                return Err(self.warpgroup_fault(launch, message, (warp.index, path), Some(first)));
            }
        }
        Ok(meeting)
    }

    /// The registers for each thread that the warps of a warpgroup could share out, beyond those they have.
    fn spare_registers(&self, at_entry: u32, group: &Range<usize>) -> u32 {
        let taken: u32 = self.warps.iter().map(|warp| warp.state.registers).sum();
        (at_entry * self.warps.len() as u32 - taken) / group.len() as u32
    }

    /// Returns false if the warpgroup must wait.
    fn set_registers(&mut self, launch: &Launch, group: Range<usize>, count: u32, increases: bool) -> Flow<bool> {
        let Some(at_entry) = launch.kernel.adjustable_registers else { return Ok(true) };
        let state = &self.warps[group.start].state;
        if count != state.registers && increases != (count > state.registers) {
            let (action, verb) = if increases { ("inc", "lower") } else { ("dec", "raise") };
            let message =
                format!("setmaxnreg.{action} cannot {verb} a thread's registers from {} to {count}", state.registers);
            let site = Some(self.site(launch, group.start, &state.paths[0]));
            return Err(Box::new(Stop::Fault(
                Finding { site, ..Finding::host(FindingKind::Trap, message) },
                Fault::Other,
            )));
        }
        let is_granted = count <= state.registers + self.spare_registers(at_entry, &group);
        if is_granted {
            self.warps[group].iter_mut().for_each(|warp| warp.state.registers = count);
        }
        Ok(is_granted)
    }

    /// In a block that can get no further: the fault of some threads that wait at a meeting, if any do.
    pub fn stranded_warpgroup(&self, launch: &Launch) -> Option<Box<Stop>> {
        // If one of a warpgroup's threads still loops, that loop is the better explanation.
        let is_idle = |warp| !self.warps[self.warpgroup_of(warp)].iter().any(Warp::can_run);
        let waiting = || self.paths(&[Wait::Warpgroup]).filter(|&(warp, _)| is_idle(warp));
        let (warp, path) = waiting().find(|&(warp, _)| !self.has_met(self.warpgroup_of(warp))).or(waiting().next())?;
        let (group, meeting) = (self.warpgroup_of(warp), meeting_at(&launch.kernel, path));
        let message = match (meeting, launch.kernel.adjustable_registers) {
            (Meeting::SetRegisters { count, .. }, Some(at_entry)) if self.has_met(group.clone()) => format!(
                "deadlock: setmaxnreg.inc waits for {count} registers a thread, but the block started with {at_entry} \
                 and its other warps leave {}",
                self.warps[warp].state.registers + self.spare_registers(at_entry, &group)
            ),
            _ => format!("a {} instruction is executed by only some threads of a warpgroup", name(meeting)),
        };
        let mut others = self.paths(&[Wait::Barrier, Wait::Members, Wait::OtherWarps]);
        Some(self.warpgroup_fault(launch, message, (warp, path), others.find(|(other, _)| group.contains(other))))
    }

    fn warpgroup_fault(
        &self,
        launch: &Launch,
        message: String,
        at: (usize, &Path),
        other: Option<(usize, &Path)>,
    ) -> Box<Stop> {
        let [site, other] = [Some(at), other].map(|at| at.map(|(warp, path)| self.site(launch, warp, path)));
        Box::new(Stop::Fault(Finding::new(FindingKind::Sync, message, site, other), Fault::Other))
    }
}
