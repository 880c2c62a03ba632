//! A programmatic dependent launch must wait before it uses what the kernel before it may still be using.

use cudarc::driver::sys;
use kernelproof_vgpu::{self as vgpu, Finding, FindingKind::Race, Settings};

use crate::support::*;

const TRIGGER: &str = "griddepcontrol.launch_dependents;";
const WAIT: &str = "griddepcontrol.wait;";
const WRITE: &str = "st.global.u32 [ai], t;";
const READ: &str = "ld.global.u32 r0, [ai];";

/// Launches each body as a dependent of the last, with `between` after each. All seeds must find as much.
fn chain_with(bodies: &[&[&str]], between: impl Fn(&Gpu)) -> Vec<Finding> {
    let gpu = Gpu::new();
    let (x, y) = (Words::zeros("x", 128), Words::zeros("y", 128));
    let load = |body: &&[&str]| gpu.kernel(&body.concat());
    let kernels: Vec<_> = bodies.iter().map(load).collect();
    let [first, second, third] = [1, 2, 3].map(|seed| {
        reset(Settings { seed, ..Settings::default() });
        for kernel in &kernels {
            // SAFETY: zeros are a valid attribute and configuration, and these are the prelude's parameters.
            unsafe {
                let mut attribute: sys::CUlaunchAttribute = std::mem::zeroed();
                attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
                attribute.value.programmaticStreamSerializationAllowed = 1;
                let mut config: sys::CUlaunchConfig = std::mem::zeroed();
                (config.gridDimX, config.gridDimY, config.gridDimZ) = (2, 1, 1);
                (config.blockDimX, config.blockDimY, config.blockDimZ) = (64, 1, 1);
                (config.attrs, config.numAttrs) = (&raw mut attribute, 1);
                let mut values = [x.0, y.0, 0];
                let mut params = values.each_mut().map(|value| (value as *mut u64).cast());
                sys::cuLaunchKernelEx(&config, kernel.cu_function(), params.as_mut_ptr(), std::ptr::null_mut())
            }
            .result()
            .unwrap();
            between(&gpu);
        }
        vgpu::take_findings()
    });
    assert_eq!([second.len(), third.len()], [first.len(); 2]);
    first
}

fn chain(bodies: &[&[&str]]) -> Vec<Finding> {
    chain_with(bodies, |_| ())
}

#[test]
fn what_the_last_kernel_wrote_is_there_only_after_the_wait() {
    for primary in [&[TRIGGER, WRITE][..], &[WRITE, TRIGGER], &[WRITE]] {
        assert_eq!(chain(&[primary, &[WAIT, READ]]), []);
        assert_eq!(chain(&[primary, &["ld.global.u32 r0, [bi];", WAIT, READ]]), []);
        assert_one(&chain(&[primary, &[READ, WAIT]]), Race, "of `x` in a dependent launch comes before any");
    }
}

#[test]
fn a_fence_before_the_trigger_completes_a_write() {
    assert_eq!(chain(&[&[WRITE, "fence.sc.gpu;", TRIGGER], &[READ]]), []);
    assert_one(&chain(&[&[WRITE, "fence.sc.cta;", TRIGGER], &[READ]]), Race, "may still be writing");
    assert_one(&chain(&[&[TRIGGER, WRITE, "fence.sc.gpu;"], &[READ]]), Race, "may still be writing");
}

#[test]
fn only_reads_after_the_trigger_can_be_overtaken() {
    assert_one(&chain(&[&[TRIGGER, READ], &[WRITE]]), Race, "may still be reading");
    assert_eq!(chain(&[&[READ, TRIGGER], &[WRITE]]), []);
    assert_eq!(chain(&[&[READ], &[WRITE]]), []);
}

#[test]
fn one_threads_wait_serves_others_through_a_barrier() {
    let one_waits = "@first griddepcontrol.wait;";
    assert_eq!(chain(&[&[WRITE], &[one_waits, "bar.sync 0;", READ]]), []);
    assert_one(&chain(&[&[WRITE], &[one_waits, READ]]), Race, "may still be writing");
}

#[test]
fn a_trigger_before_the_wait_lets_a_launch_overtake_two_kernels() {
    assert_eq!(chain(&[&[TRIGGER, WRITE], &[WAIT, TRIGGER], &[READ]]), []);
    assert_eq!(chain(&[&[TRIGGER, WRITE], &[TRIGGER, WAIT], &[WAIT, READ]]), []);
    assert_one(&chain(&[&[TRIGGER, WRITE], &[TRIGGER, WAIT], &[READ]]), Race, "may still be writing");
}

#[test]
fn a_wait_by_the_host_ends_the_overlap() {
    assert_eq!(chain_with(&[&[TRIGGER, WRITE], &[READ]], |gpu| gpu.stream.synchronize().unwrap()), []);
}
