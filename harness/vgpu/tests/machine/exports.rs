//! Calls the exports of our libraries by name, as a C program would.

use libloading::os::unix::{Library, RTLD_NOW};

/// An export of a library that `install` has loaded.
pub fn symbol(library: &str, name: &str) -> *const () {
    // SAFETY: nothing is loaded, and the symbol is only taken as an address.
    unsafe { *Library::open(Some(library), RTLD_NOW | libc::RTLD_NOLOAD).unwrap().get(name).unwrap() }
}

/// The newest library that has a call of this name.
pub fn library_of(name: &str) -> &'static str {
    let starts = [("cublasLt", "libcublasLt.so"), ("cublas", "libcublas.so"), ("cuda", "libcudart.so.13")];
    let known = starts.into_iter().find(|(start, _)| name.trim_start_matches('_').starts_with(start));
    known.map_or("libcuda.so.1", |(_, library)| library)
}

/// Gives a call's status. The arguments' types must be as wide as the header's, so a `size_t` is written `4_u64`.
macro_rules! status {
    (@type $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {
        $crate::exports::status!($crate::exports::library_of(stringify!($name)), $name($($argument),*))
    };
    ($library:expr, $name:ident($($argument:expr),*)) => {{
        let address = $crate::exports::symbol($library, stringify!($name));
        #[allow(clippy::missing_transmute_annotations)]
        // SAFETY: the test passes what the header asks for.
        let function: extern "C" fn($($crate::exports::status!(@type $argument)),*) -> i32 = unsafe { std::mem::transmute(address) };
        function($($argument),*)
    }};
}

/// Makes a call that must succeed.
macro_rules! ok {
    ($($call:tt)*) => { assert_eq!($crate::exports::status!($($call)*), 0, "{:?}", kernelproof_vgpu::take_findings()) };
}

/// What a call, which must succeed, gives through its first parameter.
macro_rules! get {
    ($type:ty, $name:ident($($argument:expr),*)) => {{
        let mut out = <$type>::default();
        $crate::exports::ok!($name(&raw mut out $(, $argument)*));
        out
    }};
}

pub(crate) use {get, ok, status};

/// Device memory that holds some values.
pub fn upload<T>(values: &[T]) -> u64 {
    let address = get!(u64, cudaMalloc(size_of_val(values)));
    ok!(cudaMemcpy(address, values.as_ptr(), size_of_val(values), 1));
    address
}

pub fn download<T: Copy + Default, const N: usize>(address: u64) -> [T; N] {
    let mut values = [T::default(); N];
    ok!(cudaMemcpy(values.as_mut_ptr(), address, size_of_val(&values), 2));
    values
}

#[track_caller]
pub fn assert_holds<T: Copy + Default + PartialEq + std::fmt::Debug, const N: usize>(address: u64, expected: [T; N]) {
    assert_eq!(download::<T, N>(address), expected);
}

/// Frees all that the test has made through the runtime, when the test ends.
pub struct Runtime(pub crate::support::Gpu);

impl Runtime {
    pub fn new() -> Runtime {
        Runtime(crate::support::Gpu::new())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        kernelproof_vgpu::recover();
        for allocation in kernelproof_vgpu::live_allocations() {
            _ = status!(cudaFree(allocation.address)) == 0 || status!(cudaFreeHost(allocation.address)) == 0;
        }
        _ = (status!(cudaSetDevice(0)), status!(cudaGetLastError()));
    }
}
