//! Limits that only ptxas knows. `images/resources.cubin` is `resources.ptx`, assembled by ptxas 13.0 for sm_90.

use std::sync::Arc;

use cudarc::{
    driver::{
        CudaContext, CudaModule,
        sys::{CUlimit::CU_LIMIT_STACK_SIZE, CUresult::*},
    },
    nvrtc::Ptx,
};
use kernelproof_vgpu::{self as vgpu, Arch, FindingKind::*, image};

use crate::support::*;

const PTX: &str = include_str!("images/resources.ptx");
const CUBIN: &[u8] = include_bytes!("images/resources.cubin");

fn bundled(gpu: &Gpu) -> Arc<CudaModule> {
    gpu.context.load_module(Ptx::from_binary(image::bundle(PTX.as_bytes(), CUBIN).unwrap())).unwrap()
}

fn check_resources(module: &Arc<CudaModule>) {
    let (wide, stream) = (module.load_function("wide").unwrap(), CudaContext::new(0).unwrap().default_stream());
    let sizes = [wide.num_regs(), wide.shared_size_bytes(), wide.const_size_bytes(), wide.max_threads_per_block()];
    assert_eq!(sizes.map(Result::unwrap), [78, 1000, 100, 768]);
    let blocks =
        |(threads, shared)| wide.occupancy_max_active_blocks_per_multiprocessor(threads, shared, None).unwrap();
    assert_eq!([(32, 0), (160, 0), (768, 0), (769, 0), (32, 44_669)].map(blocks), [24, 4, 1, 0, 4]);
    let words = stream.alloc_zeros::<u32>(4).unwrap();
    let address = cudarc::driver::DevicePtr::device_ptr(&words, &stream).0;
    assert_eq!(launch(&stream, &wide, (1, 768), [address, 0], false), Ok(()));
    let refusal = launch(&stream, &wide, (1, 769), [address, 0], false).unwrap_err();
    assert_eq!(refusal.0, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

#[test]
fn registers_limit_blocks_and_occupancy() {
    let gpu = Gpu::new();
    check_resources(&bundled(&gpu));
    assert_one(&vgpu::take_findings(), Launch, "769 threads, but kernel `wide` takes 78 registers a thread");
}

#[test]
#[ignore = "needs a real GPU of sm_90, and a process of its own"]
fn a_real_driver_gives_the_same_resources() {
    check_resources(&CudaContext::new(0).unwrap().load_module(Ptx::from_binary(CUBIN.to_vec())).unwrap());
}

#[test]
fn recursion_must_fit_the_stack() {
    let gpu = Gpu::new();
    let deep = bundled(&gpu).load_function("deep").unwrap();
    let findings = |bug| {
        launch(&gpu.stream, &deep, (1, 1), [0, 0], bug).unwrap();
        let _ = gpu.stream.synchronize();
        vgpu::recover();
        vgpu::take_findings()
    };
    assert_eq!(findings(false), []);
    assert_one(&findings(true), Trap, "9 nested calls take 1152 bytes, and cudaLimitStackSize gives a thread 1024");
    gpu.context.set_limit(CU_LIMIT_STACK_SIZE, 8192).unwrap();
    assert_eq!(findings(true), []);
    gpu.context.set_limit(CU_LIMIT_STACK_SIZE, 1024).unwrap();
}

#[test]
fn bare_ptx_goes_to_the_assembler_if_there_is_one() {
    let gpu = Gpu::new();
    let registers = || gpu.context.load_module(PTX.into()).unwrap().load_function("wide").unwrap().num_regs();
    vgpu::set_assembler(Some(Arc::new(|text, arch| match (text, arch) {
        (PTX, Arch(90)) => Ok(Some(CUBIN.to_vec())),
        _ => Err(vgpu::AssemblyError::Refused("ptxas says no".to_owned())),
    })));
    let (assembled, refused) = (registers(), gpu.context.load_module(module("", "").into()).map(drop));
    vgpu::set_assembler(None);
    assert_eq!((assembled, registers()), (Ok(78), Ok(32)));
    assert_eq!(refused.unwrap_err().0, CUDA_ERROR_INVALID_PTX);
    assert_one(&vgpu::take_findings(), NoImage, "ptxas says no");
}

#[test]
fn shared_and_constant_memory_are_limited_without_ptxas_too() {
    let gpu = Gpu::new();
    let tile = |bytes: u32| module(&format!(".shared .b8 tile[{bytes}];"), "st.shared.u8 [tile], 0;");
    let run = |ptx: &str| launch(&gpu.stream, &gpu.load(ptx), (1, 1), [0, 0], false).is_ok();
    let fits = |bytes| gpu.load(&tile(bytes)).shared_size_bytes().unwrap() <= 48 << 10;
    assert_eq!((fits(48_128), fits(48_129), run(&tile(40_000)), run(&tile(60_000))), (true, false, true, false));
    assert_one(&vgpu::take_findings(), Launch, "static shared memory; sm_90 allows 49152");

    let loads =
        |bytes: u32| gpu.context.load_module(module(&format!(".const .b8 a[{bytes}], b[4];"), "").into()).is_ok();
    assert_eq!((loads(65_532), loads(65_533)), (true, false));
    assert_one(&vgpu::take_findings(), NoImage, "65537 bytes of constant memory");
}
