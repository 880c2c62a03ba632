//! Runs any command on virtual GPUs, and gives one result for it.
//!
//! [`preload`] makes every process of the command load the virtual GPU, and serves the command's builds. A
//! process that calls CUDA connects to `server`, which enters what it reports in the `session`. There `bug` puts each
//! finding in the user's terms. Once `process` has seen the command end, `verdict` makes a ledger of the session.

mod bug;
mod host_lines;
mod process;
mod server;
mod session;
mod verdict;

use std::ffi::OsString;
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use kernelproof_vgpu::session::protocol::Setup;

use crate::base::text::join;
use crate::case::Waiver;
use crate::engine::CaseResult;
use crate::preload::toolkit::Toolkit;
use crate::preload::{self, paths};
use server::Server;
use session::Session;

pub struct Request {
    pub command: Vec<OsString>,
    /// The architecture of each CUDA ordinal.
    pub archs: Vec<u32>,
    pub seed: u64,
    pub waivers: Vec<Waiver>,
}

/// An error means that the command was never tried.
pub fn run(Request { command: words, archs, seed, waivers }: Request) -> Result<CaseResult> {
    let start = Instant::now();
    let program = preload::loadable_program()?;
    let toolkit = Toolkit::prepare(&program, &archs)?;
    let server = Server::start(Setup { devices: archs.clone(), seed }, Session::new(waivers, toolkit.folders()))?;

    let (name, arguments) = words.split_first().context("there is no command")?;
    // A crate that needs no NVRTC runs without it, and one that does says so.
    if std::path::Path::new(name).ends_with("cargo")
        && let Err(error) = toolkit.supply_nvrtc()
    {
        tracing::warn!("kernelproof: the command will have no NVRTC: {error:#}");
    }
    let mut command = Command::new(name);
    preload::set(command.args(arguments), &program, server.socket())?;
    toolkit.offer_to(&mut command, &program, &archs);
    let ending = process::run(command, &server);

    let words = Vec::from_iter(words.iter().map(|word| word.to_string_lossy()));
    let mut result = CaseResult {
        case: shlex::try_join(words.iter().map(AsRef::as_ref))?,
        device: join(archs.iter().map(|arch| format!("virtual:sm_{arch}")), ","),
        arch: join(archs.iter().map(|arch| format!("sm_{arch}")), ","),
        is_virtual: true,
        seed,
        seconds: start.elapsed().as_secs_f64(),
        rounds: 1,
        ..CaseResult::default()
    };
    verdict::conclude(&mut result, server.finish(), &ending);
    Ok(result)
}

/// Prints to standard error in one write, so that the command's own output does not split the text. A closed pipe is no
/// reason to lose the run or its reports.
pub fn tell(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}
