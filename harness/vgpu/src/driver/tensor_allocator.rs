//! The functions of a pluggable allocator for PyTorch, which give each tensor a stream-ordered allocation of its own.
//!
//! They keep the promises of PyTorch's caching allocator: nothing waits, a free comes after the work so far on the
//! tensor's own stream and on those given to `record_stream`, and an earlier fault makes no call fail.

use std::ffi::c_int;

use super::{
    entry::{self, Mode, Unlocked},
    handle::Handle,
    memory::{free_async, make_room},
    objects::Stream,
    pool::allocate_on,
    state::Driver,
    status::{Outcome, Status},
    stream::{LEGACY, NON_BLOCKING},
};
use crate::target::Target;

/// Runs an entry point as if no kernel had faulted. PyTorch has no use for its result code.
fn despite_fault(name: &str, mut action: impl FnMut(&mut Driver) -> Outcome) {
    entry::call(Mode::of(name), &mut || {
        Unlocked.submit(|driver| {
            let fault = driver.sticky.take();
            let outcome = driver.start().and_then(|()| action(driver));
            driver.sticky = fault;
            outcome
        })
    });
}

/// Stream 0 is the default stream of the tensor's device, whichever device is current.
fn stream_of(driver: &mut Driver, ordinal: c_int, stream: Handle) -> Outcome<Handle> {
    if stream <= LEGACY { driver.primary_context(ordinal) } else { Ok(stream) }
}

/// Gives null if there is no room.
extern "C" fn allocate(bytes: u64, ordinal: c_int, stream: Handle) -> u64 {
    let mut address = 0;
    if make_room(Unlocked, bytes).is_ok() {
        despite_fault("kernelproofAllocate", |driver| {
            let stream = stream_of(driver, ordinal, stream)?;
            address = allocate_on(driver, bytes, Some(driver.device(ordinal)?.primary), stream)?;
            Ok(())
        });
    }
    address
}

extern "C" fn record_stream(address: u64, stream: Handle) {
    despite_fault("kernelproofRecordStream", |driver| {
        let device = driver.machine.memory.starting_at(address).ok_or(Status::INVALID_VALUE)?.owner.device;
        let stream = stream_of(driver, device as c_int, stream)?;
        driver.recorded_streams.entry(address).or_default().insert(stream);
        Ok(())
    });
}

extern "C" fn free(address: u64, _bytes: u64, ordinal: c_int, stream: Handle) {
    despite_fault("kernelproofFree", |driver| {
        let own = stream_of(driver, ordinal, stream)?;
        let Some(recorded) = driver.recorded_streams.remove(&address) else { return free_async(driver, address, own) };
        // The free gets a stream to itself, since on the tensor's own it would order later work after the others.
        let (context, joint) = (driver.stream(own)?.1.context, driver.new_handle());
        let mut work = driver.stream_order(own)?;
        recorded.into_iter().filter_map(|other| driver.stream_order(other).ok()).for_each(|order| work.join(&order));
        driver
            .streams
            .insert(joint, Stream { flags: NON_BLOCKING, work, ..Stream::new(context, "its recorded streams") });
        let freed = free_async(driver, address, joint);
        driver.streams.remove(&joint);
        freed
    });
}

pub(super) fn exports() -> Vec<Target> {
    vec![
        Target::bare("kernelproofAllocate", allocate as _),
        Target::bare("kernelproofRecordStream", record_stream as _),
        Target::bare("kernelproofFree", free as _),
    ]
}
