//! `kernelproof exec`, and the hidden command through which its builds run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;

use crate::case::Waiver;
use crate::engine::{FRESH_SEED, Profile};
use crate::exec::{self, Request};
use crate::executor::DeviceChoice;
use crate::preload;
use crate::report::{Exit, Outputs, Report, text};

/// The leading dot keeps `kernelproof run` from taking the file for a case.
const DEFAULT_KNOWN: &str = ".kernelproof-known.yaml";

#[derive(Args)]
pub struct Exec {
    /// A virtual device for each CUDA ordinal, with commas between them
    #[arg(long = "device", value_name = "LIST", value_delimiter = ',', value_parser = virtual_arch)]
    #[arg(default_value = "virtual:sm_90,virtual:sm_90")]
    archs: Vec<u32>,
    /// Repeat the run that printed this seed [default: a fresh one]
    #[arg(long, env = "KERNELPROOF_SEED", value_name = "N", default_value_t = *FRESH_SEED, hide_default_value = true)]
    seed: u64,
    /// The findings to waive, listed as under a case's key `waive` [default: .kernelproof-known.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,
    #[command(flatten)]
    outputs: Outputs,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn virtual_arch(text: &str) -> Result<u32, String> {
    match text.parse() {
        Ok(DeviceChoice::Virtual(arch)) => Ok(arch.unwrap_or(preload::DEFAULT_ARCH)),
        Ok(DeviceChoice::Arch(arch)) => Ok(arch),
        Err(problem) if text.contains("sm_") => Err(problem),
        _ => Err("exec runs on virtual devices only: expected a list such as virtual:sm_80,virtual:sm_90".into()),
    }
}

impl Exec {
    pub fn run(self) -> Result<Exit> {
        ensure!(self.outputs.file("lcov").is_none(), "--lcov is for cases: exec records no coverage");
        let known = self.known.as_deref().or(Some(Path::new(DEFAULT_KNOWN)).filter(|file| file.exists()));
        let waivers = known.map(Waiver::read_all).transpose()?.unwrap_or_default();
        let result = exec::run(Request { command: self.command, archs: self.archs, seed: self.seed, waivers })?;
        // Standard output is the command's alone.
        if self.outputs.ledger {
            exec::tell(&text::ledger(&result));
        }
        exec::tell(&text::command_summary(&result));
        let report = Report::with_seed(self.seed, Profile::default(), vec![result]);
        self.outputs.write(&report)?;
        Ok(report.exit())
    }
}

/// The scripts in the toolkit folder call this, and it is no use to anything else.
#[derive(Args)]
pub struct Compile {
    toolkit: PathBuf,
    compiler: String,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Compile {
    pub fn run(self) -> Result<Exit> {
        std::process::exit(preload::toolkit::compile(self.toolkit, &self.compiler, self.arguments)?)
    }
}
