//! Work on two streams must be ordered if it shares memory.

use std::sync::Arc;

use cudarc::driver::{CudaStream, result, sys};
use kernelproof_vgpu::{self as vgpu, Finding, FindingKind::WrongStream};

use crate::support::*;

/// Runs one body on a created stream, then `between`, and then another body on the default stream.
fn findings(bodies: [&str; 2], between: impl Fn(&Arc<CudaStream>, &Arc<CudaStream>)) -> Vec<Finding> {
    let gpu = Gpu::new();
    let (side, x) = (gpu.context.new_stream().unwrap(), Words::zeros("x", 64));
    launch(&side, &gpu.kernel(bodies[0]), (1, 32), [x.0, 0], false).unwrap();
    between(&side, &gpu.stream);
    launch(&gpu.stream, &gpu.kernel(bodies[1]), (1, 32), [x.0, 0], false).unwrap();
    vgpu::take_findings()
}

const WRITE: &str = "st.global.u32 [ai], t;";
const READ: &str = "ld.global.u32 r0, [ai];";

#[test]
fn unordered_work_may_not_share_memory_that_it_writes() {
    let words =
        "kernel `k` on the default stream reads `x`, but nothing makes it wait for kernel `k` on a created stream";
    assert_one(&findings([WRITE, READ], |_, _| ()), WrongStream, words);
    assert_one(&findings([READ, WRITE], |_, _| ()), WrongStream, "which reads it");
    for bodies in [[READ, READ], [WRITE, "st.global.u32 [ai+128], t;"], ["red.global.add.u32 [a], 1;"; 2]] {
        assert_eq!(findings(bodies, |_, _| ()), []);
    }
}

#[test]
fn events_and_the_host_order_streams() {
    assert_eq!(findings([WRITE, READ], |side, main| main.join(side).unwrap()), []);
    assert_eq!(findings([WRITE, READ], |side, _| side.synchronize().unwrap()), []);
    assert_eq!(findings([WRITE, READ], |side, _| side.context().synchronize().unwrap()), []);
    assert_eq!(findings([WRITE, READ], |side, _| side.record_event(None).unwrap().synchronize().unwrap()), []);
    assert_one(&findings([WRITE, READ], |side, main| side.join(main).unwrap()), WrongStream, "`x`");
    assert_one(&findings([WRITE, READ], |_, main| main.synchronize().unwrap()), WrongStream, "`x`");
}

#[test]
fn the_default_stream_is_ordered_with_blocking_streams_only() {
    use result::stream::StreamKind;
    let _gpu = Gpu::new();
    for (kind, count) in [(StreamKind::Default, 0), (StreamKind::NonBlocking, 1)] {
        let (stream, x) = (result::stream::create(kind).unwrap(), Words::zeros("x", 4));
        // SAFETY: the stream is alive until the end, and the virtual driver checks the addresses.
        unsafe {
            result::memset_d8_sync(x.0, 1, 16).unwrap();
            result::memset_d8_async(x.0, 2, 16, stream).unwrap();
            x.read(4);
            sys::cuStreamDestroy_v2(stream).result().unwrap();
        }
        assert_eq!(vgpu::take_findings().iter().filter(|finding| finding.kind == WrongStream).count(), count);
    }
}

#[test]
fn a_free_on_a_stream_must_come_after_the_last_use() {
    for ordered in [true, false] {
        let gpu = Gpu::new();
        let side = gpu.context.new_stream().unwrap();
        // SAFETY: the virtual driver checks the address.
        unsafe {
            let x = result::malloc_async(side.cu_stream(), 128).unwrap();
            launch(&side, &gpu.kernel(WRITE), (1, 32), [x, 0], false).unwrap();
            result::free_async(x, if ordered { &side } else { &gpu.stream }.cu_stream()).unwrap();
        }
        assert_eq!(vgpu::take_findings().len(), usize::from(!ordered));
    }
}

#[test]
fn unordered_work_is_remembered_however_much_follows() {
    let busy = |side: &Arc<CudaStream>, main: &Arc<CudaStream>| {
        let other = Words::zeros("other", 2);
        for (offset, stream) in [(0, side), (4, main)].repeat(5000) {
            // SAFETY: the virtual driver checks the address.
            unsafe { result::memset_d8_async(other.0 + offset, 0, 4, stream.cu_stream()) }.unwrap();
        }
        // A free would wait for the device.
        std::mem::forget(other);
    };
    assert_one(&findings([WRITE, READ], busy), WrongStream, "reads `x`");
}

#[test]
fn a_wait_does_not_order_work_that_was_submitted_before_it() {
    let gpu = Gpu::new();
    let (side, x) = (gpu.context.new_stream().unwrap(), Words::zeros("x", 64));
    launch(&side, &gpu.kernel(WRITE), (1, 32), [x.0, 0], false).unwrap();
    x.read(1);
    let words = "a copy to the host on the default stream reads `x`, but nothing makes it wait for kernel `k`";
    assert_one(&vgpu::take_findings(), WrongStream, words);
}

#[test]
fn each_thread_has_a_default_stream_of_its_own() {
    let gpu = Gpu::new();
    let (x, context) = (Words::zeros("x", 1), &gpu.context);
    let clear = || {
        context.bind_to_thread().unwrap();
        // SAFETY: 2 is `CU_STREAM_PER_THREAD`, and the virtual driver checks the address.
        unsafe { result::memset_d8_async(x.0, 0, 4, 2 as _) }.unwrap();
    };
    clear();
    clear();
    assert_eq!(vgpu::take_findings(), []);
    std::thread::scope(|scope| scope.spawn(clear).join().unwrap());
    assert_one(&vgpu::take_findings(), WrongStream, "a thread's default stream");
}
