//! One worker process: its socket, its output, and its end.

use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, hash};

use anyhow::{Context, Result, bail};

use super::output::{Log, last_words};
use super::{Spec, sanitizer};
use crate::base::device::DeviceInfo;
use crate::worker::protocol::{self, Environment, Reply, Request, SOCKET_VARIABLE};

/// A driver under a sanitizer on a busy machine can be slow to start.
const START_LIMIT: Duration = Duration::from_secs(120);
/// The longest that imports and builds can put off a time limit.
const BUILD_LIMIT: Duration = Duration::from_secs(30 * 60);

pub struct Worker {
    child: Child,
    listener: UnixListener,
    socket: Option<BufReader<UnixStream>>,
    pub log: Log,
    environment: Environment,
    pub devices: Vec<DeviceInfo>,
}

/// Why no reply came.
pub enum Silence {
    OutOfTime,
    /// With how the process ended.
    Ended(String),
}

impl Worker {
    /// Returns at once; [`Worker::connect`] waits for it.
    pub fn spawn(spec: &Spec) -> Result<Worker> {
        let name =
            format!("kernelproof-{:x}", hash::BuildHasher::hash_one(&hash::RandomState::new(), std::process::id()));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        let log = Log::new()?;
        let program = env::current_exe().context("cannot find this executable, to start a worker")?;
        let mut command = match spec.environment {
            Environment::Sanitizer(tool) => sanitizer::command(tool, &program)?,
            _ => Command::new(program),
        };
        command
            .env(SOCKET_VARIABLE, name)
            .env("CUDA_VISIBLE_DEVICES", &spec.visible)
            .env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "0");
        command.stdin(Stdio::null()).stdout(log.writer()?).stderr(log.writer()?).process_group(0);
        // SAFETY: `setrlimit` is safe to call between fork and exec, and reads only the value given.
        unsafe {
            command.pre_exec(|| {
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                Ok(())
            })
        };
        let child = command
            .env(protocol::ENVIRONMENT_VARIABLE, serde_json::to_string(&spec.environment)?)
            .spawn()
            .context("cannot start a worker")?;
        Ok(Worker { child, listener, socket: None, log, environment: spec.environment.clone(), devices: Vec::new() })
    }

    /// Waits until it has a device. Returns whether that was only now.
    pub fn connect(&mut self) -> Result<bool> {
        if self.socket.is_some() {
            return Ok(false);
        }
        // Counted and not read off a clock, which goes on while a run is suspended.
        let mut waited = Duration::ZERO;
        let mut waiting = libc::pollfd { fd: self.listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `waiting` is one valid `pollfd`.
        while unsafe { libc::poll(&mut waiting, 1, 50) } <= 0 {
            waited += Duration::from_millis(50);
            if self.child.try_wait()?.is_some() || waited > START_LIMIT {
                let hint = "; `Suite::test` or `Suite::main` must be the first thing that `main` calls";
                let hint = if matches!(self.environment, Environment::Sanitizer(_)) { "" } else { hint };
                bail!(
                    "a {} worker did not start ({}){hint}{}",
                    self.environment.clone(),
                    self.end(),
                    last_words(&self.log.take()?)
                );
            }
        }
        self.socket = Some(BufReader::new(self.listener.accept()?.0));
        match self.receive(START_LIMIT) {
            Ok(Reply::Ready(devices)) => self.devices = devices,
            Ok(Reply::Failed(reason)) => bail!("{reason}{}", last_words(&self.log.take()?)),
            _ => bail!(
                "a {} worker did not reach its device ({}){}",
                self.environment.clone(),
                self.end(),
                last_words(&self.log.take()?)
            ),
        }
        Ok(true)
    }

    /// A worker that is gone shows when its reply is awaited.
    pub fn send(&mut self, request: &Request) {
        if let Some(socket) = &self.socket {
            let _ = protocol::send(socket.get_ref(), request);
        }
    }

    pub fn receive(&mut self, limit: Duration) -> Result<Reply, Silence> {
        let socket = self.socket.as_mut().ok_or(Silence::OutOfTime)?;
        if !self.environment.is_virtual() {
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
            Err(_) => Err(Silence::Ended(self.end())),
        }
    }

    /// Ends it, if it has not ended, and says how it did.
    fn end(&mut self) -> String {
        // SAFETY: it takes no pointers. The group is the child's own, and its number stays taken while any member lives.
        unsafe { libc::kill(-(self.child.id() as i32), libc::SIGKILL) };
        self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}
