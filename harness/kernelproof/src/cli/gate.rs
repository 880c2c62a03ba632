//! `kernelproof gate`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;

use super::progress::Progress;
use super::say;
use crate::case::discover::discover;
use crate::engine::{self, Job, Profile, SanitizerMode, Schedule, Settings, SnapshotMode};
use crate::executor::DeviceChoice;
use crate::gate::{self, History};
use crate::report::{Exit, Outputs, Report, text};
use crate::suite::Suite;

#[derive(Args)]
#[command(mut_arg("profile", |profile| profile.default_value("release")))]
pub struct Gate {
    /// Case files, or folders of them [default: cases]
    #[arg(value_name = "FILE or FOLDER")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    options: gate::Options,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    outputs: Outputs,
}

impl Gate {
    pub fn run(self, suite: &Suite) -> Result<Exit> {
        let Gate { paths, options, mut settings, outputs } = self;
        ensure!(settings.profile != Profile::Ci, "the gate runs the release profile, or nightly, and not ci");
        ensure!(settings.snapshots != SnapshotMode::Accept, "the gate writes nothing; accept snapshots with `run`");
        settings.read_only = true;
        let cases = discover(&paths)?;
        let history = History::export(&options.against, &cases)?;
        let devices = suite.devices(&settings)?;
        let has_gpu = devices.iter().any(|device| device.uuid().is_some());
        ensure!(
            has_gpu || settings.devices.iter().any(|choice| matches!(choice, DeviceChoice::Virtual(_))),
            "the gate needs a GPU, and none is visible; `--device virtual` does all but the timing and the sanitizer"
        );
        ensure!(!has_gpu || settings.sanitizer != SanitizerMode::Off, "the gate requires the sanitizer on a GPU");
        say(text::heading(&devices, &settings));

        let gate = gate::Gate { options: &options, history: &history, registry: &suite.registry };
        let on_gpu = Settings { sanitizer: SanitizerMode::Require, ..settings.clone() };
        let jobs = engine::jobs(cases.clone(), &devices, &settings)?;
        let progress = Progress::new(jobs.len());
        let work = |job: &Job| {
            let settings = if job.device.uuid().is_some() { &on_gpu } else { &settings };
            let (result, verdict) = progress.track(job, || {
                let mut result = job.run(settings, &suite.registry);
                let verdict = gate.judge(job, settings, &mut result);
                (result, verdict)
            });
            Ok((progress.show(result), verdict))
        };
        let (mut results, parts): (Vec<_>, Vec<_>) =
            Schedule::new(&jobs, &settings).run_in_order(work)?.into_iter().unzip();
        drop(progress);
        let mut verdict = gate.verdict();
        parts.into_iter().for_each(|part| verdict.absorb(part));
        results.extend(gate.removed(&paths, &cases, &mut verdict));

        let mut report = Report::new(&settings, results);
        report.plan.requested = cases.into_iter().filter(|case| case.requested).map(|case| case.name).collect();
        verdict.conclude(&options, has_gpu, report.exit() == Exit::NothingFound);
        let words = text::inert(&verdict.to_string());
        report.gate = Some(verdict);
        let exit = super::report::conclude(&report, &outputs)?;
        say(words);
        Ok(exit)
    }
}
