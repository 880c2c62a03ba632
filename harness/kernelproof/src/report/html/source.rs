//! Renders the user's source, from the copy in the report: an excerpt for a finding, or whole files with their
//! coverage.

use super::markup::{Html, tag, text};
use crate::base::coverage::FileCoverage;
use crate::report::{Report, file_and_line, lcov};

/// An excerpt shows this many lines on each side of the finding's line.
const CONTEXT_LINES: usize = 3;

/// Renders the lines around a `file:line`, or nothing if the report has no copy of that file.
pub fn excerpt(report: &Report, location: &str) -> Html {
    let Some((file, at)) = file_and_line(location) else { return Html::default() };
    let Some(source) = report.sources.get(file) else { return Html::default() };
    let near = source.lines().zip(1usize..).filter(|(_, number)| number.abs_diff(at) <= CONTEXT_LINES);
    listing(near.map(|(code, number)| line(if number == at { "culprit" } else { "" }, number, code)))
}

pub fn coverage(report: &Report) -> Option<Html> {
    let files = lcov::merged(&report.results);
    let listings = files.iter().map(|(path, file)| covered_file(report, path, file));
    let legend = [("passed", "reached"), ("skipped", "a branch went one way only"), ("failed", "never reached")];
    let legend = tag("p").of(legend.map(|(colour, meaning)| tag("span").class(format!("chip {colour}")).text(meaning)));
    (!files.is_empty()).then(|| listings.chain([legend]).collect())
}

fn covered_file(report: &Report, path: &str, file: &FileCoverage) -> Html {
    let (reached, all) = (file.lines.values().filter(|warps| **warps > 0).count(), file.lines.len());
    let one_way = file.branches.iter().filter(|(.., taken, not_taken)| *taken == 0 || *not_taken == 0);
    let one_way_lines: Vec<u32> = one_way.map(|(line, ..)| *line).collect();
    let both_ways = file.branches.len() - one_way_lines.len();
    let figures = format!("{reached} of {all} lines; {both_ways} of {} branches both ways", file.branches.len());
    let meter = tag("meter").attr("max", all).attr("value", reached).text("");
    let summary = tag("summary").of([meter, text(path), tag("span").class("quiet").text(figures)]);
    let class = |number: u32| match file.lines.get(&number) {
        None => "",
        Some(0) => "missed",
        Some(_) if one_way_lines.contains(&number) => "partly",
        Some(_) => "reached",
    };
    let source = report.sources.get(path).map_or("", String::as_str);
    let lines = source.lines().zip(1..).map(|(code, number)| line(class(number), number as usize, code));
    tag("details").class("file").of([summary, listing(lines)])
}

fn listing(lines: impl Iterator<Item = Html>) -> Html {
    tag("pre").class("source").of(lines)
}

fn line(class: &str, number: usize, code: &str) -> Html {
    tag("span").class(class).attr("data-line", number).text(code)
}
