//! Turns a worker's output, crash or timeout into findings for the example that was running.

use std::path::Path;

use super::output::{last_lines, last_words};
use super::process::Silence;
use super::sanitizer;
use crate::base::finding::{Finding, Kind};
use crate::case::Case;
use crate::compile::demangle;
use crate::worker::protocol::{Environment, LAUNCH_MARK, Outcome, REFERENCE_MARK, Stop};
use crate::worker::support_unit;

/// One example's output, by whose code was running.
#[derive(Default)]
struct Phases {
    launcher: String,
    reference: String,
    ended_in_reference: bool,
}

impl Phases {
    fn of(output: &str) -> Phases {
        let mut phases = Phases::default();
        for line in output.split_inclusive('\n') {
            match line.trim_end() {
                mark if mark.ends_with(REFERENCE_MARK) => phases.ended_in_reference = true,
                mark if mark.ends_with(LAUNCH_MARK) => phases.ended_in_reference = false,
                _ if phases.ended_in_reference => phases.reference.push_str(line),
                _ => phases.launcher.push_str(line),
            }
        }
        phases
    }
}

/// The outcome of the example that a worker never answered for.
pub fn of_silence(silence: Silence, output: &str, case: Option<&Case>) -> Outcome {
    let has_host_code = case.is_some_and(|case| case.launch.launches().is_empty());
    let has_cpp = case.is_some_and(Case::has_cpp);
    let in_reference = Phases::of(output).ended_in_reference;
    // These are the dynamic loader's last words, when a function that was left undefined is reached.
    let undefined =
        output.rsplit_once(": undefined symbol: ").filter(|(before, _)| before.contains("symbol lookup error"));
    if let Some(symbol) = undefined.and_then(|(_, rest)| rest.split([',', '\n']).next()) {
        let advice = "name the file or the library that has it among the `options`";
        let name = demangle(symbol).map_or(symbol.to_owned(), |function| function.name);
        return Outcome::ruined_by(Stop::Error(format!("`{name}` was called, but is not defined; {advice}")));
    }
    match silence {
        Silence::OutOfTime if in_reference && output.matches(REFERENCE_MARK).count() == 1 => {
            Outcome::ruined_by(Stop::ReferenceNeverEnded)
        }
        Silence::OutOfTime if in_reference => Outcome::ruined_by(Stop::ReferenceOutOfTime),
        Silence::OutOfTime => Outcome::ruined_by(Stop::OutOfTime { is_progressing: false }),
        Silence::Killed => Outcome::ruined_by(Stop::Lost("the worker was killed, as when memory runs out".into())),
        Silence::Ended(how) if in_reference => {
            let what = format!("the worker ended with {how} in the reference or the check");
            let what =
                if has_cpp { what + "; only one that is given as `{cpu: ...}` gets host pointers" } else { what };
            Outcome::ruined_by(Stop::Lost(what + &last_words(output)))
        }
        // Where only kernels ran, a dead process is the fault of the harness or of the sanitizer.
        Silence::Ended(how) if !has_host_code => {
            Outcome::ruined_by(Stop::Lost(format!("the worker ended with {how}{}", last_words(output))))
        }
        Silence::Ended(how) => {
            let crash = Finding::new(Kind::Crash, format!("the worker ended with {how}"));
            Outcome {
                findings: vec![Finding { details: last_lines(output), ..crash }],
                ruined: true,
                ..Outcome::default()
            }
        }
    }
}

/// Adds what was printed during one example to its outcome.
pub fn add_output(outcome: &mut Outcome, output: &str, environment: &Environment, case: Option<&Case>) {
    let phases = Phases::of(output);
    if matches!(environment, Environment::Sanitizer(_)) {
        let may_be_waived = |finding: &Finding| case.is_some_and(|case| case.may_waive(finding.kind));
        add_reports(outcome, &phases, environment.sees_values(), may_be_waived);
        // An example that fails anyway cannot pass for want of a report.
        let would_pass = outcome.findings.iter().all(may_be_waived);
        if let Some(trouble) = sanitizer::trouble(output).filter(|_| would_pass) {
            let lost = Outcome::ruined_by(Stop::Lost(format!("{environment} may have stopped checking: {trouble}")));
            *outcome = Outcome { findings: std::mem::take(&mut outcome.findings), ..lost };
        }
    }
    let is_bare_trap = |finding: &&mut Finding| finding.kind == Kind::Trap && !environment.is_virtual();
    if let Some(trap) = outcome.findings.iter_mut().find(is_bare_trap) {
        trap.details.extend(phases.launcher.lines().find(|line| line.contains("Assertion")).map(str::to_owned));
    }
    // A C++ launcher that gives up has usually printed why.
    let is_bare_crash = |finding: &&mut Finding| finding.kind == Kind::Crash && finding.details.is_empty();
    if let Some(crash) = outcome.findings.iter_mut().find(is_bare_crash).filter(|_| outcome.ruined) {
        crash.details = last_lines(&phases.launcher);
    }
}

/// Puts what the sanitizer said in the place of what the worker saw.
fn add_reports(outcome: &mut Outcome, phases: &Phases, ends_kernels: bool, may_be_waived: impl Fn(&Finding) -> bool) {
    let (found, own) = (sanitizer::parse(&phases.launcher), support_unit().path);
    let is_ours = |finding: &Finding| finding.site.stack.iter().any(|at| own == Path::new(&at.file));
    if let Some(finding) = found.first().filter(|_| found.iter().all(is_ours)) {
        outcome.stop = Some(Stop::Error(format!("in the harness's own kernels: {}", finding.message)));
    } else if !found.is_empty() {
        // Memcheck ends a kernel that it objects to, so whatever else was seen is an effect, and no other check was done.
        // Another tool's finding stands for the rest only if it fails the example, and no waived one for a lost worker.
        let fails = !found.iter().all(may_be_waived);
        outcome.stop.take_if(|stop| fails || ends_kernels && !matches!(stop, Stop::Lost(_)));
        outcome.findings.retain(|_| !fails && !ends_kernels);
        outcome.findings.splice(..0, found);
        outcome.checks.retain(|_| !ends_kernels);
        outcome.race_reports = sanitizer::race_reports(&phases.launcher);
    } else if let Some(finding) = sanitizer::parse(&phases.reference).first() {
        (outcome.findings, outcome.stop) = (Vec::new(), Some(Stop::ReferenceFailed(finding.message.clone())));
    }
}

#[test]
fn a_waived_report_hides_neither_a_lost_worker_nor_a_crash() {
    let report = "========= Error: Race reported between Write access at f()+0xb0 in /k/a.cu:3\n";
    let after = |mut outcome: Outcome, is_waived| {
        add_reports(&mut outcome, &Phases::of(report), false, |_| is_waived);
        (Vec::from_iter(outcome.findings.iter().map(|finding| finding.kind)), outcome.stop.is_some())
    };
    let lost = || Outcome::ruined_by(Stop::Lost("killed".into()));
    let crashed = || Outcome { findings: vec![Finding::new(Kind::Crash, "aborted")], ..Outcome::default() };
    assert_eq!([after(lost(), true), after(lost(), false)], [(vec![Kind::Race], true), (vec![Kind::Race], false)]);
    assert_eq!(
        [after(crashed(), true).0, after(crashed(), false).0],
        [vec![Kind::Race, Kind::Crash], vec![Kind::Race]]
    );
}
