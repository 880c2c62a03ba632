//! Device memory between guard pages. Nothing is mapped on either side, so an overrun faults however far it lands.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use cudarc::driver::{DriverError, sys};

/// The unit in which the driver maps memory.
const GRANULE: u64 = 2 << 20;
/// The guard pages on each side span more than a wrapped 32-bit index of 8-byte elements can reach.
const GUARD_SPAN: u64 = 64 << 30;
/// Each slot takes a granule and 128 GiB of addresses, so past this many, as in a long list, plain allocations serve.
const MAX_IN_USE: usize = 192;
/// A larger slot goes back to the driver, which may need the memory for the next example.
const MAX_KEPT_BYTES: u64 = 16 << 20;
/// The addresses of so many unmapped slots stay reserved.
const MAX_QUARANTINED: usize = 64;

pub struct Slot {
    start: u64,
    bytes: u64,
    is_mapped: bool,
}

#[derive(Default)]
pub struct Pool {
    free: Vec<Slot>,
    quarantined: VecDeque<Slot>,
    in_use: usize,
}

impl Pool {
    /// A slot of at least `bytes` on the current device; `None` if too many are in use.
    pub fn take(&mut self, device: sys::CUdevice, bytes: u64) -> Result<Option<Slot>, DriverError> {
        let bytes = bytes.max(1).next_multiple_of(GRANULE);
        let slot = match self.free.iter().rposition(|slot| slot.bytes == bytes) {
            _ if self.in_use >= MAX_IN_USE && bytes <= MAX_KEPT_BYTES => return Ok(None),
            Some(position) => self.free.swap_remove(position),
            None => Slot::map(device, bytes)?,
        };
        self.in_use += 1;
        Ok(Some(slot))
    }

    pub fn give_back(&mut self, slot: Slot) {
        self.in_use -= 1;
        if slot.bytes <= MAX_KEPT_BYTES && self.free.len() < MAX_IN_USE {
            self.free.push(slot);
        }
    }

    /// Unmaps a slot but keeps its addresses from being reused for a while, so that a use after free faults.
    pub fn quarantine(&mut self, mut slot: Slot) {
        self.in_use -= 1;
        slot.unmap();
        self.quarantined.push_front(slot);
        self.quarantined.truncate(MAX_QUARANTINED);
    }
}

impl Slot {
    pub fn range(&self) -> Range<u64> {
        self.start..self.start + self.bytes
    }

    fn map(device: sys::CUdevice, bytes: u64) -> Result<Slot, DriverError> {
        // SAFETY: the driver's structs are plain data, for which zeros are valid. Each call gets pointers to live
        // values, the handle that `cuMemCreate` gave, and addresses inside the range that was reserved.
        unsafe {
            let mut properties: sys::CUmemAllocationProp = mem::zeroed();
            properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.location =
                sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device };
            let access = sys::CUmemAccessDesc {
                location: properties.location,
                flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            };
            let (mut reserved, mut handle) = (0, 0);
            let span = (bytes + 2 * GUARD_SPAN) as usize;
            sys::cuMemAddressReserve(&mut reserved, span, GRANULE as usize, 0, 0).result()?;
            let slot = Slot { start: reserved + GUARD_SPAN, bytes, is_mapped: true };
            sys::cuMemCreate(&mut handle, bytes as usize, &properties, 0).result()?;
            let mapped = sys::cuMemMap(slot.start, bytes as usize, 0, handle, 0).result();
            // The mapping keeps the memory alive.
            sys::cuMemRelease(handle).result().and(mapped)?;
            sys::cuMemSetAccess(slot.start, bytes as usize, &access, 1).result()?;
            Ok(slot)
        }
    }

    fn unmap(&mut self) {
        if mem::take(&mut self.is_mapped) {
            // SAFETY: the range is this slot's own, and no work uses it once the context is idle. After a fault the
            // calls fail, and the process is about to end.
            unsafe {
                sys::cuCtxSynchronize();
                sys::cuMemUnmap(self.start, self.bytes as usize);
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.unmap();
        // SAFETY: the reservation is this slot's own, and nothing is mapped in it.
        unsafe { sys::cuMemAddressFree(self.start - GUARD_SPAN, (self.bytes + 2 * GUARD_SPAN) as usize) };
    }
}
