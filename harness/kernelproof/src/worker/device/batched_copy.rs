//! Moves the small buffers of an example to or from a real GPU all at once, by one kernel and through pinned memory.
//!
//! A copy for each would cost microseconds on the way there, and a round trip on the way back.

use std::ops::Range;

use cudarc::driver::{DriverError, result, sys};

use super::{Buffer, Machine};
use crate::base::check::Tool;
use crate::worker::protocol::{Environment, Stop};

const CAPACITY: usize = 8 << 20;
/// A larger buffer is copied as quickly by itself.
const MAX_BUFFER_BYTES: usize = 1 << 20;
/// Each thread of the kernel moves one 16-byte vector, and each block one piece of a buffer.
const VECTOR: usize = 16;
const THREADS: usize = 256;
const PIECE: usize = VECTOR * THREADS;

/// Pinned memory that the first device can reach. It is never freed.
pub(super) struct BatchedCopy {
    /// This is a raw pointer because kernels write the memory, which no Rust reference may cover meanwhile.
    on_host: *mut u8,
    on_device: u64,
    /// Fewer buffers than this are copied more quickly one by one.
    min_buffers: usize,
    /// How many bytes from the start a kernel may still be using.
    used: usize,
    /// The source, destination and length for each block of the next launch.
    pieces: Vec<[u64; 3]>,
}

impl BatchedCopy {
    /// Allocates on the current device. Gives `None` in an environment where buffers must be copied one by one.
    pub fn new(environment: &Environment) -> Result<Option<BatchedCopy>, DriverError> {
        // A sanitizer watches this kernel too. Initcheck would object to it, and racecheck takes milliseconds over it.
        let min_buffers = match environment {
            Environment::Native => 1,
            Environment::Sanitizer(Tool::Memcheck | Tool::Synccheck) => 8,
            _ => return Ok(None),
        };
        let mut on_device = 0;
        // SAFETY: the allocation has `CAPACITY` bytes, and they are zeroed before anything reads them.
        unsafe {
            let on_host = result::malloc_host(CAPACITY, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<u8>();
            sys::cuMemHostGetDevicePointer_v2(&mut on_device, on_host.cast(), 0).result()?;
            on_host.write_bytes(0, CAPACITY);
            Ok(Some(BatchedCopy { on_host, on_device, min_buffers, used: 0, pieces: Vec::new() }))
        }
    }

    /// Adds a buffer to the next launch, and gives its range in the pinned memory, or `None` if it must go by itself.
    fn add(&mut self, buffer: &Buffer, to_device: bool) -> Option<Range<usize>> {
        let (address, len) = buffer.with_guards();
        // Both ends are equally aligned, so that whole vectors can be moved.
        let start = self.used.next_multiple_of(VECTOR) + address as usize % VECTOR;
        let table = (self.pieces.len() + len.div_ceil(PIECE) + 1) * size_of::<[u64; 3]>();
        if buffer.device.context.ordinal() > 0 || len > MAX_BUFFER_BYTES || start + len + table > CAPACITY {
            return None;
        }
        let pinned = self.on_device + start as u64;
        let (from, to) = if to_device { (pinned, address) } else { (address, pinned) };
        let piece = |at: usize| [from + at as u64, to + at as u64, PIECE.min(len - at) as u64];
        self.pieces.extend((0..len).step_by(PIECE).map(piece));
        self.used = start + len;
        Some(start..self.used)
    }

    /// Queues the copies that have been added.
    fn launch(&mut self, machine: &Machine) -> Result<(), Stop> {
        let (pieces, table) = (std::mem::take(&mut self.pieces), self.used.next_multiple_of(8));
        if pieces.is_empty() {
            return Ok(());
        }
        self.used = table + size_of_val(&pieces[..]);
        // SAFETY: `add` left room for the table, past all that earlier kernels use. Each piece lies in a buffer and in
        // the used bytes, which the host touches again only after it has waited for the stream.
        unsafe {
            self.on_host.add(table).cast::<[u64; 3]>().copy_from(pieces.as_ptr(), pieces.len());
            machine.support()?.batched_copy(self.on_device + table as u64, (pieces.len() as u32, THREADS as u32))
        }
    }

    fn wait(&mut self, machine: &Machine) -> Result<(), Stop> {
        machine.device(0)?.stream.synchronize()?;
        self.used = 0;
        Ok(())
    }
}

impl Machine {
    /// Gives each buffer, with its guards, these bytes. The copy is ordered on the stream of the buffer's device.
    pub(super) fn send(&self, images: &[(&Buffer, &[u8])]) -> Result<(), Stop> {
        let mut alone = images.to_vec();
        if let Some(batch) = self.batched_copy.borrow_mut().as_mut().filter(|batch| images.len() >= batch.min_buffers) {
            if batch.used > 0 {
                batch.wait(self)?;
            }
            alone.retain(|(buffer, image)| {
                let Some(range) = batch.add(buffer, true) else { return true };
                // SAFETY: the range lies in the pinned memory, which no kernel uses until the launch below.
                unsafe { batch.on_host.add(range.start).copy_from(image[..range.len()].as_ptr(), range.len()) };
                false
            });
            batch.launch(self)?;
        }
        alone.into_iter().try_for_each(|(buffer, image)| buffer.write(-(buffer.guards[0] as i64), image))
    }

    /// The bytes of each buffer, with its guards, once the work on its device's stream is done.
    pub(super) fn fetch(&self, buffers: &[&Buffer]) -> Result<Vec<Vec<u8>>, Stop> {
        let mut images = vec![None; buffers.len()];
        if let Some(batch) = self.batched_copy.borrow_mut().as_mut().filter(|it| buffers.len() >= it.min_buffers) {
            let ranges = Vec::from_iter(buffers.iter().map(|buffer| batch.add(buffer, false)));
            batch.launch(self)?;
            batch.wait(self)?;
            // SAFETY: each range lies in the pinned memory, and the stream is idle.
            let read = |at: Range<usize>| unsafe { std::slice::from_raw_parts(batch.on_host.add(at.start), at.len()) };
            images = ranges.into_iter().map(|range| Some(read(range?).to_vec())).collect();
        }
        let alone = |buffer: &Buffer| buffer.read(-(buffer.guards[0] as i64), buffer.with_guards().1);
        images.into_iter().zip(buffers).map(|(image, buffer)| image.map_or_else(|| alone(buffer), Ok)).collect()
    }
}
