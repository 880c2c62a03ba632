//! The threads of a run. Every GPU works at once, on one job at a time, and the cores serve the rest.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{iter, panic, thread};

use super::{Job, Settings};

/// Calls `serve` on a thread for each GPU of `jobs`, with its UUID, and on one for each core, with `None`. Meanwhile
/// other threads build for the jobs that wait for a GPU, of those whose positions are `due`.
pub fn in_lanes<T: Send>(
    jobs: &[Job],
    due: impl Fn(usize) -> bool,
    settings: &Settings,
    serve: impl Fn(Option<&str>) -> T + Sync,
) -> Vec<T> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut lanes: Vec<Option<&str>> = jobs.iter().filter_map(|job| job.device.uuid()).map(Some).collect();
    lanes.sort_unstable();
    lanes.dedup();
    let on_gpus = jobs.iter().enumerate().filter(|(position, job)| due(*position) && job.device.uuid().is_some());
    let mut in_turn = Vec::from_iter(on_gpus.map(|(_, job)| job));
    in_turn.sort_by_key(|job| job.is_put_off());
    let waiting = in_turn.get(lanes.len()..).unwrap_or_default();
    let (for_nvrtc, for_nvcc) = waiting.split_at(waiting.partition_point(|job| !job.is_put_off()));
    lanes.extend(vec![None; cores.min(jobs.len())]);

    let (serve, taken, is_over) = (&serve, AtomicUsize::new(0), AtomicBool::new(false));
    let is_wanted = || !is_over.load(Relaxed);
    let build = |job: &&Job| is_wanted().then(|| job.build_ahead(settings, &is_wanted));
    let with_nvcc = || iter::from_fn(|| for_nvcc.get(taken.fetch_add(1, Relaxed))).try_for_each(build);
    thread::scope(|scope| {
        // NVRTC's builds take turns within a process, so more threads would only delay the one that is due next.
        scope.spawn(|| for_nvrtc.iter().try_for_each(build));
        // That thread, a GPU's lane and its worker take a core each.
        (0..cores.saturating_sub(3).max(1).min(for_nvcc.len())).for_each(|_| _ = scope.spawn(with_nvcc));
        let threads: Vec<_> = lanes.into_iter().map(|gpu| scope.spawn(move || serve(gpu))).collect();
        let joined: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
        is_over.store(true, Relaxed);
        joined.into_iter().map(|served| served.unwrap_or_else(|panic| panic::resume_unwind(panic))).collect()
    })
}
