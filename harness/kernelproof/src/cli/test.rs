//! Cases as tests for cargo.

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use clap::{Args, FromArgMatches};
use libtest_mimic::{Arguments, Trial};

use crate::case::discover::discover;
use crate::engine::{self, CaseResult, Job, Settings};
use crate::ledger::Status;
use crate::report::{Exit, text};
use crate::suite::Suite;
use crate::{pool, worker};

impl Suite {
    /// Runs one test for each device and each case under `cases`, as the `main` of a `harness = false` target.
    /// cargo starts a test in its package's folder. Given `replay FILE.yaml`, the test program replays that counterexample.
    pub fn test(self, cases: impl AsRef<Path>) -> ExitCode {
        worker::serve_if_worker(&self.registry);
        let mut words = env::args_os().skip(1);
        if words.next().is_some_and(|word| word == "replay")
            && words.next().is_some_and(|file| file.as_encoded_bytes().ends_with(b".yaml"))
        {
            return self.main();
        }
        let arguments = Arguments::from_args();
        let results = Arc::default();
        let exit = match self.trials(cases.as_ref(), &arguments, &results) {
            Ok(trials) => libtest_mimic::run(&arguments, trials).exit_code(),
            Err(error) => {
                eprintln!("error: {error:#}");
                Exit::NotDone.into()
            }
        };
        print!("{}", text::not_checked(&results.lock().unwrap_or_else(PoisonError::into_inner)));
        pool::shut_down();
        exit
    }

    fn trials(
        self,
        cases: &Path,
        arguments: &Arguments,
        results: &Arc<Mutex<Vec<CaseResult>>>,
    ) -> anyhow::Result<Vec<Trial>> {
        let from_environment =
            Settings::augment_args(clap::Command::new("kernelproof")).try_get_matches_from(["kernelproof"])?;
        let settings = Settings::from_arg_matches(&from_environment)?;
        let devices = self.devices(&settings)?;
        let jobs = engine::jobs(discover(&[cases.to_owned()])?, &devices, &settings)?;
        if !arguments.list {
            println!("{}", text::heading(&devices, &settings));
        }
        let shared = Arc::new((settings, self.registry, results.clone()));
        let trial = |job: Job| {
            let build = if shared.0.builds().len() > 1 { format!("::{}", job.build) } else { String::new() };
            // nextest counts a test that skips itself as passed, so skips are decided here.
            let (name, skipped, shared) = (
                format!("{}::{}{build}", job.found.name, job.device),
                job.skip_reason(&shared.0).is_some(),
                shared.clone(),
            );
            let run = move || {
                let (settings, registry, results) = &*shared;
                let result = job.run(settings, registry);
                results.lock().unwrap_or_else(PoisonError::into_inner).push(result.clone());
                let failure =
                    || format!("{}\n  repeat with KERNELPROOF_SEED={}", text::result(&result), settings.seed).into();
                (result.status == Status::Passed).then_some(()).ok_or_else(failure)
            };
            Trial::test(name, run).with_ignored_flag(skipped)
        };
        let mut trials = Vec::from_iter(jobs.into_iter().map(trial));
        // Ignored tests leave cargo green, and a run that checks nothing must not be.
        if trials.iter().all(Trial::has_ignored_flag) {
            trials.push(Trial::test("some case runs", || Err("every case was skipped, so nothing was checked".into())));
        }
        Ok(trials)
    }
}
