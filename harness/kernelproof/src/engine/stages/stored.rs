//! Runs the examples that are kept in files: saved counterexamples, named examples, and the examples of snapshots.

use anyhow::{Context, Result};

use super::snapshots::Comparison;
use crate::base::check::Check;
use crate::base::files::shown;
use crate::case::discover::snapshot_folder;
use crate::case::recipe::Recipe;
use crate::engine::SnapshotMode;
use crate::engine::case_run::{CaseRun, Trial, Verdict};
use crate::example::Example;
use crate::expr::Invalid;
use crate::generate::{Constants, Generator, cost};
use crate::ledger::{Cause, Entry, State};
use crate::store::counterexample::Counterexample;
use crate::store::snapshot::{Snapshot, SnapshotFile};
use crate::worker::protocol::TaskOptions;

/// How many examples are chosen for a case that names none, when its snapshots are first accepted.
const CHOSEN_EXAMPLES: usize = 3;

#[derive(Default)]
pub struct Stored<'c> {
    /// Each with its name, and with its snapshot if it is to have one.
    examples: Vec<(String, Example<'c>, Option<SnapshotFile>)>,
    /// The snapshots whose recipes the case no longer allows.
    comparisons: Vec<Comparison>,
}

fn example_subject(name: &str) -> String {
    format!("the example `{name}`")
}

/// Reads the stored examples, and owes each of them and each snapshot.
pub fn plan<'c>(run: &mut CaseRun<'c>) -> Result<Stored<'c>> {
    let (case, folder, mut stored) = (run.case, snapshot_folder(&run.case.origin.path), Stored::default());
    let uses_files = run.settings.snapshots != SnapshotMode::Off && case.expect.is_none();
    let (saved, files) = match uses_files {
        true => (Counterexample::all_in(&folder)?, SnapshotFile::all_in(&folder)?),
        false => Default::default(),
    };
    // `--set` leaves out the stored examples that have another value.
    let is_pinned_away = |recipe: &Recipe| {
        let differs = |name, pinned| {
            recipe.vars.get(name).is_some_and(|value| value.members().iter().any(|member| !member.same(pinned)))
        };
        case.origin.pins.iter().any(|(name, pinned)| differs(name, pinned))
    };

    let taken = files.iter().map(SnapshotFile::read).collect::<Result<Vec<_>>>()?;
    let recipes = saved.iter().map(|(_, saved)| &saved.recipe).chain(case.examples.iter().map(|named| &named.recipe));
    if recipes.chain(taken.iter().map(|taken| &taken.recipe)).any(is_pinned_away) {
        let state = Cause::Flag.because("--set");
        run.ledger.record(Entry::new(Check::Examples, "stored examples with another value", state));
    }
    for (path, saved) in saved.iter().filter(|(_, saved)| !is_pinned_away(&saved.recipe)) {
        match run.example(&saved.recipe) {
            Ok(example) => stored.examples.push((shown(path), example, None)),
            Err(Invalid::Outside(why)) => {
                run.ledger.record(Entry::new(Check::Examples, shown(path), Cause::NoSuitableExample.because(why)));
            }
            Err(mistake) => return Err(mistake.into()),
        }
    }
    for named in case.examples.iter().filter(|named| !is_pinned_away(&named.recipe)) {
        let example = run.example(&named.recipe);
        let example = example.with_context(|| format!("{}: {}", named.place, example_subject(&named.name)))?;
        // With `--set` filling in for it, a variable may have another value than when the snapshot was taken.
        let taken = files.iter().position(|file| file.name == named.name).map(|position| &taken[position]);
        let applies = uses_files && !example.must_refuse && !taken.is_some_and(|taken| is_pinned_away(&taken.recipe));
        stored.examples.push((named.name.clone(), example, applies.then(|| SnapshotFile::new(&folder, &named.name))));
    }
    let has_none = uses_files && files.is_empty() && case.examples.is_empty();
    let is_unnamed = |(file, _): &(SnapshotFile, _)| case.examples.iter().all(|named| named.name != file.name);
    for (file, Snapshot { recipe, .. }) in files.into_iter().zip(taken).filter(is_unnamed) {
        match run.example(&recipe) {
            _ if is_pinned_away(&recipe) => {}
            Ok(example) if example.must_refuse => stored.examples.push((file.name, example, None)),
            Ok(example) => stored.examples.push((file.name.clone(), example, Some(file))),
            Err(why) => {
                stored.comparisons.push(Comparison { file, recipe, seen: None, differences: vec![why.to_string()] })
            }
        }
    }
    if has_none && run.settings.snapshots == SnapshotMode::Accept {
        let mut generator = Generator::new(case, run.info, 0, Constants::default());
        for name in (1..=CHOSEN_EXAMPLES).map(|number| format!("chosen-{number}")) {
            let (example, file) = (generator.ordinary()?, SnapshotFile::new(&folder, &name));
            let file = Some(file).filter(|_| !example.must_refuse);
            stored.examples.push((name, example, file));
        }
    }

    stored.examples.iter().for_each(|(name, ..)| run.ledger.owe(Check::Examples, &example_subject(name)));
    if stored.examples.iter().all(|(.., file)| file.is_none()) {
        let state = match has_none {
            true => Cause::NothingToCompare.because("the case has none; `--snapshots accept` chooses some"),
            false => Cause::NoSuitableExample.because("none applies here"),
        };
        run.ledger.settle(Check::Snapshot, state);
    }
    Ok(stored)
}

/// Gives each snapshot's comparison with its file.
pub fn run<'c>(run: &mut CaseRun<'c>, Stored { examples, mut comparisons }: Stored<'c>) -> Result<Vec<Comparison>> {
    run.bugs.begin_stage();
    for (name, example, file) in examples {
        if run.bugs.ends_stage() {
            break;
        }
        let options =
            TaskOptions { summary: file.is_some(), gradient: cost(&example) <= 2000, ..run.usual_options(&example) };
        let (verdict, mut outcome) = match run.backend.fits(&example) {
            true => run.run(Trial { name: Some(&name), ..run.trial(&example, options) })?,
            false => (Verdict::Skipped(Cause::TooLarge.because("it does not fit this device")), Default::default()),
        };
        run.count(&example, &verdict);
        // A slow example may have passed only at a second try, under a raised limit.
        if file.is_some() && outcome.stop.is_some() && matches!(verdict, Verdict::Passed) {
            outcome = run.run(Trial { name: Some(&name), ..run.trial(&example, options) })?.1;
        }
        let state = match &verdict {
            Verdict::Skipped(state) => state.clone(),
            Verdict::Passed if outcome.stop.is_none() && !outcome.ran_to_its_end() => {
                Cause::WaivedFinding.because("a waived finding cuts it short")
            }
            _ => State::Done { examples: 1, elements: example.size() },
        };
        run.ledger.record(Entry::new(Check::Examples, example_subject(&name), state));

        match (file, verdict) {
            (None, _) | (_, Verdict::Failed) => {}
            (Some(file), _) if outcome.checks.contains(&Check::Snapshot) => {
                run.ledger.settle(Check::Snapshot, State::Done { examples: 1, elements: example.size() });
                let seen = Snapshot::new(example.recipe.clone(), outcome.summary.clone());
                let (recipe, differences) = (example.recipe.clone(), file.compare(&seen)?);
                comparisons.push(Comparison { file, recipe, seen: Some(seen), differences });
            }
            (Some(_), _) => {
                let state = Cause::TooLarge.because("its outputs cannot be had here");
                run.ledger.record(Entry::new(Check::Snapshot, format!("the snapshot `{name}`"), state));
                run.ledger.settle(Check::Snapshot, Cause::NoSuitableExample.because("none applies here"));
            }
        }
        if outcome.ran_to_its_end() {
            run.reusable.push(example);
        }
    }
    Ok(comparisons)
}
