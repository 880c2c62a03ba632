//! The ledgers of a run's results, arranged for every format that people read.

use indexmap::IndexMap;

use super::grouped;
use crate::base::text::{self, count, join};
use crate::engine::CaseResult;
use crate::ledger::{Entry, State, Status};

/// What the results that passed did not check, under a phrase that says which results those are. A line that several
/// results share stands once, and the lines that most share come first.
pub fn gaps(results: &[CaseResult]) -> IndexMap<String, Vec<String>> {
    let passed =
        Vec::from_iter(results.iter().filter(|result| result.status == Status::Passed && result.findings.is_empty()));
    let lines = passed.iter().flat_map(|result| not_done(result).map(move |entry| (entry.to_string(), *result)));
    let mut by_line = grouped(lines, |(line, _)| line.clone());
    by_line.sort_by_key(|_, sharing| std::cmp::Reverse(sharing.len()));
    let mut gaps: IndexMap<String, Vec<String>> = IndexMap::new();
    for (line, sharing) in by_line {
        let by_case = grouped(sharing.iter().map(|(_, result)| *result), |result| &result.case);
        let name = |(case, own): (&&String, &Vec<&CaseResult>)| match own.len()
            == passed.iter().filter(|result| result.case == **case).count()
        {
            true => (*case).clone(),
            false => format!("{case} on {}", join(own.iter().map(|result| result.target()), " and ")),
        };
        let which = match by_case.len() {
            2.. if sharing.len() == passed.len() => "every case that passed".to_owned(),
            ..=6 => join(by_case.iter().map(name), ", "),
            all => format!("{} and {} more", join(by_case.iter().take(5).map(name), ", "), all - 5),
        };
        gaps.entry(which).or_default().push(line);
    }
    gaps
}

/// How much some results checked, such as "200 examples", or "3 launches" for a command.
pub fn amount<'r>(results: impl IntoIterator<Item = &'r CaseResult> + Clone) -> String {
    match results.clone().into_iter().filter_map(|result| result.launches).reduce(u64::saturating_add) {
        Some(launches) => text::launches(launches),
        None => count(results.into_iter().map(|result| result.examples).sum::<usize>(), "example"),
    }
}

pub fn not_done(result: &CaseResult) -> impl Iterator<Item = &Entry> {
    result.ledger.entries().iter().filter(|entry| !entry.is_done())
}

/// An entry's state, and its particulars.
pub fn describe(result: &CaseResult, entry: &Entry) -> (&'static str, String) {
    match &entry.state {
        State::Done { .. } if result.launches.is_some() => ("done", amount([result])),
        State::Done { examples, elements } => {
            ("done", format!("{}, up to {}", count(examples, "example"), count(elements, "element")))
        }
        State::Waived(reason) => ("waived", reason.message.clone()),
        State::OutOfReach(reason) => ("out of reach", reason.message.clone()),
        State::Incomplete(reason) => ("incomplete", reason.message.clone()),
    }
}
