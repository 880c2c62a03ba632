//! The private calls through which Python runs an operator on the CPU in a kernel's place.

use kernelproof_vgpu::{self as vgpu, FindingKind};

use crate::{
    exports::{Runtime, assert_holds, get, ok, status, upload},
    support::{assert_one, launch},
};

const NULL: u64 = 0;

/// A view of words, with one size and one stride in bytes.
fn view(address: u64, dimension: &[u64; 2]) -> [u64; 5] {
    [address, 4, 1, &raw const dimension[0] as u64, &raw const dimension[1] as u64]
}

fn operation(stream: usize, body: impl FnOnce(u64)) {
    let handle = get!(u64, kernelproofOperationBegin(0, stream, c"aten::test".as_ptr()));
    body(handle);
    ok!(kernelproofOperationEnd(handle));
}

#[test]
fn a_strided_view_carries_its_bytes_and_whether_they_are_written() {
    let gpu = Runtime::new();
    let (fresh, out, every_other) = (get!(u64, cudaMalloc(20_u64)), upload(&[0]), &[3, 8]);
    let (mut host, mut written, mut unwritten) = ([0_u32; 5], [7_u32; 5], 0_u64);
    operation(0, |handle| {
        ok!(kernelproofOperationWrite(handle, &view(fresh, &[2, 16]), &[1, 2, 3, 4, 5], NULL));
        ok!(kernelproofOperationRead(handle, &view(fresh, every_other), &mut host, &mut written, &raw mut unwritten));
    });
    assert_eq!((host, written, unwritten), ([1, 0, u32::MAX, 0, 5], [0x0101_0101, 7, 0, 7, 0x0101_0101], 4));

    // What an operation stores as unwritten stays so to a kernel, though it held a value before.
    let kernel = gpu.0.kernel("ld.global.u32 r0, [a]; add.u32 r0, r0, 1; st.global.u32 [b], r0;");
    operation(0, |handle| ok!(kernelproofOperationWrite(handle, &view(fresh, every_other), &host, &[0, 0, 0, 0, -1])));
    launch(&gpu.0.stream, &kernel, (1, 1), [fresh + 16, out], false).unwrap();
    assert_holds(out, [6]);
    assert_eq!(vgpu::take_findings(), []);
    launch(&gpu.0.stream, &kernel, (1, 1), [fresh, out], false).unwrap();
    assert_one(&vgpu::take_findings(), FindingKind::Uninitialized, "an allocation of 20 bytes");

    operation(0, |handle| {
        assert_ne!(status!(kernelproofOperationRead(handle, &view(fresh + 4, every_other), &mut host, NULL, NULL)), 0)
    });
    assert_one(&vgpu::take_findings(), FindingKind::OutOfBounds, "20-byte read by aten::test that ends 4 bytes past");
}

#[test]
fn an_operation_must_wait_for_the_stream_that_writes_its_elements() {
    let _gpu = Runtime::new();
    let (words, side, done) =
        (upload(&[0; 3]), get!(usize, cudaStreamCreateWithFlags(1)), get!(usize, cudaEventCreate()));
    // The word in the middle is in a gap of the view.
    for (offset, waits, races) in [(8_u64, true, false), (4, false, false), (8, false, true)] {
        ok!(cudaDeviceSynchronize());
        ok!(cudaMemsetAsync(words + offset, 1, 4_u64, side));
        ok!(cudaEventRecord(done, side));
        if waits {
            ok!(cudaStreamWaitEvent(NULL, done, 0));
        }
        let mut host = [0; 3];
        operation(0, |handle| ok!(kernelproofOperationRead(handle, &view(words, &[2, 8]), &mut host, NULL, NULL)));
        match vgpu::take_findings() {
            findings if races => {
                assert_one(&findings, FindingKind::WrongStream, "aten::test on the default stream reads")
            }
            findings => assert_eq!((findings, host), (vec![], [0, 0, 0x0101_0101])),
        }
    }
}
