//! A tensor's elements, wherever they are.

use std::ops::Range;

use super::support::Pattern;
use super::{Buffer, Machine};
use crate::base::dtype::DType;
use crate::example::Tensor;
use crate::worker::protocol::Stop;

/// A tensor's elements in row-major order.
pub enum Data<'m> {
    Host(Vec<u8>),
    Device(Buffer<'m>),
}

/// What a launch left in one output.
pub struct Written<'m> {
    /// The output's position among the example's tensors.
    pub tensor: usize,
    pub data: Data<'m>,
    /// The device address of the first element.
    pub address: u64,
    /// The bits that an element has if nothing wrote it.
    pub poison: u64,
    /// This keeps the memory alive, so that the virtual GPU can still say which line stored to it.
    pub _buffer: Option<Buffer<'m>>,
}

impl Written<'_> {
    /// The device address of an element of its `tensor`, by its index in row-major order.
    pub fn address_of(&self, tensor: &Tensor, index: u64) -> u64 {
        self.address + tensor.dtype.offset(tensor.position(index))
    }
}

impl Data<'_> {
    /// The bits of the elements at `indices`.
    pub fn gather(&self, machine: &Machine, dtype: DType, indices: &[u64]) -> Result<Vec<u64>, Stop> {
        match self {
            Data::Host(bytes) => Ok(indices.iter().map(|index| dtype.read(bytes, *index as usize)).collect()),
            Data::Device(buffer) => machine.support()?.gather(buffer, dtype, indices),
        }
    }

    /// Copies a range of elements to the host.
    pub fn run(&self, dtype: DType, run: &Range<u64>) -> Result<Data<'static>, Stop> {
        let (start, len) = (run.start as usize * dtype.size(), (run.end - run.start) as usize * dtype.size());
        Ok(Data::Host(match self {
            Data::Host(bytes) => bytes[start..][..len].to_vec(),
            Data::Device(buffer) => buffer.read(start as i64, len)?,
        }))
    }

    /// The indices of the elements that have these bits. On the device, only the first is found.
    pub fn find(&self, machine: &Machine, dtype: DType, bits: u64) -> Result<Vec<u64>, Stop> {
        match self {
            Data::Host(bytes) => Ok(dtype.search(bytes, bits, true)),
            Data::Device(buffer) => {
                Ok(Vec::from_iter(machine.support()?.search(buffer, dtype, &Pattern::constant(bits), true)?))
            }
        }
    }
}
