//! Allocation, and questions about pointers.

use kernelproof_machine::{
    Bytes, FindingKind,
    memory::{Buffer, Footprint, Origin, Owner, Use},
};

use super::{
    background,
    entry::{In, Out, Unlocked, exports},
    handle::Handle,
    schedule::Effort,
    state::Driver,
    status::{Outcome, Status},
};
use crate::{
    clock::{Clock, Work},
    forward::Target,
    session::caller,
    stream_check::Act,
};

impl Driver {
    /// Shows the stream checker an allocation or a free, which conflicts with any use of the buffer.
    pub(super) fn record_whole(&mut self, work: &Work, act: Act, start: u64) {
        self.record_use(work, act, vec![(start, Footprint::of(Use::Write, (start..u64::MAX).into()))]);
    }

    /// Marks a buffer as freed by the program. Its pool may reuse the room at once, for work that comes later.
    pub(super) fn start_freeing(&mut self, start: u64) {
        if self.freeing.insert(start)
            && let Some(buffer) = self.machine.memory.starting_at(start).filter(|b| b.owner.origin == Origin::Pool)
            && let Some(pool) = self.pools.get_mut(&buffer.owner.parent)
        {
            pool.used_bytes -= buffer.bytes();
        }
    }

    /// The work of all of a device's contexts.
    pub(super) fn work_of_device(&self, device: usize) -> Clock {
        let mut work = Clock::default();
        self.contexts.values().filter(|context| context.device == device).for_each(|context| work.join(&context.work));
        work
    }

    /// Takes a buffer away.
    pub(super) fn release(&mut self, start: u64) {
        self.freeing.remove(&start);
        self.checker.forget(start);
        self.machine.memory.free(start);
    }
}

/// If a device lacks the room for an allocation, runs the queued work, which may free some.
pub(super) fn make_room(unlocked: Unlocked, bytes: u64) -> Outcome {
    let is_short = |driver: &mut Driver| driver.machine.memory.free.iter().any(|&free| free < bytes);
    if unlocked.with(|driver| Ok(!driver.freeing.is_empty() && is_short(driver)))? {
        unlocked.run_all(Effort::Try)?;
    }
    Ok(())
}

/// `parent` is the context or pool that the buffer belongs to.
pub(super) fn allocate(
    driver: &mut Driver,
    out: Out<u64>,
    bytes: u64,
    origin: Origin,
    device: usize,
    parent: Handle,
) -> Outcome<u64> {
    if bytes == 0 {
        return Err(Status::INVALID_VALUE);
    }
    let kind = match origin {
        Origin::Pinned => "pinned host memory",
        Origin::Managed => "managed memory",
        _ => "device memory",
    };
    let place = if origin == Origin::Pinned { String::new() } else { format!(" on device {device}") };
    let mark = caller::mark(|| format!("the allocation of {}{place} was made at", Bytes(bytes)));
    let name = format!("an allocation of {} of {kind}{mark}", Bytes(bytes));
    let owner = Owner { name, origin, device, parent };
    let doomed =
        origin != Origin::Pinned && driver.machine.settings.fail_allocation == Some(driver.machine.stats.allocations);
    driver.machine.stats.largest_allocation = driver.machine.stats.largest_allocation.max(bytes);
    driver.machine.stats.allocations += u64::from(origin != Origin::Pinned);
    let pool = driver.pools.get(&parent).filter(|pool| origin == Origin::Pool && pool.max_bytes != 0);
    let pool_is_full = pool.is_some_and(|pool| pool.used_bytes.saturating_add(bytes) > pool.max_bytes);
    let address = match origin {
        _ if doomed || pool_is_full || bytes > driver.config.memory => None,
        Origin::Driver | Origin::Pool => driver.machine.memory.allocate(owner, bytes, 0, None).ok(),
        _ => driver.machine.memory.allocate_on_host(owner, bytes as usize).ok(),
    };
    driver.machine.memory.allocation_failed |= address.is_none();
    out.set(address.unwrap_or(0))?;
    address.ok_or(Status::OUT_OF_MEMORY)
}

pub(super) fn allocate_here(unlocked: Unlocked, out: Out<u64>, bytes: u64, origin: Origin) -> Outcome {
    if origin == Origin::Driver {
        make_room(unlocked, bytes)?;
    } else {
        background::start();
    }
    caller::record();
    unlocked.with(|driver| {
        let (context, device) = driver.context().map(|context| (context.handle, context.device))?;
        allocate(driver, out, bytes, origin, device, context).map(drop)
    })
}

pub(super) fn allocate_pitched(unlocked: Unlocked, out: Out<u64>, pitch: Out<u64>, width: u64, height: u64) -> Outcome {
    let row = width.checked_next_multiple_of(512).ok_or(Status::INVALID_VALUE)?;
    pitch.set(row)?;
    allocate_here(unlocked, out, row.saturating_mul(height), Origin::Driver)
}

/// Checks that an address is the start of an allocation of one of some origins, and says which.
fn freeable(driver: &mut Driver, address: u64, origins: &[Origin]) -> Outcome<Origin> {
    let message = match driver.machine.memory.starting_at(address).map(|buffer| &buffer.owner) {
        Some(owner) if driver.freeing.contains(&address) => format!("a free of {} after it was freed", owner.name),
        Some(owner) if origins.contains(&owner.origin) => return Ok(owner.origin),
        _ => format!("a free {}, which this call cannot free", driver.machine.memory.describe(address, 1)),
    };
    Err(driver.refuse(Status::INVALID_VALUE, FindingKind::OutOfBounds, message))
}

const ON_DEVICE: &[Origin] = &[Origin::Driver, Origin::Pool, Origin::Harness, Origin::Managed];

/// A plain free first waits for the whole device, unless the memory is from a pool: then the program must have waited.
fn free(unlocked: Unlocked, address: u64, origins: &[Origin]) -> Outcome {
    if address == 0 {
        return unlocked.with(|driver| driver.healthy());
    }
    unlocked.wait(|driver| {
        let owner = driver.machine.memory.starting_at(address).map(|buffer| &buffer.owner);
        let device = owner.filter(|owner| owner.origin != Origin::Pool).map(|owner| owner.device);
        Ok(device.map(|device| driver.work_of_device(device)).unwrap_or_default())
    })?;
    // The work of other devices may use the buffer too.
    unlocked.run_all(Effort::Wait)?;
    unlocked.with(|driver| {
        driver.healthy()?;
        if freeable(driver, address, origins)? == Origin::Pool {
            let (after, description) = (driver.queue.awaited().clone(), "a free that is on no stream".into());
            driver.record_whole(&Work { id: u64::MAX, stream: 0, after, description }, Act::Free, address);
        }
        driver.start_freeing(address);
        driver.release(address);
        Ok(())
    })
}

fn free_async(driver: &mut Driver, address: u64, stream: Handle) -> Outcome {
    driver.stream(stream)?;
    if address != 0 {
        freeable(driver, address, ON_DEVICE)?;
        driver.enqueue(stream, "a free", move |driver, work| {
            driver.record_whole(work, Act::Free, address);
            driver.release(address);
        })?;
        driver.start_freeing(address);
    }
    Ok(())
}

fn buffer_at(driver: &Driver, address: u64) -> Outcome<&Buffer> {
    driver.healthy()?;
    driver.machine.memory.containing(address).ok_or(Status::INVALID_VALUE)
}

/// Where managed memory resides is not modelled, so advice and prefetches change nothing.
fn hint(driver: &mut Driver, address: u64) -> Outcome {
    buffer_at(driver, address).map(drop)
}

/// By `CUpointer_attribute`. For a pointer that is in no buffer each is zero.
fn pointer_attribute(driver: &mut Driver, out: Out<u8>, attribute: u32, address: u64) -> Outcome {
    let buffer = driver.machine.memory.containing(address);
    let value = |of: &dyn Fn(&Buffer) -> u64| buffer.map_or(0, of);
    let context = |buffer: &Buffer| match driver.modules.get(&buffer.owner.parent) {
        Some(module) => module.context,
        None if !driver.contexts.contains_key(&buffer.owner.parent) => driver.devices[buffer.owner.device].primary,
        None => buffer.owner.parent,
    };
    let (value, bytes) = match attribute {
        1 => (value(&|buffer| context(buffer) as u64), 8),
        2 => (value(&|buffer| if buffer.owner.origin == Origin::Pinned { 1 } else { 2 }), 4), // host or device
        3 => (value(&|_| address), 8),
        4 => (value(&|buffer| if buffer.store.is_on_host() { address } else { 0 }), 8),
        7 | 11 => (value(&|buffer| buffer.extent().start), 8), // an identifier, and the start
        8 => (value(&|buffer| buffer.owner.origin.is_managed().into()), 4),
        9 => (value(&|buffer| buffer.owner.device as u64), 4),
        12 => (value(&Buffer::bytes), 8),
        _ => return Err(driver.unsupported(&format!("pointer attribute {attribute}"))),
    };
    out.set_all(value.to_le_bytes().into_iter().take(bytes))
}

fn pointer_attributes(driver: &mut Driver, count: u32, which: In<u32>, outs: In<Out<u8>>, address: u64) -> Outcome {
    driver.healthy()?;
    let mut pairs = which.slice(count as usize)?.iter().zip(outs.slice(count as usize)?);
    pairs.try_for_each(|(&attribute, &out)| pointer_attribute(driver, out, attribute, address))
}

pub(super) fn exports() -> Vec<Target> {
    exports! {
        cuMemAlloc_v2 => |u: Unlocked, out, bytes| allocate_here(u, out, bytes, Origin::Driver),
        cuMemAllocManaged => |u: Unlocked, out, bytes| allocate_here(u, out, bytes, Origin::Managed),
        cuMemHostAlloc | cuMemAllocHost_v2 => |u: Unlocked, out, bytes| allocate_here(u, out, bytes, Origin::Pinned),
        cuMemAllocPitch_v2 => allocate_pitched,
        cuMemFree_v2 | cudaFree => |u: Unlocked, address| free(u, address, ON_DEVICE),
        cuMemFreeHost | cudaFreeHost => |u: Unlocked, address| free(u, address, &[Origin::Pinned]),
        cuMemFreeAsync | cudaFreeAsync => |u: Unlocked, address, stream| u.submit(|d| free_async(d, address, stream)),
        cuMemGetInfo_v2 | cudaMemGetInfo => |d: &mut Driver, free: Out<u64>, total: Out<u64>| {
            let device = d.context()?.device;
            free.offer(d.machine.memory.free[device]).and(total.offer(d.config.memory))
        },
        cuMemGetAddressRange_v2 => |d: &mut Driver, start: Out<u64>, bytes: Out<u64>, address| {
            let buffer = d.machine.memory.containing(address).ok_or(Status::NOT_FOUND)?;
            start.offer(buffer.extent().start).and(bytes.offer(buffer.bytes()))
        },
        cuMemHostGetDevicePointer_v2 | cudaHostGetDevicePointer => |d: &mut Driver, out: Out<u64>, address| {
            if buffer_at(d, address)?.store.is_on_host() { out.set(address) } else { Err(Status::INVALID_VALUE) }
        },
        cuPointerGetAttribute => |d: &mut Driver, out, attribute, address| {
            buffer_at(d, address).map(drop).and_then(|()| pointer_attribute(d, out, attribute, address))
        },
        cuPointerGetAttributes => pointer_attributes,
        cuMemAdvise | cuMemAdvise_v2 | cudaMemAdvise | cudaMemAdvise_v2 => hint,
        cuMemPrefetchAsync | cuMemPrefetchAsync_v2 | cudaMemPrefetchAsync | cudaMemPrefetchAsync_v2 => hint,
    }
}
