//! The ways in: the command line, with a file for each command, and tests for cargo.

mod doctor;
mod exec;
mod export;
mod gate;
mod init;
mod inspect;
mod list;
mod progress;
mod report;
mod run;
mod serves;
mod test;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::report::Exit;
use crate::suite::Suite;
use crate::{pool, worker};

/// Finds the smallest input that breaks a CUDA kernel, on every GPU or with none.
#[derive(Parser)]
#[command(name = "kernelproof", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Say what is being done: each build and stage, and with -vv each example
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Write a small project that passes, or draft a case for each kernel in the files given
    Init(init::Init),
    /// Run cases
    Run(run::Run),
    /// Run any command on virtual GPUs, and check every kernel that it launches
    Exec(exec::Exec),
    #[command(hide = true)]
    Compile(exec::Compile),
    /// Run one saved counterexample
    Replay(run::Replay),
    /// Decide whether the kernels may be released, by comparing them with an earlier commit
    Gate(gate::Gate),
    /// Merge JSON reports, and write them in other formats
    Report(report::Merge),
    /// Write a counterexample's tensors, and a .cu file that reproduces it without kernelproof
    Export(export::Export),
    /// Say which architectures can run an image, with no GPU
    Serves(serves::Serves),
    /// Show the devices, the compiler and the sanitizer, and what to do about whatever is missing
    Doctor,
    /// Show each case's launcher and reference, and any mistake in its file, without running anything
    List(list::List),
    /// Print the JSON Schema of case files, for editors
    Schema,
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// List the entry points of CUDA or PTX files that the virtual GPU cannot run, and why
    Inspect(inspect::Inspect),
}

impl Suite {
    /// Runs the `kernelproof` command line.
    pub fn main(self) -> ExitCode {
        worker::serve_if_worker(&self.registry);
        let exit = dispatch(&self);
        pool::shut_down();
        exit.into()
    }
}

fn dispatch(suite: &Suite) -> Exit {
    let Cli { command, verbose } = Cli::parse();
    progress::start_log(verbose);
    let done = match command {
        Command::Run(run) => run.run(suite),
        Command::Exec(exec) => exec.run(),
        Command::Compile(compile) => compile.run(),
        Command::Replay(replay) => replay.run(suite),
        Command::Gate(gate) => gate.run(suite),
        Command::Report(merge) => merge.run(),
        Command::Export(export) => export.run(),
        Command::Serves(serves) => serves.run(),
        Command::Doctor => doctor::run(),
        Command::Init(init) => init.run(),
        Command::List(list) => list.run(),
        Command::Schema => print(crate::case::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "kernelproof", &mut script);
            print(String::from_utf8_lossy(&script))
        }
        Command::Inspect(inspect) => inspect.run(),
    };
    done.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::NotDone
    })
}

/// The whole of a command that only prints.
fn print(text: impl std::fmt::Display) -> anyhow::Result<Exit> {
    say(text);
    Ok(Exit::NothingFound)
}

/// Prints a line. A closed pipe is no reason to lose the run or its reports.
fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
