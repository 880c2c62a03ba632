//! What the command's processes have reported so far.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::PathBuf;

use indexmap::IndexMap;
use kernelproof_vgpu::session::protocol::{Launches, Report};
use serde::Serialize;

use super::bug::{Bug, Identity, Locator};
use super::tell;
use crate::case::Waiver;

#[derive(Default)]
pub struct Session {
    /// Each with whether it has matched a finding.
    pub waivers: Vec<(Waiver, bool)>,
    /// The first sighting of each bug that is not waived, and of each thing that is unsupported.
    pub bugs: IndexMap<Identity, Bug>,
    pub processes: Vec<Process>,
    /// By library, what ran on the CPU in its place.
    pub stand_ins: BTreeMap<String, BTreeSet<String>>,
    /// How many modules ran with no ptxas to judge them.
    pub unassembled_modules: u64,
    /// What went wrong in kernelproof's own part.
    pub breakdowns: BTreeSet<String>,
    locator: Locator,
}

/// A process that has called CUDA.
#[derive(Default)]
pub struct Process {
    pub name: String,
    /// Its own id, and then those of its parent and further ancestors.
    lineage: Vec<u32>,
    pub is_connected: bool,
    pub launches: Launches,
    /// The refused calls that it has not handled so far.
    refusals: Vec<Report>,
    bugs_since_checkpoint: IndexMap<Identity, Bug>,
    launches_at_checkpoint: u64,
}

/// What one process has done, and what has been found in its descendants, since its last checkpoint, as the pytest plugin reads it.
#[derive(Default, Serialize)]
pub struct Checkpoint {
    findings: Vec<String>,
    unsupported: Vec<String>,
    launches: u64,
}

/// A `process` is a position in `processes`. One that outlives the command may name a position that is gone.
impl Session {
    /// `toolkit_folders` hold headers, whose lines are not where a user's bug is.
    pub fn new(waivers: Vec<Waiver>, toolkit_folders: Vec<PathBuf>) -> Session {
        let waivers = waivers.into_iter().map(|waiver| (waiver, false)).collect();
        Session { waivers, locator: Locator::new(toolkit_folders), ..Session::default() }
    }

    pub fn connect(&mut self, name: String, lineage: Vec<u32>) -> usize {
        self.processes.push(Process { name, lineage, is_connected: true, ..Process::default() });
        self.processes.len() - 1
    }

    pub fn disconnect(&mut self, process: usize) {
        self.enter_refusals(process);
        self.update(process, |process| process.is_connected = false);
    }

    pub fn set_launches(&mut self, process: usize, launches: Launches) {
        self.update(process, |process| process.launches = launches);
    }

    pub fn set_refusals(&mut self, process: usize, refusals: Vec<Report>) {
        self.update(process, |process| process.refusals = refusals);
    }

    /// Prints a finding, unless it is waived or has been printed before.
    pub fn enter(&mut self, process: usize, report: &Report) {
        let mut unwaived = None;
        for variant in report.finding.variants() {
            let (bug, mut is_waived) = (self.locator.describe(variant, &report.notes), false);
            for (_, has_matched) in self.waivers.iter_mut().filter(|(waiver, _)| bug.is_covered_by(waiver)) {
                (*has_matched, is_waived) = (true, true);
            }
            unwaived = unwaived.or((!is_waived).then_some(bug));
        }
        let Some(bug) = unwaived else { return };
        self.bugs.entry(bug.identity.clone()).or_insert_with(|| {
            tell(&format!("kernelproof: {}", bug.text()));
            bug.clone()
        });
        // A test has caused what the processes that it starts do.
        let lineage = self.update(process, |process| process.lineage.clone());
        for process in &mut self.processes {
            if process.lineage.first().is_some_and(|id| lineage.contains(id)) {
                process.bugs_since_checkpoint.entry(bug.identity.clone()).or_insert_with(|| bug.clone());
            }
        }
    }

    /// Takes the refusals that a process has not handled by now for findings.
    pub fn enter_refusals(&mut self, process: usize) {
        let refusals = self.update(process, |process| mem::take(&mut process.refusals));
        refusals.iter().for_each(|report| self.enter(process, report));
    }

    pub fn checkpoint(&mut self, process: usize) -> Checkpoint {
        self.enter_refusals(process);
        self.update(process, |process| {
            let checked = process.launches.checked;
            let launches = checked.saturating_sub(mem::replace(&mut process.launches_at_checkpoint, checked));
            let mut checkpoint = Checkpoint { launches, ..Checkpoint::default() };
            let mut bugs = Vec::from_iter(mem::take(&mut process.bugs_since_checkpoint).into_values());
            // The first is the test's headline, and kinds are in the order of causes before effects.
            bugs.sort_by_key(|bug| bug.finding().map(|finding| finding.kind));
            for bug in bugs {
                let list = if bug.finding().is_some() { &mut checkpoint.findings } else { &mut checkpoint.unsupported };
                list.push(bug.text());
            }
            checkpoint
        })
    }

    fn update<T: Default>(&mut self, process: usize, change: impl FnOnce(&mut Process) -> T) -> T {
        self.processes.get_mut(process).map(change).unwrap_or_default()
    }
}
