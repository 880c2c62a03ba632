//! Renders findings as GitHub Actions' workflow commands, which put a message on a line of a pull request.

use std::env;
use std::path::{self, Path, PathBuf};

use super::{Report, file_and_line, text, word};
use crate::base::text::{count, join};
use crate::engine::CaseResult;
use crate::ledger::Status;

/// GitHub shows only the first ten errors of a step, so each bug gets one error, however many devices show it.
pub fn render(report: &Report) -> String {
    let problems = report.problems().into_iter().map(|problem| command(&[("title", "kernelproof".into())], &problem));
    let troubles = report.troubles().into_iter().filter(|group| group[0].status != Status::Skipped);
    problems.chain(troubles.map(|group| annotation(&group))).collect()
}

fn annotation(group: &[&CaseResult]) -> String {
    let (result, finding) = (group[0], group[0].findings.first());
    let located = result.findings.iter().find_map(|finding| file_and_line(finding.location.as_ref()?));
    let (file, line) = located.unwrap_or((&result.path, 1));
    let what = finding.map_or(word(result.status).to_owned(), |finding| finding.kind.to_string());
    let mut message = text::result(result);
    if let others @ [_, ..] = &group[1..] {
        let named = join(others.iter().take(8).map(|other| other.target()), ", ");
        message += &format!("\nand on {}: {named}", count(others.len(), "other"));
    }
    let title = format!("{what} in {}", result.case);
    command(&[("file", in_repository(file)), ("line", line.to_string()), ("title", title)], &message)
}

/// GitHub wants a path from the root of the repository, and a step may run in a folder below it.
fn in_repository(file: &str) -> String {
    let absolute = path::absolute(file).unwrap_or(file.into());
    let root = env::var_os("GITHUB_WORKSPACE").and_then(|root| PathBuf::from(root).canonicalize().ok());
    root.and_then(|root| absolute.strip_prefix(root).ok()).unwrap_or(Path::new(file)).display().to_string()
}

fn command(properties: &[(&str, String)], message: &str) -> String {
    let escaped = |text: &str| text::printable(text).replace('%', "%25").replace('\n', "%0A");
    let property =
        |(name, value): &(&str, String)| format!("{name}={}", escaped(value).replace(':', "%3A").replace(',', "%2C"));
    format!("::error {}::{}\n", join(properties.iter().map(property), ","), escaped(message))
}
