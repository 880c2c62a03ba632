//! One self-contained page, with no script: it reads the same from a mail, a disk or a CI server.

mod findings;
mod markup;
mod matrix;
mod source;

use markup::{Html, tag};
use matrix::Matrix;

use super::{Report, ledger, shows_a_bug, word};
use crate::base::text::{count, join};
use crate::engine::CaseResult;
use crate::ledger::Entry;

const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<style>\n",
    include_str!("style.css"),
    "</style>\n"
);

pub fn render(report: &Report) -> String {
    let (matrix, troubles) = (Matrix::new(report), report.troubles());
    let (failed, idle) = troubles.split_at(troubles.partition_point(|group| shows_a_bug(group[0])));
    let how_run = match report.results.iter().any(|result| result.is_virtual) {
        true => "On the virtual GPU, a kernel's PTX ran on the CPU, under that architecture's limits.",
        false => "Every device is a real card.",
    };
    let gate = report.gate.as_ref().map(|verdict| tag("pre").text(verdict));
    let sections = [
        ("gate", "Release gate", "How the kernels compare with the earlier ones.", gate),
        ("results", "Results", how_run, Some(matrix.statuses(&troubles))),
        ("findings", "Findings", "Each with the smallest example that shows it.", findings::cards(report, failed)),
        ("not-run", "Not run", "These cases were not checked on these devices.", not_run(idle, failed.len())),
        ("not-checked", "Not checked", "What the cases that passed left out, and other notes.", notes(report)),
        ("ledger", "Ledger", "Every check that each case owed, and what became of it.", ledgers(report)),
        (
            "error",
            "Error against allowance",
            "The largest error that passed, as a share of what the tolerance allowed. Beyond 100% is a mismatch.",
            matrix.errors(),
        ),
        ("coverage", "Covered lines", "As the virtual GPU saw them, over all cases.", source::coverage(report)),
        (
            "timings",
            "Timings",
            "Wall time to compile and check each case. It is not the kernel's speed.",
            matrix.timings(),
        ),
    ];
    let present = || sections.iter().filter(|section| section.3.is_some());
    let nav = tag("nav").of(present().map(|(id, title, ..)| tag("a").attr("href", format!("#{id}")).text(title)));
    let sections = sections.into_iter().filter_map(|(id, title, lead, body)| {
        Some(tag("section").attr("id", id).of([tag("h2").text(title), tag("p").class("quiet").text(lead), body?]))
    });
    let title = tag("title").text(format!("kernelproof: {}", report.headline()));
    let body = tag("body").of([header(report), nav, tag("main").of(sections)]);
    Html::from_iter([Html::literal(HEAD), title, body, Html::literal("</html>\n")]).into_string()
}

fn header(report: &Report) -> Html {
    let counts = report.counts().map(|(status, words)| tag("span").class(format!("chip {}", word(status))).text(words));
    let examples =
        |is_virtual| ledger::amount(report.results.iter().filter(move |result| result.is_virtual == is_virtual));
    let shards = report.plan.parts.iter().filter(|part| part.shard.count.get() > 1).count();
    let facts = [
        Some(format!("{} on hardware", examples(false))),
        Some(format!("{} on the virtual GPU", examples(true))),
        Some(format!("profile {:?}", report.profile).to_lowercase()),
        Some(format!("seed {}", report.seed)),
        (shards > 0).then(|| count(shards, "shard")),
    ];
    let mut problems = report.problems();
    if report.gaps.is_empty() {
        problems.extend(report.plan.missing_shards());
    }
    tag("header").of([
        tag("p").class("quiet").text(format!("kernelproof {}", report.version)),
        tag("h1").text(report.headline()),
        tag("p").of(counts),
        tag("p").class("quiet").text(join(facts.into_iter().flatten(), " · ")),
        problems.into_iter().map(|problem| tag("p").class("banner error").text(problem)).collect(),
    ])
}

/// `first` is the number of the first of these among the report's troubles.
fn not_run(groups: &[Vec<&CaseResult>], first: usize) -> Option<Html> {
    let row = |(group, number): (&Vec<&CaseResult>, usize)| {
        let result = group[0];
        tag("tr").attr("id", anchor(number)).of([
            tag("th").text(&result.case),
            tag("td").of([tag("span").class(format!("chip {}", word(result.status))).text(word(result.status))]),
            tag("td").of([tag("pre").text(result.reason.as_deref().unwrap_or_default())]),
            tag("td").of([targets(group)]),
        ])
    };
    (!groups.is_empty()).then(|| tag("table").class("list").of(groups.iter().zip(first..).map(row)))
}

fn notes(report: &Report) -> Option<Html> {
    let mut rows = ledger::gaps(&report.results);
    for result in &report.results {
        let notes = rows.entry(result.case.clone()).or_default();
        notes.extend(Vec::from_iter(result.warnings.iter().filter(|warning| !notes.contains(warning)).cloned()));
    }
    rows.retain(|_, lines| !lines.is_empty());
    let row = |(which, lines): (&String, &Vec<String>)| {
        let table = tag("table").class("inner").of(lines.iter().map(|line| tag("tr").of([tag("td").text(line)])));
        tag("tr").of([tag("th").text(which), tag("td").of([table])])
    };
    (!rows.is_empty()).then(|| tag("table").class("list").of(rows.iter().map(row)))
}

/// Each result's whole ledger, folded.
fn ledgers(report: &Report) -> Option<Html> {
    let row = |result: &CaseResult, entry: &Entry| {
        let (state, particulars) = ledger::describe(result, entry);
        tag("tr").of([tag("th").text(entry.name()), tag("td").text(state), tag("td").text(particulars)])
    };
    let folded = |result: &CaseResult| {
        let (all, not_done) = (result.ledger.entries(), ledger::not_done(result).count());
        let title = format!(
            "{} on {}: {} of {} done",
            result.case,
            result.target(),
            all.len() - not_done,
            count(all.len(), "check")
        );
        (!all.is_empty()).then(|| {
            tag("details").of([
                tag("summary").text(title),
                tag("table").class("list").of(all.iter().map(|entry| row(result, entry))),
            ])
        })
    };
    let all = Vec::from_iter(report.results.iter().filter_map(folded));
    (!all.is_empty()).then(|| tag("div").of(all))
}

/// A long list is folded.
fn targets(results: &[&CaseResult]) -> Html {
    let list = tag("div").class("targets").of(results.iter().map(|result| tag("span").text(result.target())));
    let summary = tag("summary").text(format!("on {} devices and builds", results.len()));
    if results.len() <= 3 { list } else { tag("details").of([summary, list]) }
}

/// The `id` of one of the report's troubles.
fn anchor(number: usize) -> String {
    format!("trouble-{number}")
}
