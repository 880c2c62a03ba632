//! A piece of device memory that the harness owns, placed so that its environment sees an overrun.

use cudarc::driver::result;
use kernelproof_vgpu as vgpu;

use super::guard_pages::Slot;
use super::spares::Allocation;
use super::{Device, Machine};
use crate::base::check::Tool;
use crate::worker::protocol::{Environment, Stop};

/// On a real GPU, up to so many bytes on each side of a buffer are poisoned and checked, where no guard page touches it.
pub(super) const GUARD_BYTES: u64 = 512;

pub struct Buffer<'m> {
    pub device: &'m Device,
    pub address: u64,
    pub bytes: u64,
    /// The numbers of guard bytes before and after the buffer.
    pub guards: [u64; 2],
    /// This is `None` for a null pointer.
    backing: Option<Backing>,
}

pub(super) enum Backing {
    Virtual(u64),
    Plain(Allocation),
    Guarded(Slot),
}

#[derive(Default)]
pub(super) struct Request<'a> {
    pub device: usize,
    pub name: &'a str,
    pub bytes: u64,
    pub align: u64,
    /// The address modulo 256.
    pub offset: u64,
    /// Whether the buffer's start touches the guard pages, rather than its end.
    pub flush_start: bool,
    /// Whether the buffer has an address even if it is empty.
    pub never_null: bool,
    /// On the virtual GPU, this generates the buffer's pages when they are first touched.
    pub lazy: Option<vgpu::Generator>,
}

impl Machine {
    /// A buffer for the harness's own use.
    pub fn scratch(&self, device: usize, name: &str, bytes: u64) -> Result<Buffer<'_>, Stop> {
        self.allocate(Request { device, name, bytes, ..Request::default() })
    }

    pub(super) fn allocate(&self, request: Request) -> Result<Buffer<'_>, Stop> {
        let Request { device: ordinal, name, bytes, offset, .. } = request;
        let device = self.device(ordinal)?;
        let buffer = |address, guards, backing| Ok(Buffer { device, address, bytes, guards, backing });
        let plain = |guard: u64| -> Result<Buffer, Stop> {
            // Guards need no exact size, and an allocation of a round size is more often spare.
            let size = (guard + offset + bytes + guard).next_multiple_of((4 * guard).max(1));
            let fresh = self.environment == Environment::Sanitizer(Tool::Initcheck);
            let allocation = device.spares.borrow_mut().take(size, fresh)?;
            buffer(allocation.address() + guard + offset, [guard; 2], Some(Backing::Plain(allocation)))
        };
        match self.environment {
            _ if bytes == 0 && !request.never_null => buffer(0, [0; 2], None),
            Environment::Sanitizer(_) if bytes == 0 => buffer(0, [0; 2], None),
            Environment::Sanitizer(_) => plain(0),
            Environment::Virtual(_) => {
                let contents = request.lazy.map_or(vgpu::Contents::Unwritten, vgpu::Contents::Lazy);
                let wanted = vgpu::Buffer { device: ordinal, name: name.into(), bytes, misalign: offset, contents };
                let address = vgpu::allocate(wanted).map_err(|_| Stop::TooLarge)?;
                buffer(address, [0; 2], Some(Backing::Virtual(address)))
            }
            Environment::Native => {
                let slot = device.guard_pages.borrow_mut().take(device.context.cu_device(), bytes + GUARD_BYTES)?;
                let Some(slot) = slot else { return plain(GUARD_BYTES) };
                // To end as near the guard pages as it can, the buffer keeps only the alignment of its offset.
                let period = if offset == 0 { request.align } else { 2 << offset.trailing_zeros() }.max(16);
                let (mapped, rest) = (slot.range(), offset % period);
                let last = (mapped.end - bytes - rest) / period * period + rest;
                let address = if request.flush_start { mapped.start + offset } else { last };
                let guards = [address - mapped.start, mapped.end - address - bytes].map(|room| room.min(GUARD_BYTES));
                buffer(address, guards, Some(Backing::Guarded(slot)))
            }
        }
    }
}

/// Every copy is ordered on the device's stream.
impl Buffer<'_> {
    /// The address and length of the buffer and its guards together.
    pub(super) fn with_guards(&self) -> (u64, usize) {
        (self.address - self.guards[0], (self.guards[0] + self.bytes + self.guards[1]) as usize)
    }

    /// Checks that `len` bytes from `start` lie in the buffer or its guards, and gives their address.
    fn inside(&self, start: i64, len: usize) -> Result<u64, Stop> {
        assert!(start >= -(self.guards[0] as i64) && start + len as i64 <= (self.bytes + self.guards[1]) as i64);
        self.device.context.bind_to_thread()?;
        Ok(self.address.wrapping_add_signed(start))
    }

    pub fn write(&self, start: i64, bytes: &[u8]) -> Result<(), Stop> {
        if !bytes.is_empty() {
            let to = self.inside(start, bytes.len())?;
            // SAFETY: the range is inside the buffer, and the driver has taken its copy of pageable memory when it returns.
            unsafe { result::memcpy_htod_async(to, bytes, self.device.stream.cu_stream()) }?;
        }
        Ok(())
    }

    pub fn read(&self, start: i64, len: usize) -> Result<Vec<u8>, Stop> {
        let mut bytes = vec![0u8; len];
        if len > 0 {
            // SAFETY: the range is inside the buffer, and a copy to pageable memory is complete when the driver returns.
            unsafe { result::memcpy_dtoh_async(&mut bytes, self.inside(start, len)?, self.device.stream.cu_stream()) }?;
        }
        Ok(bytes)
    }

    /// Copies the contents of a buffer of the same size.
    pub fn copy_from(&self, other: &Buffer) -> Result<(), Stop> {
        let len = self.bytes as usize;
        if len > 0 {
            let (to, from) = (self.inside(0, len)?, other.inside(0, len)?);
            // SAFETY: both ranges are inside their buffers.
            unsafe { result::memcpy_dtod_async(to, from, len, self.device.stream.cu_stream()) }?;
        }
        Ok(())
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let _ = self.device.context.bind_to_thread();
        match self.backing.take() {
            None => {}
            // SAFETY: the allocation is this buffer's own.
            Some(Backing::Virtual(address)) => drop(unsafe { result::free_sync(address) }),
            Some(Backing::Plain(allocation)) => self.device.spares.borrow_mut().give_back(allocation),
            Some(Backing::Guarded(slot)) => self.device.guard_pages.borrow_mut().give_back(slot),
        }
    }
}
