//! Modules, their variables and their functions.

use std::{
    ffi::{OsStr, c_char, c_int},
    os::unix::ffi::OsStrExt,
    sync::Arc,
};

use kernelproof_machine::{Arch, FindingKind, Kernel, LoadError, Module, memory::Buffer, plain_name};
use rustc_hash::FxHashMap;

use super::{
    entry::{In, Out, Unlocked, exports},
    function::Function,
    handle::Handle,
    state::{Driver, LoadedModule},
    status::{Outcome, Status},
};
use crate::{
    assembly::{self, Assembly, AssemblyError, Usage},
    forward::Target,
    image::{self, Code},
};

impl Driver {
    pub(super) fn unload(&mut self, handle: Handle) {
        for function in self.modules.remove(&handle).into_iter().flat_map(|module| module.functions.into_values()) {
            self.functions.remove(&function);
        }
        self.free_variables_of(handle);
    }

    pub(super) fn function(&mut self, handle: Handle) -> Outcome<&mut Function> {
        self.healthy()?;
        self.functions.get_mut(&handle).ok_or(Status::INVALID_HANDLE)
    }
}

/// The PTX to run for an image, and the machine code that a real device would run in its place, if there is any.
fn choose_code(driver: &mut Driver, arch: Arch, bytes: &[u8], what: &str) -> Outcome<(Code, Option<Vec<u8>>)> {
    let codes = image::contents(bytes).or(Err(Status::INVALID_IMAGE))?;
    let served = image::serves(&codes, arch, driver.config.driver_version).map_err(|why| {
        let status = match () {
            () if codes.iter().any(|code| code.fits(arch)) => Status::UNSUPPORTED_PTX_VERSION,
            () if image::is_text(bytes) => Status::INVALID_PTX,
            () => Status::NO_BINARY_FOR_GPU,
        };
        driver.refuse(status, FindingKind::NoImage, why)
    })?;
    let cubin = served.ptx.is_none().then(|| served.cubin.clone());
    let best = codes.into_iter().filter(|code| code.ptx.is_some() && code.fits(arch)).max_by_key(|code| code.arch);
    let best = best.ok_or_else(|| {
        let flag = format!("-gencode arch=compute_{0},code=compute_{0}", arch.0);
        driver.unsupported(&format!("machine code, and {what} has no PTX for {arch}; rebuild it with `{flag}`"))
    })?;
    Ok((best, cubin))
}

fn constant_bytes(module: &Module) -> u64 {
    let constants = module.globals().filter(|(variable, _)| variable.space == kernelproof_ptx::Space::Const);
    constants.fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
}

/// `what` is how a message refers to the image.
pub(super) fn load(driver: &mut Driver, bytes: &[u8], what: &str) -> Outcome<Handle> {
    let (context, device) = driver.context().map(|context| (context.handle, context.device))?;
    let (arch, limits) = (driver.devices[device].arch, driver.devices[device].limits);
    let (Code { arch: ptx_arch, ptx, .. }, cubin) = choose_code(driver, arch, bytes, what)?;
    let text = ptx.unwrap_or_default();
    let cubin = cubin.map_or_else(|| assembly::assemble(&text, arch), |cubin| Ok(Some(cubin)));
    let cubin = cubin.map_err(|error| match error {
        AssemblyError::Refused(why) => driver.refuse(Status::INVALID_PTX, FindingKind::NoImage, why),
        AssemblyError::Failed(_) => driver.refuse(Status::UNKNOWN, FindingKind::Unsupported, error.to_string()),
    })?;
    let assembly = cubin.map(|cubin| Assembly::read(&cubin, arch)).transpose().or(Err(Status::INVALID_IMAGE))?;

    let handle = driver.new_handle();
    let loaded = driver.machine.load(&text, device, handle).map_err(|error| match error {
        LoadError::Syntax(_) => driver.refuse(Status::INVALID_PTX, FindingKind::Unsupported, error.to_string()),
        LoadError::Unsupported(what) => driver.unsupported(&what),
        LoadError::OutOfMemory(_) => Status::OUT_OF_MEMORY,
    });
    let outcome = loaded.and_then(|module| {
        let (bytes, most) = (constant_bytes(&module), limits.constant_bytes);
        if assembly.is_none() && bytes > most.into() {
            let message = format!("the module has {bytes} bytes of constant memory; {arch} allows {most}");
            return Err(driver.refuse(Status::INVALID_PTX, FindingKind::NoImage, message));
        }
        let functions = FxHashMap::default();
        driver.modules.insert(handle, LoadedModule { context, module, ptx_arch, assembly, functions });
        Ok(handle)
    });
    outcome.inspect_err(|_| driver.unload(handle))
}

fn load_data(driver: &mut Driver, out: Out<Handle>, image: In<u8>) -> Outcome {
    // SAFETY: the caller of the driver promises a whole image.
    out.set(load(driver, unsafe { image::from_pointer(image.pointer()?) }, "this image")?)
}

fn load_file(driver: &mut Driver, out: Out<Handle>, path: In<c_char>) -> Outcome {
    let path = OsStr::from_bytes(path.string()?.to_bytes());
    out.set(load(driver, &std::fs::read(path).or(Err(Status::FILE_NOT_FOUND))?, &path.to_string_lossy())?)
}

fn unload(driver: &mut Driver, handle: Handle) -> Outcome {
    driver.modules.get(&handle).ok_or(Status::INVALID_HANDLE)?;
    driver.unload(handle);
    driver.healthy()
}

pub(super) fn function(driver: &mut Driver, module: Handle, name: &str) -> Outcome<Handle> {
    driver.healthy()?;
    let handle = driver.new_handle();
    let loaded = driver.modules.get_mut(&module).ok_or(Status::INVALID_HANDLE)?;
    if let Some(&known) = loaded.functions.get(name) {
        return Ok(known);
    }
    let mut kernel = loaded.module.kernel(name).ok_or(Status::NOT_FOUND)?;
    let usage = take_usage(&mut kernel, loaded.assembly.as_ref());
    loaded.functions.insert(name.to_owned(), handle);
    let (context, ptx_arch, constant_bytes) = (loaded.context, loaded.ptx_arch, constant_bytes(&loaded.module) as u32);
    let may_exceed = loaded.assembly.is_some() || loaded.module.is_arch_specific();
    let device = &driver.devices[driver.contexts[&context].device];
    let (arch, limits) = (device.arch, device.limits);
    let max_static_shared = if may_exceed { limits.shared_per_block_opt_in } else { limits.shared_per_block };
    let max_dynamic_shared = limits.shared_per_block.saturating_sub(kernel.static_shared);
    let (name, kernel) = (format!("kernel `{}`", plain_name(&kernel.name)).into(), Arc::new(kernel));
    let function = Function {
        context,
        kernel,
        name,
        arch,
        limits,
        ptx_arch,
        usage,
        constant_bytes,
        max_static_shared,
        max_dynamic_shared,
    };
    driver.functions.insert(handle, function);
    Ok(handle)
}

/// Puts what ptxas says of a kernel in the place of what its PTX suggests.
fn take_usage(kernel: &mut Kernel, assembly: Option<&Assembly>) -> Usage {
    let name = kernel.name.clone();
    let Some((assembly, usage)) = assembly.and_then(|assembly| Some((assembly, assembly.kernel(&name)?))) else {
        // With these few registers, any block fits.
        return Usage { registers: 32, stack: kernel.local_bytes(), static_shared: kernel.static_shared };
    };
    (kernel.static_shared, kernel.too_new) = (usage.static_shared, None);
    kernel.set_stack_frames(|function| assembly.frame(&name, function));
    usage
}

/// The address and the size of a variable.
pub(super) fn global(driver: &mut Driver, module: Handle, name: &str) -> Outcome<(u64, u64)> {
    driver.healthy()?;
    let addresses = &driver.modules.get(&module).ok_or(Status::INVALID_HANDLE)?.module.addresses;
    let &address = addresses.get(name).ok_or(Status::NOT_FOUND)?;
    Ok((address, driver.machine.memory.starting_at(address).map_or(0, Buffer::bytes)))
}

/// By `CUfunction_attribute`.
pub(super) fn attribute(driver: &mut Driver, handle: Handle, attribute: u32) -> Outcome<u32> {
    let function = driver.function(handle)?;
    Ok(match attribute {
        0 => function.max_threads(),
        1 => function.kernel.static_shared,
        2 => function.constant_bytes,
        3 => function.usage.stack,
        4 => function.usage.registers,
        5 => function.ptx_arch.0,
        6 => function.arch.0,
        8 => function.max_dynamic_shared,
        9 => u32::MAX, // no preference between cache and shared memory
        7 | 10..=15 => 0,
        _ => return Err(Status::INVALID_VALUE),
    })
}

pub(super) fn set_attribute(driver: &mut Driver, handle: Handle, attribute: u32, value: u32) -> Outcome {
    let function = driver.function(handle)?;
    let room = function.limits.shared_per_block_opt_in.saturating_sub(function.kernel.static_shared);
    match attribute {
        8 if value <= room => function.max_dynamic_shared = value,
        8 => {
            let message =
                format!("the kernel opts in to {value} bytes of dynamic shared memory; this GPU allows {room}");
            return Err(driver.refuse(Status::INVALID_VALUE, FindingKind::Launch, message));
        }
        9 => {}
        11..=15 => return Err(driver.unsupported("clusters")),
        _ => return Err(Status::INVALID_VALUE),
    }
    Ok(())
}

pub(super) fn param_info(
    driver: &mut Driver,
    handle: Handle,
    index: usize,
    offset: Out<u64>,
    bytes: Out<u64>,
) -> Outcome {
    let param = driver.function(handle)?.kernel.params.get(index).ok_or(Status::INVALID_VALUE)?;
    offset.set(param.offset.into()).and(bytes.offer(param.bytes.into()))
}

pub(super) fn active_blocks(
    driver: &mut Driver,
    out: Out<u32>,
    handle: Handle,
    threads: c_int,
    shared: u64,
) -> Outcome {
    let threads = u32::try_from(threads).ok().filter(|&threads| threads > 0).ok_or(Status::INVALID_VALUE)?;
    out.set(driver.function(handle)?.occupancy(threads, shared))
}

/// The largest block that keeps the most threads resident, and the grid that fills the device with it.
fn best_block(
    unlocked: Unlocked,
    grid: Out<u32>,
    block: Out<u32>,
    handle: Handle,
    shared_for: Option<extern "C" fn(c_int) -> u64>,
    shared: u64,
    limit: u32,
) -> Outcome {
    let function = unlocked.with(|driver| driver.function(handle).cloned())?;
    let limit = if limit == 0 { function.max_threads() } else { limit.min(function.max_threads()) };
    let blocks = |threads: u32| function.occupancy(threads, shared_for.map_or(shared, |f| f(threads as c_int)));
    let best = (32..limit).step_by(32).chain([limit]).max_by_key(|&threads| threads * blocks(threads)).unwrap_or(0);
    grid.set(blocks(best) * function.limits.multiprocessors).and(block.set(best))
}

pub(super) fn available_shared(
    driver: &mut Driver,
    out: Out<u64>,
    handle: Handle,
    blocks: u32,
    _threads: u32,
) -> Outcome {
    let function @ Function { kernel, limits, max_dynamic_shared, .. } = &*driver.function(handle)?;
    let each = limits.shared_per_multiprocessor.checked_div(blocks).ok_or(Status::INVALID_VALUE)?;
    let each = each - each % function.shared_granularity();
    out.set(
        each.saturating_sub(kernel.static_shared + limits.shared_reserved_per_block).min(*max_dynamic_shared).into(),
    )
}

pub(super) fn exports() -> Vec<Target> {
    exports! {
        cuModuleLoad => load_file,
        cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary => load_data,
        cuModuleUnload => unload,
        cuModuleGetFunction => |d: &mut Driver, out: Out<Handle>, module, name: In<c_char>| {
            out.set(function(d, module, &name.string()?.to_string_lossy())?)
        },
        cuModuleGetGlobal_v2 => |d: &mut Driver, start: Out<u64>, bytes: Out<u64>, module, name: In<c_char>| {
            let (address, size) = global(d, module, &name.string()?.to_string_lossy())?;
            start.offer(address).and(bytes.offer(size))
        },
        cuFuncGetAttribute => |d: &mut Driver, out: Out<u32>, which, handle| out.set(attribute(d, handle, which)?),
        cuFuncSetAttribute => set_attribute,
        cuFuncGetParamInfo => param_info,
        cuFuncSetCacheConfig | cuFuncSetSharedMemConfig | cuFuncLoad => |d: &mut Driver, f| d.function(f).map(drop),
        cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags => active_blocks,
        cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags => best_block,
        cuOccupancyAvailableDynamicSMemPerBlock => available_shared,
    }
}
