//! Renders a card for each bug, with its findings, source lines, devices, input and replay command.

use super::markup::{Html, tag, text};
use super::{anchor, source, targets};
use crate::base::finding::MismatchMap;
use crate::base::text::{count, join};
use crate::engine::{CaseResult, Reported};
use crate::example::vars;
use crate::report::Report;
use crate::report::text::replay;

/// Each group holds the results that show one bug. A group's position is its anchor, so `groups` must be a prefix of
/// [`Report::troubles`].
pub fn cards(report: &Report, groups: &[Vec<&CaseResult>]) -> Option<Html> {
    (!groups.is_empty()).then(|| groups.iter().enumerate().map(|(number, group)| card(report, group, number)).collect())
}

fn card(report: &Report, group: &[&CaseResult], number: usize) -> Html {
    let (first, others) = (group[0], &group[1..]);
    let mut parts = vec![tag("h3").text(&first.case), targets(group), findings_of(report, first)];
    if !others.is_empty() {
        let summary = tag("summary").text(format!("As found in {}", count(others.len(), "other job")));
        let jobs = others.iter().flat_map(|result| [tag("h4").text(result.target()), findings_of(report, result)]);
        parts.push(tag("details").of([summary, jobs.collect()]));
    }
    tag("article").attr("id", anchor(number)).of(parts)
}

/// Renders a result's findings, each example's followed by that example.
fn findings_of(report: &Report, result: &CaseResult) -> Html {
    let mut parts = Vec::from_iter(result.reason.iter().map(|reason| tag("pre").text(reason)));
    for findings in result.findings.chunk_by(|a, b| a.recipe == b.recipe) {
        parts.extend(findings.iter().map(|one| finding(report, one)));
        parts.push(example(result, &findings[0]));
    }
    Html::from_iter(parts)
}

fn finding(report: &Report, finding: &Reported) -> Html {
    let kind = tag("span").class("chip failed").text(finding.kind);
    let mut parts = vec![tag("p").class("message").of([kind, text(&finding.message)])];
    if !finding.details.is_empty() {
        parts.push(tag("pre").class("quiet").text(finding.details.join("\n")));
    }
    let thread = match (finding.block, finding.thread) {
        (Some(block), Some(thread)) => format!(", block ({}) thread ({})", join(block, ","), join(thread, ",")),
        _ => String::new(),
    };
    let excerpt = |at, caption| tag("figure").of([tag("figcaption").text(caption), source::excerpt(report, at)]);
    parts.extend(finding.location.iter().map(|at| excerpt(at, format!("{at}{thread}"))));
    parts.extend(finding.callers.iter().map(|at| excerpt(at, format!("called from {at}"))));
    parts.extend(finding.other_location.iter().map(|at| excerpt(at, format!("and {at}"))));
    parts.extend(finding.other_callers.iter().map(|at| excerpt(at, format!("called from {at}"))));
    parts.into_iter().chain(finding.map.iter().map(mismatch_map)).collect()
}

fn example(result: &CaseResult, finding: &Reported) -> Html {
    let input = join([&vars::describe(&finding.vars)].into_iter().chain(&finding.inputs), "\n");
    let shrunk = finding.shrunk_from.as_ref();
    let rows = [
        ("example", finding.example.clone()),
        (if shrunk.is_some() { "smallest input" } else { "input" }, Some(input)),
        ("shrunk from", shrunk.map(|from| format!("{}, in {}", vars::describe(from), count(finding.steps, "step")))),
        ("found by", Some(format!("{}, on {}, seed {}", finding.found_by, result.target(), result.seed))),
    ];
    let rows = rows.into_iter().filter_map(|(name, value)| {
        Some(Html::from_iter([tag("dt").text(name), tag("dd").text(value.filter(|value| !value.is_empty())?)]))
    });
    let replay = replay(finding).map(|command| [tag("dt").text("replay"), tag("dd").of([tag("code").text(command)])]);
    tag("dl").of(rows.chain(replay.into_iter().flatten()))
}

/// Draws a tensor as a grid in which the wrong cells are filled.
fn mismatch_map(map: &MismatchMap) -> Html {
    let (width, height) = (map.rows.iter().map(String::len).max().unwrap_or(0).max(1), map.rows.len().max(1));
    let cell = (640 / width).min(256 / height).clamp(4, 28);
    let mut wrong = String::new();
    for (y, row) in map.rows.iter().enumerate() {
        wrong.extend(row.match_indices('#').map(|(x, _)| format!("M{x} {y}h1v1h-1z")));
    }
    let grid = (0..=width).map(|x| format!("M{x} 0v{height}")).chain((0..=height).map(|y| format!("M0 {y}h{width}")));
    let caption = format!("where {}[{}] is wrong; its last dimension runs across", map.tensor, join(&map.shape, ", "));
    let path = |class, outline: String| tag("path").class(class).attr("d", outline).text("");
    let svg = tag("svg").class("map").attr("role", "img").attr("aria-label", &caption);
    let svg = svg.attr("viewBox", format!("0 0 {width} {height}"));
    let svg = svg.attr("width", width * cell).attr("height", height * cell);
    let picture = svg.of([path("wrong", wrong), path("grid", grid.collect())]);
    tag("figure").of([tag("figcaption").text(caption), picture])
}
