//! Hardware says only that something went wrong. The virtual GPU or a sanitizer may say what, and where.

use anyhow::{Result, bail};

use super::{Sighting, sightings};
use crate::base::finding::Finding;
use crate::engine::case_run::{CaseRun, Trial};
use crate::engine::plan;
use crate::executor::{ExecutorId, Request};
use crate::generate::cost;
use crate::ledger::State;
use crate::worker::protocol::{Stop, TaskOptions};

/// A sanitizer takes too long over a costlier example.
const MAX_SANITIZED_COST: u64 = 1 << 24;

/// Gives the findings with their causes and lines added, and all that the executor which explained them has shown.
pub fn explain(run: &mut CaseRun, trial: Trial, findings: Vec<Finding>) -> (Vec<Sighting>, Vec<Sighting>) {
    let mut seen = sightings(findings, trial.executor);
    let all = run.backend.abilities();
    let can_explain = |id: &ExecutorId| {
        let is_usable =
            plan::turned_off(run.case, run.settings, &all[*id]).is_none() && cost(trial.example) <= MAX_SANITIZED_COST;
        !all[trial.executor].locates_faults && all[*id].locates_faults && (all[*id].is_model || is_usable)
    };
    let mut others = Vec::from_iter((0..all.len()).filter(can_explain));
    others.sort_by_key(|id| !all[*id].is_model);
    for id in others {
        // The finding stands whether or not anything can explain it, so a failure to try is no error.
        let Ok(outcome) = run.execute(id, &Request::new(trial.example, trial.options)) else { continue };
        // A wrong value gets the line of the same bug, and one that the case does not waive if there is a choice.
        for Sighting { finding, .. } in seen.iter_mut().filter(|seen| !seen.finding.kind.is_fault()) {
            let located = outcome.findings.iter().filter(|it| it.is_same_bug(finding) && it.location().is_some());
            if let Some(located) = located.min_by_key(|located| run.case.waives(located)) {
                finding.site = located.site.clone();
            }
        }
        let symptom = &mut seen[0].finding;
        let explains = |cause: &&Finding| {
            let is_earlier = cause.kind < symptom.kind && !cause.kind.prevents_launch();
            let is_same = cause.kind == symptom.kind && (cause.kind.is_fault() || cause.is_same_bug(symptom));
            is_earlier || (is_same && cause.location().is_some())
        };
        // A waived finding is seldom the cause of another, so one that the case does not waive comes first.
        let causes = outcome.findings.iter().filter(explains);
        let rank = |cause: &&Finding| (run.case.waives(cause) && cause.kind != symptom.kind, run.case.waives(cause));
        let Some(mut cause) = causes.min_by_key(rank).cloned() else { continue };
        match cause.kind == symptom.kind {
            true if !cause.kind.is_fault() => {}
            true => {
                cause.details.push(format!("on {}: {}", run.names.1, symptom.message));
                *symptom = cause;
            }
            false => seen.insert(0, Sighting { finding: cause, by: id }),
        }
        return (seen, sightings(outcome.findings, id));
    }
    (seen, Vec::new())
}

pub enum ModelSays {
    /// The model has found a bug, which is now reported.
    Fails,
    /// The example outlasts its limit on this executor too.
    Stuck(ExecutorId),
    Nothing,
}

/// Asks the device's model about an example that the device could not finish, since the model can tell a size that has
/// overflowed from a full memory, and can prove a loop endless.
pub fn ask_model(run: &mut CaseRun, trial: Trial) -> Result<ModelSays> {
    let Some(id) = run.backend.model().filter(|id| *id != trial.executor && run.backend.fits(trial.example)) else {
        return Ok(ModelSays::Nothing);
    };
    let trial = Trial { executor: id, options: TaskOptions { compare_in_part: false, ..trial.options }, ..trial };
    let outcome = run.execute(id, &Request::new(trial.example, trial.options))?;
    Ok(match &outcome.stop {
        Some(lost @ Stop::Lost(_)) => bail!(lost.clone()),
        _ if !outcome.findings.is_empty()
            && model_obstacle(run, id)?.is_none()
            && super::investigate(run, trial, &outcome)? =>
        {
            ModelSays::Fails
        }
        Some(Stop::OutOfTime { is_progressing: false }) => ModelSays::Stuck(id),
        _ => ModelSays::Nothing,
    })
}

/// Why a model cannot run the launcher at all, as with a closed library. It then fails an ordinary example too.
pub fn model_obstacle(run: &mut CaseRun, id: ExecutorId) -> Result<Option<State>> {
    let example = crate::engine::generator(run)?.ordinary()?;
    let outcome =
        run.execute(id, &Request::new(&example, TaskOptions { skip_values: true, ..TaskOptions::default() }))?;
    match &outcome.stop {
        Some(lost @ Stop::Lost(_)) => bail!(lost.clone()),
        _ => Ok(outcome.obstacle_on_model()),
    }
}
