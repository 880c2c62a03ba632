//! What became of one case on one device. This is a stored format: fields may be added, and none may change.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::check::Check;
use crate::base::coverage::Coverage;
use crate::base::finding::{Finding, Kind, MismatchMap};
use crate::case::recipe::Recipe;
use crate::expr::Vars;
use crate::ledger::{Cause, Entry, Ledger, State, Status};
use crate::worker::protocol::Stop;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    pub case: String,
    /// `gpu:0` or `virtual:sm_90`.
    pub device: String,
    pub status: Status,
    /// Why it was skipped, unsupported or an error, or failed with no finding.
    pub reason: Option<String>,
    /// How many ran to a verdict.
    pub examples: usize,
    /// Only the result of `kernelproof exec` has this: how many of the user's kernel launches were checked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launches: Option<u64>,
    pub findings: Vec<Reported>,
    /// Every check that was owed, and what became of it.
    #[serde(default)]
    pub ledger: Ledger,
    /// The checks that the ledger has as done.
    pub checks: Vec<Check>,
    /// The ledger's other entries, in words.
    pub unchecked: Vec<String>,
    /// Signs that the case is too weak, and other things worth knowing.
    pub warnings: Vec<String>,
    /// The largest example that passed.
    pub largest: Option<Largest>,
    /// The largest example whose values were all compared with the reference's.
    #[serde(default)]
    pub largest_compared: Option<Largest>,
    /// The largest error that passed, as a share of its allowance.
    pub error_share: f64,
    /// The case file.
    pub path: String,
    pub device_name: String,
    /// Such as `sm_90`.
    pub arch: String,
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
    pub uuid: Option<String>,
    pub driver_version: Option<i32>,
    /// Such as `NVRTC 13.0`; `None` if nothing was compiled.
    pub compiler: Option<String>,
    /// Compiler flags beside the case's own.
    pub options: Vec<String>,
    /// The hashes of the images that were tested.
    pub images: Vec<String>,
    pub seed: u64,
    pub seconds: f64,
    /// By sanitizer tool.
    #[serde(default)]
    pub sanitized: BTreeMap<String, SecondPass>,
    /// Of the user's files, on the virtual GPU.
    pub coverage: Coverage,
    /// The compiler and flags that were asked for, such as `NVRTC 12 -fmad=false`; empty if none were.
    pub build: String,
    /// How many rounds this adds up.
    pub rounds: usize,
    /// The round, from 0, that `seed` and the findings are of.
    pub round: usize,
}

impl CaseResult {
    /// Enters an error that has ended the case, whose words are then the result's reason.
    pub fn break_off(&mut self, check: Check, error: &anyhow::Error) {
        let is_unsupported = matches!(error.downcast_ref(), Some(Stop::Unsupported(_)));
        let cause = if is_unsupported { Cause::Unsupported } else { Cause::Broken };
        self.ledger.record(Entry::new(check, "", cause.because(format!("{error:#}"))));
    }

    /// Gives the result its status, and every other field that follows from the ledger.
    pub fn conclude(&mut self, has_failed: bool) {
        self.status = self.ledger.status(has_failed);
        let (unsettled, broken): (Vec<_>, Vec<_>) =
            self.ledger.incomplete().partition(|entry| entry.has_cause(Cause::Unsettled));
        let mut reasons =
            Vec::from_iter(broken.iter().filter_map(|entry| entry.state.reason()).map(|reason| reason.message.clone()));
        if let (Some(entry), true) = (unsettled.first(), reasons.is_empty()) {
            reasons.push(format!("nothing settled the check of {}, which is a fault of kernelproof's", entry.name()));
        }
        reasons.dedup();
        reasons.retain(|reason| !self.reason.as_ref().is_some_and(|known| known.contains(reason)));
        self.reason = self.reason.take().into_iter().chain(reasons).reduce(|all, reason| format!("{all}\n{reason}"));
        self.list_checks();
    }

    /// Fills `checks` and `unchecked` from the ledger.
    pub fn list_checks(&mut self) {
        let (done, others): (Vec<&Entry>, _) = self.ledger.entries().iter().partition(|entry| entry.is_done());
        self.checks = Vec::from_iter(BTreeSet::from_iter(done.iter().map(|entry| entry.check)));
        self.unchecked = others.iter().map(ToString::to_string).collect();
    }

    /// A result that was stored before there were ledgers gets one from its lists, whose words it keeps as they are.
    pub fn migrate(&mut self) {
        if self.ledger.entries().is_empty() {
            let done = State::Done {
                examples: self.examples,
                elements: self.largest.as_ref().map_or(0, |largest| largest.elements),
            };
            let checks = self.checks.iter().map(|check| Entry::new(*check, "", done.clone()));
            let notes = self.unchecked.iter().map(|note| Entry::new(Check::Other, note, Cause::Unrecorded.because("")));
            checks.chain(notes).for_each(|entry| self.ledger.record(entry));
        }
    }

    /// The device, with its model if it is real: every node of a cluster has a `gpu:0`.
    pub fn place(&self) -> String {
        match self.is_virtual || self.device_name.is_empty() {
            true => self.device.clone(),
            false => format!("{} ({}, {})", self.device, self.device_name, self.arch),
        }
    }

    /// The device and the build. A report has one result for each case and target.
    pub fn target(&self) -> String {
        if self.build.is_empty() { self.place() } else { format!("{} with {}", self.place(), self.build) }
    }
}

/// The examples that ran again under one tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecondPass {
    pub examples: usize,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Largest {
    pub vars: Vars,
    /// In all its tensors.
    pub elements: u64,
}

/// A finding, with the example that shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reported {
    pub kind: Kind,
    pub message: String,
    pub details: Vec<String>,
    /// `file:line`
    pub location: Option<String>,
    /// The lines through which `location` was called, innermost first.
    pub callers: Vec<String>,
    /// The earlier access of a race.
    pub other_location: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_callers: Vec<String>,
    pub block: Option<[u32; 3]>,
    pub thread: Option<[u32; 3]>,
    pub map: Option<MismatchMap>,
    /// `native`, `virtual` or a sanitizer's tool.
    pub found_by: String,
    /// Whether the case's `expect` asks for it.
    pub expected: bool,
    pub vars: Vars,
    pub recipe: Recipe,
    /// What is notable in the recipe beside its variables, in words.
    pub inputs: Vec<String>,
    /// The named example or saved counterexample that failed, if it was one.
    pub example: Option<String>,
    /// The variables before shrinking.
    pub shrunk_from: Option<Vars>,
    pub steps: usize,
    /// The file that `kernelproof replay` takes.
    pub counterexample: Option<String>,
    /// What replays it in place of `kernelproof`, where the case has Rust functions.
    #[serde(default)]
    pub program: Option<String>,
}

impl Reported {
    /// A finding with no example.
    pub fn new(finding: Finding, found_by: String) -> Reported {
        let mut lines = finding.site.stack.iter().map(ToString::to_string);
        let mut other = finding.other.iter().flat_map(|other| &other.stack).map(ToString::to_string);
        Reported {
            kind: finding.kind,
            location: lines.next(),
            callers: lines.collect(),
            other_location: other.next(),
            other_callers: other.collect(),
            message: finding.message,
            details: finding.details,
            block: finding.site.thread.map(|(block, _)| block),
            thread: finding.site.thread.map(|(_, thread)| thread),
            map: finding.map,
            found_by,
            expected: false,
            vars: Vars::new(),
            recipe: Recipe::default(),
            inputs: Vec::new(),
            example: None,
            shrunk_from: None,
            steps: 0,
            counterexample: None,
            program: None,
        }
    }
}
