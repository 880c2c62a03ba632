//! JUnit XML: a suite for each device and build, and a test for each case.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Report, text};
use crate::ledger::Status;

pub fn render(report: &Report) -> Result<String> {
    let mut suites: IndexMap<String, TestSuite> = IndexMap::new();
    for result in &report.results {
        let mut status = match result.status {
            Status::Passed => TestCaseStatus::success(),
            Status::Skipped => TestCaseStatus::skipped(),
            Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
            Status::Unsupported | Status::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
        };
        let finding = result.findings.first();
        let message = result.reason.as_ref().or(finding.map(|finding| &finding.message));
        status.set_message(text::printable(message.map_or("", String::as_str)));
        status.set_description(text::result(result));
        finding.inspect(|finding| _ = status.set_type(finding.kind.to_string()));
        let mut test = TestCase::new(text::printable(&result.case), status);
        test.set_classname(result.target()).set_time(Duration::try_from_secs_f64(result.seconds).unwrap_or_default());
        test.set_system_out(format!("{}\n{}", text::result(result), text::ledger(result)));
        suites.entry(result.target()).or_insert_with(|| TestSuite::new(result.target())).add_test_case(test);
    }
    for problem in report.problems().iter().map(|problem| text::printable(problem)) {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
        status.set_message(&problem);
        let suite = suites.entry("the run".into()).or_insert_with(|| TestSuite::new("the run"));
        suite.add_test_case(TestCase::new(problem, status));
    }
    let mut junit = quick_junit::Report::new("kernelproof");
    junit.add_test_suites(suites.into_values());
    Ok(junit.to_string()?)
}
