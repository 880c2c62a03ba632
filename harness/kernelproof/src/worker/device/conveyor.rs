//! Moves the small buffers of an example to or from a real GPU all at once, by one kernel and through pinned memory.
//!
//! A copy for each would cost microseconds on the way there, and a round trip on the way back.

use std::ops::Range;

use cudarc::driver::{DriverError, result, sys};

use super::support::Support;
use super::{Buffer, Machine};
use crate::base::check::Tool;
use crate::worker::protocol::{Environment, Stop};

const CAPACITY: usize = 8 << 20;
/// Past this, a buffer's own copy is as quick.
const LARGEST: usize = 1 << 20;
/// What a thread of `carry` moves, and how many threads a block has.
const CELL: usize = 16;
const THREADS: usize = 256;

/// Pinned memory that the first device can reach. It lasts as long as the process.
pub(super) struct Conveyor {
    memory: &'static mut [u8],
    /// Where the device sees it.
    address: u64,
    /// With fewer buffers, their own copies are quicker.
    fewest: usize,
    /// Bytes that a kernel may still be using.
    used: usize,
    /// For each block of the next launch: from where, to where, and how many bytes.
    parcels: Vec<[u64; 3]>,
}

impl Conveyor {
    /// On the current device, if it serves in this environment.
    pub fn new(environment: &Environment) -> Result<Option<Conveyor>, DriverError> {
        // A sanitizer watches this kernel too. Initcheck would object to it, and racecheck takes milliseconds over it.
        let fewest = match environment {
            Environment::Native => 1,
            Environment::Sanitizer(Tool::Memcheck | Tool::Synccheck) => 8,
            _ => return Ok(None),
        };
        let mut address = 0;
        // SAFETY: the allocation has that many bytes, which are zeroed before they are seen, and it is never freed.
        // The device uses only what has been booked, and the host looks at that only once the stream is idle.
        let memory = unsafe {
            let start = result::malloc_host(CAPACITY, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            sys::cuMemHostGetDevicePointer_v2(&mut address, start, 0).result()?;
            start.cast::<u8>().write_bytes(0, CAPACITY);
            std::slice::from_raw_parts_mut(start.cast(), CAPACITY)
        };
        Ok(Some(Conveyor { memory, address, fewest, used: 0, parcels: Vec::new() }))
    }

    /// Books a buffer's journey, and gives its place in `memory`. `None` if it has to go by itself.
    fn book(&mut self, buffer: &Buffer, is_outbound: bool) -> Option<Range<usize>> {
        const PARCEL: usize = CELL * THREADS;
        let (address, len) = buffer.with_guards();
        // Both ends are equally aligned, so that whole cells can be moved.
        let start = self.used.next_multiple_of(CELL) + address as usize % CELL;
        let table = (self.parcels.len() + len.div_ceil(PARCEL) + 1) * size_of::<[u64; 3]>();
        if buffer.device.context.ordinal() > 0 || len > LARGEST || start + len + table > CAPACITY {
            return None;
        }
        let here = self.address + start as u64;
        let (from, to) = if is_outbound { (here, address) } else { (address, here) };
        let parcel = |at: usize| [from + at as u64, to + at as u64, PARCEL.min(len - at) as u64];
        self.parcels.extend((0..len).step_by(PARCEL).map(parcel));
        self.used = start + len;
        Some(start..self.used)
    }

    /// Queues what has been booked.
    fn dispatch(&mut self, support: &Support) -> Result<(), Stop> {
        let (table, blocks) = (self.used.next_multiple_of(8), self.parcels.len() as u32);
        if blocks == 0 {
            return Ok(());
        }
        self.used = table;
        for word in self.parcels.drain(..).flatten() {
            self.memory[self.used..][..8].copy_from_slice(&word.to_le_bytes());
            self.used += 8;
        }
        support.carry(self.address + table as u64, (blocks, THREADS as u32))
    }
}

impl Machine {
    /// Gives each buffer, with its guards, these bytes. It is ordered on the stream of the buffer's device.
    pub(super) fn send(&self, images: &[(&Buffer, &[u8])]) -> Result<(), Stop> {
        let mut alone = images.to_vec();
        if let Some(conveyor) = self.conveyor.borrow_mut().as_mut().filter(|own| images.len() >= own.fewest) {
            let stream = &self.device(0)?.stream;
            if conveyor.used > 0 {
                stream.synchronize()?;
                conveyor.used = 0;
            }
            alone.retain(|(buffer, image)| {
                conveyor.book(buffer, true).map(|place| conveyor.memory[place].copy_from_slice(image)).is_none()
            });
            conveyor.dispatch(self.support()?)?;
        }
        alone.into_iter().try_for_each(|(buffer, image)| buffer.write(-(buffer.guards[0] as i64), image))
    }

    /// The bytes of each buffer, with its guards, once the work on its device's stream is done.
    pub(super) fn fetch(&self, buffers: &[&Buffer]) -> Result<Vec<Vec<u8>>, Stop> {
        let mut images = vec![None; buffers.len()];
        if let Some(conveyor) = self.conveyor.borrow_mut().as_mut().filter(|own| buffers.len() >= own.fewest) {
            let places = Vec::from_iter(buffers.iter().map(|buffer| conveyor.book(buffer, false)));
            let stream = &self.device(0)?.stream;
            conveyor.dispatch(self.support()?)?;
            stream.synchronize()?;
            conveyor.used = 0;
            images = places.into_iter().map(|place| Some(conveyor.memory[place?].to_vec())).collect();
        }
        let alone = |buffer: &Buffer| buffer.read(-(buffer.guards[0] as i64), buffer.with_guards().1);
        images.into_iter().zip(buffers).map(|(image, buffer)| image.map_or_else(|| alone(buffer), Ok)).collect()
    }
}
