//! Asks the driver, real or virtual, which devices there are.

use std::ffi::{CStr, c_char, c_uint};
use std::mem::ManuallyDrop;
use std::path::Path;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUresult, CUuuid};
use cudarc::driver::{DriverError, result, sys};
use libloading::Library;

use super::describe;
use crate::base::device::DeviceInfo;

/// cudarc panics on a missing function, so the ones that this file calls through it are looked up first.
const FUNCTIONS: &str = "cuGetErrorString cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetName \
    cuDeviceGetAttribute cuDeviceTotalMem_v2 cuDeviceGetUuid cuDeviceGetUuid_v2";

/// Lists the visible devices, without making a context.
///
/// The list is empty if there is no driver, only the toolkit's stub of one, or no visible device. An error means that
/// the driver is broken, and so the machine may have a GPU that should have been used.
pub fn gpus() -> Result<Vec<DeviceInfo>, String> {
    let mut started = false;
    // The driver installs the first name. cudarc prefers the second, which may be another file.
    for name in ["libcuda.so.1", "libcuda.so"] {
        started |= start_driver(name, started)?;
    }
    let count = if started { result::device::get_count() } else { Ok(0) };
    let devices = count.and_then(|count| (0..count).map(info).collect());
    devices.map_err(|error| format!("NVIDIA's driver reports {}; check it with nvidia-smi", describe(error)))
}

/// Loads a library and calls its `cuInit`. Returns whether it is a driver that has a device.
fn start_driver(name: &str, has_real_driver: bool) -> Result<bool, String> {
    let broken = |why: String| format!("NVIDIA's driver ({name}) {why}; check it with nvidia-smi, and reinstall it");
    // SAFETY: the driver's initialisers have no preconditions, and it is never unloaded.
    let library = match unsafe { Library::new(name) }.map_err(|e| anyhow::Error::new(e).root_cause().to_string()) {
        Ok(library) => ManuallyDrop::new(library),
        Err(why) if why.starts_with(&format!("{name}: cannot open shared object file")) => return Ok(false),
        Err(why) => return Err(broken(format!("does not load: {why}"))),
    };
    let lacks = |function: &str| broken(format!("has no {function}, so it is damaged or older than CUDA 11.4"));
    // SAFETY: this is its type in cuda.h. The status stays a number, since cudarc's enum lacks those of newer drivers.
    let status = unsafe { library.get::<extern "C" fn(c_uint) -> c_uint>("cuInit") }.map_err(|_| lacks("cuInit"))?(0);
    if status == CUresult::CUDA_SUCCESS as c_uint {
        // SAFETY: the addresses are not used.
        let missing = FUNCTIONS.split(' ').find(|function| unsafe { library.get::<*const ()>(*function) }.is_err());
        return missing.map_or(Ok(true), |function| Err(lacks(function)));
    }
    let is_stub = status == CUresult::CUDA_ERROR_STUB_LIBRARY as c_uint;
    if is_stub && (has_real_driver || Path::new("/dev/nvidiactl").exists()) {
        return Err(format!("the toolkit's stub {name} hides NVIDIA's driver; take its folder off LD_LIBRARY_PATH"));
    }
    if is_stub || status == CUresult::CUDA_ERROR_NO_DEVICE as c_uint {
        return Ok(false);
    }
    // SAFETY: both functions have this type in cuda.h, and give a static string or null.
    let [error, meaning] = ["cuGetErrorName", "cuGetErrorString"].map(|function| unsafe {
        let mut text = std::ptr::null();
        library.get::<extern "C" fn(c_uint, &mut *const c_char) -> c_uint>(function).ok()?(status, &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    });
    Err(format!(
        "NVIDIA's driver does not start: {} ({}); check it with nvidia-smi, and reboot if it was just updated",
        error.unwrap_or(format!("error {status}")),
        meaning.unwrap_or("no description".into())
    ))
}

/// The name by which `CUDA_VISIBLE_DEVICES` selects a device. For a MIG instance the two calls differ: the older one
/// gives the UUID of the whole card.
fn uuid(device: sys::CUdevice) -> Result<String, DriverError> {
    let (mut card, mut own) = (CUuuid { bytes: [0; 16] }, CUuuid { bytes: [0; 16] });
    // SAFETY: each call writes one UUID.
    unsafe {
        sys::cuDeviceGetUuid(&mut card, device).result().and(sys::cuDeviceGetUuid_v2(&mut own, device).result())
    }?;
    let hex = String::from_iter(own.bytes.map(|byte| format!("{byte:02x}")));
    let kind = if own.bytes == card.bytes { "GPU" } else { "MIG" };
    Ok([kind, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

fn info(ordinal: i32) -> Result<DeviceInfo, DriverError> {
    let device = result::device::get(ordinal)?;
    // SAFETY: the driver has just given this device.
    let get = |attribute| unsafe { result::device::get_attribute(device, attribute) }.map(i64::from);
    let mut driver_version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut driver_version) }.result()?;
    Ok(DeviceInfo {
        name: result::device::get_name(device)?,
        uuid: uuid(device)?,
        arch: (10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as u32,
        driver_version,
        // SAFETY: the driver has just given this device.
        memory: unsafe { result::device::total_mem(device) }? as u64,
        sm_count: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_threads: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_block: [
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ],
        max_grid: [
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        max_shared: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        max_shared_optin: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
    })
}
