//! The workers and programs of one case on one device.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Device, Profile, SanitizerMode, Settings};
use crate::base::check::Tool;
use crate::base::coverage::Coverage;
use crate::base::device::DeviceInfo;
use crate::base::files::shown;
use crate::base::finding::{Finding, Kind, Site};
use crate::case::Case;
use crate::compile::{Builder, Program, Target};
use crate::draw::cost;
use crate::example::Example;
use crate::pool::{Limit, Order, Session, Spec};
use crate::worker::Scale;
use crate::worker::protocol::{Environment, Outcome, Wants};

/// The most examples in one request.
const WIDEST: usize = 128;

pub struct Lab<'c> {
    pub case: &'c Case,
    pub device: &'c Device,
    pub builder: Builder,
    effort: u64,
    /// Where examples run on a real GPU.
    on_gpu: Environment,
    sessions: HashMap<Spec, Session<'c>>,
    /// How many examples the last request got through.
    pace: usize,
}

/// Examples that have been begun.
pub enum Running {
    /// With the longest of their time limits.
    OnWorker(Spec, Duration),
    /// Why the device cannot run the first one's image.
    Unfit(String),
}

impl<'c> Lab<'c> {
    pub fn new(case: &'c Case, device: &'c Device, settings: &Settings) -> Lab<'c> {
        let builder = Builder::new(settings.compiler(), settings.options.clone(), settings.profile != Profile::Ci);
        let always = settings.sanitizer == SanitizerMode::Always;
        let on_gpu = if always { Environment::Sanitizer(Tool::Memcheck) } else { Environment::Native };
        Lab {
            on_gpu,
            case,
            device,
            builder,
            effort: settings.profile.effort() as u64,
            sessions: HashMap::new(),
            pace: 0,
        }
    }

    /// With the programs built so far, and workers of its own.
    pub fn another(&self) -> Lab<'c> {
        Lab { builder: self.builder.clone(), on_gpu: self.on_gpu.clone(), sessions: HashMap::new(), pace: 0, ..*self }
    }

    /// Where the device's own examples run.
    pub fn home(&self) -> Environment {
        if self.device.uuid().is_some() { self.on_gpu.clone() } else { self.device.twin() }
    }

    /// Home, unless the example's conditions need what only the virtual GPU has here.
    pub fn environment_for(&self, example: &Example) -> Environment {
        let conditions = &example.recipe.conditions;
        let alone = matches!(self.device, Device::Gpu { peer: None, .. });
        if conditions.fail_allocation.is_some() || (alone && conditions.needs_two_devices()) {
            self.device.twin()
        } else {
            self.home()
        }
    }

    pub fn session(&mut self, environment: &Environment, visible: &[usize]) -> &mut Session<'c> {
        let spec = self.device.spec(environment.clone(), visible);
        self.sessions.entry(spec.clone()).or_insert_with(|| Session::new(spec, Some(self.case)))
    }

    /// Proves that its workers are still watched, of those that have a sanitizer: under `--sanitizer always`, a GPU's.
    pub fn vouch(&mut self) -> Result<()> {
        let is_watched = |session: &&mut Session| matches!(session.spec.environment, Environment::Sanitizer(_));
        self.sessions.values_mut().filter(is_watched).try_for_each(Session::vouch)
    }

    pub fn info(&mut self) -> Result<DeviceInfo> {
        match self.device {
            Device::Gpu { info, .. } => Ok(info.clone()),
            Device::Virtual(_) => Ok(self.session(&self.home(), &[]).device(0)?.clone()),
        }
    }

    /// Generous for a kernel whose work grows with its tensors, and soon over for one that never ends.
    pub fn limit(&self, example: &Example, environment: &Environment) -> Limit {
        let slowness = if matches!(environment, Environment::Sanitizer(_)) { 6.0 } else { 1.0 };
        let instructions = match Scale::of(example, true) {
            Scale::Host => (10_000_000 + 100 * cost(example)).min(40_000_000) * self.effort.min(5),
            _ => 2_000_000 * self.effort.min(5),
        };
        Limit { time: Duration::from_secs_f64(slowness * (10.0 + example.size() as f64 / 1e9)), instructions }
    }

    pub fn run(&mut self, example: &Example, environment: &Environment, wants: Wants) -> Result<Outcome> {
        self.run_as(example, environment, Order::new(wants, self.limit(example, environment)))
    }

    pub fn run_as(&mut self, example: &Example, environment: &Environment, order: Order) -> Result<Outcome> {
        let running = self.begin(vec![(example, order)], environment)?;
        self.finish(running)?.pop().flatten().context("a worker gave no outcome")
    }

    /// How many examples the next request should have. It starts low, so that an early failure waits for no other
    /// example's build, and stays low while they are slow. On the virtual GPU each outcome guides the next draw.
    pub fn width(&self, environment: &Environment) -> usize {
        if environment.is_virtual() { 1 } else { (2 * self.pace).clamp(1, WIDEST) }
    }

    /// Hands a worker examples that all have the same conditions. One request for many spares a round trip for each.
    pub fn begin(&mut self, batch: Vec<(&Example, Order)>, environment: &Environment) -> Result<Running> {
        let conditions = batch.first().map(|(example, _)| example.recipe.conditions.clone()).unwrap_or_default();
        let spec = self.device.spec(environment.clone(), &conditions.visible);
        let session = self.sessions.entry(spec.clone()).or_insert_with(|| Session::new(spec.clone(), Some(self.case)));
        let device = session.device(conditions.data_device)?.clone();
        let target = Target::new(&device, environment.is_virtual());
        let (mut tasks, mut limit) = (Vec::new(), Duration::ZERO);
        for (example, order) in batch {
            // Template arguments may depend on the device.
            let program = match device == *example.device {
                true => self.builder.program(example, target),
                false => self.builder.program(&Example::new(self.case, &device, &example.recipe)?, target),
            };
            let unfit = |program: &Option<Arc<Program>>| program.as_ref()?.unfit.clone();
            // An example that cannot run has its turn after those before it.
            if !tasks.is_empty() && !program.as_ref().is_ok_and(|program| unfit(program).is_none()) {
                break;
            }
            let program = program?;
            if let Some(why) = unfit(&program) {
                return Ok(Running::Unfit(why));
            }
            limit = limit.max(order.limit.time);
            tasks.push(session.task(&example.recipe, program.as_ref(), order)?);
        }
        session.begin(tasks)?;
        Ok(Running::OnWorker(spec, limit))
    }

    /// As [`Session::finish`]. An example with no outcome is still to be run.
    pub fn finish(&mut self, running: Running) -> Result<Vec<Option<Outcome>>> {
        let mut outcomes = match running {
            Running::OnWorker(spec, limit) => self.sessions.get_mut(&spec).context("no such session")?.finish(limit)?,
            Running::Unfit(why) => {
                vec![Some(Outcome { findings: vec![Finding::new(Kind::NoImage, why)], ..Outcome::default() })]
            }
        };
        self.pace = outcomes.len();
        for finding in outcomes.iter_mut().flatten().flat_map(|outcome| &mut outcome.findings) {
            [&mut finding.site].into_iter().chain(&mut finding.other).for_each(|site| self.keep_users_lines(site));
        }
        Ok(outcomes)
    }

    /// The name that the user knows a file by; `None` for the toolkit's headers.
    fn users_file(&self, file: &str) -> Option<String> {
        match (file, &self.case.source) {
            ("<ptx>", Some(source)) => {
                source.path.extension().is_some_and(|end| end == "ptx").then(|| shown(&source.path))
            }
            _ if self.builder.is_system_header(Path::new(file)) => None,
            _ => Some(shown(&Path::new(file).canonicalize().unwrap_or(file.into()))),
        }
    }

    fn keep_users_lines(&self, site: &mut Site) {
        site.stack
            .retain_mut(|frame| frame.line > 0 && self.users_file(&frame.file).map(|file| frame.file = file).is_some());
        site.stack.dedup();
    }

    pub fn coverage(&mut self) -> Coverage {
        if self.device.uuid().is_some() {
            return Coverage::new();
        }
        let coverage = self.session(&self.home(), &[]).coverage();
        coverage.into_iter().filter_map(|(file, lines)| Some((self.users_file(&file)?, lines))).collect()
    }
}
