//! A summary for a CI job's page. The user's text stands only in code spans and blocks, where nothing is markup.

use super::{Report, STATUSES, grouped, text, word};
use crate::base::text::join;
use crate::engine::CaseResult;
use crate::ledger::Status;

/// GitHub drops a step's summary of more than 1 MiB.
const MAX_BYTES: usize = 900_000;

pub fn render(report: &Report) -> String {
    let mut page =
        format!("## kernelproof: {}\n\n{}; seed {}.\n\n", report.headline(), text::counts(report), report.seed);
    page.extend(report.problems().iter().map(|problem| format!("**Not done:** {}\n\n", span(problem))));

    page += "| device | runs on | passed | failed | skipped | unsupported | errors | examples |\n";
    page += "|---|---|--:|--:|--:|--:|--:|--:|\n";
    for (target, results) in grouped(&report.results, |result| result.target()) {
        let counts = STATUSES.map(|status| results.iter().filter(|result| result.status == status).count());
        page += &format!(
            "| {} | {} | {} | {} |\n",
            span(&target).replace('|', "\\|"),
            if results[0].is_virtual { "the virtual GPU" } else { "hardware" },
            join(counts, " | "),
            results.iter().map(|result| result.examples).sum::<usize>()
        );
    }

    let mut sections: Vec<String> = Vec::new();
    sections.extend(report.gate.iter().map(|verdict| format!("\n### Release gate\n\n{}", block(&verdict.to_string()))));
    sections.extend(report.troubles().iter().map(|group| trouble(group)));
    let gaps = text::not_checked(&report.results);
    sections.extend((!gaps.is_empty()).then(|| format!("\n### Not checked\n\n{}", block(gaps.trim_end()))));
    for (position, section) in sections.iter().enumerate() {
        if page.len() + section.len() > MAX_BYTES {
            return page + &format!("\nThe HTML report has {} more.\n", sections.len() - position);
        }
        page += section;
    }
    page
}

fn trouble(group: &[&CaseResult]) -> String {
    let result = group[0];
    let targets = join(group.iter().map(|result| span(&result.target())), ", ");
    let body = match result.status {
        Status::Skipped => result.reason.clone().unwrap_or_default(),
        _ => text::result(result),
    };
    format!("\n### {}: {}\n\nOn {targets}.\n\n{}", span(&result.case), word(result.status), block(&body))
}

fn block(text: &str) -> String {
    let fence = ticks(text, 3);
    format!("{fence}text\n{}\n{fence}\n", text::printable(text))
}

fn span(text: &str) -> String {
    let ticks = ticks(text, 1);
    format!("{ticks} {} {ticks}", text::printable(text).replace('\n', " "))
}

/// More backticks than `text` has in a row, so that it cannot close them.
fn ticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}
