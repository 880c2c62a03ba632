//! The virtual GPU in the guise of a real one. It gains what the harness asks only of hardware: mapped memory and cubins.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};
use std::{env, fs};

use kernelproof_vgpu as vgpu;
use libloading::os::unix::Library;

/// The device's memory in MiB. Unless this is set it is small, so that no example is too large to simulate.
pub const MEMORY: &str = "MOCK_MEMORY";
/// What the harness leaves unmapped on each side of a mapping.
const MOAT: u64 = 64 << 30;
const OUT_OF_MEMORY: c_int = 2;

pub fn install() {
    let memory = env::var(MEMORY).map_or(96, |text| text.parse().unwrap()) << 20;
    vgpu::install(vgpu::Config { memory, ..Default::default() }).unwrap();
    vgpu::configure(vgpu::Settings { max_instructions: u64::MAX, checks: false, ..Default::default() });
    for name in ["cuMemCreate", "cuMemRelease", "cuMemSetAccess", "cuMemUnmap"] {
        replace(name, succeed as _);
    }
    replace("cuMemAddressReserve", reserve as _);
    replace("cuMemMap", map as _);
    replace("cuMemAddressFree", release as _);
    LOAD.set(replace("cuModuleLoadData", load as _)).unwrap();
}

/// Sends an entry point to `function`, and gives the address that it went to before.
pub fn replace(name: &str, function: *const ()) -> usize {
    let exports = include_str!("../../../vgpu/forward/driver.txt");
    let position = exports.split_whitespace().position(|export| export == name).unwrap();
    // SAFETY: the library is the loaded forwarder, whose table has a fallback and then an entry for each export.
    unsafe {
        let library = Library::new("libcuda.so").unwrap();
        let table = library.get::<extern "C" fn() -> *mut usize>("kernelproof_forward_table").unwrap()();
        table.add(1 + position).replace(function as usize)
    }
}

extern "C" fn succeed() -> c_int {
    0
}

/// A virtual buffer has nothing near it either, so it serves as the mapping to come.
extern "C" fn reserve(address: &mut u64, bytes: u64) -> c_int {
    let contents = vgpu::Contents::Lazy(Arc::new(|_, bytes| bytes.fill(0)));
    let buffer = vgpu::Buffer { device: 0, name: "a mapping".into(), bytes: bytes - 2 * MOAT, misalign: 0, contents };
    vgpu::allocate(buffer).map(|start| *address = start - MOAT).map_or(OUT_OF_MEMORY, |()| 0)
}

extern "C" fn map(address: u64, bytes: usize) -> c_int {
    let (mut start, mut length) = (0, 0);
    // SAFETY: it writes two integers.
    unsafe { cudarc::driver::sys::cuMemGetAddressRange_v2(&mut start, &mut length, address) };
    c_int::from((start, length) != (address, bytes))
}

extern "C" fn release(address: u64) -> c_int {
    // SAFETY: `reserve` allocated it.
    unsafe { cudarc::driver::sys::cuMemFree_v2(address + MOAT) as c_int }
}

static LOAD: OnceLock<usize> = OnceLock::new();

/// Loads the PTX that lies beside this cubin in the build cache.
extern "C" fn load(module: *mut c_void, image: *const u8) -> c_int {
    let default = || dirs::cache_dir().unwrap().join("kernelproof");
    let builds = env::var_os("KERNELPROOF_CACHE").map_or_else(default, Into::into).join("builds");
    // SAFETY: an ELF header gives the length of its file, so no byte is read past the first that differs or the last.
    let is_image = |cubin: Vec<u8>| cubin.iter().enumerate().all(|(at, byte)| unsafe { *image.add(at) } == *byte);
    let mut folders = fs::read_dir(builds).unwrap().map(|entry| entry.unwrap().path());
    let folder = folders.find(|folder| fs::read(folder.join("image.cubin")).is_ok_and(is_image)).unwrap();
    let ptx = [fs::read(folder.join("image.ptx")).unwrap(), vec![0]].concat();
    // SAFETY: it is the entry point that this one replaced.
    let load: extern "C" fn(*mut c_void, *const u8) -> c_int = unsafe { std::mem::transmute(LOAD.wait().to_owned()) };
    load(module, ptx.as_ptr())
}
