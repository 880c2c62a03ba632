//! Lets a program get on that waits for work without telling the driver: by polling pinned or managed memory, or for a
//! signal from a host function.
//!
//! A thread watches the queue, and runs the oldest work once the program has left the queue alone for a while. The
//! thread exists only in a process that has such memory or functions, so in any other, time plays no part.

use std::{
    sync::{Once, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

use super::{
    entry::Unlocked,
    schedule::{Effort, Step},
    state::{QUEUE_CHANGED, lock},
    status::Outcome,
};

const TICK: Duration = Duration::from_millis(1);
/// How long a program that sleeps is left waiting. It is long, since a busy system may just not have scheduled it.
const PATIENCE: Duration = Duration::from_millis(200);
/// The process's CPU time counts this many times over, so that a program that spins waits 10 ms.
const CPU_WEIGHT: u32 = 20;
/// A program that has just needed this thread is likely to be polling again, and waits only this long.
const PATIENCE_WITH_POLLER: Duration = Duration::from_millis(20);

/// Starts the thread, unless it is running.
pub(super) fn start() {
    static START: Once = Once::new();
    START.call_once(|| {
        thread::spawn(watch);
    });
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn watch() -> Outcome {
    let (mut last_activity, mut idle, mut batch) = (0, Duration::ZERO, 1_u32);
    let mut last_batch: Option<Instant> = None;
    loop {
        let guard =
            QUEUE_CHANGED.wait_while(lock(), |driver| driver.as_ref().is_none_or(|d| d.queue.oldest().is_none()));
        drop(guard.unwrap_or_else(PoisonError::into_inner));

        // Only the sleep is counted, since a wait for the lock is time that the program spends in the driver.
        let before = cpu_time();
        thread::sleep(TICK);
        idle += TICK + CPU_WEIGHT * cpu_time().saturating_sub(before).min(4 * TICK);

        let (activity, busy, due) = Unlocked.with(|driver| {
            Ok((driver.activity, driver.queue.is_any_running(), std::mem::take(&mut driver.host_function_is_due)))
        })?;
        if busy || activity != last_activity {
            (last_activity, idle, batch) = (activity, Duration::ZERO, 1);
        }
        let is_poller = last_batch.is_some_and(|time| time.elapsed() < PATIENCE);
        if due || idle >= if is_poller { PATIENCE_WITH_POLLER } else { PATIENCE } {
            run_batch(batch)?;
            last_batch = Some(Instant::now());
            // The program gets to see each result before the next. If it still waits, it wants a later one.
            (idle, batch) = (Duration::ZERO, batch.saturating_mul(2));
        }
    }
}

/// Runs the oldest work, until so many pieces have done something that the host can see.
fn run_batch(mut visible: u32) -> Outcome {
    let (goal, mut stalled) = (Unlocked.with(|driver| Ok(driver.queue.everything()))?, Vec::new());
    while visible > 0
        && let Some(step) = Unlocked.step(&goal, Effort::Background, &mut stalled)?
    {
        visible -= u32::from(step == Step::RanVisibly);
    }
    Ok(())
}
