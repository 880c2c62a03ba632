//! The kernels and variables that nvcc's generated code registers when a program or library is loaded.
//!
//! Registering only takes notes, since PyTorch alone has tens of thousands of kernels. An image is loaded in a context
//! when one of its symbols is first used there.

use std::{
    ffi::{CStr, c_char},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use kernelproof_machine::plain_name;
use rustc_hash::FxHashMap;

use super::errors::{INVALID_DEVICE_FUNCTION, INVALID_SYMBOL};
use crate::{
    driver::{
        entry::{Out, exports},
        handle::Handle,
        module,
        state::Driver,
        status::{Outcome, Status},
    },
    forward::Target,
    image,
};

/// What `__cudaRegisterFatBinary` is given. Its address serves as the image's handle.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    fatbin: *const u8,
}

/// Both addresses lie in the program or library that registered the symbol, and hold until it unregisters the image.
#[derive(Clone, Copy)]
struct Symbol {
    wrapper: usize,
    name: usize,
}

#[derive(Default)]
struct Registry {
    /// By the address that stands for each on the host.
    symbols: FxHashMap<usize, Symbol>,
    /// The host addresses of each image's symbols, and its module in each context.
    images: FxHashMap<usize, (Vec<usize>, FxHashMap<Handle, Handle>)>,
}

/// It is apart from the driver, which a program that never calls CUDA does not start.
fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn register_image(wrapper: usize) -> usize {
    wrapper
}

extern "C" fn end_image() {}

extern "C" fn unregister_image(wrapper: usize) {
    let mut registry = registry();
    for host in registry.images.remove(&wrapper).unwrap_or_default().0 {
        if registry.symbols.get(&host).is_some_and(|symbol| symbol.wrapper == wrapper) {
            registry.symbols.remove(&host);
        }
    }
}

/// Several images may have an instance of one template, for one address on the host. Any of them serves.
extern "C" fn register_symbol(wrapper: usize, host: usize, _: usize, name: usize) {
    let mut registry = registry();
    registry.symbols.entry(host).or_insert(Symbol { wrapper, name });
    registry.images.entry(wrapper).or_default().0.push(host);
}

/// The module in the current context that has a symbol, and the symbol's name there.
fn find(driver: &mut Driver, host: usize, if_unknown: Status) -> Outcome<(Handle, String)> {
    let context = driver.context()?.handle;
    let mut registry = registry();
    let Symbol { wrapper, name } = *registry.symbols.get(&host).ok_or(if_unknown)?;
    // SAFETY: nvcc's code registered a C string, and has not unregistered it, since the registry is locked.
    let name = unsafe { CStr::from_ptr(name as *const c_char) }.to_string_lossy().into_owned();
    let modules = &mut registry.images.entry(wrapper).or_default().1;
    // A reset of the device unloads its modules.
    if let Some(&module) = modules.get(&context).filter(|module| driver.modules.contains_key(module)) {
        return Ok((module, name));
    }
    // SAFETY: as above, for a wrapper of a whole fatbin.
    let fatbin = unsafe { image::from_pointer((*(wrapper as *const Wrapper)).fatbin) };
    let module = module::load(driver, fatbin, &format!("the image of `{}`", plain_name(&name)))?;
    modules.insert(context, module);
    Ok((module, name))
}

pub(super) fn function(driver: &mut Driver, host: usize) -> Outcome<Handle> {
    // The runtime takes the driver's handles too.
    if driver.functions.contains_key(&host) {
        return Ok(host);
    }
    let (module, name) = find(driver, host, INVALID_DEVICE_FUNCTION)?;
    module::function(driver, module, &name)
}

/// The address and the size of a variable on the current device.
pub(super) fn variable(driver: &mut Driver, host: usize) -> Outcome<(u64, u64)> {
    let (module, name) = find(driver, host, INVALID_SYMBOL)?;
    module::global(driver, module, &name)
}

/// Generated code keeps one handle for all devices, so the handle is the kernel's address on the host.
extern "C" fn kernel_handle(out: Out<usize>, host: usize) -> i32 {
    out.set(host).err().map_or(0, |status| status.0)
}

pub(super) fn exports() -> Vec<Target> {
    let mut targets = exports! {
        cudaGetFuncBySymbol => |d: &mut Driver, out: Out<Handle>, host| out.set(function(d, host)?),
        cudaGetSymbolAddress => |d: &mut Driver, out: Out<u64>, host| out.set(variable(d, host)?.0),
        cudaGetSymbolSize => |d: &mut Driver, out: Out<u64>, host| out.set(variable(d, host)?.1),
    };
    targets.extend([
        Target::bare("__cudaRegisterFatBinary", register_image as _),
        Target::bare("__cudaRegisterFatBinaryEnd", end_image as _),
        Target::bare("__cudaUnregisterFatBinary", unregister_image as _),
        Target::bare("__cudaRegisterFunction", register_symbol as _),
        Target::bare("__cudaRegisterVar", register_symbol as _),
        Target::bare("__cudaGetKernel", kernel_handle as _),
        Target::bare("cudaGetKernel", kernel_handle as _),
    ]);
    targets
}
