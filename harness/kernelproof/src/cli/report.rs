//! `kernelproof report`, and how every command that has a report ends.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::say;
use crate::ledger::Status;
use crate::report::{Exit, Outputs, Report, text};
use crate::sweep;

#[derive(Args)]
pub struct Merge {
    /// What `--json` wrote: one report, or every shard of a sweep
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where shards are missing or unfinished, still write what there is; the exit status stays 2
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    outputs: Outputs,
}

impl Merge {
    pub fn run(self) -> Result<Exit> {
        let report = sweep::merge(&self.files)?;
        ensure!(self.partial || report.gaps.is_empty(), "{}", text::inert(&report.gaps.join("\n")));
        let unpassed = report.results.iter().filter(|result| result.status != Status::Passed);
        unpassed.for_each(|result| say(text::result(result)));
        conclude(&report, &self.outputs)
    }
}

/// Prints the summary, writes the files, and gives the exit status.
pub fn conclude(report: &Report, outputs: &Outputs) -> Result<Exit> {
    report.results.iter().filter(|_| outputs.ledger).for_each(|result| say(text::ledger(result)));
    say(text::summary(report));
    outputs.write(report)?;
    report.problems().iter().for_each(|problem| eprintln!("error: {}", text::inert(problem)));
    Ok(report.exit())
}
