//! Lends a tensor's memory to cudarc, without letting safe code take ownership of it.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, CudaViewMut, DevicePtr, DevicePtrMut, DeviceSlice};
use cudarc::driver::{LaunchArgs, PushKernelArg, SyncOnDrop};

use super::call::keeping_current;

/// A tensor's memory. Give cudarc `&*slice` to read it, and `&mut *slice` to write it.
pub type Slice<'a, T> = Box<View<'a, T>>;

/// A tensor's memory, which launches and copies take as they take a [`CudaSlice`].
///
/// It dereferences to a `CudaSlice`, but not mutably, since that would let safe code take the slice and free it:
///
/// ```compile_fail,E0596
/// fn steal(mut y: kernelproof::Slice<f32>, own: &mut kernelproof::cudarc::driver::CudaSlice<f32>) {
///     std::mem::swap(&mut **y, own);
/// }
/// ```
pub struct View<'a, T>(pub(super) ManuallyDrop<CudaSlice<T>>, pub(super) PhantomData<&'a ()>);

impl<T> View<'_, T> {
    /// A mutable view of all the elements.
    pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.0.as_view_mut()
    }

    /// A mutable view of a range of the elements.
    pub fn slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> CudaViewMut<'_, T> {
        self.0.slice_mut(bounds)
    }

    /// The memory for a function that takes a `&mut CudaSlice<T>`.
    ///
    /// # Safety
    /// Nothing may move the `CudaSlice` out, or assign another to it.
    pub unsafe fn as_cuda_slice_mut(&mut self) -> &mut CudaSlice<T> {
        &mut self.0
    }
}

impl<T> Deref for View<'_, T> {
    type Target = CudaSlice<T>;

    fn deref(&self) -> &CudaSlice<T> {
        &self.0
    }
}

impl<T> Drop for View<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again. `leak` destroys the slice's events, and leaves the memory alone.
        keeping_current(|| unsafe { ManuallyDrop::take(&mut self.0) }.leak());
    }
}

impl<T> DeviceSlice<T> for View<'_, T> {
    fn len(&self) -> usize {
        self.0.len()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream()
    }
}

impl<T> DevicePtr<T> for View<'_, T> {
    fn device_ptr<'s>(&'s self, stream: &'s CudaStream) -> (u64, SyncOnDrop<'s>) {
        self.0.device_ptr(stream)
    }
}

impl<T> DevicePtrMut<T> for View<'_, T> {
    fn device_ptr_mut<'s>(&'s mut self, stream: &'s CudaStream) -> (u64, SyncOnDrop<'s>) {
        self.0.device_ptr_mut(stream)
    }
}

// SAFETY: cudarc's own implementation pushes the argument.
unsafe impl<'l, 'v: 'l, T> PushKernelArg<&'v View<'_, T>> for LaunchArgs<'l> {
    fn arg(&mut self, view: &'v View<T>) -> &mut Self {
        self.arg(&*view.0)
    }
}

// SAFETY: cudarc's own implementation pushes the argument.
unsafe impl<'l, 'v: 'l, T> PushKernelArg<&'v mut View<'_, T>> for LaunchArgs<'l> {
    fn arg(&mut self, view: &'v mut View<T>) -> &mut Self {
        self.arg(&mut *view.0)
    }
}
