//! The stages of a case, in the order in which they run. Each settles its own entries of the ledger.

mod boundaries;
mod own_check;
mod promises;
mod random;
mod second_pass;
mod snapshots;
mod stored;

use anyhow::{Result, ensure};

use super::case_run::{CaseRun, Trial, Verdict};
use super::plan;
use crate::base::check::Check;
use crate::base::files::shown;
use crate::case::recipe::Recipe;
use crate::executor::PRIMARY;
use crate::generate::{Constants, Generator};
use crate::ledger::Cause;
use crate::worker::protocol::TaskOptions;

/// Plans and runs the whole case.
pub fn run_case(run: &mut CaseRun) -> Result<()> {
    run.plan_examples();
    plan::for_whole_case(&mut run.ledger, run.case, run.settings);
    require_a_launch(run)?;
    let stored = stored::plan(run)?;
    let mut generator = generator(run)?;
    let boundaries = boundaries::plan(run, &mut generator)?;

    tracing::info!("{run}: stored examples");
    let comparisons = stored::run(run, stored)?;
    // `--examples` fixes the total. Boundaries get up to a quarter, and random examples whatever they leave.
    let (total, before) = (run.settings.examples, run.tally.examples);
    let reserved = total.map(|total| boundaries.len().min(total / 4));
    tracing::info!("{run}: random examples");
    let mut random = random::Stage::new(generator);
    random.run(run, total.zip(reserved).map(|(total, reserved)| total - reserved))?;
    tracing::info!("{run}: boundaries");
    boundaries::run(run, boundaries, reserved)?;
    if let Some(total) = total.filter(|_| !run.bugs.has_stopped_examples()) {
        random.run(run, Some(total.saturating_sub(run.tally.examples - before)))?;
    }
    require_an_example(run)?;
    own_check::run(run)?;

    tracing::info!("{run}: promises and second passes");
    let reusable = std::mem::take(&mut run.reusable);
    let recipes = promises::cheapest(&reusable);
    promises::late_inputs(run, &reusable)?;
    promises::capture(run, &reusable)?;
    second_pass::run(run, &reusable, |run| promises::run(run, &recipes))?;
    if !run.bugs.has_stopped_examples() {
        let none = |why| Cause::NoSuitableExample.because(why);
        run.ledger.settle(Check::Gradient, none("no small example had a smooth point"));
        run.ledger.settle(Check::Refusal, none("no example was one that must be refused"));
    }
    tracing::info!("{run}: snapshots");
    snapshots::run(run, comparisons)
}

/// Runs one saved example in place of every other.
pub fn replay(run: &mut CaseRun, recipe: &Recipe) -> Result<()> {
    run.plan_examples();
    let example = run.example(recipe)?;
    let options = TaskOptions { gradient: true, ..run.usual_options(&example) };
    let (verdict, outcome) = run.run(Trial { name: Some("the replayed example"), ..run.trial(&example, options) })?;
    run.count(&example, &verdict);
    ensure!(!matches!(verdict, Verdict::Skipped(_)), "the example did not run to its end");
    second_pass::run(run, Option::as_slice(&Some(example).filter(|_| outcome.ran_to_its_end())), |_| Ok(()))?;
    // Its conditions may have taken it to another executor than the primary one.
    let unsuited = Cause::NoSuitableExample.because("the replayed example cannot show it");
    for check in [Check::Gradient, Check::Predicate, run.abilities(PRIMARY).own_check()]
        .into_iter()
        .filter(|_| !run.bugs.has_stopped_examples())
    {
        run.ledger.settle(check, unsuited.clone());
    }
    Ok(())
}

/// A generator that knows the constants in the kernels under test.
pub fn generator<'c>(run: &CaseRun<'c>) -> Result<Generator<'c>> {
    let example = Generator::new(run.case, run.info, run.seed, Constants::default()).ordinary()?;
    let program = run.backend.program(&example)?.unwrap_or_default();
    let ptx = program.ptx.as_ref().map(std::fs::read_to_string).transpose()?;
    let kernels =
        example.launch.iter().filter_map(|step| Some((program.kernels.get(&step.callee)?.symbol.as_str(), step)));
    Ok(Generator::new(run.case, run.info, run.seed, Constants::of(&example, ptx.as_deref(), &Vec::from_iter(kernels))))
}

/// A case whose conditions rule out every launch is a mistake, and its outputs being unwritten is no finding.
fn require_a_launch(run: &CaseRun) -> Result<()> {
    let Some(first) = run.case.launch.launches().first() else { return Ok(()) };
    let mut generator = Generator::new(run.case, run.info, run.seed, Constants::default());
    for _ in 0..random::USUAL_EXAMPLES {
        if !generator.next()?.launch.is_empty() {
            return Ok(());
        }
    }
    let named = run.case.examples.iter().filter_map(|named| run.example(&named.recipe).ok());
    let mut others = generator.boundaries(&|_| true)?.examples.into_iter().chain(named);
    ensure!(others.any(|example| !example.launch.is_empty()), "{}: no example launched a kernel", first.call.place);
    Ok(())
}

/// A case that has checked nothing does not pass, whatever the reason.
fn require_an_example(run: &CaseRun) -> Result<()> {
    let path = || shown(&run.case.origin.path);
    ensure!(run.tally.examples > 0, "{}: no example ran to its end", path());
    let is_all_waived =
        run.bugs.was_cut_short_by_waiver && run.bugs.reported.is_empty() && !run.tally.completed_a_launch;
    ensure!(!is_all_waived, "{}: a waived finding ends every launch, so nothing was checked", path());
    ensure!(run.tally.launched || run.bugs.has_stopped_examples(), "{}: no example launched a kernel", path());
    Ok(())
}
