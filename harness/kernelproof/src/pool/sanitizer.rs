//! Starts compute-sanitizer, and reads its text report.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result};
use regex::{Captures, Regex};

use crate::base::check::Tool;
use crate::base::finding::{Finding, Kind, Site, SourceLine};
use crate::base::text::{bytes, past_end};
use crate::compile::installed_roots;

/// Starts each line of a report. The space tells it from a row of equals signs that the user's code prints.
pub(super) const PREFIX: &str = "========= ";

/// Starts racecheck's report of an access to another block of a cluster, which may not have started or may have exited.
const ABSENT_BLOCK: &str = "Potential invalid __shared__";

pub fn sanitizer_path() -> Result<PathBuf> {
    if let Some(path) = env::var_os("KERNELPROOF_COMPUTE_SANITIZER") {
        return Ok(path.into());
    }
    let in_toolkit =
        || installed_roots().into_iter().map(|root| root.join("bin/compute-sanitizer")).find(|path| path.exists());
    which::which("compute-sanitizer")
        .ok()
        .or_else(in_toolkit)
        .context("compute-sanitizer is not on the PATH or under CUDA_HOME")
}

/// Every flag but `--strip-paths` is in the sanitizer of CUDA 12.1 and later.
pub(super) fn command(tool: Tool, program: &Path) -> Result<Command> {
    static STRIPS_PATHS: OnceLock<bool> = OnceLock::new();
    let sanitizer = sanitizer_path()?;
    let mut command = Command::new(&sanitizer);
    command.args(["--tool", &tool.to_string(), "--destroy-on-device-error", "kernel"]);
    // The print limit counts over the life of the process, and a refused API call is the launcher's to handle.
    command.args(["--print-limit", "0", "--report-api-errors", "no", "--show-backtrace", "device"]);
    // Versions before CUDA 12.8 always print whole paths, and reject the flag.
    let help = || Command::new(&sanitizer).arg("--help").output().map(|help| help.stdout).unwrap_or_default();
    if *STRIPS_PATHS.get_or_init(|| String::from_utf8_lossy(&help()).contains("--strip-paths")) {
        command.args(["--strip-paths", "no"]);
    }
    if tool == Tool::Initcheck {
        // The harness reads back outputs that may be unwritten.
        command.args(["--check-api-memory-access", "no"]);
    }
    command.arg(program);
    Ok(command)
}

/// The kind of fault that is planted to prove that the tool works.
pub(super) fn planted(tool: Tool) -> Kind {
    match tool {
        Tool::Memcheck => Kind::OutOfBounds,
        Tool::Initcheck => Kind::Uninitialized,
        Tool::Synccheck => Kind::Sync,
        Tool::Racecheck => Kind::Race,
    }
}

/// Returns what the sanitizer says about the kernel: one finding for each kind and set of lines, causes first.
pub(super) fn parse(output: &str) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for finding in records(output).iter().filter_map(|record| Some(findings_of(kind_of(record)?, record))).flatten() {
        if !findings.iter().any(|known| known.kind == finding.kind && known.lines().eq(finding.lines())) {
            findings.push(finding);
        }
    }
    findings.sort_by_key(|finding| finding.kind);
    findings
}

/// Every line that each distinct report of a race names. One report is about one kernel.
pub(super) fn race_reports(output: &str) -> Vec<Vec<SourceLine>> {
    let races = records(output).into_iter().filter(|record| kind_of(record) == Some(Kind::Race));
    Vec::from_iter(races.map(|record| frames(&record)).collect::<BTreeSet<_>>())
}

/// Returns the first sign that the sanitizer may have missed something, such as an unsupported device or a full
/// buffer. Every record counts that is neither a finding nor known to be harmless, so a new message is never ignored.
pub(super) fn trouble(output: &str) -> Option<String> {
    let is_trouble = |record: &String| kind_of(record).is_none() && !HARMLESS.is_match(heading(record));
    records(output).into_iter().find(is_trouble).map(|record| heading(&record).to_owned())
}

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $pattern:literal;)*) => {
        $($(#[$doc])* static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("a valid pattern"));)*
    };
}

patterns! {
    /// The banner and totals, failed API calls, the worker's own death (which its parent sees), warnings about features
    /// that the harness does not use, and a title between equals signs that the user's code prints.
    HARMLESS = r"(?x) ^COMPUTE-SANITIZER | ^\w+\ SUMMARY: | ^Program\ hit | ^(Host|CUDA)\ API
        | process\ didn't\ terminate\ successfully | ^Target\ application\ returned\ an\ error
        | clearing\ it\ before\ target\ process\ launch | Leakcheck\ will\ be\ disabled | ===$";
    /// A frame such as `at f()+0x50 in a.cu:6`.
    FRAME = r"(?:\bat |Device Frame:).*? in (.+):(\d+)(?: \[\S+ hazards?\])?\s*$";
    /// The same frame as CUDA 12.1 prints it: `at 0x50 in a.cu:6:f()`.
    OLD_FRAME = r"(?:\bat 0x[0-9a-f]+ in |Device Frame:)(.+?):(\d+):";
    THREAD = r"by thread \((\d+),(\d+),(\d+)\) in block \((\d+),(\d+),(\d+)\)";
    ACCESS = r"^(?:Invalid|Uninitialized) __(\w+)__ (?:memory )?(\w+) of size (\d+)";
    DISTANCE = r"is ([\d,]+) bytes (before|after) the nearest allocation at \S+ of size ([\d,]+) bytes";
}

/// Splits a report into records. A record is a heading and the indented lines under it.
fn records(output: &str) -> Vec<String> {
    let lines = output.lines().filter_map(|line| line.split_once(PREFIX)).map(|(_, rest)| rest);
    let lines: Vec<&str> = lines.filter(|line| !line.trim().is_empty()).collect();
    lines.chunk_by(|_, next| next.starts_with(' ')).map(|record| record.join("\n")).collect()
}

fn heading(record: &str) -> &str {
    record.lines().next().unwrap_or_default().trim()
}

/// Returns `None` for a record that is not about the kernel. An unknown record that names a thread is a crash.
fn kind_of(record: &str) -> Option<Kind> {
    let heading = heading(record);
    let starts_with = |openings: &[&str]| openings.iter().any(|opening| heading.starts_with(opening));
    Some(match () {
        () if heading.contains("Race reported") || heading.contains("hazard detected") => Kind::Race,
        () if starts_with(&[ABSENT_BLOCK]) => Kind::Race,
        () if starts_with(&["Invalid __"]) && record.contains(" is misaligned") => Kind::Misaligned,
        () if starts_with(&["Invalid __", "Out-of-range", "Malloc/Free"]) => Kind::OutOfBounds,
        () if starts_with(&["Misaligned"]) => Kind::Misaligned,
        () if starts_with(&["Uninitialized"]) => Kind::Uninitialized,
        () if starts_with(&["Trace/breakpoint trap", "Warp assert", "Illegal instruction"]) => Kind::Trap,
        () if starts_with(&["Barrier error", "Warpgroup", "Deadlock detected"]) => Kind::Sync,
        () if THREAD.is_match(record) => Kind::Crash,
        () => return None,
    })
}

fn frames(record: &str) -> Vec<SourceLine> {
    let frames = record.lines().filter_map(|line| FRAME.captures(line).or_else(|| OLD_FRAME.captures(line)));
    let line = |frame: Captures| SourceLine { file: frame[1].to_owned(), line: frame[2].parse().unwrap_or(0) };
    frames.map(line).collect()
}

/// A report of a race names one access, and then each that races with it. Every such pair is a finding.
fn findings_of(kind: Kind, record: &str) -> Vec<Finding> {
    let mut stack = frames(record);
    let is_race = kind == Kind::Race && !heading(record).starts_with(ABSENT_BLOCK);
    let others = if is_race && !stack.is_empty() { stack.split_off(1) } else { Vec::new() };
    // Older versions repeat the innermost frame.
    stack.dedup();
    let triple = |found: &Captures, first: usize| [0, 1, 2].map(|dim| found[first + dim].parse().unwrap_or(0));
    let thread = THREAD.captures(record).map(|found| (triple(&found, 4), triple(&found, 1)));
    let alone = Finding { site: Site { stack, thread }, ..Finding::new(kind, message(kind, record)) };
    let beside = |other| Finding { other: Some(Site { stack: vec![other], thread: None }), ..alone.clone() };
    if others.is_empty() { vec![alone] } else { others.into_iter().map(beside).collect() }
}

/// Words a record as the virtual GPU words the same fault.
fn message(kind: Kind, record: &str) -> String {
    if heading(record).starts_with(ABSENT_BLOCK) {
        return "an access to the shared memory of a block that may not have started, or may have exited".to_owned();
    }
    if kind == Kind::Race {
        return "two threads use the same shared memory with no barrier between, and one of them writes".to_owned();
    }
    let Some(access) = ACCESS.captures(record) else { return heading(record).to_owned() };
    let number = |digits: &str| digits.replace(',', "").parse::<u64>().unwrap_or(0);
    let place = match (kind, DISTANCE.captures(record)) {
        (Kind::Misaligned, _) => "at a misaligned address".to_owned(),
        (Kind::Uninitialized, _) => "that nothing has written".to_owned(),
        // The sanitizer counts from the allocation's last byte.
        (_, Some(near)) if &near[2] == "after" => {
            format!("{} an allocation of {}", past_end(number(&near[1]).saturating_sub(1)), bytes(number(&near[3])))
        }
        (_, Some(near)) => format!("{} before an allocation of {}", bytes(number(&near[1])), bytes(number(&near[3]))),
        (_, None) => "out of bounds".to_owned(),
    };
    format!("{}-byte {} of {} memory {place}", &access[3], &access[2], &access[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses what the tool printed for the kernel that the recording marks with this letter.
    fn recorded(kernel: char) -> Vec<Finding> {
        let text = std::fs::read_to_string("tests/recorded/sanitizer.txt").unwrap();
        assert_eq!(trouble(&text), None);
        parse(text.split_once(&format!("\n# {kernel}\n")).unwrap().1.split_once("\n# ->").unwrap().0)
    }

    #[test]
    fn reads_what_the_real_tool_prints() {
        for (kernel, kind, line, message) in [
            (
                'f',
                Kind::OutOfBounds,
                Some(5),
                "4-byte atomic of global memory 8.0 GiB before an allocation of 256 bytes",
            ),
            (
                'p',
                Kind::OutOfBounds,
                Some(6),
                "4-byte read of global memory just past the end of an allocation of 256 bytes",
            ),
            ('m', Kind::Misaligned, Some(7), "16-byte write of global memory at a misaligned address"),
            ('s', Kind::OutOfBounds, Some(8), "4-byte write of shared memory out of bounds"),
            ('u', Kind::Uninitialized, Some(9), "4-byte read of global memory that nothing has written"),
            ('k', Kind::Sync, Some(17), "Barrier error detected. Invalid arguments."),
            ('t', Kind::Trap, Some(20), "Trace/breakpoint trap"),
            ('a', Kind::Trap, None, "Warp assert"),
        ] {
            let [finding] = &recorded(kernel)[..] else { panic!("{kernel}: {:?}", recorded(kernel)) };
            assert_eq!(
                (finding.kind, finding.site.stack.last().map(|at| at.line), &*finding.message),
                (kind, line, message)
            );
            assert_eq!(finding.site.thread, Some(([0; 3], [0; 3])));
        }
    }

    #[test]
    fn a_race_has_both_lines() {
        let [race] = &recorded('r')[..] else { panic!() };
        assert_eq!((race.kind, race.location().unwrap().to_string()), (Kind::Race, "/kernels/faults.cu:12".into()));
        assert_eq!(race.other.as_ref().unwrap().stack[0].line, 13);
    }

    fn report(lines: &[&str]) -> String {
        lines.iter().map(|line| format!("{PREFIX}{line}\n")).collect()
    }

    #[test]
    fn findings_that_share_only_their_first_line_stay_apart() {
        let found = parse(&report(&[
            "Error: Race reported between Write access at f()+0xb0 in /k/a.cu:3",
            "    and Read access at f()+0xc0 in /k/a.cu:5 [256 hazards]",
            "    and Read access at f()+0xd0 in /k/a.cu:6 [256 hazards]",
            "Uninitialized __global__ memory read of size 4 bytes",
            "    at get()+0x10 in /k/a.cu:1",
            "        Device Frame: f()+0x20 in /k/a.cu:8",
            "Uninitialized __global__ memory read of size 4 bytes",
            "    at get()+0x10 in /k/a.cu:1",
            "        Device Frame: f()+0x30 in /k/a.cu:9",
        ]));
        let lines = Vec::from_iter(found.iter().map(|finding| Vec::from_iter(finding.lines().map(|at| at.line))));
        assert_eq!(lines, [[3, 5], [3, 6], [1, 8], [1, 9]]);
    }

    #[test]
    fn an_access_to_an_absent_block_is_a_race() {
        let output = report(&["Potential invalid __shared__ write of size 4 bytes", "    at f()+0x50 in /k/a.cu:7"]);
        let [race] = &parse(&output)[..] else { panic!() };
        assert!(race.kind == Kind::Race && race.message.contains("may not have started"));
        assert_eq!(race_reports(&output).concat(), race.site.stack);
    }

    #[test]
    fn reads_the_frames_of_cuda_12_1() {
        let found = parse(&report(&[
            "Invalid __global__ write of size 4 bytes",
            "    at 0xb0 in /my kernels/misaligned.cu:39:ops::store(float *)",
            "    Device Frame:/my kernels/misaligned.cu:39:ops::store(float *) [0xb0]",
            "    Device Frame:/my kernels/a.cu:44:fill() [0x30]",
            "Error: Race reported between Write access at 0x460 in /k/SUMMARY.cu:9:sum(int *)",
            "    and Read access at 0x7a0 in /k/SUMMARY.cu:14:sum(int *) [1,508 hazards]",
        ]));
        let lines = |site: &Site| crate::base::text::join(&site.stack, ", ");
        assert_eq!([found[0].kind, found[1].kind], [Kind::OutOfBounds, Kind::Race]);
        assert_eq!(lines(&found[0].site), "/my kernels/misaligned.cu:39, /my kernels/a.cu:44");
        assert_eq!(lines(&found[1].site), "/k/SUMMARY.cu:9");
        assert_eq!(lines(found[1].other.as_ref().unwrap()), "/k/SUMMARY.cu:14");
    }

    #[test]
    fn what_it_says_of_itself_is_no_finding_and_only_known_messages_are_ignored() {
        for (line, is_trouble) in [
            ("Error: Device not supported.", true),
            ("Internal Sanitizer Error: The Sanitizer encountered an error while launching assert_coredump", true),
            ("Warning: Maximum number of hazards reached.", true),
            ("12 errors were skipped (error buffer overflow).", true),
            ("Warning: a message of a later version", true),
            ("Warning: Confidential compute developer mode detected. Leakcheck will be disabled.", false),
            ("Error: process didn't terminate successfully", false),
            (
                "Variable environment X is not supported by compute-sanitizer, clearing it before target process launch.",
                false,
            ),
            ("my results =========", false),
        ] {
            let output = report(&["COMPUTE-SANITIZER", line, "ERROR SUMMARY: 1 error"]);
            assert_eq!((parse(&output), trouble(&output)), (vec![], is_trouble.then(|| line.to_owned())));
        }
        assert_eq!(parse(&report(&["A new fault", "    by thread (0,0,0) in block (0,0,0)"]))[0].kind, Kind::Crash);
    }
}
