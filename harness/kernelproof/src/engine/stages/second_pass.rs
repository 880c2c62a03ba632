//! Runs a sample of the examples again on every other executor: under each of compute-sanitizer's tools, and on the
//! virtual GPU for what hardware cannot see, such as races in global memory, unwritten shared memory and leaks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use std::{panic, thread};

use anyhow::{Context, Result};

use super::promises;
use crate::base::check::Tool;
use crate::base::finding::{Kind, SourceLine};
use crate::case::Promise;
use crate::case::recipe::{Conditions, Recipe};
use crate::engine::case_run::{CaseRun, Trial};
use crate::engine::result::SecondPass;
use crate::engine::{failure, plan};
use crate::example::Example;
use crate::executor::{Abilities, Backend, ExecutorId, Request, SILENT};
use crate::generate::cost;
use crate::ledger::{Cause, Entry, State};
use crate::worker::protocol::{Outcome, Stop, TaskOptions};

/// In the `ci` profile: the warp instructions of a model's whole pass. One example may take half.
const MODEL_INSTRUCTIONS: u64 = 8_000_000;
/// A pass takes no further example once it has lost this many processes, since each may have cost a time limit.
const MAX_LOST_PROCESSES: usize = 2;

/// What one executor made of its sample, before that is judged.
struct Pass<'e> {
    outcomes: Vec<(Request<'e>, Outcome)>,
    seconds: f64,
}

/// The passes run at once, since most of their time goes on the host, and `meanwhile` has this thread. They are judged
/// afterwards and in order, so a report does not depend on which ended first.
pub fn run<'c>(
    run: &mut CaseRun<'c>,
    examples: &[Example],
    meanwhile: impl FnOnce(&mut CaseRun<'c>) -> Result<()>,
) -> Result<()> {
    if run.bugs.is_case_over() {
        return Ok(());
    }
    let (case, settings, backend, is_over) = (run.case, run.settings, run.backend, &AtomicBool::new(false));
    // Hardware shows a launcher's work on the wrong stream, or an edge that its graph lacks, only by chance.
    let on_streams = [
        (case.launch.takes_stream(), Conditions { late: true, ..Conditions::default() }),
        (case.promises.contains(&Promise::Capturable), Conditions { captured: true, ..Conditions::default() }),
    ];
    let under = |(_, conditions): (bool, Conditions)| {
        let recipes = promises::of_every_size(examples, 3).into_iter();
        recipes.map(move |recipe| Recipe { conditions: conditions.clone(), ..recipe })
    };
    let on_streams = on_streams.into_iter().filter(|(applies, _)| *applies).flat_map(under);
    let on_streams = Vec::from_iter(on_streams.filter_map(|recipe| run.example(&recipe).ok()));
    let has_hung = run.bugs.has_hung;
    let passes = thread::scope(|scope| {
        let start = |(id, abilities): (ExecutorId, &'c Abilities)| {
            let effort = settings.profile.effort();
            let extra = if abilities.is_model { &on_streams[..] } else { &[] };
            let sample = [Vec::from_iter(extra), sample(examples, abilities, effort)].concat();
            let limit = match abilities.is_model {
                true => Some(MODEL_INSTRUCTIONS / 2),
                // A tool would wait a minute for each example that shows the known hang again.
                false => has_hung.then_some(abilities.hang_limits[0].0),
            };
            scope.spawn(move || match plan::turned_off(case, settings, abilities) {
                Some(state) => Err(state),
                None => run_pass(backend, id, sample, limit, effort as u64, is_over),
            })
        };
        let threads = Vec::from_iter(backend.abilities().iter().enumerate().skip(1).map(start));
        meanwhile(run).inspect_err(|_| is_over.store(true, Relaxed))?;
        is_over.store(run.bugs.is_case_over(), Relaxed);
        let join =
            |thread: thread::ScopedJoinHandle<_>| thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic));
        anyhow::Ok(Vec::from_iter(threads.into_iter().map(join)))
    })?;

    for (id, pass) in (1..).zip(passes) {
        let abilities = run.abilities(id);
        let left_out = match pass {
            Ok(pass) => judge(run, id, pass)?,
            Err(State::OutOfReach(reason))
                if reason.cause == Cause::NoSanitizer && settings.sanitizer.is_required() =>
            {
                Some(Cause::Broken.because(format!("{} is required: {}", abilities.name, reason.message)))
            }
            Err(state) => Some(state),
        };
        // The virtual GPU has the last pass, and can do every check that a tool leaves undone.
        let checks = if abilities.is_model { &abilities.checks[..] } else { &abilities.checks[..1] };
        if let Some(state) = left_out {
            let checks = if matches!(state, State::Incomplete(_)) { &checks[..1] } else { checks };
            checks.iter().for_each(|check| run.ledger.settle(*check, state.clone()));
        }
    }
    Ok(())
}

/// The first of the cheap examples, which are the known hazards, and a spread of the others.
fn sample<'e>(examples: &'e [Example<'e>], abilities: &Abilities, effort: usize) -> Vec<&'e Example<'e>> {
    let (count, max_cost) = (abilities.sample.0 * effort, abilities.sample.1);
    let usable =
        || examples.iter().filter(|example| abilities.can_run(&example.recipe.conditions) && example.size() > 0);
    // A case whose every example is costly still gets its cheapest checked.
    let max_cost = max_cost.max(2 * usable().map(cost).min().unwrap_or(0)).min(1 << 24);
    let cheap = Vec::from_iter(usable().filter(|example| cost(example) <= max_cost));
    let (first, rest) = cheap.split_at(cheap.len().min(count / 2));
    let spread = rest.iter().step_by((2 * rest.len() / count).max(1));
    let mut chosen = Vec::from_iter(first.iter().chain(spread).take(count).copied());
    match abilities.is_model {
        // The largest has the most blocks to race with each other, and the budget must not run out before it.
        true => chosen.splice(..0, cheap.iter().copied().max_by_key(|example| cost(example))).for_each(drop),
        // Neighbours in size can use each other's allocations, which a sanitizer makes slow.
        false => chosen.sort_by_key(|example| (example.tensors.len(), cost(example))),
    }
    chosen
}

fn run_pass<'e>(
    backend: &dyn Backend,
    id: ExecutorId,
    sample: Vec<&'e Example<'e>>,
    limit: Option<u64>,
    effort: u64,
    is_over: &AtomicBool,
) -> Result<Pass<'e>, State> {
    let (mut executor, abilities, started) = (backend.open(id)?, &backend.abilities()[id], Instant::now());
    // The device has compared the values, so a model looks at how they came about. It skips no block, since a later
    // kernel could then fault on what that block should have written.
    let is_model = abilities.is_model;
    let options = TaskOptions { skip_values: is_model, follow_stale_reads: is_model, ..TaskOptions::default() };
    let mut waiting =
        Vec::from_iter(sample.into_iter().map(|example| Request { limit, ..Request::new(example, options) }));
    let (mut outcomes, mut instructions, mut lost) = (Vec::new(), 0, 0);
    while !waiting.is_empty() && !is_over.load(Relaxed) && lost <= MAX_LOST_PROCESSES {
        let conditions = &waiting[0].example.recipe.conditions;
        let alike = waiting.iter().take_while(|request| request.example.recipe.conditions == *conditions).count();
        let width = if conditions.after.is_empty() { abilities.max_batch } else { 1 };
        let answers = executor.run(&waiting[..alike.min(width)], &mut || ());
        let answers =
            answers.and_then(|answers| answers.last().is_some_and(Option::is_some).then_some(answers).context(SILENT));
        let answers = answers.map_err(|error| Cause::Broken.because(format!("{error:#}")))?;
        let mut unfinished = Vec::new();
        for (request, outcome) in waiting.drain(..answers.len()).zip(answers) {
            let Some(outcome) = outcome else {
                unfinished.push(request);
                continue;
            };
            // The few examples on streams come first, and must not spend the budget of the others.
            let is_charged = request.example.recipe.conditions == Conditions::default();
            instructions += if is_charged { outcome.instructions } else { 0 };
            lost += usize::from(outcome.ruined);
            outcomes.push((request, outcome));
        }
        waiting.retain(|_| instructions < MODEL_INSTRUCTIONS * effort && lost < MAX_LOST_PROCESSES);
        // These had passed when their process was lost. Without them, a pass that ends here might have checked nothing.
        waiting.splice(..0, unfinished);
    }
    Ok(Pass { outcomes, seconds: started.elapsed().as_secs_f64() })
}

/// Gives the state of the pass's checks where no example has settled them.
fn judge(run: &mut CaseRun, id: ExecutorId, pass: Pass) -> Result<Option<State>> {
    let (abilities, mut examples) = (run.abilities(id), 0);
    let none_suited = pass.outcomes.is_empty() && !run.bugs.has_stopped_examples();
    let mut left_out = none_suited.then(|| Cause::NoSuitableExample.because("no example was small enough"));
    run.bugs.begin_stage();
    for (Request { example, options, .. }, mut outcome) in pass.outcomes {
        let trial = Trial { executor: id, example, options, name: None };
        let is_all_waived = outcome.findings.iter().all(|finding| run.case.waives(finding));
        left_out = Some(match (&outcome.stop, outcome.obstacle_on_model().filter(|_| abilities.is_model)) {
            _ if run.bugs.ends_stage() => break,
            (Some(Stop::Lost(why)), _) if is_all_waived => return Ok(Some(Cause::Broken.because(why))),
            (_, Some(obstacle)) => {
                // The kernels that did run have really raced. Any other finding may follow from the work that is missing.
                outcome.findings.retain(|finding| matches!(finding.kind, Kind::Race | Kind::Sync));
                if !outcome.findings.is_empty() {
                    failure::investigate(run, trial, &outcome)?;
                }
                obstacle
            }
            (Some(Stop::TooLarge), _) => Cause::TooLarge.because("the examples do not fit beside the tool"),
            (Some(Stop::OutOfTime { .. } | Stop::ReferenceOutOfTime | Stop::ReferenceNeverEnded), _)
                if is_all_waived =>
            {
                Cause::TooSlow.because("the examples take too long under it")
            }
            _ if misreads_clusters(run, trial, &outcome) => Cause::NoSanitizer
                .because("it reports races in clusters that are in order, so the virtual GPU judged those examples"),
            _ => {
                run.judge(trial, &outcome)?;
                examples += 1;
                continue;
            }
        });
    }
    if let Some(state) = left_out.clone().filter(|_| examples > 0) {
        let check = abilities.own_check();
        run.ledger.record(Entry::new(check, format!("{} of some examples", check.label()), state));
    }
    if plan::tool_of(abilities).is_some() {
        run.tally.sanitized.insert(abilities.name.clone(), SecondPass { examples, seconds: pass.seconds });
    }
    Ok(left_out)
}

/// Whether all racecheck's reports lie in kernels that ran in clusters, and the virtual GPU runs every kernel of the
/// example whole and finds nothing.
///
/// racecheck does not count a relaxed cluster barrier, which CUTLASS starts with, as a sign that the other blocks have
/// started. It also reports the `init` of an mbarrier on which another block completes bytes.
fn misreads_clusters(run: &mut CaseRun, trial: Trial, outcome: &Outcome) -> bool {
    let has_only_races =
        !outcome.race_reports.is_empty() && outcome.findings.iter().all(|found| found.kind == Kind::Race);
    let is_racecheck = plan::tool_of(run.abilities(trial.executor)) == Some(Tool::Racecheck);
    let Some(model) = run.backend.model().filter(|_| is_racecheck && has_only_races) else { return false };
    let request = Request::new(trial.example, TaskOptions { skip_values: true, ..TaskOptions::default() });
    run.execute(model, &request).is_ok_and(|second| {
        let was_not_run = |entry: &Entry| entry.has_cause(Cause::RanInPart) || entry.has_cause(Cause::RanOnCpu);
        let is_in_cluster = |at: &SourceLine| {
            second.cluster_lines.iter().any(|(file, lines)| *file == at.file && lines.contains(&at.line))
        };
        let all_in_clusters = outcome.race_reports.iter().all(|report| report.iter().any(is_in_cluster));
        second.has_passed() && !second.entries.iter().any(was_not_run) && all_in_clusters
    })
}
