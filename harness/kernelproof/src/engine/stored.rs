//! The examples that are kept in files: saved counterexamples, named examples, and their snapshots.

use anyhow::{Context, anyhow};

use super::run::{Halt, Run};
use super::{Profile, Reported, SnapshotMode};
use crate::base::check::Check;
use crate::base::files::shown;
use crate::base::finding::{Finding, Kind};
use crate::case::discover::snapshot_folder;
use crate::case::recipe::Recipe;
use crate::draw::{Constants, Drawer, cost};
use crate::example::Example;
use crate::expr::Invalid;
use crate::store::counterexample::Counterexample;
use crate::store::snapshot::{Snapshot, SnapshotFile};
use crate::worker::protocol::Wants;

/// How many examples are chosen for a case that names none.
const CHOSEN: usize = 3;

/// A snapshot that differs from its file. Nothing is done about it until every other check has passed.
pub struct Departure<'c> {
    file: SnapshotFile,
    /// `None` if the case no longer allows its recipe.
    example: Option<Example<'c>>,
    recipe: Recipe,
    differences: Vec<String>,
}

impl<'c> Run<'c> {
    fn uses_snapshots(&self) -> bool {
        self.settings.snapshots != SnapshotMode::Off && self.case.expect.is_none()
    }

    /// Whether `--set` rules a recipe out.
    fn is_pinned_away(&self, recipe: &Recipe) -> bool {
        self.case.origin.pins.iter().any(|(name, value)| {
            recipe.vars.get(name).is_some_and(|own| !own.members().iter().all(|member| member.same(value)))
        })
    }

    pub fn saved_counterexamples(&mut self) -> Result<(), Halt> {
        if !self.uses_snapshots() {
            return Ok(());
        }
        for (path, saved) in Counterexample::all_in(&snapshot_folder(&self.case.origin.path))? {
            match Example::new(self.case, self.info, &saved.recipe) {
                _ if self.is_pinned_away(&saved.recipe) => {}
                Ok(example) => {
                    let wants = Wants { gradient: cost(&example) <= 2000, ..self.wants() };
                    self.run_stored(example, wants, &shown(&path))?;
                }
                Err(Invalid::Outside(why)) => self.tally.not_checked(format!("{}: {why}", shown(&path))),
                Err(mistake) => return Err(mistake.into()),
            }
        }
        Ok(())
    }

    fn run_stored(&mut self, example: Example<'c>, wants: Wants, name: &str) -> Result<Option<Snapshot>, Halt> {
        if !self.fits(&example) {
            self.tally.not_checked(format!("the example `{name}`: it does not fit this device"));
            return Ok(None);
        }
        let outcome = self.check(&example, wants, name)?;
        let summary =
            outcome.filter(|outcome| outcome.checks.contains(&Check::Snapshot)).map(|outcome| outcome.summary);
        let snapshot = summary.map(|summary| Snapshot::new(example.recipe.clone(), summary));
        self.passed.push(example);
        Ok(snapshot)
    }

    /// Runs the case's named examples, and those of any other snapshots in its folder.
    pub fn named_examples(&mut self) -> Result<Vec<Departure<'c>>, Halt> {
        let folder = snapshot_folder(&self.case.origin.path);
        let mut listed = Vec::new();
        for named in self.case.examples.iter().filter(|named| !self.is_pinned_away(&named.recipe)) {
            let example = Example::new(self.case, self.info, &named.recipe)
                .with_context(|| format!("{}: the example `{}`", named.place, named.name))?;
            listed.push((SnapshotFile::new(&folder, &named.name), example));
        }
        let mut departures = Vec::new();
        let files = if self.uses_snapshots() { SnapshotFile::all_in(&folder) } else { Vec::new() };
        let is_new = files.is_empty() && self.case.examples.is_empty();
        for file in files.into_iter().filter(|file| self.case.examples.iter().all(|named| named.name != file.name)) {
            let recipe = file.read()?.recipe;
            match Example::new(self.case, self.info, &recipe) {
                _ if self.is_pinned_away(&recipe) => {}
                Ok(example) => listed.push((file, example)),
                Err(why) => {
                    departures.push(Departure { file, example: None, recipe, differences: vec![why.to_string()] })
                }
            }
        }
        if is_new && self.settings.snapshots == SnapshotMode::Accept && self.uses_snapshots() {
            let mut drawer = Drawer::new(self.case, self.info, 0, Constants::default());
            for number in 1..=CHOSEN {
                listed.push((SnapshotFile::new(&folder, &format!("chosen-{number}")), drawer.ordinary()?));
            }
        }

        for (file, example) in listed {
            let recipe = example.recipe.clone();
            let wants = Wants { summary: self.uses_snapshots() && !example.must_refuse, ..self.wants() };
            let snapshot = self.run_stored(example, wants, &file.name)?;
            // With `--set` filling in for it, a variable has another value than when the snapshot was taken.
            let is_pinned_away = file.path.exists() && wants.summary && self.is_pinned_away(&file.read()?.recipe);
            match snapshot.filter(|_| !is_pinned_away).map(|snapshot| file.compare(&snapshot)).transpose()? {
                None if wants.summary => {
                    self.tally.not_checked(format!("the snapshot `{}`: its outputs cannot be had here", file.name))
                }
                None => {}
                Some(differences) if differences.is_empty() && self.settings.may_write() => file.withdraw(),
                Some(differences) if differences.is_empty() => {}
                Some(differences) => departures.push(Departure {
                    file,
                    example: Some(Example::new(self.case, self.info, &recipe)?),
                    recipe,
                    differences,
                }),
            }
        }
        Ok(departures)
    }

    /// Accepts or reports the snapshots that differ.
    pub fn snapshots(&mut self, departures: Vec<Departure<'c>>) -> Result<(), Halt> {
        let mut reported: Vec<Reported> = Vec::new();
        for Departure { file, example, recipe, differences } in departures {
            let fresh = match &example {
                Some(example) if self.settings.may_write() => {
                    let outcome = self.lab.run(
                        example,
                        &self.lab.environment_for(example),
                        Wants { summary: true, allowances: true, ..Wants::default() },
                    )?;
                    let is_sound = outcome.findings.is_empty() && outcome.checks.contains(&Check::Snapshot);
                    let unusable = || {
                        anyhow!(
                            "cannot take the snapshot `{}`: {}",
                            file.name,
                            outcome.stop.as_ref().map_or("its reference cannot run whole".into(), ToString::to_string)
                        )
                    };
                    Some(
                        is_sound
                            .then(|| Snapshot::new(recipe.clone(), outcome.summary.clone()))
                            .ok_or_else(unusable)?,
                    )
                }
                _ => None,
            };
            match (self.settings.snapshots, &fresh) {
                (SnapshotMode::Accept, Some(snapshot)) => {
                    file.accept(snapshot)?;
                    self.tally.warnings.push(format!("accepted {}", shown(&file.path)));
                    continue;
                }
                (_, Some(snapshot)) => file.propose(snapshot)?,
                (_, None) => {}
            }
            let advice = if example.is_some() {
                "if this is right, run `cargo insta review` or `--snapshots accept`"
            } else {
                "if the case is right, delete this snapshot"
            };
            let details = differences[1..].iter().take(4).cloned().chain([advice.to_owned()]).collect();
            let finding = Finding {
                details,
                ..Finding::new(Kind::Snapshot, format!("{}: {}", shown(&file.path), differences[0]))
            };
            reported.push(Reported { example: Some(file.name), ..self.reported(finding, &self.lab.home(), &recipe) });
        }
        if self.case.expect.is_none() && !self.tally.checks.contains(&Check::Snapshot) {
            let has_none = self.uses_snapshots()
                && self.case.examples.is_empty()
                && SnapshotFile::all_in(&snapshot_folder(&self.case.origin.path)).is_empty();
            let why = if has_none {
                "the case has none; `--snapshots accept` chooses some"
            } else if self.uses_snapshots() {
                "none applies here"
            } else {
                "--snapshots off"
            };
            self.tally.not_checked(format!("snapshots: {why}"));
            if has_none && self.settings.profile == Profile::Release {
                let finding = Finding::new(Kind::Snapshot, format!("the release profile needs snapshots, and {why}"));
                reported.push(self.reported(finding, &self.lab.home(), &Recipe::default()));
            }
        }
        if reported.is_empty() { Ok(()) } else { Err(Halt::Found(reported)) }
    }
}
