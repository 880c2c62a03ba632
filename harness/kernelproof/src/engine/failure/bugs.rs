//! The bugs that a case has shown so far, the findings that it waives, and when to stop looking for more.

use crate::base::check::Check;
use crate::base::finding::{Finding, Kind};
use crate::engine::{CaseRun, Reported};
use crate::ledger::{Cause, Entry};

/// A case ends at this many different bugs, since later ones are mostly effects of the first.
const MAX_BUGS: usize = 5;
/// A stage ends after this many failing examples. One that costs a process or a time limit counts for twenty.
const MAX_FAILURES: usize = 60;
const COSTLY_FAILURE: usize = 20;

#[derive(Default)]
pub struct Bugs {
    pub reported: Vec<Reported>,
    /// One finding for each bug that has been reported.
    known: Vec<Finding>,
    /// The findings of failing examples as their executors gave them, before any explanation.
    symptoms: Vec<Finding>,
    /// How many times a failing example has been shrunk and reported.
    reports: usize,
    /// A case that `expect`s a finding ends at its first bug, whichever that is.
    ends_at_first_bug: bool,
    failures_in_stage: usize,
    /// Whether a waived fault has ended an example before its other checks.
    pub was_cut_short_by_waiver: bool,
    /// Whether an example has failed by never ending, whatever kind of finding explains that.
    pub has_hung: bool,
    /// An example of at least this cost is known to be slow without hanging.
    pub(super) slow_cost: Option<u64>,
}

impl Bugs {
    /// Whether any example has failed, or been cut short by a waived fault. Later checks may then lack examples.
    pub fn has_stopped_examples(&self) -> bool {
        !self.reported.is_empty() || self.was_cut_short_by_waiver
    }

    pub fn has_kind(&self, kind: Kind) -> bool {
        self.known.iter().any(|known| known.kind == kind)
    }

    pub fn is_case_over(&self) -> bool {
        self.ends_at_first_bug || self.reports >= MAX_BUGS
    }

    pub fn begin_stage(&mut self) {
        self.failures_in_stage = 0;
    }

    pub fn ends_stage(&self) -> bool {
        self.is_case_over() || self.failures_in_stage >= MAX_FAILURES
    }

    /// A finding with no line is taken for any known bug of its kind.
    pub(super) fn is_known(&self, finding: &Finding) -> bool {
        let has_no_place = finding.location().is_none() && finding.map.is_none();
        self.known.iter().any(|known| known.is_same_bug(finding) || (has_no_place && known.kind == finding.kind))
    }

    pub(super) fn has_seen(&self, symptom: &Finding) -> bool {
        self.symptoms.iter().any(|seen| seen.is_same_bug(symptom)) && self.is_known(symptom)
    }

    pub(super) fn add(&mut self, finding: Finding) {
        self.known.push(finding);
    }

    pub(super) fn add_report(&mut self, reported: Vec<Reported>, is_expecting: bool) {
        self.reported.extend(reported);
        (self.reports, self.ends_at_first_bug) = (self.reports + 1, is_expecting);
    }

    /// Counts a failing example against the stage.
    pub(super) fn note_failure(&mut self, symptoms: &[Finding]) {
        for symptom in symptoms {
            if !self.symptoms.iter().any(|seen| seen.is_same_bug(symptom)) {
                self.symptoms.push(symptom.clone());
            }
        }
        self.failures_in_stage += 1;
    }

    /// Counts an example that has cost a process or a time limit, even if its finding is waived.
    pub(super) fn note_costly_failure(&mut self) {
        self.failures_in_stage += COSTLY_FAILURE;
    }

    /// Counts an example that never ends. On hardware the next would cost ten seconds too, so it ends the stage.
    pub(super) fn note_hang(&mut self, is_on_hardware: bool) {
        self.has_hung = true;
        self.failures_in_stage += if is_on_hardware { MAX_FAILURES } else { COSTLY_FAILURE };
    }
}

/// Whether the case waives a finding. The ledger lists each waiver that has matched.
pub(super) fn waive(run: &mut CaseRun, finding: &Finding) -> bool {
    let matching = Vec::from_iter(run.case.waivers.iter().filter(|waiver| waiver.covers(finding)));
    for waiver in &matching {
        let state = Cause::WaivedFinding.because(format!("the case waives it ({})", waiver.reason));
        run.ledger.record(Entry::new(Check::Examples, waiver.to_string(), state));
    }
    !matching.is_empty()
}
