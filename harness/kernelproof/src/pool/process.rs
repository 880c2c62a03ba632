//! Starts one worker process, exchanges messages with it, and kills it.

use std::io::{self, BufRead, BufReader};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, hash};

use anyhow::{Context, Result, anyhow, bail};
use rustix::event::Timespec;

use super::fork_server::Forked;
use super::group::Group;
use super::output::{Log, last_words};
use super::{Spec, is_readable, sanitizer};
use crate::base::device::DeviceInfo;
use crate::base::files::cache_folder;
use crate::preload::{self, toolkit::Toolkit};
use crate::worker::hosted;
use crate::worker::protocol::{self, Environment, Message, Reply, SOCKET_VARIABLE};

/// A driver under a sanitizer on a busy machine can be slow to start.
const START_LIMIT: Duration = Duration::from_secs(120);
/// A time limit is extended while the worker imports or builds, but for no longer than this.
const BUILD_LIMIT: Duration = Duration::from_secs(30 * 60);

pub struct Worker {
    process: Process,
    /// The abstract address of `listener`.
    name: String,
    listener: UnixListener,
    socket: Option<BufReader<UnixStream>>,
    pub log: Log,
    spec: Spec,
    pub devices: Vec<DeviceInfo>,
}

enum Process {
    Spawned(Group),
    Forked(Forked),
}

impl Process {
    fn spawn(spec: &Spec, name: &str, log: &Log) -> Result<Process> {
        let mut command = command(spec)?;
        command.env(SOCKET_VARIABLE, name).stdin(Stdio::null()).stdout(log.writer()?).stderr(log.writer()?);
        Ok(Process::Spawned(Group::spawn(command)?))
    }
}

/// The command that starts a worker, once it has the name of a socket.
fn command(spec: &Spec) -> Result<Command> {
    let (program, arguments) = match spec.python.as_ref().and_then(|_| hosted::static_python()) {
        Some(python) => (python.clone(), hosted::worker_arguments()?.to_vec()),
        None => (env::current_exe().context("cannot find this executable, to start a worker")?, Vec::new()),
    };
    let mut command = match spec.environment {
        Environment::Sanitizer(tool) => sanitizer::command(tool, &program)?,
        _ => Command::new(program),
    };
    command
        .args(arguments)
        .env(protocol::ENVIRONMENT_VARIABLE, serde_json::to_string(&(&spec.environment, spec.imports()))?)
        .env("CUDA_VISIBLE_DEVICES", &spec.visible)
        .env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "0");
    // A launcher's extensions must be built with PTX.
    if let (Some(_), Environment::Virtual(archs)) = (&spec.python, &spec.environment)
        && let Some(kernelproof) = preload::command()
    {
        Toolkit::prepare(&kernelproof, archs)?.offer_to(&mut command, &kernelproof, archs);
        // A real GPU's workers may be using the usual folder, and each side would rebuild what the other had built.
        let extensions = env::var_os("TORCH_EXTENSIONS_DIR").map_or_else(cache_folder, PathBuf::from);
        command.env("TORCH_EXTENSIONS_DIR", extensions.join("virtual-gpu-extensions"));
    }
    Ok(command)
}

/// Why no reply came.
pub enum Silence {
    OutOfTime,
    /// The process ended, with this exit status or signal.
    Ended(String),
    /// Something else killed a virtual GPU's worker, as the system does when memory runs out.
    Killed,
}

impl Worker {
    /// Starts the process and returns at once; [`Worker::connect`] waits until it is ready.
    pub fn spawn(spec: &Spec) -> Result<Worker> {
        let name =
            format!("kernelproof-{:x}", hash::BuildHasher::hash_one(&hash::RandomState::new(), std::process::id()));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        let log = Log::new()?;
        let process = if spec.is_forked() {
            Process::Forked(Forked::new(spec, || command(spec), &name, &log.writer()?)?)
        } else {
            Process::spawn(spec, &name, &log)?
        };
        Ok(Worker { process, name, listener, socket: None, log, spec: spec.clone(), devices: Vec::new() })
    }

    /// Waits until the worker has a device. Returns `false` if it was connected already.
    pub fn connect(&mut self) -> Result<bool> {
        if self.socket.is_some() {
            return Ok(false);
        }
        // The steps are counted, since a clock would go on while the run is suspended.
        const STEP: Duration = Duration::from_millis(50);
        let (step, mut waited) = (Timespec::try_from(STEP)?, Duration::ZERO);
        let limit = if self.spec.imports().is_empty() { START_LIMIT } else { BUILD_LIMIT };
        while !is_readable(&self.listener, step) {
            waited += STEP;
            // A worker of its own meets whatever that one died of, and can report that.
            if matches!(&self.process, Process::Forked(forked) if forked.has_ended()) {
                self.process = Process::spawn(&self.spec, &self.name, &self.log)?;
            }
            let has_ended = if let Process::Spawned(group) = &mut self.process { group.has_ended() } else { false };
            if has_ended || waited > limit {
                let hint = "; `Suite::test` or `Suite::main` must be the first thing that `main` calls";
                let hint = if matches!(self.spec.environment, Environment::Sanitizer(_)) { "" } else { hint };
                return Err(self.give_up("did not start", hint));
            }
        }
        self.socket = Some(BufReader::new(self.listener.accept()?.0));
        match self.receive(START_LIMIT) {
            Ok(Reply::Ready(devices)) => self.devices = devices,
            Ok(Reply::Failed(reason)) => bail!("{reason}{}", last_words(&self.log.take()?)),
            _ => return Err(self.give_up("did not reach its device", "")),
        }
        Ok(true)
    }

    fn give_up(&mut self, failure: &str, hint: &str) -> anyhow::Error {
        let (status, output) = (describe(self.kill()), last_words(&self.log.take().unwrap_or_default()));
        anyhow!("a {} worker {failure} ({status}){hint}{output}", self.spec.environment)
    }

    /// Ignores errors, since [`Worker::receive`] reports a worker that has died.
    pub fn send(&mut self, message: &Message) {
        if let Some(socket) = &self.socket {
            let _ = protocol::send(socket.get_ref(), message);
        }
    }

    pub fn receive(&mut self, limit: Duration) -> Result<Reply, Silence> {
        let socket = self.socket.as_mut().ok_or(Silence::OutOfTime)?;
        if !self.spec.environment.is_virtual() {
            protocol::linger(socket);
        }
        let (started, mut builds_seen) = (Instant::now(), 0);
        let waited = socket.get_ref().set_read_timeout(Some(limit)).and_then(|()| {
            loop {
                match socket.fill_buf() {
                    // The run was suspended and has been resumed, as by a shell or a scheduler.
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error)
                        if error.kind() == io::ErrorKind::WouldBlock
                            && started.elapsed() < BUILD_LIMIT
                            && self.log.has_built(&mut builds_seen)? => {}
                    waited => break waited.map(drop),
                }
            }
        });
        match waited.and_then(|()| protocol::receive(socket)) {
            Ok(reply) => Ok(reply),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) => {
                Err(Silence::OutOfTime)
            }
            // A sanitizer may outlive its program, and then it is this process that kills it.
            Err(_) => Err(match self.kill() {
                Ok(status) if status.signal() == Some(libc::SIGKILL) && self.spec.environment.is_virtual() => {
                    Silence::Killed
                }
                status => Silence::Ended(describe(status)),
            }),
        }
    }

    /// Whether the process has connected, even if [`Worker::connect`] has not accepted it yet.
    fn has_connected(&self) -> bool {
        self.socket.is_some() || is_readable(&self.listener, Timespec::default())
    }

    /// Kills the worker with its sanitizer and its children, and returns its exit status.
    fn kill(&mut self) -> io::Result<ExitStatus> {
        let has_connected = self.has_connected();
        match &mut self.process {
            Process::Spawned(group) => group.kill(),
            Process::Forked(forked) if !has_connected => forked.kill_server(),
            Process::Forked(forked) => forked.kill(),
        }
    }
}

fn describe(status: io::Result<ExitStatus>) -> String {
    status.map_or_else(|error| error.to_string(), |status| status.to_string())
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Its device's memory is free only once it has ended. One that never connected may not have been forked yet.
        if self.has_connected() {
            let _ = self.kill();
        }
    }
}
