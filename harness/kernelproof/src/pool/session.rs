//! Runs one case's examples in one environment, on as many workers as that takes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::output::last_words;
use super::process::Worker;
use super::{Spec, sanitizer, witness};
use crate::base::coverage::Coverage;
use crate::base::device::DeviceInfo;
use crate::case::Case;
use crate::case::recipe::Recipe;
use crate::compile::{Builder, Compiler, Program, Target};
use crate::worker::protocol::{Baseline, Environment, NEXT_MARK, Outcome, Reply, Request, Stop, Task, Wants};
use crate::worker::support_unit;

/// When an example has run for too long.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// On a real GPU.
    pub time: Duration,
    /// On the virtual one, where a count gives the same verdict on every machine.
    pub instructions: u64,
}

/// How an example is to be run.
#[derive(Clone)]
pub struct Order {
    pub wants: Wants,
    pub limit: Limit,
    /// An earlier version of the case to compare it with, and that version's program.
    pub against: Option<(Baseline, Option<Arc<Program>>)>,
}

impl Order {
    pub fn new(wants: Wants, limit: Limit) -> Order {
        Order { wants, limit, against: None }
    }
}

/// Ends a virtual worker whose host code hangs. Its kernels end by their count of instructions long before.
const BACKSTOP: Duration = Duration::from_secs(120);

pub struct Session<'c> {
    pub spec: Spec,
    case: Option<&'c Case>,
    worker: Option<Worker>,
    /// The programs that the worker has been sent.
    programs: Vec<Arc<Program>>,
    /// Whether examples have passed on the worker since its sanitizer, if it has one, was proved.
    owes_proof: bool,
}

impl<'c> Session<'c> {
    /// Starts no process until one is needed.
    pub fn new(spec: Spec, case: Option<&'c Case>) -> Session<'c> {
        Session { spec, case, worker: None, programs: Vec::new(), owes_proof: false }
    }

    fn worker(&mut self) -> Result<&mut Worker> {
        if let Some(worker) = self.worker.take() {
            return Ok(self.worker.insert(worker));
        }
        let mut worker = self.spec.take()?;
        if self.spec.environment == Environment::Native {
            self.spec.warm(1)?;
        }
        if worker.connect()? && !self.spec.environment.is_virtual() {
            let builder = Builder::new(Compiler::Auto, Vec::new(), false);
            let support = builder.compile(support_unit(), Target::new(&worker.devices[0], false))?;
            worker.send(&Request::Support(support));
            self.prove(&mut worker)?;
        }
        self.case.inspect(|case| worker.send(&Request::Case(case.origin.clone())));
        self.programs.clear();
        Ok(self.worker.insert(worker))
    }

    /// The worker's devices, by ordinal.
    pub fn devices(&mut self) -> Result<Vec<DeviceInfo>> {
        Ok(self.worker()?.devices.clone())
    }

    pub fn device(&mut self, ordinal: usize) -> Result<&DeviceInfo> {
        let devices = &self.worker()?.devices;
        devices.get(ordinal).with_context(|| format!("there is no device {ordinal}: {} visible", devices.len()))
    }

    /// A sanitizer that says nothing may have seen nothing, or may have stopped looking. It must report a planted fault.
    fn prove(&self, worker: &mut Worker) -> Result<()> {
        let Environment::Sanitizer(tool) = self.spec.environment else { return Ok(()) };
        worker.send(&Request::Canary);
        let reply = worker.receive(BACKSTOP);
        let output = worker.log.take()?;
        if let Ok(Reply::Failed(reason)) = &reply {
            bail!("{tool} cannot run a kernel: {reason}{}", last_words(&output));
        }
        let reported = sanitizer::parse(&output).iter().any(|finding| finding.kind == sanitizer::planted(tool));
        ensure!(reply.is_ok() && reported, "{tool} did not report a planted fault{}", last_words(&output));
        Ok(())
    }

    /// Proves that the sanitizer, if there is one, is still looking.
    pub fn vouch(&mut self) -> Result<()> {
        self.worker()?;
        if let Some(mut worker) = self.worker.take() {
            self.prove(&mut worker)?;
            (self.worker, self.owes_proof) = (Some(worker), false);
        }
        Ok(())
    }

    /// The number by which the worker knows a program.
    fn sent(&mut self, program: Option<&Arc<Program>>) -> Result<Option<usize>> {
        self.worker()?;
        if let Some(new) = program.filter(|program| !self.programs.iter().any(|sent| Arc::ptr_eq(sent, program))) {
            self.worker()?.send(&Request::Program(Program::clone(new)));
            self.programs.push(new.clone());
        }
        Ok(program.and_then(|program| self.programs.iter().position(|sent| Arc::ptr_eq(sent, program))))
    }

    /// What to tell the worker for one example.
    pub fn task(&mut self, recipe: &Recipe, program: Option<&Arc<Program>>, order: Order) -> Result<Task> {
        let (baseline, old_program) = order.against.unzip();
        let (program, old_program) = (self.sent(program)?, self.sent(old_program.flatten().as_ref())?);
        let (recipe, instructions) = (recipe.clone(), order.limit.instructions);
        Ok(Task { recipe, program, instructions, wants: order.wants, baseline, old_program })
    }

    /// Sets the worker going. [`Session::finish`] must follow.
    pub fn begin(&mut self, tasks: Vec<Task>) -> Result<()> {
        self.worker()?.send(&Request::Run(tasks));
        Ok(())
    }

    /// The outcomes of the first so many tasks, of which the last is never `None`. Earlier ones are, if the worker was
    /// lost before it had told them.
    pub fn finish(&mut self, limit: Duration) -> Result<Vec<Option<Outcome>>> {
        let (environment, case) = (self.spec.environment.clone(), self.case);
        let worker = self.worker()?;
        let reply = worker.receive(if environment.is_virtual() { BACKSTOP } else { limit });
        let output = worker.log.take()?;
        let outputs: Vec<&str> = output.split(NEXT_MARK).collect();
        let lost = |outcome| [vec![None; outputs.len() - 1], vec![Some(outcome)]].concat();
        let mut outcomes = match reply {
            Ok(Reply::Outcomes(outcomes)) => outcomes.into_iter().map(Some).collect(),
            Ok(Reply::Failed(reason)) => lost(Outcome::ruined_by(Stop::Error(reason))),
            Ok(other) => bail!("a worker answered {other:?}"),
            Err(silence) => {
                let has_host_code = case.is_some_and(|case| case.launch.launches().is_empty());
                lost(witness::of_silence(silence, outputs[outputs.len() - 1], has_host_code))
            }
        };
        for (outcome, output) in outcomes.iter_mut().zip(outputs) {
            outcome.iter_mut().for_each(|outcome| witness::add_output(outcome, output, &environment));
        }
        self.owes_proof |= outcomes.iter().flatten().any(Outcome::has_passed);
        if let Some(last) = outcomes.iter_mut().flatten().find(|outcome| outcome.ruined) {
            if let (Environment::Sanitizer(tool), true) = (environment, self.owes_proof && last.findings.is_empty()) {
                let why = "its worker was lost before it could show that it was still looking";
                last.unchecked.push(format!("{tool} on earlier examples: {why}"));
            }
            self.owes_proof = false;
            // Reaping a process with a GPU context takes a while, and the next example need not wait for it.
            let worker = self.worker.take();
            std::thread::spawn(move || drop(worker));
        }
        Ok(outcomes)
    }

    pub fn coverage(&mut self) -> Coverage {
        let Some(worker) = self.worker.as_mut() else { return Coverage::new() };
        worker.send(&Request::Coverage);
        if let Ok(Reply::Coverage(coverage)) = worker.receive(BACKSTOP) { coverage } else { Coverage::new() }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // A virtual worker starts at once, and its coverage would colour the next case's examples.
        if let Some(worker) = self.worker.take().filter(|_| !self.spec.environment.is_virtual()) {
            self.spec.give_back(worker);
        }
    }
}
