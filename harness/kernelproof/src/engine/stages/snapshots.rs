//! Accepts or reports the snapshots that differ. It comes last, so that nothing is stored for a kernel that fails.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, ensure};

use crate::base::check::Check;
use crate::base::files::shown;
use crate::base::finding::{Finding, Kind};
use crate::case::recipe::Recipe;
use crate::engine::case_run::CaseRun;
use crate::engine::{Profile, Reported, SnapshotMode, reported};
use crate::example::Example;
use crate::executor::PRIMARY;
use crate::ledger::Cause;
use crate::store::snapshot::{Snapshot, SnapshotFile};
use crate::worker::protocol::TaskOptions;

/// How an example's outputs differ from its snapshot's file, if they do.
pub struct Comparison {
    pub file: SnapshotFile,
    pub recipe: Recipe,
    /// `None` if the case no longer allows the recipe.
    pub seen: Option<Snapshot>,
    pub differences: Vec<String>,
}

/// The files that some job of this run has accepted, or has passed as they were. One snapshot serves every device and
/// build, so the other jobs must agree with those, and may not replace them.
static ACCEPTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub fn run(run: &mut CaseRun, comparisons: Vec<Comparison>) -> Result<()> {
    let is_broken = run.ledger.incomplete().any(|entry| entry.has_cause(Cause::Broken));
    let is_sound = run.bugs.reported.is_empty() && !is_broken;
    let is_accepting = is_sound && run.settings.snapshots == SnapshotMode::Accept;
    let mut accepted = is_accepting.then(|| ACCEPTED.lock().unwrap_or_else(PoisonError::into_inner));
    for Comparison { file, recipe, seen, mut differences } in comparisons {
        let is_first = accepted.as_mut().map(|accepted| seen.is_none() || accepted.insert(file.path.clone()));
        if let Some(seen) = seen.filter(|_| is_first == Some(false)) {
            // Another device may have chosen another example for a case that names none.
            differences = if file.read()?.recipe == recipe { file.compare(&seen)? } else { Vec::new() };
        }
        if differences.is_empty() {
            if run.settings.may_write() && is_first != Some(false) {
                file.withdraw();
            }
            continue;
        }
        let example = run.example(&recipe).ok();
        if let Some(example) = example.as_ref().filter(|_| is_sound && run.settings.may_write()) {
            let snapshot = take(run, example, &file.name)?;
            if is_first == Some(true) {
                file.accept(&snapshot)?;
                run.tally.warnings.push(format!("accepted {}", shown(&file.path)));
                continue;
            }
            file.propose(&snapshot)?;
        }
        let advice = match example {
            Some(_) if !is_sound && !file.path.exists() => continue,
            Some(_) if is_first == Some(false) => {
                "another device or build of this run gives the values that are stored"
            }
            Some(_) => "if this is right, run `cargo insta review` or `--snapshots accept`",
            None => "if the case is right, delete this snapshot",
        };
        let details = differences[1..].iter().take(4).cloned().chain([advice.to_owned()]).collect();
        let message = format!("{}: {}", shown(&file.path), differences[0]);
        let finding = reported(run, Finding { details, ..Finding::new(Kind::Snapshot, message) }, PRIMARY, &recipe);
        run.bugs.reported.push(Reported { example: Some(file.name), ..finding });
    }
    let missing = run.ledger.get(Check::Snapshot, "").filter(|entry| entry.has_cause(Cause::NothingToCompare));
    if let Some(reason) =
        missing.and_then(|entry| entry.state.reason()).filter(|_| run.settings.profile == Profile::Release)
    {
        let finding =
            Finding::new(Kind::Snapshot, format!("the release profile needs snapshots, and {}", reason.message));
        let finding = reported(run, finding, PRIMARY, &Recipe::default());
        run.bugs.reported.extend(is_sound.then_some(finding));
    }
    Ok(())
}

/// Runs the example again for the allowances, which cost too much to be worked out for every comparison.
fn take(run: &mut CaseRun, example: &Example, name: &str) -> Result<Snapshot> {
    let trial = run.trial(example, TaskOptions { summary: true, allowances: true, ..TaskOptions::default() });
    let outcome = run.execute(trial.executor, &run.request(trial))?;
    let unwaived = outcome.findings.iter().find(|finding| !run.case.waives(finding));
    let why = unwaived.map(|finding| finding.message.clone()).or(outcome.stop.as_ref().map(ToString::to_string));
    ensure!(
        why.is_none() && outcome.checks.contains(&Check::Snapshot),
        "cannot take the snapshot `{name}`: {}",
        why.as_deref().unwrap_or("its reference cannot run whole")
    );
    Ok(Snapshot::new(example.recipe.clone(), outcome.summary))
}
