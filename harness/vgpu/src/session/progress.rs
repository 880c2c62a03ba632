//! Tells the command how far a long launch has come.

use std::{
    sync::{
        Arc, Mutex, Once, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use kernelproof_machine::{LaunchRequest, plain_name};

use super::protocol::Message;

const INTERVAL: Duration = Duration::from_secs(5);

/// A launch that is running. It is watched until this is dropped.
pub(crate) struct Watched {
    kernel: String,
    blocks: u64,
    blocks_done: Arc<AtomicU64>,
    start: Instant,
}

static RUNNING: Mutex<Vec<Weak<Watched>>> = Mutex::new(Vec::new());

pub(crate) fn watch(request: &LaunchRequest) -> Option<Arc<Watched>> {
    if !super::is_active() {
        return None;
    }
    static START: Once = Once::new();
    START.call_once(|| _ = thread::spawn(tell_forever));
    let (kernel, blocks_done) = (request.kernel.name.clone(), request.blocks_done.clone());
    let watched = Arc::new(Watched { kernel, blocks: request.geometry.blocks(), blocks_done, start: Instant::now() });
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    running.retain(|launch| launch.strong_count() > 0);
    running.push(Arc::downgrade(&watched));
    Some(watched)
}

fn tell_forever() {
    loop {
        thread::sleep(INTERVAL);
        let running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner).clone();
        for launch in running.iter().filter_map(Weak::upgrade).filter(|launch| launch.start.elapsed() >= INTERVAL) {
            let (kernel, blocks) = (plain_name(&launch.kernel).to_string(), launch.blocks);
            // A launch that starts again, as one with a race between blocks does, counts from 0 again.
            let blocks_done = launch.blocks_done.load(Relaxed) % blocks;
            super::tell(&Message::Progress { kernel, blocks_done, blocks, seconds: launch.start.elapsed().as_secs() });
        }
    }
}
