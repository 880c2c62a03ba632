//! From an example that failed to a report: the smallest example with the same bug, its cause, and its line.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::run::Run;
use super::{Reported, SanitizerMode, sanitizer_problem};
use crate::base::check::Tool;
use crate::base::files::{cache_folder, shown};
use crate::base::finding::{Finding, Kind};
use crate::case::Launcher;
use crate::case::discover::{project_folder, snapshot_folder};
use crate::case::recipe::Recipe;
use crate::draw::{cost, shrink};
use crate::example::Example;
use crate::store::counterexample::Counterexample;
use crate::worker::Scale;
use crate::worker::protocol::{Environment, Wants};

/// Shrinking ends after so many runs or, on the virtual GPU, instructions. Only a real GPU needs the clock.
const SHRINK_RUNS: usize = 600;
const SHRINK_INSTRUCTIONS: u64 = 100_000_000;
const SHRINK_TIME: Duration = Duration::from_secs(15);

/// An example, and what it shows in one environment.
struct Evidence<'c> {
    example: Example<'c>,
    findings: Vec<Finding>,
    steps: usize,
}

impl<'c> Run<'c> {
    pub fn investigate(
        &mut self,
        example: &Example<'c>,
        environment: &Environment,
        wants: Wants,
        name: Option<&str>,
        findings: Vec<Finding>,
    ) -> Result<Vec<Reported>> {
        let wants = Wants { summary: false, signals: false, ..wants };
        let first = Evidence { example: Example::new(self.case, self.info, &example.recipe)?, findings, steps: 0 };
        let (Evidence { example: smallest, findings, steps }, environment) = match (name, environment) {
            (Some(_), _) => (first, environment.clone()),
            (None, Environment::Native) => self.shrink_by_twin(first, wants)?,
            (None, _) => (self.shrunk(first, environment, wants)?, environment.clone()),
        };
        let mut found: Vec<(Finding, Environment)> =
            findings.into_iter().map(|finding| (finding, environment.clone())).collect();
        if environment == Environment::Native {
            self.explain(&smallest, &mut found)?;
        }
        if name.is_none()
            && let Some(cause) = circumstantial(&smallest, &found[0].0)
        {
            found.insert(0, (cause, environment.clone()));
        }

        let mut reported: Vec<Reported> =
            found.into_iter().take(6).map(|(finding, by)| self.reported(finding, &by, &smallest.recipe)).collect();
        let counterexample = match name {
            Some(name) => name.ends_with(".yaml").then(|| name.to_owned()),
            None if reported.iter().any(|finding| finding.expected) => None,
            None => self.save(&reported[0]),
        };
        let inputs = smallest.notable(reported[0].kind == Kind::Mismatch);
        for finding in &mut reported {
            (finding.inputs, finding.example) = (inputs.clone(), name.map(str::to_owned));
            (finding.steps, finding.shrunk_from) = (steps, (steps > 0).then(|| example.recipe.vars.clone()));
            finding.counterexample = counterexample.clone();
        }
        Ok(reported)
    }

    /// Keeps the first finding's kind and place.
    fn shrunk(&mut self, start: Evidence<'c>, environment: &Environment, wants: Wants) -> Result<Evidence<'c>> {
        if *environment == Environment::Native {
            self.lab.device.spec(Environment::Native, &[]).warm(3)?;
        }
        let Evidence { example, mut findings, steps } = start;
        let (kind, place) = (findings[0].kind, findings[0].location().cloned());
        // Where a wrong value was stored says little, and may differ between paths through the same bug.
        let is_in_place = |finding: &Finding| kind >= Kind::InputModified || finding.location() == place.as_ref();
        // A mismatch shrunk to the edge of its allowance would look like noise.
        let excess = findings[0].excess;
        let is_same =
            |finding: &Finding| finding.kind == kind && is_in_place(finding) && finding.excess >= excess / 2.0;
        // Each fault costs a Python launcher its imports, which take seconds.
        let allowed = SHRINK_TIME * if self.case.launch.needs_gpu().is_some() { 4 } else { 1 };
        let (started, mut runs, mut instructions) = (Instant::now(), 0, 0);
        let (example, more) = shrink(example, &mut |candidate| {
            runs += 1;
            if runs > SHRINK_RUNS
                || instructions > SHRINK_INSTRUCTIONS
                || (!environment.is_virtual() && started.elapsed() > allowed)
            {
                return None;
            }
            // A candidate that cannot be built or run is merely not the one.
            let outcome = self.lab.run(candidate, environment, wants).unwrap_or_default();
            // Filling and comparing count too, unless the example is only touched in places.
            let handled = if Scale::of(candidate, true) == Scale::Host { candidate.size() } else { 0 };
            instructions += outcome.instructions + handled / 8;
            Some(outcome.findings.iter().any(is_same).then(|| findings = outcome.findings).is_some())
        });
        Ok(Evidence { example, findings, steps: steps + more })
    }

    /// Natively each fault costs a process, and on the virtual GPU nothing. So it shrinks there, if the result still fails here.
    fn shrink_by_twin(&mut self, start: Evidence<'c>, wants: Wants) -> Result<(Evidence<'c>, Environment)> {
        let symptom = &start.findings[0];
        // Where a launcher needs a real GPU, a process under memcheck outlives its bad accesses too.
        let by_memcheck = self.case.launch.needs_gpu().is_some()
            && matches!(symptom.kind, Kind::OutOfBounds | Kind::Misaligned)
            && self.settings.sanitizer != SanitizerMode::Off
            && cost(&start.example) <= 1 << 24
            && sanitizer_problem(self.lab.device, Tool::Memcheck).is_none();
        let twin = if by_memcheck { Environment::Sanitizer(Tool::Memcheck) } else { self.lab.device.twin() };
        let findings = self.lab.run(&start.example, &twin, wants).unwrap_or_default().findings;
        if findings.first().is_some_and(|cause| cause.kind <= symptom.kind) {
            let example = Example::new(self.case, self.info, &start.example.recipe)?;
            let mut smallest = self.shrunk(Evidence { example, findings, steps: 0 }, &twin, wants)?;
            let findings = self.lab.run(&smallest.example, &Environment::Native, wants)?.findings;
            if findings.iter().any(|finding| finding.kind == symptom.kind) {
                return Ok((Evidence { findings, ..smallest }, Environment::Native));
            }
            // Whether hardware loses a race is chance, and the smallest example that has one is what explains it.
            if smallest.findings[0].kind == Kind::Race {
                let seen = format!("on {}, before shrinking: {}", self.lab.device, symptom.message);
                smallest.findings[0].details.push(seen);
                return Ok((smallest, twin));
            }
        }
        Ok((self.shrunk(start, &Environment::Native, wants)?, Environment::Native))
    }

    /// The hardware says only that something went wrong. The virtual GPU or a sanitizer may say what, and where.
    fn explain(&mut self, example: &Example, found: &mut Vec<(Finding, Environment)>) -> Result<()> {
        let tools =
            Tool::ALL.into_iter().filter(|_| self.settings.sanitizer != SanitizerMode::Off && cost(example) <= 1 << 24);
        let witnesses: Vec<_> = [self.lab.device.twin()].into_iter().chain(tools.map(Environment::Sanitizer)).collect();
        for witness in witnesses {
            if matches!(witness, Environment::Sanitizer(tool) if sanitizer_problem(self.lab.device, tool).is_some()) {
                continue;
            }
            let findings = self.lab.run(example, &witness, Wants::default()).unwrap_or_default().findings;
            let symptom = &found[0].0;
            let Some(mut cause) = findings
                .into_iter()
                .find(|cause| cause.kind < symptom.kind || (cause.kind == symptom.kind && cause.location().is_some()))
            else {
                continue;
            };
            match cause.kind == symptom.kind {
                true if cause.kind >= Kind::InputModified => found[0].0.site = cause.site,
                true => {
                    cause.details.push(format!("on {}: {}", self.lab.device, symptom.message));
                    found[0].0 = cause;
                }
                false => found.insert(0, (cause, witness)),
            }
            break;
        }
        Ok(())
    }

    pub fn reported(&self, finding: Finding, by: &Environment, recipe: &Recipe) -> Reported {
        let lines: Vec<String> = finding.site.stack.iter().map(ToString::to_string).collect();
        let other_location = finding.other.and_then(|other| other.stack.first().map(ToString::to_string));
        let expected = self.case.expect.as_ref().is_some_and(|expect| {
            expect.kinds.contains(&finding.kind)
                && expect
                    .location
                    .as_ref()
                    .is_none_or(|at| lines.iter().chain(&other_location).any(|line| line.ends_with(at)))
                && expect.message.as_ref().is_none_or(|words| {
                    [&finding.message].into_iter().chain(&finding.details).any(|text| text.contains(words))
                })
        });
        Reported {
            kind: finding.kind,
            message: finding.message,
            details: finding.details,
            location: lines.first().cloned(),
            callers: lines.into_iter().skip(1).collect(),
            other_location,
            block: finding.site.thread.map(|(block, _)| block),
            thread: finding.site.thread.map(|(_, thread)| thread),
            map: finding.map,
            found_by: by.to_string(),
            expected,
            vars: recipe.vars.clone(),
            recipe: recipe.clone(),
            inputs: Vec::new(),
            example: None,
            shrunk_from: None,
            steps: 0,
            counterexample: None,
            program: (self.case.launchers().any(|launcher| matches!(launcher, Launcher::Rust { .. })))
                .then(|| std::env::current_exe().ok().map(|program| shown(&program)))
                .flatten(),
        }
    }

    /// Beside the snapshots where that is allowed, and otherwise where it can still be replayed.
    pub fn save(&mut self, finding: &Reported) -> Option<String> {
        let path = &self.case.origin.path;
        let in_project = || path.strip_prefix(project_folder(path)).unwrap_or(path).to_owned();
        let (folder, case): (PathBuf, PathBuf) = match &self.settings.artifacts {
            Some(folder) => (folder.join(self.name.trim_start_matches('/')), in_project()),
            None if self.settings.may_write() => (snapshot_folder(path), in_project()),
            None => (cache_folder().join("counterexamples"), path.clone()),
        };
        let derived =
            self.case.origin.pins.iter().filter(|(name, _)| !finding.vars.contains_key(name)).cloned().collect();
        let words = format!("{}: {}", finding.kind, finding.message);
        let saved = Counterexample::new(case, words, self.lab.device.to_string(), derived, finding.recipe.clone())
            .built_with(&self.settings.compiler(), &self.settings.options)
            .save_in(&folder);
        saved.map(|path| shown(&path)).map_err(|error| self.tally.warnings.push(format!("{error:#}"))).ok()
    }
}

/// Shrinking drops conditions that a failure does not need, so those that are left are its cause.
fn circumstantial(example: &Example, effect: &Finding) -> Option<Finding> {
    let conditions = &example.recipe.conditions;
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
