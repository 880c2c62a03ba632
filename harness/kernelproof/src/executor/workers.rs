//! The executors that really run kernels, each in worker processes of its own.

use std::collections::HashMap;
use std::iter;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;

use super::{Abilities, Backend, Device, Executor, ExecutorId, Request};
use crate::base::check::Tool;
use crate::base::coverage::Coverage;
use crate::base::files::shown;
use crate::base::finding::{Finding, Kind, Site};
use crate::case::Case;
use crate::compile::{Builder, Compiler, Program, Target};
use crate::example::Example;
use crate::expr::Invalid;
use crate::generate::cost;
use crate::ledger::{Cause, State};
use crate::pool::{Session, Spec, sanitizer_path};
use crate::worker::protocol::{Environment, Outcome, Stop};
use crate::worker::{Scale, leading_imports};

const MILLION: u64 = 1_000_000;

pub struct Workers<'c> {
    case: &'c Case,
    device: &'c Device,
    compiler: Compiler,
    builder: Mutex<Builder>,
    /// The profile's multiple of the usual limits on instructions.
    effort: u64,
    /// By executor, as `abilities` is.
    environments: Vec<Environment>,
    abilities: Vec<Abilities>,
    /// The libraries that a Python launcher's file starts by importing.
    imports: OnceLock<Vec<String>>,
}

impl<'c> Workers<'c> {
    /// `builder` was made with `compiler`. With `memcheck_first`, a GPU runs every example under memcheck.
    pub fn new(
        case: &'c Case,
        device: &'c Device,
        (compiler, builder): (Compiler, Builder),
        effort: usize,
        memcheck_first: bool,
    ) -> Workers<'c> {
        let mut environments = Vec::new();
        if device.uuid().is_some() {
            environments.push(if memcheck_first {
                Environment::Sanitizer(Tool::Memcheck)
            } else {
                Environment::Native
            });
            environments.extend(Tool::ALL.map(Environment::Sanitizer));
        }
        environments.push(device.virtual_model());
        let abilities = environments
            .iter()
            .map(|environment| abilities(environment, device.uuid().is_some(), device.peer().is_some()))
            .collect();
        let (builder, effort) = (Mutex::new(builder), effort.min(5) as u64);
        Workers { case, device, compiler, builder, effort, environments, abilities, imports: OnceLock::new() }
    }

    pub fn builder(&self) -> MutexGuard<'_, Builder> {
        self.builder.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A worker for this case that sees the devices which `order` lists, or else all.
    fn spec(&self, environment: &Environment, order: &[usize]) -> Spec {
        let imports = || self.imports.get_or_init(|| leading_imports(&self.case.launch)).clone();
        Spec { python: self.case.launch.is_python().then(imports), ..self.device.spec(environment.clone(), order) }
    }

    /// Starts the workers that are slow to start in the background, so that they are ready when their turn comes. A worker
    /// that cannot start is reported then.
    pub fn warm_up(&self, with_sanitizer: bool) {
        let has_sanitizer = with_sanitizer && sanitizer_path().is_ok();
        for (position, spec) in self.environments.iter().map(|environment| self.spec(environment, &[])).enumerate() {
            let is_slow = match spec.environment {
                Environment::Virtual(_) => !spec.imports().is_empty(),
                _ => position == 0 || has_sanitizer,
            };
            if is_slow {
                let _ = spec.warm(1);
            }
        }
    }

    /// Generous for a kernel whose work grows with its tensors, and soon over for one that never ends.
    fn usual_limit(&self, example: &Example, environment: &Environment) -> u64 {
        let microseconds = 10 * MILLION + example.size() / 1000;
        match (environment, Scale::of(example, true)) {
            (Environment::Native, _) => microseconds,
            (Environment::Sanitizer(_), _) => 6 * microseconds,
            (_, Scale::Host) => (10 * MILLION + 100 * cost(example).min(300_000)) * self.effort,
            (_, _) => 2 * MILLION * self.effort,
        }
    }

    /// The name that the user knows a file by. `None` for the toolkit's headers, which are not where a user's bug is.
    fn users_file(&self, file: &str) -> Option<String> {
        match (file, &self.case.source) {
            ("<ptx>", Some(source)) => {
                source.path.extension().is_some_and(|end| end == "ptx").then(|| shown(&source.path))
            }
            _ if self.builder().is_system_header(Path::new(file)) => None,
            _ => Some(shown(&Path::new(file).canonicalize().unwrap_or(file.into()))),
        }
    }

    fn keep_users_lines(&self, site: &mut Site) {
        site.stack
            .retain_mut(|frame| frame.line > 0 && self.users_file(&frame.file).map(|file| frame.file = file).is_some());
        site.stack.dedup();
    }
}

/// `has_peer` is whether a second real GPU is visible.
pub fn abilities(environment: &Environment, is_gpu: bool, has_peer: bool) -> Abilities {
    let on_gpu = Abilities {
        name: environment.to_string(),
        checks: environment.checks(),
        locates_faults: *environment != Environment::Native,
        has_two_devices: has_peer,
        max_batch: 128,
        ..Abilities::default()
    };
    match environment {
        Environment::Native => Abilities { hang_limits: &[(MILLION, 20 * MILLION)], ..on_gpu },
        Environment::Sanitizer(tool) => {
            // The tools slow a launch from 5 to 250 times.
            let sample = match tool {
                Tool::Memcheck => (200, 20_000),
                Tool::Synccheck => (60, 5000),
                Tool::Initcheck => (40, 5000),
                Tool::Racecheck => (16, 5000),
            };
            // Every batch ends with a planted fault, so a sample of the `ci` profile is one batch.
            Abilities { sample, max_batch: 200, hang_limits: &[(3 * MILLION, 60 * MILLION)], ..on_gpu }
        }
        Environment::Virtual(_) => Abilities {
            is_model: is_gpu,
            counts_instructions: true,
            has_two_devices: true,
            can_fail_allocations: true,
            max_batch: 1,
            sample: (60, 1 << 19),
            hang_limits: &[(MILLION, 100 * MILLION), (8 * MILLION, 200 * MILLION), (32 * MILLION, 500 * MILLION)],
            ..on_gpu
        },
    }
}

impl Backend for Workers<'_> {
    fn abilities(&self) -> &[Abilities] {
        &self.abilities
    }

    fn open(&self, id: ExecutorId) -> Result<Box<dyn Executor + '_>, State> {
        let environment = &self.environments[id];
        let obstacle = match environment {
            Environment::Native | Environment::Virtual(_) => None,
            Environment::Sanitizer(_) => start_problem(self.spec(environment, &[]), &self.compiler)
                .map(|problem| Cause::NoSanitizer.because(problem.replace('\n', " "))),
        };
        obstacle.map_or(Ok(Box::new(WorkerExecutor { workers: self, environment, sessions: HashMap::new() })), Err)
    }

    fn fits(&self, example: &Example) -> bool {
        let is_virtual = self.device.uuid().is_none();
        let copies = if is_virtual { 1 } else { 2 + u64::from(self.case.reference.is_none()) };
        Scale::of(example, is_virtual) != Scale::Impossible
            && example.bytes().saturating_mul(copies) <= example.device.memory / 10 * 9
    }

    fn program(&self, example: &Example) -> Result<Option<Arc<Program>>> {
        self.builder().program(example, Target::new(example.device, self.device.uuid().is_none()))
    }
}

struct WorkerExecutor<'w> {
    workers: &'w Workers<'w>,
    environment: &'w Environment,
    /// One for each list of visible devices that an example has asked for.
    sessions: HashMap<Spec, Session<'w>>,
}

impl WorkerExecutor<'_> {
    /// Queues an example on `session`. Gives its outcome at once if the device cannot even start it.
    fn queue(workers: &Workers, session: &mut Session, request: &Request) -> Result<Option<Outcome>> {
        let (example, environment) = (request.example, session.spec.environment.clone());
        let device = session.device(example.recipe.conditions.data_device)?.clone();
        // Ranges and template arguments may depend on the device.
        let on_device = match (device != *example.device).then(|| Example::new(workers.case, &device, &example.recipe))
        {
            Some(Err(Invalid::Outside(why))) => return Ok(Some(Outcome::stopped(Stop::Unsupported(why)))),
            other => other.transpose()?,
        };
        let target = Target::new(&device, environment.is_virtual());
        let program = workers.builder().program(on_device.as_ref().unwrap_or(example), target)?;
        if let Some(why) = program.as_ref().and_then(|program| program.unfit.clone()) {
            return Ok(Some(Outcome { findings: vec![Finding::new(Kind::NoImage, why)], ..Outcome::default() }));
        }
        let revisions = 1 + u64::from(request.baseline.is_some() && !environment.is_virtual());
        let limit = request.limit.unwrap_or_else(|| revisions * workers.usual_limit(example, &environment));
        session.queue(&example.recipe, program.as_ref(), request.options, limit, request.baseline.clone())?;
        Ok(None)
    }
}

impl Executor for WorkerExecutor<'_> {
    fn run(&mut self, batch: &[Request], meanwhile: &mut dyn FnMut()) -> Result<Vec<Option<Outcome>>> {
        let (workers, first) = (self.workers, &batch[0]);
        let conditions = &first.example.recipe.conditions;
        let spec = workers.spec(self.environment, &conditions.visible);
        let start = || Session::new(spec.clone(), Some(workers.case), workers.compiler.clone());
        let session = self.sessions.entry(spec.clone()).or_insert_with(start);
        if first.fresh_process || !conditions.after.is_empty() {
            session.restart();
        }
        // The earlier calls serve only to leave their state behind, so whatever they show is not this example's.
        for earlier in
            conditions.after.iter().flat_map(|recipe| Example::new(workers.case, first.example.device, recipe))
        {
            if Self::queue(workers, session, &Request::new(&earlier, first.options))?.is_none() {
                session.run(&mut || ())?;
            }
        }
        if let Some(outcome) = Self::queue(workers, session, first)? {
            return Ok(vec![Some(outcome)]);
        }
        // An example that cannot be built or started has its turn after those before it, as the first of a later batch.
        let _ = batch[1..].iter().all(|request| matches!(Self::queue(workers, session, request), Ok(None)));
        let mut outcomes = session.run(meanwhile)?;
        for outcome in outcomes.iter_mut().flatten() {
            let sites =
                outcome.findings.iter_mut().flat_map(|found| iter::once(&mut found.site).chain(&mut found.other));
            sites.for_each(|site| workers.keep_users_lines(site));
            workers.case.merge_repeats(&mut outcome.findings);
            // These two are compared with each other, so they keep the toolkit's headers.
            let reported = outcome.race_reports.iter_mut().flatten().map(|at| &mut at.file);
            for file in reported.chain(outcome.cluster_lines.iter_mut().map(|(file, _)| file)) {
                *file = workers.users_file(file).unwrap_or_else(|| file.clone());
            }
        }
        Ok(outcomes)
    }

    fn coverage(&mut self) -> Coverage {
        let session = self.sessions.get_mut(&self.workers.spec(self.environment, &[]));
        let files = session.map(Session::coverage).into_iter().flatten();
        files.filter_map(|(file, lines)| Some((self.workers.users_file(&file)?, lines))).collect()
    }
}

/// Why a tool cannot be used on a GPU.
pub fn sanitizer_problem(device: &Device, tool: Tool, compiler: &Compiler) -> Option<String> {
    start_problem(device.spec(Environment::Sanitizer(tool), &[]), compiler)
}

/// Why a kind of worker does not start. The answer stands for the whole run, so a failure is tried a second time.
fn start_problem(spec: Spec, compiler: &Compiler) -> Option<String> {
    static KNOWN: LazyLock<Mutex<HashMap<Spec, Option<String>>>> = LazyLock::new(Mutex::default);
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = known().get(&spec).cloned();
    earlier.unwrap_or_else(|| {
        let start = || Session::new(spec.clone(), None, compiler.clone()).device(0).map(drop);
        let problem = start().or_else(|_| start()).err().map(|error| format!("{error:#}"));
        known().insert(spec, problem.clone());
        problem
    })
}
