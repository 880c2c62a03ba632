//! Memory pools.

use std::ptr::null_mut;

use cudarc::driver::{
    CudaContext, result,
    sys::{self, CUmemAccess_flags::*, CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE},
};
use kernelproof_vgpu::{self as vgpu, FindingKind::*};

use crate::support::*;

#[test]
fn another_devices_pool_needs_its_own_grant_whether_or_not_there_is_peer_access() {
    let gpu = Gpu::new();
    let (kernel, peer) = (gpu.kernel("st.global.u32 [ai], 7;"), CudaContext::new(2).unwrap());
    gpu.context.bind_to_thread().unwrap();
    let (mut pool, mut far) = (null_mut(), Words(0));
    let mut location = sys::CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, id: 0 };
    // SAFETY: each call gets live handles and places for its results.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&mut pool, 2).result().unwrap();
        sys::cuMemAllocFromPoolAsync(&mut far.0, 4, pool, gpu.stream.cu_stream()).result().unwrap();
        let mut findings_with = |flags| {
            sys::cuMemPoolSetAccess(pool, &sys::CUmemAccessDesc { location, flags }, 1).result().unwrap();
            let mut granted = CU_MEM_ACCESS_FLAGS_PROT_READ;
            sys::cuMemPoolGetAccess(&mut granted, pool, &mut location).result().unwrap();
            assert_eq!(granted, flags);
            launch(&gpu.stream, &kernel, (1, 1), [far.0, 0], false).unwrap();
            vgpu::recover();
            vgpu::take_findings()
        };
        assert_eq!((findings_with(CU_MEM_ACCESS_FLAGS_PROT_READWRITE), far.read(1)), (vec![], vec![7]));
        sys::cuCtxEnablePeerAccess(peer.cu_ctx(), 0).result().unwrap();
        assert_one(&findings_with(CU_MEM_ACCESS_FLAGS_PROT_NONE), WrongDevice, "needs cudaMemPoolSetAccess");
        sys::cuCtxDisablePeerAccess(peer.cu_ctx()).result().unwrap();
    }
}

#[test]
fn memory_exists_from_its_allocation_to_its_free_in_stream_order() {
    let gpu = Gpu::new();
    let (side, store) = (gpu.context.new_stream().unwrap(), gpu.kernel("st.global.u32 [a], 7;"));
    let findings = |program: &dyn Fn(u64)| {
        // SAFETY: the stream is alive.
        program(unsafe { result::malloc_async(side.cu_stream(), 4) }.unwrap());
        vgpu::recover();
        vgpu::take_findings()
    };
    let write = |stream, x| launch(stream, &store, (1, 1), [x, 0], false).unwrap();
    // SAFETY: the virtual driver checks the address, here and below.
    let free = |x| unsafe { result::free_async(x, side.cu_stream()) }.is_ok();
    // SAFETY: as above.
    let free_now = |x| unsafe { result::free_sync(x) }.unwrap();

    let joined = findings(&|x| {
        gpu.stream.join(&side).unwrap();
        write(&gpu.stream, x);
        side.join(&gpu.stream).unwrap();
        assert!(free(x));
    });
    assert_eq!(joined, []);
    let early = findings(&|x| {
        write(&gpu.stream, x);
        gpu.stream.synchronize().unwrap();
        assert!(free(x));
    });
    assert_one(&early, WrongStream, "nothing makes it wait for an allocation on a created stream");
    let late = findings(&|x| {
        assert!(free(x));
        write(&side, x);
    });
    assert_one(&late, OutOfBounds, "after it was freed");
    assert_one(&findings(&|x| assert!(free(x) && !free(x))), OutOfBounds, "after it was freed");

    // A plain free does not wait for the device if the memory is from a pool.
    let waited = findings(&|x| {
        write(&side, x);
        side.synchronize().unwrap();
        free_now(x);
    });
    assert_eq!(waited, []);
    let not_waited = findings(&|x| {
        write(&side, x);
        free_now(x);
    });
    assert_one(&not_waited, WrongStream, "a free that is on no stream");
}

#[test]
fn a_queued_free_makes_room_for_a_later_allocation() {
    let gpu = Gpu::new();
    for _ in 0..4 {
        // SAFETY: the stream is alive, and the memory is not used.
        unsafe {
            let most = result::malloc_async(gpu.stream.cu_stream(), 50 << 30).unwrap();
            result::free_async(most, gpu.stream.cu_stream()).unwrap();
        }
    }
    assert_eq!(vgpu::take_findings(), []);
}

#[test]
fn a_created_pool_has_its_own_limit_and_counts_and_its_memory_outlives_it() {
    use sys::{CUmemPool_attribute::*, CUresult::*};
    let gpu = Gpu::new();
    let (mut pool, mut current, mut x, stream) = (null_mut(), null_mut(), Words(0), gpu.stream.cu_stream());
    // SAFETY: zeros are valid properties, and each call gets live handles and places for its results.
    unsafe {
        let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        (properties.location.type_, properties.maxSize) = (CU_MEM_LOCATION_TYPE_DEVICE, 4096);
        sys::cuMemPoolCreate(&mut pool, &properties).result().unwrap();
        sys::cuDeviceSetMemPool(0, pool).result().unwrap();
        result::free_async(result::malloc_async(stream, 4000).unwrap(), stream).unwrap();
        x.0 = result::malloc_async(stream, 100).unwrap();
        assert_eq!(sys::cuMemAllocAsync(&mut 0, 4000, stream), CUDA_ERROR_OUT_OF_MEMORY);
        let counts = [CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_HIGH].map(|attribute| {
            let mut bytes = 0_u64;
            sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut bytes).cast()).result().unwrap();
            bytes
        });
        assert_eq!(counts, [100, 4000]);
        sys::cuMemPoolDestroy(pool).result().unwrap();
        sys::cuDeviceGetMemPool(&mut current, 0).result().unwrap();
        assert_eq!([pool, current].map(|pool| sys::cuMemPoolDestroy(pool)), [CUDA_ERROR_INVALID_VALUE; 2]);
    }
    launch(&gpu.stream, &gpu.kernel("st.global.u32 [a], 7;"), (1, 1), [x.0, 0], false).unwrap();
    assert_eq!((x.read(1), vgpu::take_findings()), (vec![7], vec![]));
}
