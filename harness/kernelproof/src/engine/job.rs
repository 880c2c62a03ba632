//! One case on one device: whether it runs there, and its verdict.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};

use super::lab::Lab;
use super::run::{Halt, Run};
use super::{Build, CaseResult, Device, SanitizerMode, Settings, SnapshotMode, Status, sanitizer_problem};
use crate::base::check::Tool;
use crate::base::files::shown;
use crate::base::text::{join, unknown};
use crate::case::discover::Found;
use crate::case::recipe::Recipe;
use crate::case::{Case, Expect, Launcher};
use crate::example::Example;
use crate::expr::{Expr, Formula, Scope, Vars};
use crate::pool::sanitizer_path;
use crate::worker::Registry;

#[derive(Clone)]
pub struct Job {
    pub found: Found,
    /// Or why it could not be read.
    pub case: Arc<Result<Case, String>>,
    pub device: Device,
    pub build: Build,
    /// From 0. A time budget repeats a job with other seeds.
    pub round: usize,
    /// Replaces every other example.
    pub replay: Option<Recipe>,
}

/// Every case on every device with every build, the case varying slowest.
pub fn jobs(cases: Vec<Found>, devices: &[Device], settings: &Settings) -> Result<Vec<Job>> {
    ensure!(
        settings.snapshots != SnapshotMode::Accept || settings.may_write(),
        "snapshots are not accepted under CI; unset CI to accept them here"
    );
    let load = |found: &Found| -> Result<Case> {
        let mut case = Case::load(&found.path)?;
        settings.pins.iter().try_for_each(|(name, value)| case.pin(name, value).map(drop))?;
        Ok(case)
    };
    let cases: Vec<(Arc<Result<Case, String>>, Found)> =
        cases.into_iter().map(|found| (Arc::new(load(&found).map_err(|error| format!("{error:#}"))), found)).collect();
    let names = || {
        cases
            .iter()
            .flat_map(|(case, _)| case.as_ref().as_ref().ok())
            .flat_map(|case| &case.vars)
            .map(|var| var.name.as_str())
    };
    if let Some((name, _)) = settings.pins.iter().find(|(name, _)| !names().any(|known| known == name))
        && cases.iter().all(|(case, _)| case.is_ok())
    {
        bail!("--set: {}", unknown("variable", name, names()));
    }
    let job = |(case, found): &(Arc<Result<Case, String>>, Found), device: &Device, build: &Build| Job {
        found: found.clone(),
        case: case.clone(),
        device: device.clone(),
        build: build.clone(),
        round: 0,
        replay: None,
    };
    let builds = settings.builds();
    let targets = || devices.iter().flat_map(|device| builds.iter().map(move |build| (device, build)));
    Ok(cases.iter().flat_map(|case| targets().map(move |(device, build)| job(case, device, build))).collect())
}

impl Job {
    /// Why the case does not run on this device, as far as that is known without starting a worker.
    pub fn skip_reason(&self, settings: &Settings) -> Option<String> {
        let case = self.case.as_ref().as_ref().ok()?;
        let is_real = self.device.uuid().is_some();
        if let Some(reason) = case.launch.needs_gpu().filter(|_| !is_real) {
            return Some(reason.into());
        }
        if let Some(reason) = self.impossible_build(case) {
            return Some(reason);
        }
        if let Some(unmet) = self.unmet_assumption(case) {
            return Some(format!("this device is not one that the case assumes ({})", unmet.place));
        }
        let applies = |device: &String| match device.as_str() {
            "virtual" => !is_real,
            "gpu" => is_real,
            "sanitizer" => is_real && settings.sanitizer != SanitizerMode::Off && sanitizer_path().is_ok(),
            arch => arch == format!("sm_{}", self.device.arch()),
        };
        let on = &case.expect.as_ref()?.on;
        (!on.is_empty() && !on.iter().any(applies))
            .then(|| format!("its finding is expected only on: {}", join(on, ", ")))
    }

    /// The result before anything has run.
    pub fn blank_result(&self) -> CaseResult {
        CaseResult {
            case: self.found.name.clone(),
            path: shown(&self.found.path),
            device: self.device.to_string(),
            arch: format!("sm_{}", self.device.arch()),
            is_virtual: self.device.uuid().is_none(),
            uuid: self.device.uuid().map(str::to_owned),
            device_name: if let Device::Gpu { info, .. } = &self.device { info.name.clone() } else { String::new() },
            build: self.build.to_string(),
            options: self.build.options.clone(),
            round: self.round,
            rounds: 1,
            ..CaseResult::default()
        }
    }

    /// An assumption about the device alone, such as `device.arch >= 80`, that does not hold.
    fn unmet_assumption<'c>(&self, case: &'c Case) -> Option<&'c Formula> {
        let (vars, device) = (Vars::new(), self.device.limits());
        case.assumptions.iter().find(|assumption| {
            let mut reads_device = false;
            assumption.expr.walk(&mut |part| reads_device |= matches!(part, Expr::Device(_)));
            reads_device && Scope::new(&vars, &device).allows(Some(assumption)) == Ok(false)
        })
    }

    /// Whether a GPU would wait seconds for nvcc. Such jobs have their turn last, and are built by then.
    pub fn is_put_off(&self) -> bool {
        self.device.uuid().is_some() && (*self.case).as_ref().is_ok_and(Case::has_cpp)
    }

    /// On a real GPU, builds its programs before its turn. What cannot be built is reported in that turn.
    pub(super) fn build_ahead(&self, settings: &Settings, is_wanted: &dyn Fn() -> bool) {
        let settings = &settings.narrowed(&self.build, self.round);
        if let (Ok(case), Device::Gpu { info, .. }, None) = (&*self.case, &self.device, self.skip_reason(settings)) {
            let _ = Run::new(&self.found.name, Lab::new(case, &self.device, settings), info, settings)
                .build_ahead(is_wanted);
        }
    }

    pub fn run(&self, settings: &Settings, registry: &Registry) -> CaseResult {
        let settings = &settings.narrowed(&self.build, self.round);
        let mut result = CaseResult { seed: settings.seed, ..self.blank_result() };
        (result.status, result.reason) = match (self.skip_reason(settings), &*self.case) {
            (Some(reason), _) => (Status::Skipped, Some(reason)),
            (_, Err(reason)) => (Status::Error, Some(reason.clone())),
            (_, Ok(case)) => self
                .verdict(case, settings, registry, &mut result)
                .unwrap_or_else(|error| (Status::Error, Some(format!("{error:#}")))),
        };
        result
    }

    fn verdict(
        &self,
        case: &Case,
        settings: &Settings,
        registry: &Registry,
        result: &mut CaseResult,
    ) -> Result<(Status, Option<String>)> {
        check_registered(case, registry)?;
        ensure!(!result.is_virtual || !settings.sanitizer.is_required(), "a required sanitizer needs a real GPU");
        let _alone = self.device.take_turn()?;
        let started = Instant::now();
        let mut lab = Lab::new(case, &self.device, settings);
        let info = lab.info()?;
        (result.device_name, result.driver_version) = (info.name.clone(), Some(info.driver_version));
        let mut run = Run::new(&self.found.name, lab, &info, settings);
        let ended = self
            .replay
            .as_ref()
            .map_or(Ok(None), |recipe| Example::new(case, &info, recipe).map(Some))
            .map_err(Halt::from);
        let ended = ended.and_then(|only| run.all(only));

        result.coverage = run.lab.coverage();
        result.compiler = run.lab.builder.compiler_used();
        result.images = run.lab.builder.programs().map(|program| program.hash.clone()).collect();
        result.images.sort();
        result.images.dedup();
        let blind = !result.is_virtual
            && case.expect.as_ref().is_some_and(|expect| {
                needs_sanitizer(expect) && sanitizer_problem(&self.device, Tool::Memcheck).is_some()
            });
        run.tally.into_result(case, result);
        result.seconds = started.elapsed().as_secs_f64();
        Ok(match (ended, &case.expect) {
            (Err(Halt::Error(error)), _) => return Err(error),
            (Err(Halt::Unsupported(what)), _) => (Status::Unsupported, Some(what)),
            (Err(Halt::Found(findings)), expect) => {
                let as_expected = findings.iter().any(|finding| finding.expected);
                result.findings = findings;
                let reason = expect
                    .as_ref()
                    .filter(|_| !as_expected)
                    .map(|expect| format!("expected {}, but found something else", describe(expect)));
                (if as_expected { Status::Passed } else { Status::Failed }, reason)
            }
            (Ok(()), Some(_)) if blind => {
                (Status::Skipped, Some("its finding needs a sanitizer, and none works here".into()))
            }
            (Ok(()), Some(expect)) => {
                (Status::Failed, Some(format!("expected {}, but found nothing", describe(expect))))
            }
            (Ok(()), None) => (Status::Passed, None),
        })
    }
}

fn needs_sanitizer(expect: &Expect) -> bool {
    expect.on.iter().any(|device| device == "sanitizer") && expect.on.iter().all(|device| device != "gpu")
}

fn describe(expect: &Expect) -> String {
    let (at, saying) = (
        expect.location.iter().map(|at| format!(" at {at}")),
        expect.message.iter().map(|words| format!(" that says \"{words}\"")),
    );
    format!("a finding of kind {}{}", join(&expect.kinds, " or "), join(at.chain(saying), ""))
}

fn check_registered(case: &Case, registry: &Registry) -> Result<()> {
    for (position, launcher) in case.launchers().enumerate() {
        let Launcher::Rust { name, place } = launcher else { continue };
        let (what, mut known): (_, Vec<&str>) = match position {
            0 => ("launcher", registry.launchers.keys().map(String::as_str).collect()),
            _ => ("reference", registry.references.keys().map(String::as_str).collect()),
        };
        known.sort_unstable();
        let hint = if known.is_empty() {
            "; a case with Rust functions runs from the program that registers them with `Suite`"
        } else {
            ""
        };
        ensure!(known.contains(&name.as_str()), "{place}: {}{hint}", unknown(what, name, known));
    }
    Ok(())
}
