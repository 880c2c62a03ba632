//! Worker processes, as their parent sees them. A fault, hang or crash costs one worker and nothing else.

mod fork_server;
mod group;
mod output;
mod process;
mod sanitizer;
mod session;
mod worker_log;

use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use process::Worker;
pub use sanitizer::sanitizer_path;
pub use session::Session;

use crate::worker::protocol::Environment;

/// What a worker is started as.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub environment: Environment,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible: String,
    /// If it serves Python launchers, the libraries that it imports as it starts.
    pub python: Option<Vec<String>>,
}

/// A worker that no session is using. A context takes a third of a second to make, so workers are kept.
struct Idle {
    spec: Spec,
    worker: Worker,
    /// Whether it has served a session, whose launchers may have left state behind.
    is_used: bool,
}

fn idle() -> MutexGuard<'static, Vec<Idle>> {
    static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spec {
    pub fn imports(&self) -> &[String] {
        self.python.as_deref().unwrap_or_default()
    }

    /// A sanitizer's workers outlive a fault, and each needs a report of its own, so they are not forked.
    fn is_forked(&self) -> bool {
        !self.imports().is_empty() && !matches!(self.environment, Environment::Sanitizer(_))
    }

    /// Starts workers in the background until `count` are waiting.
    pub fn warm(&self, count: usize) -> Result<()> {
        let mut idle = idle();
        // Every kind of worker holds some of the device's memory, so only those for the latest libraries are kept.
        let is_outdated = |old: &Spec| self.python.is_some() && old.python.is_some() && old.python != self.python;
        let outdated =
            Vec::from_iter(idle.extract_if(.., |old| old.spec.visible == self.visible && is_outdated(&old.spec)));
        if !outdated.is_empty() {
            thread::spawn(move || drop(outdated));
        }
        for _ in idle.iter().filter(|waiting| waiting.spec == *self).count()..count {
            idle.push(Idle { spec: self.clone(), worker: Worker::spawn(self)?, is_used: false });
        }
        Ok(())
    }

    fn take(&self, must_be_unused: bool) -> Result<Worker> {
        let waiting = {
            let mut idle = idle();
            let position =
                idle.iter().position(|waiting| waiting.spec == *self && !(must_be_unused && waiting.is_used));
            position.map(|position| idle.remove(position).worker)
        };
        waiting.map_or_else(|| Worker::spawn(self), Ok)
    }

    fn give_back(&self, worker: Worker, is_used: bool) {
        idle().insert(0, Idle { spec: self.clone(), worker, is_used });
    }
}

fn is_readable(socket: &impl AsFd, within: Timespec) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&within)) == Ok(1)
}

/// Ends the workers that are waiting, all at once, since the driver takes a tenth of a second over each context.
pub fn shut_down() {
    thread::scope(|scope| idle().drain(..).for_each(|waiting| _ = scope.spawn(move || drop(waiting))));
    fork_server::shut_down();
}
