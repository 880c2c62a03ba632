//! The functions with which a harness steers the machine. All but [`install`] and [`unsupported`] panic if there is
//! none.
//!
//! All but [`allocate`] first run the work that is queued, so a launch has the settings of its submission, and its
//! findings are there when they are asked for. To the stream checker that is no wait.

use std::ops::Range;

use kernelproof_machine::{
    Coverage, Finding, Module, Settings, Site, Stats,
    memory::{Origin, OutOfMemory, Owner, Ranges},
};

use crate::{
    config::{Allocation, Buffer, Config, Contents, InstallError, LATEST_DRIVER},
    driver::{self, Driver, lock, run_queued_work},
    forward, session,
};

/// Makes the virtual GPU this process's CUDA driver. Call it once, before anything loads a driver.
///
/// `CUDA_VISIBLE_DEVICES` chooses among and reorders the configured devices, as it does real ones.
pub fn install(config: Config) -> Result<(), InstallError> {
    let mut installed = lock();
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let driver = Driver::new(config, visible.as_deref())?;
    forward::load_all()?;
    *installed = Some(driver);
    Ok(())
}

fn with<T>(action: impl FnOnce(&mut Driver) -> T) -> T {
    run_queued_work();
    at_once(action)
}

fn at_once<T>(action: impl FnOnce(&mut Driver) -> T) -> T {
    action(lock().as_mut().expect("the virtual GPU is installed"))
}

/// Changes the settings, and zeroes the [`stats`].
pub fn configure(settings: Settings) {
    with(|driver| {
        driver.machine.configure(settings);
        driver.queries = 0;
    });
}

/// From now on the driver is new enough for any PTX, as under `kernelproof exec`.
pub fn use_latest_driver() {
    at_once(|driver| driver.config.driver_version = LATEST_DRIVER);
}

pub fn stats() -> Stats {
    with(|driver| driver.machine.stats)
}

/// What was found since the last call, in order of occurrence and once for each kind and place.
///
/// Races, uses of unwritten memory and stream errors let the work go on. Any other finding in a kernel is a fault: it
/// stops the launch, and the driver returns its error from then on.
///
/// A call that was refused with an error code comes last, and only if its thread has had no work accepted since.
pub fn take_findings() -> Vec<Finding> {
    with(|driver| {
        driver.refusals.take_unhandled().for_each(|finding| driver.machine.findings.push(finding));
        driver.machine.findings.take()
    })
}

/// The volatile and relaxed loads that have returned an older value since [`configure`] or the last call, each with the
/// write that it missed as its second site. The memory model allows that, so they are no findings. But they may explain
/// a wrong result.
pub fn take_stale_reads() -> Vec<Finding> {
    with(|driver| driver.machine.stale_reads.take())
}

/// Those of the next [`take_findings`] that are calls refused with an error code. A caller that knows the program's
/// results to be right may take them as handled.
pub fn refusals() -> Vec<Finding> {
    with(|driver| driver.refusals.unhandled())
}

/// Clears the error that a fault left, and counts all work as finished. Contexts, modules and memory are kept.
pub fn recover() {
    with(Driver::recover);
}

/// Sets a function to be called after a call that is not modelled, on the caller's thread and with no lock held. It may
/// leave by `longjmp`, so that the caller does not go on with its results unset.
pub fn on_call_not_modelled(hook: Option<extern "C" fn()>) {
    driver::on_call_not_modelled(hook);
}

/// The library and the name of everything that has run on the CPU in a GPU library's place, since the last call.
pub fn take_stand_ins() -> Vec<(String, String)> {
    with(|driver| std::mem::take(&mut driver.stand_ins).into_iter().collect())
}

/// Allocates a named buffer of exactly its size, which `cuMemFree` frees. No other lies within 64 GiB of it.
///
/// It is not counted in [`Stats`], [`Settings::fail_allocation`] or [`live_allocations`].
pub fn allocate(buffer: Buffer) -> Result<u64, OutOfMemory> {
    let owner = Owner::named(&buffer.name, buffer.device);
    let generator = match buffer.contents {
        Contents::Unwritten => None,
        Contents::Lazy(generator) => Some(generator),
    };
    at_once(|driver| driver.machine.memory.allocate(owner, buffer.bytes, buffer.misalign, generator))
}

/// Keeps some bytes of a buffer, but makes a kernel's use of them a finding. A copy to the host is none.
pub fn mark_unwritten(address: u64, bytes: u64) {
    with(|driver| {
        if let Some(buffer) = driver.machine.memory.containing_mut(address) {
            let range = (address..address.saturating_add(bytes)).into();
            buffer.written.remove(&range);
            buffer.stored.remove(&range);
        }
    });
}

/// The offsets from `address` on that kernels, memsets and copies on the device have stored to in its buffer, since
/// the host last filled them.
pub fn written_ranges(address: u64) -> Vec<Range<u64>> {
    with(|driver| {
        let stored =
            driver.machine.memory.containing(address).into_iter().flat_map(|b| b.stored.within(address..u64::MAX));
        stored.map(|range| range.start - address..range.end - address).collect()
    })
}

/// The offsets from `address` on in its buffer that hold no value.
pub fn unwritten_ranges(address: u64) -> Vec<Range<u64>> {
    with(|driver| {
        let Some(buffer) = driver.machine.memory.containing(address) else { return Vec::new() };
        let mut unwritten = Ranges::from(address..buffer.extent().end);
        unwritten.remove(&buffer.written);
        unwritten.iter().map(|range| range.start - address..range.end - address).collect()
    })
}

/// Tells the `kernelproof exec` that this process runs under, if any, how many launches have been checked here. The
/// findings stay with the caller.
pub fn count_launches_for_exec() {
    session::count_without_driver(with(|driver| driver.launches.checked));
}

/// Who last stored to a byte, if that was one of the last few launches to store to its buffer, and had checks on.
pub fn last_store(address: u64) -> Option<Site> {
    with(|driver| driver.machine.memory.containing(address)?.last_store(address))
}

/// The device, managed and pinned memory that was allocated through the driver or by a kernel, and has not been freed. Physical
/// memory from `cuMemCreate` has its handle in the place of an address.
pub fn live_allocations() -> Vec<Allocation> {
    with(|driver| {
        // A graph keeps the buffers that it may use again, but the program has freed them.
        let live = driver.machine.memory.buffers().filter(|b| !driver.freeing.contains(&b.extent().start));
        let live = live.filter(|b| !driver.machine.is_abandoned(b.extent().start)).filter(|b| {
            use Origin::*;
            matches!(b.owner.origin, Driver | Pool | Heap | Array | Texture | Managed | Pinned)
        });
        let live = live.map(|b| Allocation { address: b.extent().start, bytes: b.bytes(), device: b.owner.device });
        let physical = driver.physical.iter();
        live.chain(physical.map(|(&handle, p)| Allocation { address: handle as u64, bytes: p.bytes, device: p.device }))
            .collect()
    })
}

/// The coverage of every kernel that was launched with checks on, since the last call.
pub fn take_coverage() -> Coverage {
    with(|driver| driver.machine.coverage.take())
}

/// The files and lines that only kernels in clusters have, of the kernels launched since the last [`configure`].
#[doc(hidden)]
pub fn cluster_lines() -> std::collections::BTreeMap<String, Vec<u32>> {
    with(|driver| driver.machine.launched.cluster_lines())
}

/// How many directions of branches have ever been taken with checks on. It grows when an input reaches something new.
pub fn edges_reached() -> u64 {
    with(|driver| driver.machine.coverage.edges_reached())
}

/// Each entry of a module, with the names of the instructions and features that keep it from running, if any.
pub fn unsupported(ptx: &str) -> Result<Vec<(String, Vec<String>)>, kernelproof_ptx::Error> {
    let mut module = Module::parse(ptx)?;
    module.addresses = module.globals().map(|(variable, _)| (variable.name.clone(), 0)).collect();
    let kernels = module.entries().filter_map(|name| module.kernel(name));
    Ok(kernels.map(|kernel| (kernel.name, kernel.unsupported)).collect())
}
