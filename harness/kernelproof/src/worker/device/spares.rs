//! Plain allocations that wait to be used again. Making and freeing one takes longer than a small example does.

use std::collections::HashMap;

use cudarc::driver::{DriverError, result};

/// So many bytes wait at most.
const MOST: u64 = 64 << 20;

#[derive(Default)]
pub struct Spares {
    /// Addresses, by size.
    waiting: HashMap<u64, Vec<u64>>,
    bytes: u64,
}

impl Spares {
    /// An allocation of exactly so many bytes on the current device. With `fresh`, one that nothing has written.
    pub fn take(&mut self, bytes: u64, fresh: bool) -> Result<u64, DriverError> {
        let spare = self.waiting.get_mut(&bytes).filter(|_| !fresh).and_then(Vec::pop);
        self.bytes -= spare.map_or(0, |_| bytes);
        // SAFETY: the host never reads the memory but through the driver.
        spare.map_or_else(|| unsafe { result::malloc_sync(bytes as usize) }, Ok)
    }

    pub fn give_back(&mut self, address: u64, bytes: u64) {
        self.waiting.entry(bytes).or_default().push(address);
        self.bytes += bytes;
        if self.bytes > MOST {
            self.free();
        }
    }

    /// With their device current.
    pub fn free(&mut self) {
        for address in self.waiting.drain().flat_map(|(_, addresses)| addresses) {
            // SAFETY: no buffer has it. After a fault the call fails, and the process is about to end.
            let _ = unsafe { result::free_sync(address) };
        }
        self.bytes = 0;
    }
}
