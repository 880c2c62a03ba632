//! `kernelproof run` and `kernelproof replay`.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;

use super::progress::Progress;
use super::report::conclude;
use super::say;
use crate::case::discover::discover;
use crate::engine::{self, Job, Schedule, Settings};
use crate::executor::DeviceChoice;
use crate::report::{Exit, Outputs, Report, text};
use crate::store::counterexample::Counterexample;
use crate::suite::Suite;
use crate::sweep::{self, Sweep};

#[derive(Args)]
pub struct Run {
    /// Case files, or folders of them [default: cases]
    #[arg(value_name = "FILE or FOLDER")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    sweep: sweep::Options,
    #[command(flatten)]
    outputs: Outputs,
}

impl Run {
    pub fn run(self, suite: &Suite) -> Result<Exit> {
        let cases = discover(&self.paths)?;
        let devices = suite.devices(&self.settings)?;
        let jobs = engine::jobs(cases, &devices, &self.settings)?;
        let sweep = Sweep::open(jobs, self.settings, &self.sweep, self.outputs.file("json"))?;
        say(text::heading(&devices, sweep.settings()));
        sweep.notes().iter().for_each(say);
        let progress = Progress::new(sweep.owed());
        sweep.kept().iter().for_each(|result| drop(progress.show(result.clone())));
        let report =
            sweep.run(|job| progress.show(progress.track(job, || job.run(sweep.settings(), &suite.registry))))?;
        drop(progress);
        let exit = conclude(&report, &self.outputs)?;
        sweep.close()?;
        Ok(exit)
    }
}

#[derive(Args)]
pub struct Replay {
    /// A counterexample, as a report names it
    file: PathBuf,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    outputs: Outputs,
}

impl Replay {
    pub fn run(mut self, suite: &Suite) -> Result<Exit> {
        let saved = Counterexample::read(&self.file)?;
        let cases = discover(&[saved.find_case(&self.file)?])?;
        as_found(&mut self.settings, &saved)?;
        self.settings.pins.extend(saved.set);
        let devices = suite.devices(&self.settings)?;
        let mut jobs = engine::jobs(cases, &devices, &self.settings)?;
        jobs.iter_mut().for_each(|job| job.replay = Some(saved.recipe.clone()));
        say(text::heading(&devices, &self.settings));
        let progress = Progress::new(jobs.len());
        let work =
            |job: &Job| Ok((progress.show(progress.track(job, || job.run(&self.settings, &suite.registry))), ()));
        let results =
            Schedule::new(&jobs, &self.settings).run_in_order(work)?.into_iter().map(|(result, ())| result).collect();
        drop(progress);
        conclude(&Report::new(&self.settings, results), &self.outputs)
    }
}

/// What the command line leaves open is as it was when the counterexample was found.
fn as_found(settings: &mut Settings, saved: &Counterexample) -> Result<()> {
    if settings.devices.is_empty() {
        settings.devices.extend(saved.device.parse().ok().filter(|device| matches!(device, DeviceChoice::Virtual(_))));
    }
    if let Some(compiler) = saved.compiler.as_ref().filter(|_| settings.compilers.is_empty()) {
        let missing = |_| anyhow!("it was found with the compiler `{compiler}`, which is not here; give --compiler");
        settings.compilers.push(compiler.parse().map_err(missing)?);
    }
    if settings.options.is_empty() && settings.option_sets.is_empty() {
        settings.options.clone_from(&saved.options);
    }
    Ok(())
}
