//! The engine's policy, tried on a scripted executor with no process and no compiler.

mod script;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::base::check::Check;
use crate::base::finding::Kind;
use crate::engine::CaseResult;
use crate::ledger::{Cause, State, Status};
use script::{Kernel, Machine, Script, Trouble};

const CASE: &str = "\
vars: {n: 1..=3_000_000, factor: -2.0..=2.0}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
reference: {rust: unused}
promises: [deterministic, device-guard, refuses-mixed-devices, handles-oom, capturable]
examples: {small: {n: 3}}";

/// What `CASE` owes on any machine, written out here so that the plan is not its own judge.
const OWED: [Check; 19] = [
    Check::Examples,
    Check::Virtual,
    Check::Bounds,
    Check::Barriers,
    Check::SharedRaces,
    Check::GlobalRaces,
    Check::UnwrittenGlobalReads,
    Check::UnwrittenSharedReads,
    Check::Inputs,
    Check::Unwritten,
    Check::Reference,
    Check::Leaks,
    Check::Snapshot,
    Check::Stream,
    Check::Deterministic,
    Check::DeviceGuard,
    Check::RefusesMixedDevices,
    Check::HandlesOom,
    Check::Capturable,
];

fn run(machine: Machine, kernel: Kernel, more: &str) -> CaseResult {
    Script::new(machine, kernel, Vec::new()).run(&format!("{CASE}\n{more}"))
}

fn findings(result: &CaseResult) -> Vec<(Kind, i64)> {
    result.findings.iter().map(|finding| (finding.kind, finding.vars["n"].int().unwrap())).collect()
}

fn machines() -> impl Strategy<Value = Machine> {
    prop::sample::select(&[Machine::Virtual, Machine::Gpu][..])
}

/// Each trouble strikes one of the executors from one of its steps on, for a number of steps.
fn troubles() -> impl Strategy<Value = Vec<(Trouble, usize, std::ops::Range<usize>)>> {
    let start = prop_oneof![0..4usize, 0..60usize, 0..250usize];
    let length = prop_oneof![3 => Just(1), 1 => 2..10usize, 1 => Just(1 << 30)];
    let trouble = (prop::sample::select(&Trouble::ALL[..]), prop_oneof![Just(0), 0..6usize], start, length);
    prop::collection::vec(trouble.prop_map(|(trouble, on, start, length)| (trouble, on, start..start + length)), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_trouble_at_any_step_gives_a_pass_with_a_check_unsettled(machine in machines(), troubles in troubles()) {
        let script = Script::new(machine, Kernel::default(), troubles);
        let (result, log) = (script.run(CASE), script.log.lock().unwrap());
        prop_assert_ne!(result.status, Status::Skipped);
        if result.status != Status::Passed {
            prop_assert!(result.reason.is_some() || !result.findings.is_empty());
            return Ok(());
        }
        prop_assert!(!log.has_broken, "it passed although an executor died or was silent: {:#?}", result.ledger);
        prop_assert!(result.ledger.is_done(Check::Bounds, "") && result.examples > 0);
        for check in OWED {
            prop_assert!(result.ledger.get(check, "").is_some(), "{check} is not in the ledger");
        }
        prop_assert_eq!(result.ledger.entries().iter().filter(|entry| entry.check == Check::RangeEnds).count(), 4);
        for entry in result.ledger.entries() {
            match &entry.state {
                State::Incomplete(_) => prop_assert!(false, "{entry}"),
                State::Done { examples, .. } if entry.subject.is_empty() && entry.check != Check::Examples => {
                    let really = log.checks.iter().filter(|check| **check == entry.check).count();
                    prop_assert!((1..=really).contains(examples), "{entry} claims {examples} examples of {really}");
                }
                State::Done { elements, .. } => prop_assert!(log.sizes.contains(elements), "{entry} never ran"),
                State::Waived(_) | State::OutOfReach(_) => {}
            }
        }
    }

    #[test]
    fn no_trouble_turns_a_finding_into_a_pass(machine in machines(), troubles in troubles(), from in 1..2000i64) {
        let script = Script::new(machine, Kernel { bugs: vec![(Kind::OutOfBounds, 7, from..i64::MAX)], ..Kernel::default() }, troubles);
        let status = script.run(CASE).status;
        prop_assert!(status != Status::Passed || !script.log.lock().unwrap().has_shown_a_finding);
    }
}

#[test]
fn a_correct_kernel_passes_with_every_check_done() {
    for machine in [Machine::Virtual, Machine::Gpu] {
        let result = run(machine, Kernel::default(), "");
        assert_eq!(result.status, Status::Passed, "{result:#?}");
        let not_done = Vec::from_iter(OWED.into_iter().filter(|check| !result.ledger.is_done(*check, "")));
        assert_eq!(not_done, [Check::Snapshot]);
        assert!(result.ledger.is_done(Check::RangeEnds, "the upper end of `n` (3000000)"));
        assert_eq!(result.largest_compared.unwrap().vars["n"].int(), Ok(3_000_000));
    }
}

#[test]
fn each_trouble_has_its_own_state() {
    let after = |trouble, on, steps| Script::new(Machine::Gpu, Kernel::default(), vec![(trouble, on, steps)]).run(CASE);
    for trouble in [Trouble::Dies, Trouble::Fails, Trouble::SaysNothing, Trouble::GivesNoOutcome, Trouble::OmitsACheck]
    {
        for on in 0..6 {
            assert_eq!(after(trouble, on, 2..3).status, Status::Error, "{trouble:?} on executor {on}");
        }
    }
    for (trouble, cause) in [(Trouble::Hangs, Cause::TooSlow), (Trouble::RunsOutOfMemory, Cause::TooLarge)] {
        let result = after(trouble, 0, 5..6);
        assert_eq!(result.status, Status::Passed);
        assert!(result.ledger.entries().iter().any(|entry| entry.has_cause(cause)));
    }
    assert_eq!(after(Trouble::Hangs, 0, 0..1 << 30).findings[0].kind, Kind::Timeout);
    assert_eq!(after(Trouble::RunsOutOfMemory, 0, 0..1 << 30).status, Status::Error);
}

#[test]
fn a_hang_is_found_at_any_size_and_a_slow_kernel_passes() {
    for machine in [Machine::Virtual, Machine::Gpu] {
        for from in [1, 701, 2_000_000] {
            let result = run(machine, Kernel { hangs_from: Some(from), ..Kernel::default() }, "");
            let [(Kind::Timeout, n)] = findings(&result)[..] else { panic!("{result:#?}") };
            assert_eq!(n, from);
        }
        let works: [fn(u64) -> u64; 3] = [|n| 50 * n, |n| n * n, |n| 15_000_000 + n];
        for work in works {
            let result = run(machine, Kernel { work: Some(work), ..Kernel::default() }, "");
            assert_eq!(result.status, Status::Passed, "{result:#?}");
            assert!(result.ledger.is_done(Check::Reference, ""));
        }
    }
}

#[test]
fn a_deadlock_that_the_virtual_gpu_explains_costs_hardware_few_time_limits() {
    let script = Script::new(Machine::Gpu, Kernel { deadlocks: true, ..Kernel::default() }, Vec::new());
    assert_eq!(findings(&script.run(CASE))[0].0, Kind::Sync);
    let seconds = script.log.lock().unwrap().waited.map(|microseconds| microseconds / 1_000_000);
    assert!(seconds[0] <= 60 && seconds[1..].iter().all(|tool| *tool <= 6), "{seconds:?}");
}

#[test]
fn examples_that_are_too_slow_under_a_tool_leave_it_the_quick_ones() {
    let troubles = vec![(Trouble::Hangs, 1, 5..6), (Trouble::Hangs, 1, 11..12)];
    let ledger = Script::new(Machine::Gpu, Kernel::default(), troubles).run(CASE).ledger;
    assert!(ledger.is_done(Check::Memcheck, ""), "{ledger:#?}");
}

#[test]
fn heavy_examples_on_streams_leave_the_virtual_pass_its_budget() {
    let kernel = Kernel { work: Some(|n| if n > 2 { 3_000_000 } else { 1 }), ..Kernel::default() };
    let script = Script::new(Machine::Gpu, kernel, Vec::new());
    assert_eq!(script.run(CASE).status, Status::Passed);
    assert!(script.log.lock().unwrap().plain_on_model >= 3);
}

#[test]
fn racecheck_is_overruled_only_on_a_cluster_kernel_that_the_virtual_gpu_ran() {
    for (line, has_stand_in, status) in
        [(1, false, Status::Passed), (2, false, Status::Failed), (1, true, Status::Failed)]
    {
        let result = run(Machine::Gpu, Kernel { racecheck_reports: Some(line), has_stand_in, ..Kernel::default() }, "");
        assert_eq!(result.status, status, "{result:#?}");
    }
}

#[test]
fn one_finding_does_not_hide_the_next_and_each_can_be_waived() {
    let bugs =
        vec![(Kind::Race, 4, 1..i64::MAX), (Kind::OutOfBounds, 7, 33..34), (Kind::OutOfBounds, 9, 2_999_000..i64::MAX)];
    let run = |waivers| run(Machine::Virtual, Kernel { bugs: bugs.clone(), ..Kernel::default() }, waivers);
    assert_eq!(findings(&run("")), [(Kind::Race, 3), (Kind::OutOfBounds, 33), (Kind::OutOfBounds, 2_999_000)]);

    let result = run(
        "waive: [{kind: race, location: 'k.cu:4', reason: benign}, {kind: out-of-bounds, location: 'k.cu:9', reason: known}]",
    );
    assert_eq!((findings(&result), &result.warnings[..]), (vec![(Kind::OutOfBounds, 33)], &[][..]));
    assert!(result.unchecked.contains(&"the race finding at k.cu:4: the case waives it (benign)".to_owned()));

    let result = run("waive: [{kind: race, location: 'k.cu:7', reason: old}, {kind: race, reason: every race}]");
    assert_eq!((findings(&result).len(), result.warnings.len()), (3, 2));
    assert_eq!(result.warnings[0], "the waiver of the race finding at k.cu:7 matched nothing");
}

#[test]
fn what_hardware_cannot_see_is_found_by_the_virtual_pass() {
    let result = run(Machine::Gpu, Kernel { bugs: vec![(Kind::Race, 4, 40..i64::MAX)], ..Kernel::default() }, "");
    assert_eq!((findings(&result), &*result.findings[0].found_by), (vec![(Kind::Race, 40)], "virtual"));
}

#[test]
fn promises_on_the_model_neither_stand_for_its_pass_nor_need_its_reference() {
    let mut script = Script::new(Machine::Gpu, Kernel::default(), Vec::new());
    script.virtual_pass = "--virtual-pass=off";
    let ledger = script.run(CASE).ledger;
    assert!(
        ledger.is_done(Check::HandlesOom, "") && ledger.get(Check::GlobalRaces, "").unwrap().has_cause(Cause::Flag)
    );

    let result = run(Machine::Gpu, Kernel { reference_fails_on_model: true, ..Kernel::default() }, "");
    assert_eq!(result.status, Status::Passed, "{result:#?}");
    assert!(result.unchecked.iter().any(|gap| gap.contains("reference fails on the virtual GPU")));
}

#[test]
fn an_honestly_slow_example_does_not_excuse_a_larger_one_that_hangs() {
    let kernel = Kernel { work: Some(|n| n * n), spins_from: Some(3_000_000), ..Kernel::default() };
    assert_eq!(findings(&run(Machine::Gpu, kernel, "")), [(Kind::Timeout, 3_000_000)]);
}

#[test]
fn examples_that_a_waived_fault_rules_out_are_listed() {
    let kernel = Kernel { bugs: vec![(Kind::OutOfBounds, 7, 30..i64::MAX)], ..Kernel::default() };
    let result = run(Machine::Gpu, kernel, "waive: [{kind: out-of-bounds, location: 'k.cu:7', reason: known}]");
    assert!(result.ledger.get(Check::Examples, "further examples").unwrap().has_cause(Cause::WaivedFinding));
}

#[test]
fn a_failure_that_needs_an_earlier_call_says_so_and_keeps_that_call() {
    for machine in [Machine::Virtual, Machine::Gpu] {
        let result = run(machine, Kernel { fails_after_a_call: true, ..Kernel::default() }, "");
        let finding = &result.findings[0];
        assert!(finding.details.iter().any(|detail| detail.contains("depends on an earlier call")), "{finding:#?}");
        assert_eq!(finding.recipe.conditions.after.len(), 1);
    }
}
