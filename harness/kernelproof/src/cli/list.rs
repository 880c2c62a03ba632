//! `kernelproof list`: the cases that a run would take.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::say;
use crate::base::text::{count, join};
use crate::case::discover::discover;
use crate::case::{Case, Launcher};
use crate::report::Exit;

#[derive(Args)]
pub struct List {
    /// Case files, or folders of them [default: cases]
    #[arg(value_name = "FILE or FOLDER")]
    paths: Vec<PathBuf>,
}

impl List {
    /// Prints a line for each case, starting with its name. Mistakes in case files go to standard error.
    pub fn run(self) -> Result<Exit> {
        let (cases, mut exit) = (discover(&self.paths)?, Exit::NothingFound);
        let width = cases.iter().map(|found| found.name.chars().count()).max().unwrap_or(0);
        for found in cases {
            match Case::load(&found.path) {
                Ok(case) => {
                    say(format!("{:width$}  {}", found.name.replace(char::is_control, "\u{fffd}"), describe(&case)))
                }
                Err(error) => {
                    eprintln!("error: {error:#}");
                    exit = Exit::NotDone;
                }
            }
        }
        Ok(exit)
    }
}

fn describe(case: &Case) -> String {
    let reference =
        case.reference.as_ref().map_or("no reference".into(), |it| format!("reference {}", launcher_name(it)));
    let examples = (!case.examples.is_empty()).then(|| count(case.examples.len(), "named example"));
    let expect = case.expect.as_ref().map(|expect| format!("expects {}", join(&expect.kinds, " or ")));
    join([launcher_name(&case.launch), reference].into_iter().chain(examples).chain(expect), "; ")
}

fn launcher_name(launcher: &Launcher) -> String {
    match launcher {
        Launcher::Inline(launches) => {
            let kernels: indexmap::IndexSet<_> = launches.iter().map(|launch| &launch.call.name).collect();
            join(kernels, ", ")
        }
        Launcher::Rust { name, .. } => format!("{} (Rust)", name.escape_debug()),
        Launcher::Cpp(calls) => format!("{} (C++)", join(calls.iter().map(|call| &call.name), ", ")),
        Launcher::Python { call, .. } => format!("{} (Python)", call.name),
    }
}
