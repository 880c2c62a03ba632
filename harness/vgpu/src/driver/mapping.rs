//! Virtual memory management: reservations of addresses, physical memory, and the mappings of one to the other.
//!
//! `cuda.h` marks `cuMemUnmap` and `cuMemSetAccess` as synchronous, so here the host waits in them.

use std::ops::Range;

use kernelproof_machine::{
    Bytes, FindingKind,
    memory::{Buffer, Mapping, Origin, Owner, Use},
};

use super::{
    entry::{In, Out, Unlocked, exports},
    handle::Handle,
    memory::make_room,
    objects::{Location, Physical, PhysicalProperties},
    pool::{Grant, PINNED, device_at},
    schedule::Effort,
    state::Driver,
    status::{Outcome, Status},
};
use crate::{session::caller, target::Target};

/// That of every GPU so far.
const GRANULARITY: u64 = 2 << 20;
const HOST_PAGE: u64 = 4096;

fn require(is_valid: bool) -> Outcome {
    if is_valid { Ok(()) } else { Err(Status::INVALID_VALUE) }
}

fn device_of(driver: &mut Driver, location: &Location) -> Outcome<usize> {
    driver.healthy()?;
    if location.is_on_host() {
        Err(driver.unsupported("mappings of or for the host"))
    } else {
        device_at(driver, location)
    }
}

/// Any address that is given is only a hint.
fn reserve(unlocked: Unlocked, out: Out<u64>, bytes: u64, alignment: u64, hint: u64, flags: u64) -> Outcome {
    caller::record();
    unlocked.with(|driver| {
        driver.healthy()?;
        require(bytes != 0 && (bytes | hint).is_multiple_of(HOST_PAGE) && alignment.count_ones() <= 1 && flags == 0)?;
        let mark = caller::mark(|| format!("the reservation of {} was made at", Bytes(bytes)));
        let name = format!("a reservation of {} of addresses{mark}", Bytes(bytes));
        let start = driver.machine.memory.reserve(
            Owner { name, origin: Origin::Reserved, device: 0, parent: 0 },
            bytes,
            alignment,
        );
        out.set(
            start
                .ok_or_else(|| driver.unsupported("reservations of more than 256 GiB, or aligned to more than 128"))?,
        )
    })
}

/// The reservation that holds a range, and the range.
fn reservation(driver: &Driver, address: u64, bytes: u64) -> Outcome<(&Buffer, Range<u64>)> {
    driver.healthy()?;
    let buffer = driver.machine.memory.around(address).filter(|buffer| buffer.owner.origin == Origin::Reserved);
    let buffer =
        buffer.filter(|buffer| bytes != 0 && bytes <= buffer.extent().end - address).ok_or(Status::INVALID_VALUE)?;
    Ok((buffer, address..address + bytes))
}

fn free_addresses(driver: &mut Driver, address: u64, bytes: u64) -> Outcome {
    let (buffer, range) = reservation(driver, address, bytes)?;
    require(buffer.extent() == range && buffer.mappings.is_empty())?;
    driver.release(address);
    Ok(())
}

fn create(unlocked: Unlocked, out: Out<Handle>, bytes: u64, properties: In<PhysicalProperties>, flags: u64) -> Outcome {
    make_room(unlocked, bytes)?;
    unlocked.with(|driver| {
        let properties = *properties.get()?;
        let device = device_of(driver, &properties.location)?;
        require(bytes != 0 && bytes.is_multiple_of(GRANULARITY) && properties.allocation_type == PINNED && flags == 0)?;
        let left = driver.machine.memory.free[device].checked_sub(bytes);
        let (is_doomed, handle) = (driver.count_allocation(bytes), driver.new_handle());
        let left = left.filter(|_| !is_doomed).ok_or(Status::OUT_OF_MEMORY)?;
        out.set(handle)?;
        driver.machine.memory.free[device] = left;
        driver
            .physical
            .insert(handle, Physical { device, bytes, properties, references: 1, is_mapped: false, contents: None });
        Ok(())
    })
}

fn physical(driver: &mut Driver, handle: Handle) -> Outcome<&mut Physical> {
    driver.healthy()?;
    driver.physical.get_mut(&handle).filter(|physical| physical.references > 0).ok_or(Status::INVALID_VALUE)
}

fn free_if_unused(driver: &mut Driver, handle: Handle) {
    if let Some(&Physical { device, bytes, references: 0, is_mapped: false, .. }) = driver.physical.get(&handle) {
        driver.machine.memory.free[device] += bytes;
        driver.physical.remove(&handle);
    }
}

fn release(driver: &mut Driver, handle: Handle) -> Outcome {
    physical(driver, handle)?.references -= 1;
    free_if_unused(driver, handle);
    Ok(())
}

fn mapping_at(driver: &Driver, address: u64) -> Outcome<&Mapping> {
    reservation(driver, address, 1)?.0.mapping_at(address).ok_or(Status::INVALID_VALUE)
}

fn retain(driver: &mut Driver, out: Out<Handle>, address: u64) -> Outcome {
    let handle = mapping_at(driver, address)?.handle;
    out.set(handle)?;
    driver.physical.entry(handle).and_modify(|physical| physical.references += 1);
    Ok(())
}

fn map(unlocked: Unlocked, address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) -> Outcome {
    // Work that was submitted earlier could have run before the mapping was there.
    unlocked.run_all(Effort::Try)?;
    unlocked.with(|driver| {
        let (buffer, range) = reservation(driver, address, bytes)?;
        require(
            (address | bytes).is_multiple_of(GRANULARITY) && buffer.mappings_in(range.clone()).is_empty() && flags == 0,
        )?;
        let physical = physical(driver, handle)?;
        require(offset == 0 && bytes <= physical.bytes)?;
        if physical.is_mapped || bytes < physical.bytes {
            return Err(driver.unsupported("two mappings of the same physical memory, or a mapping of part of it"));
        }
        physical.is_mapped = true;
        let (device, contents) = (physical.device, physical.contents.take());
        driver.machine.memory.resolved(address).map(Mapping { range, handle, device, grants: Vec::new() }, contents);
        Ok(())
    })
}

/// The mappings of which a range consists, once the host has waited for the devices that can use them.
fn whole_mappings(unlocked: Unlocked, address: u64, bytes: u64) -> Outcome<Vec<Mapping>> {
    let mappings = unlocked.with(|driver| {
        let (buffer, range) = reservation(driver, address, bytes)?;
        let mappings = buffer.mappings_in(range.clone());
        require(
            buffer.holds(address, bytes) && mappings.iter().map(|m| m.range.end - m.range.start).sum::<u64>() == bytes,
        )?;
        Ok(mappings.to_vec())
    })?;
    for (device, _) in mappings.iter().flat_map(|mapping| &mapping.grants) {
        unlocked.wait(|driver| Ok(driver.work_of_device(*device)))?;
    }
    unlocked.run_all(Effort::Try).map(|()| mappings)
}

fn unmap(unlocked: Unlocked, address: u64, bytes: u64) -> Outcome {
    let mappings = whole_mappings(unlocked, address, bytes)?;
    unlocked.with(|driver| {
        for Mapping { range, handle, .. } in mappings {
            let physical = driver.physical.get_mut(&handle).ok_or(Status::INVALID_VALUE)?;
            let buffer = driver.machine.memory.containing_mut(address).ok_or(Status::INVALID_VALUE)?;
            (physical.is_mapped, physical.contents) = (false, buffer.unmap(range, physical.references > 0));
            free_if_unused(driver, handle);
        }
        Ok(())
    })
}

fn set_access(unlocked: Unlocked, address: u64, bytes: u64, grants: In<Grant>, count: usize) -> Outcome {
    whole_mappings(unlocked, address, bytes)?;
    unlocked.with(|driver| {
        for grant in grants.slice(count)? {
            let device = device_of(driver, &grant.location)?;
            require(matches!(grant.flags, 0 | 1 | 3))?;
            let buffer = driver.machine.memory.containing_mut(address).ok_or(Status::INVALID_VALUE)?;
            for mapping in
                buffer.mappings.iter_mut().filter(|mapping| (address..address + bytes).contains(&mapping.range.start))
            {
                mapping.grants.retain(|&(granted, _)| granted != device);
                mapping.grants.extend((grant.flags != 0).then_some((device, grant.flags == 3)));
            }
        }
        Ok(())
    })
}

/// The `CUmemAccess_flags` that a device has for a mapping.
pub(super) fn access_flags(mapping: &Mapping, device: usize) -> u64 {
    u64::from(mapping.allows(Some(device), Use::Read)) | u64::from(mapping.allows(Some(device), Use::Write)) << 1
}

fn get_access(driver: &mut Driver, out: Out<u64>, location: In<Location>, address: u64) -> Outcome {
    let device = device_of(driver, location.get()?)?;
    out.set(access_flags(mapping_at(driver, address)?, device))
}

impl Driver {
    /// Refuses an access by a copy or a library to a mapping that does not allow it.
    pub(super) fn require_granted(&mut self, range: Range<u64>, device: Option<usize>, how: Use) -> Outcome {
        let denial = self.machine.memory.containing(range.start).and_then(|buffer| buffer.denial(range, device, how));
        denial.map_or(Ok(()), |message| Err(self.refuse(Status::INVALID_VALUE, FindingKind::OutOfBounds, message)))
    }
}

pub(super) fn exports() -> Vec<Target> {
    exports! {
        cuMemAddressReserve => reserve,
        cuMemAddressFree => free_addresses,
        cuMemCreate => create,
        cuMemRelease => release,
        cuMemRetainAllocationHandle => retain,
        cuMemMap => map,
        cuMemUnmap => unmap,
        cuMemSetAccess => set_access,
        cuMemGetAccess => get_access,
        cuMemGetAllocationGranularity => |d: &mut Driver, out: Out<u64>, properties: In<PhysicalProperties>| {
            device_of(d, &properties.get()?.location).and_then(|_| out.set(GRANULARITY))
        },
        cuMemGetAllocationPropertiesFromHandle => |d: &mut Driver, out: Out<PhysicalProperties>, handle| {
            out.set(physical(d, handle)?.properties)
        },
    }
}
