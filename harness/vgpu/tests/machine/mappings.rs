//! Virtual memory management, and host memory that the program registers.

use kernelproof_vgpu::{self as vgpu, FindingKind::*};

use crate::{
    exports::{Runtime, assert_holds, get, ok, status, upload},
    support::{assert_one, launch},
};

const GRANULE: u64 = 2 << 20;
const NULL: u64 = 0;
const INVALID_VALUE: i32 = 1;
/// Each thread copies its word of `a` to `b`, plus one.
const INCREMENT: &str = "ld.global.u32 r0, [ai]; add.u32 r0, r0, 1; st.global.u32 [bi], r0;";

fn create(device: u32) -> usize {
    get!(usize, cuMemCreate(GRANULE, &[1, 0, 1, device, 0, 0, 0, 0], 0_u64))
}

fn map(address: u64, handle: usize) -> i32 {
    status!(cuMemMap(address, GRANULE, 0_u64, handle, 0_u64))
}

fn grant(address: u64, bytes: u64, device: u32, flags: u32) {
    ok!(cuMemSetAccess(address, bytes, &[1, device, flags], 1_u64));
}

#[test]
fn mappings_act_as_one_range_and_contents_follow_their_memory() {
    let gpu = Runtime::new();
    let (kernel, free) = (gpu.0.kernel(INCREMENT), get!(u64, cuMemGetInfo_v2(NULL)));
    let (start, near, far) = (get!(u64, cuMemAddressReserve(4 * GRANULE, 0_u64, NULL, 0_u64)), create(0), create(1));
    let seam = start + GRANULE;
    assert_eq!(get!(u64, cuMemGetInfo_v2(NULL)), free - GRANULE);
    assert_eq!([map(start, near), map(seam, far)], [0; 2]);
    grant(start, 2 * GRANULE, 0, 3);
    ok!(cudaMemcpy(seam - 8, &[1, 2, 3, 4], 16_u64, 1));
    launch(&gpu.0.stream, &kernel, (1, 4), [seam - 8; 2], false).unwrap();
    assert_holds(seam - 8, [2, 3, 4, 5]);
    assert_eq!([seam - 1, seam].map(|address| get!(u32, cuPointerGetAttribute(9, address))), [0, 1]);
    assert_eq!([0, 1].map(|device| get!(u64, cuMemGetAccess(&[1, device], seam))), [3, 0]);

    assert_eq!(status!(cuMemUnmap(start, GRANULE / 2)), INVALID_VALUE);
    assert_eq!(status!(cuMemAddressFree(start, 4 * GRANULE)), INVALID_VALUE);
    ok!(cuMemUnmap(start, 2 * GRANULE));
    assert_eq!([map(start, far), map(seam, near)], [0; 2]);
    [near, far].into_iter().for_each(|handle| ok!(cuMemRelease(handle)));
    grant(start, 2 * GRANULE, 0, 3);
    launch(&gpu.0.stream, &kernel, (1, 2), [start, start + 8], false).unwrap();
    assert_holds(start, [4, 5, 5, 6]);
    assert_holds(seam + GRANULE - 8, [2, 3]);
    assert_eq!((vgpu::take_findings(), vgpu::live_allocations().len()), (vec![], 2));
    // These addresses held values only under the earlier mapping.
    launch(&gpu.0.stream, &kernel, (1, 1), [seam, start], false).unwrap();
    assert_one(&vgpu::take_findings(), Uninitialized, "a reservation");

    ok!(cuMemUnmap(start, 2 * GRANULE));
    ok!(cuMemAddressFree(start, 4 * GRANULE));
    assert_eq!((get!(u64, cuMemGetInfo_v2(NULL)), vgpu::live_allocations()), (free, vec![]));
}

#[test]
fn only_what_is_mapped_and_granted_may_be_used() {
    let gpu = Runtime::new();
    let (kernel, plain) = (gpu.0.kernel(INCREMENT), upload(&[0; 2]));
    let (start, handle) = (get!(u64, cuMemAddressReserve(2 * GRANULE, 0_u64, NULL, 0_u64)), create(0));
    let run = |from, to| {
        launch(&gpu.0.stream, &kernel, (1, 2), [from, to], false).unwrap();
        vgpu::recover();
        vgpu::take_findings()
    };
    assert_eq!(map(start, handle), 0);
    assert_eq!(status!(cudaMemset(start, 0, 8_u64)), INVALID_VALUE);
    assert_one(&vgpu::take_findings(), OutOfBounds, "cuMemSetAccess has not let any device write");
    grant(start, GRANULE, 1, 3);
    ok!(cudaMemset(start, 0, GRANULE));
    assert_one(&run(start, plain), WrongDevice, "has not let device 0 read the mapping at byte 0");
    grant(start, GRANULE, 0, 1);
    assert_eq!(run(start, plain), []);
    assert_one(&run(plain, start), OutOfBounds, "which is read-only");
    assert_one(&run(start + GRANULE - 4, plain), OutOfBounds, "reaches byte 2097152 of a reservation");
    assert_eq!(status!(cudaMemcpy(plain, start + GRANULE - 4, 8_u64, 3)), INVALID_VALUE);
    assert_one(&vgpu::take_findings(), OutOfBounds, "where nothing is mapped");
    assert_ne!(map(start + GRANULE, handle), 0);
    assert_one(&vgpu::take_findings(), Unsupported, "two mappings");

    ok!(cuMemUnmap(start, GRANULE));
    assert_one(&run(start, plain), OutOfBounds, "where nothing is mapped");
    ok!(cuMemRelease(handle));
    ok!(cuMemAddressFree(start, 2 * GRANULE));
}

#[test]
fn registered_memory_is_pinned_for_as_long_as_it_is_registered() {
    #[repr(align(64))]
    struct OnOnePage([u32; 8]);
    let (gpu, mut words) = (Runtime::new(), OnOnePage([1, 2, 3, 4, 5, 6, 7, 8]));
    let (kernel, host) = (gpu.0.kernel(INCREMENT), words.0.as_mut_ptr() as u64 + 4);
    let run = |from, to| {
        launch(&gpu.0.stream, &kernel, (1, 2), [from, to], false).unwrap();
        vgpu::recover();
        vgpu::take_findings()
    };
    ok!(cudaHostRegister(host, 16_u64, 1));
    assert_eq!([status!(cudaHostRegister(host - 4, 8_u64, 0)), status!(cudaHostUnregister(host + 4))], [712, 713]);
    assert_eq!((get!(u32, cudaHostGetFlags(host)), get!(u64, cudaHostGetDevicePointer(host, 0))), (3, host));
    assert_eq!(run(host, host + 8), []);
    assert_one(&run(host, host + 12), OutOfBounds, "just past the end of 16 bytes of registered host memory");
    ok!(cudaHostRegister(host + 20, 8_u64, 0));
    assert_one(&run(host, host + 20), Unsupported, "two registered ranges in one page");
    [host, host + 20].into_iter().for_each(|start| ok!(cudaHostUnregister(start)));
    assert_one(&run(host, host), OutOfBounds, "ordinary host memory");
    assert_eq!(std::hint::black_box(&mut words).0[..4], [1, 2, 3, 3]);
}
