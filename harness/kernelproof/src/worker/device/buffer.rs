//! A piece of device memory that the harness owns, placed so that its environment sees an overrun.

use cudarc::driver::result;
use kernelproof_vgpu as vgpu;

use super::fence::Slot;
use super::{Device, Machine};
use crate::base::check::Tool;
use crate::worker::protocol::{Environment, Stop};

/// Natively, how many bytes beside a buffer are poisoned and checked, where no fence is.
pub(super) const GUARD: u64 = 512;

pub struct Buffer<'m> {
    pub device: &'m Device,
    pub address: u64,
    pub bytes: u64,
    /// The guard bytes before and after it.
    pub guards: [u64; 2],
    backing: Backing,
}

enum Backing {
    Null,
    Virtual,
    /// With its start and its size.
    Plain(u64, u64),
    Fenced(Slot),
}

pub(super) struct Request<'a> {
    pub device: usize,
    pub name: &'a str,
    pub bytes: u64,
    pub align: u64,
    /// The address modulo 256.
    pub offset: u64,
    /// Natively, whether its end touches the fence, or its start.
    pub flush_end: bool,
    /// Whether its address is null if it is empty.
    pub null_if_empty: bool,
    /// On the virtual GPU, what makes its pages when they are first touched.
    pub lazy: Option<vgpu::Generator>,
}

impl Machine {
    /// A buffer that holds `bytes`, for the harness's own use.
    pub fn upload(&self, device: usize, name: &str, bytes: &[u8]) -> Result<Buffer<'_>, Stop> {
        let buffer = self.scratch(device, name, bytes.len() as u64)?;
        buffer.write(0, bytes)?;
        Ok(buffer)
    }

    pub(super) fn scratch(&self, device: usize, name: &str, bytes: u64) -> Result<Buffer<'_>, Stop> {
        self.allocate(Request {
            device,
            name,
            bytes,
            align: 16,
            offset: 0,
            flush_end: true,
            null_if_empty: true,
            lazy: None,
        })
    }

    pub(super) fn allocate(&self, request: Request) -> Result<Buffer<'_>, Stop> {
        let Request { bytes, offset, .. } = request;
        let device = self.device(request.device)?;
        let buffer = |address, guards, backing| Ok(Buffer { device, address, bytes, guards, backing });
        let plain = |guard: u64| -> Result<Buffer, Stop> {
            // Guards need no exact size, and a round one is more often spare.
            let size = (guard + offset + bytes + guard).next_multiple_of((4 * guard).max(1));
            let fresh = self.environment == Environment::Sanitizer(Tool::Initcheck);
            let start = device.spares.borrow_mut().take(size, fresh)?;
            buffer(start + guard + offset, [guard; 2], Backing::Plain(start, size))
        };
        match self.environment {
            _ if bytes == 0 && request.null_if_empty => buffer(0, [0; 2], Backing::Null),
            Environment::Sanitizer(_) if bytes == 0 => buffer(0, [0; 2], Backing::Null),
            Environment::Sanitizer(_) => plain(0),
            Environment::Virtual(_) => {
                let contents = request.lazy.map_or(vgpu::Contents::Unwritten, vgpu::Contents::Lazy);
                let wanted = vgpu::Buffer {
                    device: request.device,
                    name: request.name.to_owned(),
                    bytes,
                    misalign: offset,
                    contents,
                };
                let address = vgpu::allocate(wanted).map_err(|_| Stop::TooLarge)?;
                buffer(address, [0; 2], Backing::Virtual)
            }
            Environment::Native => {
                let Some(slot) = device.fences.borrow_mut().take(device.context.cu_device(), bytes + 512)? else {
                    return plain(GUARD);
                };
                // To come as near the fence as can be, keep only how well aligned the offset is, not the offset itself.
                let period = if offset == 0 { request.align } else { 2 << offset.trailing_zeros() }.max(16);
                let last = (slot.bytes - bytes - offset % period) / period * period + offset % period;
                let start = if request.flush_end { last } else { offset };
                buffer(
                    slot.start + start,
                    [start.min(GUARD), (slot.bytes - start - bytes).min(GUARD)],
                    Backing::Fenced(slot),
                )
            }
        }
    }
}

impl Buffer<'_> {
    /// The address and length of the buffer and its guards together.
    pub(super) fn with_guards(&self) -> (u64, usize) {
        (self.address - self.guards[0], (self.guards[0] + self.bytes + self.guards[1]) as usize)
    }

    /// The address of `len` bytes from `start`, which may lie in the guards.
    fn inside(&self, start: i64, len: usize) -> Result<u64, Stop> {
        assert!(start >= -(self.guards[0] as i64) && start + len as i64 <= (self.bytes + self.guards[1]) as i64);
        self.device.context.bind_to_thread()?;
        Ok(self.address.wrapping_add_signed(start))
    }

    /// Ordered on the device's stream.
    pub fn write(&self, start: i64, bytes: &[u8]) -> Result<(), Stop> {
        if !bytes.is_empty() {
            // SAFETY: the range is inside the buffer, and the driver has taken its copy of pageable memory when it returns.
            unsafe {
                result::memcpy_htod_async(self.inside(start, bytes.len())?, bytes, self.device.stream.cu_stream())
            }?;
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

    /// Copies a buffer of the same size, on the device's stream.
    pub fn copy_from(&self, other: &Buffer) -> Result<(), Stop> {
        let len = self.bytes as usize;
        if len > 0 {
            // SAFETY: both ranges are inside their buffers.
            unsafe {
                result::memcpy_dtod_async(
                    self.inside(0, len)?,
                    other.inside(0, len)?,
                    len,
                    self.device.stream.cu_stream(),
                )
            }?;
        }
        Ok(())
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let _ = self.device.context.bind_to_thread();
        match std::mem::replace(&mut self.backing, Backing::Null) {
            Backing::Null => {}
            // SAFETY: the allocation is this buffer's own.
            Backing::Virtual => drop(unsafe { result::free_sync(self.address) }),
            Backing::Plain(start, size) => self.device.spares.borrow_mut().give_back(start, size),
            Backing::Fenced(slot) => self.device.fences.borrow_mut().give_back(slot),
        }
    }
}
