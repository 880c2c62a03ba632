//! Questions about pointers, and the advice for managed memory. Where that memory resides is not modelled, so advice and
//! prefetches are only remembered.

use std::{ffi::c_int, ops::Range};

use kernelproof_machine::memory::{Buffer, Origin};

use super::{
    entry::{In, Out, exports},
    handle::Handle,
    mapping::access_flags,
    objects::{Advice, Location, Remarks},
    state::Driver,
    status::{Outcome, Status},
};
use crate::target::Target;

fn buffer_at(driver: &Driver, address: u64) -> Outcome<&Buffer> {
    driver.healthy()?;
    driver.machine.memory.containing(address).ok_or(Status::INVALID_VALUE)
}

fn remarks(driver: &mut Driver, address: u64) -> Outcome<&mut Remarks> {
    let start = buffer_at(driver, address)?.extent().start;
    Ok(driver.remarks.entry(start).or_default())
}

/// By `CUpointer_attribute`: a value and its size. For a pointer that is in no buffer each is zero.
fn attribute_of(driver: &Driver, attribute: u32, address: u64) -> Option<(u64, usize)> {
    let value = |of: &dyn Fn(&Buffer) -> u64| driver.machine.memory.containing(address).map_or(0, of);
    let context = |buffer: &Buffer| match driver.modules.get(&buffer.owner.parent) {
        Some(module) => module.context,
        None if !driver.contexts.contains_key(&buffer.owner.parent) => {
            driver.devices[buffer.device_at(address)].primary
        }
        None => buffer.owner.parent,
    };
    let is_synchronous = |buffer: &Buffer| driver.remarks.get(&buffer.extent().start).is_some_and(|r| r.is_synchronous);
    let mapped = |buffer: &Buffer| buffer.mapping_at(address).map_or(buffer.extent(), |mapping| mapping.range.clone());
    let current = super::context::current().and_then(|handle| driver.contexts.get(&handle));
    let access = |buffer: &Buffer| match (buffer.mapping_at(address), current) {
        (Some(mapping), Some(context)) => access_flags(mapping, context.device),
        (None, Some(context))
            if buffer.store.is_on_host() || driver.access_rule(context.handle)(&buffer.owner).is_ok() =>
        {
            3
        }
        _ => 0,
    };
    Some(match attribute {
        1 => (value(&|buffer| context(buffer) as u64), 8),
        2 => (value(&|buffer| if buffer.owner.origin.is_pinned() { 1 } else { 2 }), 4), // host or device
        3 => (value(&|_| address), 8),
        4 => (value(&|buffer| if buffer.store.is_on_host() { address } else { 0 }), 8),
        6 => (value(&|buffer| is_synchronous(buffer).into()), 4),
        7 | 11 | 20 => (value(&|buffer| buffer.extent().start), 8), // the start, and identifiers
        8 => (value(&|buffer| buffer.owner.origin.is_managed().into()), 4),
        9 => (value(&|buffer| buffer.device_at(address) as u64), 4),
        10 | 15 | 21 => (0, 4), // IPC, RDMA and decompression
        12 => (value(&Buffer::bytes), 8),
        13 => (value(&|_| 1), 4), // it is mapped
        14 => (0, 8),             // the kinds of handle as which it can be shared
        16 => (value(&access), 4),
        17 => (value(&|buffer| if buffer.owner.origin == Origin::Pool { buffer.owner.parent as u64 } else { 0 }), 8),
        18 => (value(&|buffer| mapped(buffer).end - mapped(buffer).start), 8),
        19 => (value(&|buffer| mapped(buffer).start), 8),
        _ => return None,
    })
}

fn attribute(driver: &mut Driver, out: Out<u8>, attribute: u32, address: u64) -> Outcome {
    let known = attribute_of(driver, attribute, address);
    let (value, bytes) = known.ok_or_else(|| driver.unsupported(&format!("pointer attribute {attribute}")))?;
    out.set_all(value.to_le_bytes().into_iter().take(bytes))
}

fn attributes(driver: &mut Driver, count: u32, which: In<u32>, outs: In<Out<u8>>, address: u64) -> Outcome {
    driver.healthy()?;
    let mut pairs = which.slice(count as usize)?.iter().zip(outs.slice(count as usize)?);
    pairs.try_for_each(|(&which, &out)| attribute(driver, out, which, address))
}

/// Only one attribute can be set, and it is a boolean.
fn set_attribute(driver: &mut Driver, value: In<u8>, attribute: u32, address: u64) -> Outcome {
    const SYNC_MEMOPS: u32 = 6;
    let remarks = remarks(driver, address).ok().filter(|_| attribute == SYNC_MEMOPS).ok_or(Status::INVALID_VALUE)?;
    remarks.is_synchronous = *value.get()? != 0;
    Ok(())
}

fn address_range(driver: &mut Driver, start: Out<u64>, bytes: Out<u64>, address: u64) -> Outcome {
    let buffer = driver.machine.memory.containing(address).ok_or(Status::NOT_FOUND)?;
    let range = buffer.mapping_at(address).map_or(buffer.extent(), |mapping| mapping.range.clone());
    start.offer(range.start).and(bytes.offer(range.end - range.start))
}

/// With unified addresses, all pinned memory is mapped for the devices.
fn host_flags(driver: &mut Driver, out: Out<u32>, address: u64) -> Outcome {
    const MAPPED: u32 = 2;
    let is_pinned = buffer_at(driver, address)?.owner.origin.is_pinned();
    if is_pinned { out.set(remarks(driver, address)?.host_flags | MAPPED) } else { Err(Status::INVALID_VALUE) }
}

// The values of `CUmem_range_attribute` that name a device, and the two numbers that stand for none.
const READ_MOSTLY: u32 = 1;
const ACCESSED_BY: u32 = 3;
const LAST_PREFETCH: u32 = 4;
const CPU: c_int = -1;
const NO_DEVICE: c_int = -2;

/// The advice for the managed buffer that holds some bytes, and the whole pages around those.
fn advice(driver: &mut Driver, address: u64, bytes: u64) -> Outcome<(&mut Advice, Range<u64>)> {
    const PAGE: u64 = 4096;
    let buffer = buffer_at(driver, address)?;
    if !buffer.owner.origin.is_managed() || bytes == 0 || !buffer.holds(address, bytes) {
        return Err(Status::INVALID_VALUE);
    }
    Ok((&mut remarks(driver, address)?.advice, address / PAGE * PAGE..(address + bytes).next_multiple_of(PAGE)))
}

/// Makes an attribute hold for a device or stop holding. Only `ACCESSED_BY` can hold for several.
fn note(driver: &mut Driver, address: u64, bytes: u64, attribute: u32, device: c_int, holds: bool) -> Outcome {
    if device != CPU && (holds || attribute == ACCESSED_BY) {
        driver.device(device)?;
    }
    let (advice, pages) = advice(driver, address, bytes)?;
    let is_replaced = |&(kind, earlier): &(u32, c_int)| kind == attribute && (kind != ACCESSED_BY || earlier == device);
    advice.iter_mut().filter(|(key, _)| is_replaced(key)).for_each(|(_, ranges)| ranges.remove(&pages.clone().into()));
    if holds {
        advice.entry((attribute, device)).or_default().add(&pages.into());
    }
    Ok(())
}

/// The values of `CUmem_advise` come in pairs, which set and unset the first three attributes.
fn advise(driver: &mut Driver, address: u64, bytes: u64, advice: u32, device: c_int) -> Outcome {
    match advice.div_ceil(2) {
        READ_MOSTLY => note(driver, address, bytes, READ_MOSTLY, CPU, advice % 2 == 1),
        attribute @ 2..=ACCESSED_BY => note(driver, address, bytes, attribute, device, advice % 2 == 1),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn prefetch(driver: &mut Driver, address: u64, bytes: u64, device: c_int, stream: Handle) -> Outcome {
    driver.stream(stream)?;
    note(driver, address, bytes, LAST_PREFETCH, device, true)
}

fn ordinal(location: Location) -> c_int {
    if location.is_on_host() { CPU } else { location.id }
}

fn range_attribute(
    driver: &mut Driver,
    out: Out<c_int>,
    room: usize,
    attribute: u32,
    address: u64,
    bytes: u64,
) -> Outcome {
    let (advice, pages) = advice(driver, address, bytes)?;
    // The attributes from 5 on are the kind and the number of the location in attributes 2 and 4.
    let asked = if attribute > LAST_PREFETCH { (attribute - 3) & !1 } else { attribute };
    let holding = advice.iter().filter(|((kind, _), ranges)| *kind == asked && ranges.covers(pages.clone()));
    let mut devices = holding.map(|(&(_, device), _)| device).chain(std::iter::repeat(NO_DEVICE));
    match (attribute, room) {
        (ACCESSED_BY, 4..) if room.is_multiple_of(4) => out.set_all(devices.take(room / 4)),
        (READ_MOSTLY, 4) => out.set((devices.next() == Some(CPU)).into()),
        (2 | 4 | 6 | 8, 4) => out.set_all(devices.take(1)),
        (5 | 7, 4) => out.set_all(devices.take(1).map(|device| match device {
            NO_DEVICE => 0,
            CPU => 2,
            _ => 1,
        })),
        _ => Err(Status::INVALID_VALUE),
    }
}

fn range_attributes(
    driver: &mut Driver,
    outs: In<Out<c_int>>,
    rooms: In<usize>,
    which: In<u32>,
    count: usize,
    address: u64,
    bytes: u64,
) -> Outcome {
    let mut all = outs.slice(count)?.iter().zip(rooms.slice(count)?).zip(which.slice(count)?);
    all.try_for_each(|((&out, &room), &attribute)| range_attribute(driver, out, room, attribute, address, bytes))
}

pub(super) fn exports() -> Vec<Target> {
    exports! {
        cuMemGetAddressRange_v2 => address_range,
        cuMemHostGetDevicePointer_v2 | cudaHostGetDevicePointer => |d: &mut Driver, out: Out<u64>, address| {
            if buffer_at(d, address)?.store.is_on_host() { out.set(address) } else { Err(Status::INVALID_VALUE) }
        },
        cuMemHostGetFlags | cudaHostGetFlags => host_flags,
        cuPointerGetAttribute => |d: &mut Driver, out, which, address| {
            buffer_at(d, address).map(drop).and_then(|()| attribute(d, out, which, address))
        },
        cuPointerGetAttributes => attributes,
        cuPointerSetAttribute => set_attribute,
        cuMemAdvise | cudaMemAdvise => advise,
        cuMemAdvise_v2 | cudaMemAdvise_v2 | cudaMemAdvise__13 => |d: &mut Driver, address, bytes, advice, location| {
            advise(d, address, bytes, advice, ordinal(location))
        },
        cuMemPrefetchAsync | cudaMemPrefetchAsync => prefetch,
        cuMemPrefetchAsync_v2 | cudaMemPrefetchAsync_v2 | cudaMemPrefetchAsync__13 =>
            |d: &mut Driver, address, bytes, location, _flags: u32, on| prefetch(d, address, bytes, ordinal(location), on),
        cuMemRangeGetAttribute | cudaMemRangeGetAttribute => range_attribute,
        cuMemRangeGetAttributes | cudaMemRangeGetAttributes => range_attributes,
    }
}
