//! Puts a bug's smallest example into the form that reports store, and saves it as a counterexample.

use std::path::PathBuf;

use anyhow::Result;

use super::reproduce::Smallest;
use super::{Sighting, bugs};
use crate::base::files::{cache_folder, shown};
use crate::base::finding::{Finding, Kind};
use crate::case::Launcher;
use crate::case::discover::{project_folder, snapshot_folder};
use crate::case::recipe::{Conditions, Recipe};
use crate::engine::Reported;
use crate::engine::case_run::{CaseRun, Trial};
use crate::executor::ExecutorId;
use crate::store::counterexample::Counterexample;

/// One example shows at most this many findings.
const MAX_FINDINGS: usize = 6;

/// Says at once what was found, and saves the example as it is, so that a run that is stopped while it shrinks loses
/// nothing. Returns the file.
pub fn announce(run: &CaseRun, trial: Trial, finding: &Finding) -> Option<PathBuf> {
    if trial.name.is_some() || run.case.expect.is_some() {
        return None;
    }
    let unshrunk = reported(run, finding.clone(), trial.executor, &trial.example.recipe);
    let saved = save(run, &unshrunk, "-unshrunk").ok();
    let place = finding.location().map(|line| format!(" at {line}")).unwrap_or_default();
    let kept = saved.as_ref().map(|path| format!(" (kept meanwhile as {})", shown(path))).unwrap_or_default();
    tracing::warn!("{run}: found {}{place}: {}; shrinking{kept}", finding.kind, finding.message);
    saved
}

/// Adds the findings of an example that are new to the case's, and says whether there were any.
pub fn report(run: &mut CaseRun, trial: Trial, Smallest { recipe, steps, mut seen }: Smallest) -> Result<bool> {
    seen.retain(|sighting| !bugs::waive(run, &sighting.finding));
    let known = Vec::from_iter(seen.extract_if(.., |sighting| run.bugs.is_known(&sighting.finding)));
    seen.truncate(MAX_FINDINGS);
    seen.iter().for_each(|sighting| run.bugs.add(sighting.finding.clone()));
    let Some(first) = seen.first_mut() else { return Ok(false) };
    if let Some(cause) = known.first().map(|known| known.finding.kind).filter(|kind| *kind < first.finding.kind) {
        first.finding.details.push(format!("this example also has the {cause} finding above, which may be the cause"));
    }
    if !recipe.conditions.after.is_empty() {
        first.finding.details.push("it depends on an earlier call: alone in a fresh process, it passes".into());
    }
    if let Some(finding) = blame_conditions(&recipe.conditions, &first.finding).filter(|_| trial.name.is_none()) {
        let by = first.by;
        seen.insert(0, Sighting { finding, by });
    }

    let mut all =
        Vec::from_iter(seen.into_iter().map(|sighting| reported(run, sighting.finding, sighting.by, &recipe)));
    let counterexample = match trial.name {
        Some(name) => name.ends_with(".yaml").then(|| name.to_owned()),
        None if all.iter().any(|finding| finding.expected) => None,
        None => save(run, &all[0], "")
            .map(|path| shown(&path))
            .map_err(|error| run.tally.warnings.push(format!("{error:#}")))
            .ok(),
    };
    let inputs = run.example(&recipe)?.notable(all[0].kind == Kind::Mismatch);
    for finding in &mut all {
        (finding.inputs, finding.example) = (inputs.clone(), trial.name.map(str::to_owned));
        (finding.steps, finding.shrunk_from) = (steps, (steps > 0).then(|| trial.example.recipe.vars.clone()));
        finding.counterexample.clone_from(&counterexample);
    }
    run.bugs.add_report(all, run.case.expect.is_some());
    Ok(true)
}

/// A finding as reports store it, with nothing yet said of shrinking.
pub fn reported(run: &CaseRun, finding: Finding, by: ExecutorId, recipe: &Recipe) -> Reported {
    let has_rust = run.case.launchers().any(|launcher| matches!(launcher, Launcher::Rust { .. }));
    Reported {
        expected: run.case.expect.as_ref().is_some_and(|expect| expect.is_met_by(&finding)),
        vars: recipe.vars.clone(),
        recipe: recipe.clone(),
        program: std::env::current_exe().ok().filter(|_| has_rust).map(|program| shown(&program)),
        ..Reported::new(finding, run.abilities(by).name.clone())
    }
}

/// Saves it beside the snapshots where that is allowed, and otherwise where it can still be replayed.
fn save(run: &CaseRun, finding: &Reported, suffix: &str) -> Result<PathBuf> {
    let (path, settings) = (&run.case.origin.path, run.settings);
    let in_project = || path.strip_prefix(project_folder(path)).unwrap_or(path).to_owned();
    let (folder, case): (PathBuf, PathBuf) = match &settings.artifacts {
        Some(folder) => (folder.join(run.names.0.trim_start_matches('/')), in_project()),
        None if settings.may_write() => (snapshot_folder(path), in_project()),
        None => (cache_folder().join("counterexamples"), path.clone()),
    };
    let derived = run.case.origin.pins.iter().filter(|(name, _)| !finding.vars.contains_key(name)).cloned().collect();
    let words = format!("{}: {}", finding.kind, finding.message);
    let saved = Counterexample::new(case, words, run.names.1.clone(), derived, finding.recipe.clone());
    saved.built_with(&settings.compiler(), &settings.options).save_in(&folder, suffix)
}

/// Shrinking drops the conditions that a failure does not need, so those that are left are its cause.
fn blame_conditions(conditions: &Conditions, effect: &Finding) -> Option<Finding> {
    let (kind, cause) = match conditions.fail_allocation {
        Some(_) if effect.kind == Kind::Leak => return None,
        Some(failing) => {
            (Kind::UncheckedOom, format!("the launcher went on after its allocation number {} had failed", failing + 1))
        }
        None if conditions.late => {
            (Kind::WrongStream, "the launcher does not order its work on the caller's stream".to_owned())
        }
        None if conditions.needs_two_devices() => {
            (Kind::WrongDevice, "the launcher fails only with another device in use than the first".to_owned())
        }
        None => return None,
    };
    (effect.kind > kind).then(|| Finding { site: effect.site.clone(), ..Finding::new(kind, cause) })
}
