//! Plain allocations, and a pool of spare ones. Making and freeing one takes longer than a small example does.

use std::collections::HashMap;

use cudarc::driver::{DriverError, result};

/// When the spare allocations pass this size in all, they are freed.
const MAX_SPARE_BYTES: u64 = 64 << 20;

/// Memory from `cuMemAlloc`, which is freed when this is dropped.
pub struct Allocation {
    address: u64,
    bytes: u64,
}

impl Allocation {
    /// Allocates on the current device.
    pub fn new(bytes: u64) -> Result<Allocation, DriverError> {
        // SAFETY: the host reads the memory only as bytes, through the driver.
        Ok(Allocation { address: unsafe { result::malloc_sync(bytes as usize) }?, bytes })
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this value owns the memory. The call fails only after a fault, which is reported elsewhere.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

#[derive(Default)]
pub struct Spares {
    by_size: HashMap<u64, Vec<Allocation>>,
    bytes: u64,
}

impl Spares {
    /// An allocation of exactly so many bytes on the current device. With `fresh`, one that nothing has written.
    pub fn take(&mut self, bytes: u64, fresh: bool) -> Result<Allocation, DriverError> {
        let spare = self.by_size.get_mut(&bytes).filter(|_| !fresh).and_then(Vec::pop);
        spare.inspect(|_| self.bytes -= bytes).map_or_else(|| Allocation::new(bytes), Ok)
    }

    pub fn give_back(&mut self, allocation: Allocation) {
        self.bytes += allocation.bytes;
        self.by_size.entry(allocation.bytes).or_default().push(allocation);
        if self.bytes > MAX_SPARE_BYTES {
            self.free();
        }
    }

    pub fn free(&mut self) {
        *self = Spares::default();
    }
}
