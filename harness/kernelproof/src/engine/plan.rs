//! The checks that a case owes on a device, listed before any example runs.

use super::{SanitizerMode, Settings, SnapshotMode, Switch};
use crate::base::check::{Check, Tool};
use crate::case::{Case, Launcher, Promise, Role};
use crate::executor::Abilities;
use crate::ledger::{Cause, Ledger, State};

/// The checks on every example. They are all that a replay owes.
pub fn for_examples(case: &Case, executors: &[Abilities]) -> Ledger {
    let mut ledger = Ledger::default();
    let by_case = [
        (Check::Inputs, true),
        (Check::Unwritten, case.args.iter().any(|arg| arg.role == Role::Out)),
        (Check::Reference, case.reference.is_some() || case.check.is_none()),
        (Check::Predicate, case.check.is_some()),
        (Check::Leaks, !matches!(case.launch, Launcher::Inline(_))),
        (Check::Deterministic, case.promises.contains(&Promise::Deterministic)),
        (Check::Gradient, case.gradient.is_some()),
    ];
    let of_executors = executors.iter().map(Abilities::own_check).chain(Check::OF_VIRTUAL_GPU);
    for check in [Check::Examples].into_iter().chain(of_executors).chain(applicable(by_case)) {
        ledger.owe(check, "");
    }
    if case.reference.is_none() {
        ledger.settle(Check::Reference, Cause::NothingToCompare.because("the case has no reference"));
    }
    ledger
}

/// Adds the checks that need examples of their own. The stages add an entry for each stored example and each goal.
pub fn for_whole_case(ledger: &mut Ledger, case: &Case, settings: &Settings) {
    let by_case = [
        (Check::Snapshot, case.expect.is_none()),
        (Check::Refusal, case.refuse.is_some()),
        (Check::Stream, case.launch.takes_stream()),
    ];
    applicable(by_case)
        .chain(case.promises.iter().map(|promise| promise.check()))
        .for_each(|check| ledger.owe(check, ""));
    if settings.snapshots == SnapshotMode::Off {
        ledger.settle(Check::Snapshot, Cause::Flag.because("--snapshots off"));
    }
}

fn applicable(checks: impl IntoIterator<Item = (Check, bool)>) -> impl Iterator<Item = Check> {
    checks.into_iter().filter_map(|(check, applies)| applies.then_some(check))
}

/// The sanitizer's tool that an executor runs under.
pub fn tool_of(abilities: &Abilities) -> Option<Tool> {
    Tool::ALL.into_iter().find(|tool| tool.checks()[0] == abilities.own_check())
}

/// The state of an executor's second pass, if the user has turned that pass off.
pub fn turned_off(case: &Case, settings: &Settings, abilities: &Abilities) -> Option<State> {
    match tool_of(abilities) {
        Some(_) if settings.sanitizer == SanitizerMode::Off => Some(Cause::Flag.because("--sanitizer off")),
        Some(tool) => {
            case.skip_sanitizers.get(&tool).map(|why| Cause::Key.because(format!("the case skips it ({why})")))
        }
        None => (settings.virtual_pass == Switch::Off).then(|| Cause::Flag.because("--virtual-pass off")),
    }
}
