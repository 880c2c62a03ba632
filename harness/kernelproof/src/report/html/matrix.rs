//! Tables of cases by device and build.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::anchor;
use super::markup::{Html, Tag, tag, text};
use crate::base::check::Check;
use crate::base::finding::Kind;
use crate::base::text::{count, join};
use crate::engine::CaseResult;
use crate::example::vars;
use crate::ledger::Status;
use crate::report::ledger;
use crate::report::{Report, grouped, word};

pub struct Matrix<'r> {
    /// The results of each target: hardware first, then by architecture.
    columns: Vec<Vec<&'r CaseResult>>,
    /// For each case, its result in each column.
    rows: IndexMap<&'r String, Vec<Option<&'r CaseResult>>>,
}

impl<'r> Matrix<'r> {
    pub fn new(report: &'r Report) -> Matrix<'r> {
        let mut columns: Vec<_> = grouped(&report.results, |result| result.target()).into_values().collect();
        columns.sort_by_cached_key(|column| {
            let first = column[0];
            (first.is_virtual, first.arch.len(), first.arch.clone(), first.place(), first.build.clone())
        });
        let cases = report.plan.cases.keys().chain(report.results.iter().map(|result| &result.case));
        let mut rows: IndexMap<_, _> = cases.map(|case| (case, vec![None; columns.len()])).collect();
        for (position, column) in columns.iter().enumerate() {
            column.iter().for_each(|result| rows[&result.case][position] = Some(*result));
        }
        Matrix { columns, rows }
    }

    /// A cell that did not pass links to its place among `troubles`.
    pub fn statuses(&self, troubles: &[Vec<&CaseResult>]) -> Html {
        let numbered =
            troubles.iter().zip(0..).flat_map(|(group, number)| group.iter().map(move |result| (result, number)));
        let numbers: HashMap<_, usize> =
            numbered.map(|(result, number)| ((&result.case, result.target()), number)).collect();
        self.table(
            |_| true,
            None,
            |result| {
                let detail = match (result.findings.first(), result.status) {
                    (Some(finding), Status::Passed) => format!("caught {}", finding.kind),
                    (Some(finding), _) => finding.kind.to_string(),
                    (None, Status::Passed) => ledger::amount([result]),
                    (None, _) => String::new(),
                };
                let content = [tag("b").text(word(result.status)), tag("small").text(detail)];
                let cell = tag("td").class(word(result.status)).attr("title", tooltip(result));
                match numbers.get(&(&result.case, result.target())) {
                    Some(number) => cell.of([tag("a").attr("href", format!("#{}", anchor(*number))).of(content)]),
                    None => cell.of(content),
                }
            },
        )
    }

    pub fn errors(&self) -> Option<Html> {
        let is_mismatch = |result: &CaseResult| result.findings.iter().any(|finding| finding.kind == Kind::Mismatch);
        let was_compared = |result: &CaseResult| {
            result.checks.contains(&Check::Reference) && (result.findings.is_empty() || is_mismatch(result))
        };
        self.columns.iter().flatten().any(|result| was_compared(result)).then(|| {
            self.table(was_compared, None, |result| match result.error_share {
                _ if is_mismatch(result) => tag("td").class(word(result.status)).text("beyond"),
                0.0 => tag("td").class("quiet").text("exact"),
                share if share < 0.01 => bar(share).text("<1%"),
                share => bar(share).text(format!("{:.0}%", 100.0 * share)),
            })
        })
    }

    pub fn timings(&self) -> Option<Html> {
        let longest = self.columns.iter().flatten().map(|result| result.seconds).fold(0.0, f64::max);
        let total = |column: &Vec<&CaseResult>| tag("td").text(time(column.iter().map(|result| result.seconds).sum()));
        let totals = tag("tr").of([tag("th").text("all cases"), self.columns.iter().map(total).collect()]);
        let cell = |result: &CaseResult| bar(result.seconds / longest).text(time(result.seconds));
        (longest > 0.0).then(|| self.table(|result| result.seconds > 0.0, Some(totals), cell))
    }

    /// The cases that have some result to which the table `applies`.
    fn table(
        &self,
        applies: impl Fn(&CaseResult) -> bool,
        foot: Option<Html>,
        cell: impl Fn(&CaseResult) -> Html,
    ) -> Html {
        let rows = self.rows.iter().filter(|(_, row)| row.iter().any(|result| result.is_none_or(&applies)));
        let rows = rows.map(|(case, row)| {
            let cells = row.iter().map(|result| match result {
                Some(result) if applies(result) => cell(result),
                Some(_) => tag("td").class("quiet").text("–"),
                None => tag("td").class("absent").text("no result"),
            });
            tag("tr").of([tag("th").attr("scope", "row").text(case), cells.collect()])
        });
        let table = tag("table").class("matrix").of([self.head(), tag("tbody").of(rows), tag("tfoot").of(foot)]);
        tag("div").class("scroll").of([table])
    }

    /// Three levels: hardware or not, the device, and the build.
    fn head(&self) -> Html {
        let spanning = |columns: &[Vec<&CaseResult>]| tag("th").attr("colspan", columns.len());
        let kinds = self.columns.chunk_by(|a, b| a[0].is_virtual == b[0].is_virtual).map(|columns| {
            match columns[0][0].is_virtual {
                true => spanning(columns).class("virtual").text("Virtual GPU (no card)"),
                false => spanning(columns).class("hardware").text("Hardware"),
            }
        });
        let devices = self.columns.chunk_by(|a, b| a[0].place() == b[0].place()).map(|columns| {
            let first = columns[0][0];
            let model =
                (!first.is_virtual).then(|| tag("small").text(format!("{}, {}", first.device_name, first.device)));
            spanning(columns).class("device").of([text(&first.arch)].into_iter().chain(model))
        });
        let builds = self.columns.iter().map(|column| {
            let used = column.iter().find_map(|result| result.compiler.as_ref());
            let label =
                used.map_or(column[0].build.clone(), |used| join([used].into_iter().chain(&column[0].options), " "));
            tag("th").of([tag("small").text(label)])
        });
        let row = |cells: Html| tag("tr").of([tag("th").class("corner").text(""), cells]);
        tag("thead").of([row(kinds.collect()), row(devices.collect()), row(builds.collect())])
    }
}

/// A cell that is filled from the left to `share` of its width.
fn bar(share: f64) -> Tag {
    tag("td").class("bar").attr("style", format!("--share:{:.1}%", 100.0 * share.clamp(0.0, 1.0)))
}

fn time(seconds: f64) -> String {
    if seconds < 120.0 { format!("{seconds:.1} s") } else { format!("{:.0} min", seconds / 60.0) }
}

fn tooltip(result: &CaseResult) -> String {
    let lines = [
        Some(result.target()),
        result.reason.clone(),
        (!result.checks.is_empty()).then(|| format!("checked: {}", join(&result.checks, ", "))),
        result.largest.as_ref().map(|largest| format!("largest example: {}", vars::describe(&largest.vars))),
        crate::report::text::compared(result),
        (result.rounds > 1).then(|| count(result.rounds, "round")),
    ];
    join(lines.into_iter().flatten(), "\n")
}
