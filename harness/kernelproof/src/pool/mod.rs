//! Worker processes, as their parent sees them. A fault, hang or crash costs one worker and nothing else.

mod output;
mod process;
mod sanitizer;
mod session;
mod witness;

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use process::Worker;
pub use sanitizer::sanitizer_path;
pub use session::{Limit, Order, Session};

use crate::worker::protocol::Environment;

/// What a worker is started as.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub environment: Environment,
    /// Its `CUDA_VISIBLE_DEVICES`.
    pub visible: String,
}

/// Workers of real GPUs that no session is using. A context takes a third of a second to make, so they are kept.
static IDLE: Mutex<Vec<(Spec, Worker)>> = Mutex::new(Vec::new());

fn idle() -> MutexGuard<'static, Vec<(Spec, Worker)>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spec {
    /// Starts workers in the background until `count` are waiting.
    pub fn warm(&self, count: usize) -> Result<()> {
        let mut idle = idle();
        for _ in idle.iter().filter(|(spec, _)| spec == self).count()..count {
            idle.push((self.clone(), Worker::spawn(self)?));
        }
        Ok(())
    }

    fn take(&self) -> Result<Worker> {
        let waiting = {
            let mut idle = idle();
            idle.iter().position(|(spec, _)| spec == self).map(|position| idle.remove(position).1)
        };
        waiting.map_or_else(|| Worker::spawn(self), Ok)
    }

    fn give_back(&self, worker: Worker) {
        idle().insert(0, (self.clone(), worker));
    }
}

/// Ends the workers that are waiting.
pub fn shut_down() {
    idle().clear();
}
