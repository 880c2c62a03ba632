//! What a Rust launcher is given.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaStream, result};
use cudarc::nvrtc::Ptx;

use super::slice::{Slice, View};
use super::{FromVar, Loaded, Misuse, Result, vars};
use crate::base::dtype::DType;
use crate::base::text::unknown;
use crate::example::{self, Example};
use crate::worker::device::StagedTensors;
use crate::worker::protocol::Stop;

/// One call of a launcher: the example's variables, and its tensors on the device.
pub struct Call<'a> {
    example: &'a Example<'a>,
    stream: &'a Arc<CudaStream>,
    program: Option<&'a Loaded>,
    tensors: Vec<Tensor<'a>>,
}

impl<'a> Call<'a> {
    /// Also makes the device current that the example asks for.
    pub(super) fn new(staged: &'a StagedTensors, program: Option<&'a Loaded>) -> Result<Call<'a>, Stop> {
        let (example, conditions) = (staged.example, &staged.example.recipe.conditions);
        let tensors = example.tensors.iter().enumerate().map(|(position, tensor)| {
            let buffer = staged.buffer(position);
            Tensor { tensor, address: buffer.address, stream: &buffer.device.stream }
        });
        let stream = &staged.machine.device(conditions.data_device)?.stream;
        staged.machine.device(conditions.current_device)?;
        Ok(Call { example, stream, program, tensors: tensors.collect() })
    }

    /// The caller's stream, on the data's device. That device need not be current.
    pub fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }

    /// What `load` makes of the case's `source`, built for the data's device. It runs once for each worker, image,
    /// device and type `T`.
    pub fn cached<T: 'static>(&self, load: impl FnOnce(&Arc<CudaContext>, Ptx) -> Result<T>) -> Result<Rc<T>> {
        let (program, context) =
            (self.program.ok_or(Misuse("the case has no `source`".into()))?, self.stream.context());
        program.cached(context.ordinal(), |image| keeping_current(|| load(context, image)))
    }

    /// The value of a variable.
    pub fn var<T: FromVar>(&self, name: &str) -> Result<T> {
        vars::read(&self.example.vars, name)
    }

    /// A tensor that the example has.
    pub fn tensor(&self, name: &str) -> Result<Tensor<'a>> {
        Ok(self.optional(name)?.ok_or_else(|| format!("this example has no `{name}`"))?)
    }

    /// A tensor with an `if`.
    pub fn optional(&self, name: &str) -> Result<Option<Tensor<'a>>> {
        match self.list(name)?[..] {
            [] => Ok(None),
            [tensor] if tensor.tensor.member.is_none() => Ok(Some(tensor)),
            _ => Err(Misuse(format!("`{name}` is a list")).into()),
        }
    }

    /// The members of a list of tensors.
    pub fn list(&self, name: &str) -> Result<Vec<Tensor<'a>>> {
        let known = self.example.case.args.iter().map(|arg| arg.name.as_str());
        Ok(self.tensors[self.example.span(name).ok_or_else(|| Misuse(unknown("tensor", name, known)))?].to_vec())
    }
}

/// A tensor on a device. The harness owns its memory.
#[derive(Clone, Copy)]
pub struct Tensor<'a> {
    tensor: &'a example::Tensor,
    address: u64,
    stream: &'a Arc<CudaStream>,
}

impl<'a> Tensor<'a> {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> Vec<usize> {
        self.tensor.shape.iter().map(|size| *size as usize).collect()
    }

    /// The stride of each dimension, in elements.
    pub fn strides(&self) -> Vec<usize> {
        self.tensor.strides.iter().map(|stride| *stride as usize).collect()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.tensor.len as usize
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.tensor.len == 0
    }

    /// The device address of its first element. An empty tensor's may be 0.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The context of the device that holds it.
    pub fn context(&self) -> &'a Arc<CudaContext> {
        self.stream.context()
    }

    /// Its memory from the first element to the last, as cudarc sees it.
    ///
    /// `T` must have the size of its dtype, and every bit pattern must be a valid `T`, since outputs and the gaps of
    /// strided tensors hold poison. So a `bool` tensor is taken as `u8`.
    pub fn slice<T>(&self) -> Result<Slice<'a, T>> {
        if has_invalid_bits::<T>() {
            let (name, wanted) = (&self.tensor.name, std::any::type_name::<T>());
            return Err(Misuse(format!("`{name}` may hold bits that are no {wanted}; take it as integers")).into());
        }
        // SAFETY: every bit pattern is a valid `T`.
        unsafe { self.slice_unchecked() }
    }

    /// Like [`slice`](Self::slice), for a `T` such as `bool`.
    ///
    /// # Safety
    /// Every element that is copied to the host must be a valid `T`.
    pub unsafe fn slice_unchecked<T>(&self) -> Result<Slice<'a, T>> {
        let example::Tensor { name, dtype, .. } = self.tensor;
        let extent = self.tensor.bytes() / dtype.size() as u64;
        if size_of::<T>() != dtype.size() {
            return Err(format!("`{name}` holds {dtype}, not {}", std::any::type_name::<T>()).into());
        }
        // SAFETY: the memory holds that many elements while the call lasts, and a `View` never lets cudarc free it.
        let slice = keeping_current(|| unsafe { self.stream.upgrade_device_ptr(self.address, extent as usize) });
        Ok(Box::new(View(ManuallyDrop::new(slice), PhantomData)))
    }
}

/// The compiler stores `None` in an invalid bit pattern of `T` if there is one. Of the types that cudarc copies to the
/// host without an `unsafe impl` of the user's, that finds all that have one: `bool`, and arrays of it.
fn has_invalid_bits<T>() -> bool {
    size_of::<Option<T>>() == size_of::<T>()
}

/// cudarc changes the current context freely, and which one is current is part of what a launcher is tested on.
pub(super) fn keeping_current<T>(work: impl FnOnce() -> T) -> T {
    let before = result::ctx::get_current();
    let value = work();
    if let Ok(Some(context)) = before {
        // SAFETY: the context was current a moment ago, and the worker keeps its contexts for good.
        let _ = unsafe { result::ctx::set_current(context) };
    }
    value
}

#[test]
fn a_type_with_invalid_bit_patterns_is_told_from_a_number() {
    assert!(has_invalid_bits::<bool>() && has_invalid_bits::<[bool; 4]>() && has_invalid_bits::<char>());
    assert!(!has_invalid_bits::<u8>() && !has_invalid_bits::<[half::f16; 2]>() && !has_invalid_bits::<f64>());
}
