//! Results, as people and other programs read them.

mod annotations;
mod explain;
mod html;
mod junit;
mod lcov;
mod ledger;
mod markdown;
mod outputs;
mod plan;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use outputs::Outputs;
pub use plan::{Part, Plan, Shard};

use crate::base::files::{self, shown};
use crate::engine::{CaseResult, Profile, Reported, Settings};
use crate::ledger::Status;

const FORMAT: u32 = 1;
/// The largest stored report that is read, and the largest source file that travels in one.
pub const MAX_REPORT_SIZE: u64 = 1 << 30;
const MAX_SOURCE_SIZE: u64 = 1 << 20;

/// A whole run, or a shard of one. This is what `--json` stores: fields may be added, with a default, and none may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    /// Of kernelproof.
    pub version: String,
    pub seed: u64,
    pub profile: Profile,
    /// What was to be run. Only `kernelproof run` has one.
    pub plan: Plan,
    /// What is missing from a merged report.
    pub gaps: Vec<String>,
    pub results: Vec<CaseResult>,
    /// Of `kernelproof gate`. Whatever stops a release is among the results too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<crate::gate::Verdict>,
    /// The text of the files that findings and coverage name, so that another machine can show their lines.
    pub sources: BTreeMap<String, String>,
}

/// The process's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    NothingFound = 0,
    Findings = 1,
    /// The run could not be done as asked.
    NotDone = 2,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> ExitCode {
        ExitCode::from(exit as u8)
    }
}

impl Report {
    pub fn new(settings: &Settings, results: Vec<CaseResult>) -> Report {
        Report::with_seed(settings.seed, settings.profile, results)
    }

    pub fn with_seed(seed: u64, profile: Profile, results: Vec<CaseResult>) -> Report {
        let mut report = Report {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            seed,
            profile,
            plan: Plan::default(),
            gaps: Vec::new(),
            results,
            gate: None,
            sources: BTreeMap::new(),
        };
        report.read_sources();
        report
    }

    /// Takes in the files that the results name. One that cannot be read is shown without its lines.
    pub fn read_sources(&mut self) {
        let findings = self.results.iter().flat_map(|result| &result.findings);
        let located = findings.flat_map(locations).filter_map(file_and_line).map(|(file, _)| file);
        let covered = self.results.iter().flat_map(|result| result.coverage.keys()).map(String::as_str);
        for file in BTreeSet::from_iter(located.chain(covered)) {
            let text = files::read_text(Path::new(file), MAX_SOURCE_SIZE);
            self.sources.extend(text.ok().map(|text| (file.to_owned(), text.replace("\r\n", "\n"))));
        }
    }

    pub fn read(path: &Path) -> Result<Report> {
        Report::parse(&files::read_text(path, MAX_REPORT_SIZE)?).with_context(|| shown(path))
    }

    /// Reads the version first, so that a newer report is refused for being newer and not for its fields.
    pub fn parse(json: &str) -> Result<Report> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        const NOT_ONE: &str = "truncated, or not a kernelproof report";
        let Head { format } = serde_json::from_str(json).context(NOT_ONE)?;
        ensure!(format == FORMAT, "this kernelproof reads reports of format {FORMAT}, not {format}");
        serde_json::from_str(json).context(NOT_ONE)
    }

    /// Why the run was not done as asked, beside what single results say. A shard leaves to the merged report what
    /// only the whole can tell.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.gaps.clone();
        if problems.is_empty() && self.plan.missing_shards().is_empty() {
            let ran = || self.results.iter().filter(|result| result.status != Status::Skipped);
            let idle = self.plan.requested.iter().filter(|case| ran().all(|result| result.case != **case));
            problems.extend(idle.map(|case| format!("`{case}` was asked for, and ran nowhere")));
            if problems.is_empty() && ran().next().is_none() {
                problems.push("every case was skipped, so nothing was checked".into());
            }
        }
        problems
    }

    pub fn exit(&self) -> Exit {
        let of = |result: &CaseResult| match result.status {
            Status::Passed | Status::Skipped => Exit::NothingFound,
            Status::Failed => Exit::Findings,
            Status::Unsupported | Status::Error => Exit::NotDone,
        };
        let least = if self.problems().is_empty() { Exit::NothingFound } else { Exit::NotDone };
        self.results.iter().map(of).fold(least, Exit::max)
    }

    /// Such as `7 passed`, for each status that some result has.
    fn counts(&self) -> impl Iterator<Item = (Status, String)> {
        STATUSES.into_iter().filter_map(|status| {
            let number = self.results.iter().filter(|result| result.status == status).count();
            let words = if status == Status::Error { "with errors" } else { word(status) };
            (number > 0).then(|| (status, format!("{number} {words}")))
        })
    }

    /// The verdict in words.
    fn headline(&self) -> &'static str {
        match self.exit() {
            Exit::NothingFound if !self.plan.missing_shards().is_empty() => "Nothing found in this shard",
            Exit::NothingFound => "Nothing found",
            Exit::Findings => "Findings",
            Exit::NotDone => "Not done as asked",
        }
    }

    /// The results that did not pass, the worst first. Those of one case that tell the same story are together.
    fn troubles(&self) -> Vec<Vec<&CaseResult>> {
        let unpassed = self.results.iter().filter(|result| result.status != Status::Passed);
        let mut groups: Vec<_> = grouped(unpassed, |result| {
            let cause = result.findings.first().map(|finding| (finding.kind, &finding.location));
            (&result.case, word(result.status), &result.reason, cause)
        })
        .into_values()
        .collect();
        groups.sort_by_key(|group| (!shows_a_bug(group[0]), group[0].status == Status::Skipped));
        groups
    }
}

/// Of a result that did not pass. One round may end in an error after another had a finding.
fn shows_a_bug(result: &CaseResult) -> bool {
    result.status == Status::Failed || !result.findings.is_empty()
}

/// In the order in which keys first appear.
fn grouped<T, K: Eq + std::hash::Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}

const STATUSES: [Status; 5] = [Status::Passed, Status::Failed, Status::Skipped, Status::Unsupported, Status::Error];

fn word(status: Status) -> &'static str {
    match status {
        Status::Passed => "passed",
        Status::Failed => "failed",
        Status::Skipped => "skipped",
        Status::Unsupported => "unsupported",
        Status::Error => "error",
    }
}

/// Every `file:line` of a finding, its own first.
fn locations(finding: &Reported) -> impl Iterator<Item = &str> {
    finding
        .location
        .iter()
        .chain(&finding.callers)
        .chain(&finding.other_location)
        .chain(&finding.other_callers)
        .map(String::as_str)
}

fn file_and_line(location: &str) -> Option<(&str, usize)> {
    let (file, line) = location.rsplit_once(':')?;
    Some((file, line.parse().ok()?))
}
