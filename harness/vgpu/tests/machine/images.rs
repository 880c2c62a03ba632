//! Fatbins and cubins. The files are `images/k.cu`, built by nvcc 13.0 with `-fatbin` and:
//!
//! - `sm_80.fatbin`: `-gencode arch=compute_80,code=sm_80`
//! - `lz4.fatbin`: `-compress-mode=speed`, and `-gencode arch=compute_N,code=compute_N` for 75 and 100
//! - `zstd.fatbin`: `-compress-mode=size -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_80,code=compute_80`
//! - `sm_100f.fatbin`: `-gencode arch=compute_100f,code=sm_100f`
//!
//! Each `cudaVERSION-TARGET.cubin` is the same kernel, assembled by that version's ptxas with `-arch TARGET`.

use cudarc::{driver::sys::CUresult::*, nvrtc::Ptx};
use kernelproof_vgpu::{self as vgpu, Arch, FindingKind::*, image};

use crate::support::*;

const SM_80: &[u8] = include_bytes!("images/sm_80.fatbin");
const LZ4: &[u8] = include_bytes!("images/lz4.fatbin");
const ZSTD: &[u8] = include_bytes!("images/zstd.fatbin");

fn cubin() -> &'static [u8] {
    &SM_80[SM_80.windows(4).position(|bytes| bytes == b"\x7fELF").unwrap()..]
}

#[test]
fn a_device_is_served_by_the_nearest_code_that_fits() {
    let served = |bytes, device, driver| {
        let codes = image::contents(bytes).unwrap();
        image::serves(&codes, Arch(device), driver).map(|code| (code.arch.0, code.ptx.is_some()))
    };
    for bytes in [SM_80, cubin()] {
        assert_eq!(served(bytes, 86, 13000), Ok((80, false)));
        assert_eq!(served(bytes, 90, 13000).unwrap_err(), "built for sm_80 with no PTX; this GPU is sm_90");
    }
    assert_eq!((served(LZ4, 90, 13000), served(LZ4, 120, 13000)), (Ok((75, true)), Ok((100, true))));
    assert_eq!((served(ZSTD, 90, 13000), served(ZSTD, 100, 13000)), (Ok((90, false)), Ok((80, true))));
    assert_eq!(served(ZSTD, 75, 13000).unwrap_err(), "built for sm_90a with PTX for sm_80; this GPU is sm_75");
    assert_eq!(
        served(LZ4, 90, 12080).unwrap_err(),
        "its PTX needs a driver for CUDA 13.0; this driver is for CUDA 12.8"
    );
}

fn read(name: &str) -> Vec<u8> {
    let package = std::env::var("CARGO_MANIFEST_DIR").unwrap();
    std::fs::read(format!("{package}/tests/machine/images/{name}")).unwrap()
}

#[test]
fn each_kind_of_target_serves_the_devices_that_the_manual_lists() {
    let ptx = |target: &str| format!(".version 8.8\n.target {target}\n").into_bytes();
    for (bytes, target, devices) in [
        (read("cuda13.0-sm_100a.cubin"), "sm_100a", &[100][..]),
        (read("cuda12.9-sm_100a.cubin"), "sm_100a", &[100]),
        (read("cuda13.0-sm_100f.cubin"), "sm_100", &[100, 103]),
        (read("sm_100f.fatbin"), "sm_100f", &[100, 103]),
        (read("cuda12.9-sm_80.cubin"), "sm_80", &[80, 86, 89]),
        (read("cuda12.9-sm_87.cubin"), "sm_87", &[87]),
        (ptx("sm_100f"), "sm_100f", &[100, 103]),
        (ptx("sm_101f"), "sm_101f", &[101]),
        (ptx("sm_120f"), "sm_120f", &[120, 121]),
        (ptx("sm_120a"), "sm_120a", &[120]),
        (ptx("sm_103"), "sm_103", &[103, 110, 120, 121]),
    ] {
        let codes = image::contents(&bytes).unwrap();
        let served = Arch::all().into_iter().filter(|&device| image::serves(&codes, device, 13000).is_ok());
        assert_eq!((&*codes[0].target(), &*Vec::from_iter(served.map(|arch| arch.0))), (target, devices));
    }
}

#[test]
fn machine_code_needs_a_driver_of_its_toolkits_major_version() {
    let refusal = |bytes: &[u8], driver| image::serves(&image::contents(bytes).unwrap(), Arch(80), driver).err();
    for bytes in [SM_80, cubin()] {
        let expected = "its machine code needs a driver for CUDA 13.0; this driver is for CUDA 12.4";
        assert_eq!((refusal(bytes, 12040).as_deref(), refusal(bytes, 13000)), (Some(expected), None));
    }
    let of_cuda_12 = read("cuda12.9-sm_80.cubin");
    assert_eq!(refusal(&of_cuda_12, 12000), None);
    assert!(refusal(&of_cuda_12, 11080).unwrap().contains("needs a driver for CUDA 12.0"));
}

#[test]
fn compressed_ptx_runs_and_machine_code_does_not() {
    let gpu = Gpu::new();
    let load = |bytes: &[u8]| gpu.context.load_module(Ptx::from_binary(bytes.to_vec()));
    for bytes in [LZ4, ZSTD] {
        let out = Words::zeros("out", 1);
        launch(&gpu.stream, &load(bytes).unwrap().load_function("k").unwrap(), (1, 1), [out.0, 0], false).unwrap();
        assert_eq!(out.read(1), [42]);
    }
    assert_eq!(load(cubin()).unwrap_err().0, CUDA_ERROR_NO_BINARY_FOR_GPU);
    assert_one(&vgpu::take_findings(), NoImage, "built for sm_80");
    let mut fitting = SM_80.to_vec();
    fitting[44] = 90;
    assert_eq!(load(&fitting).unwrap_err().0, CUDA_ERROR_NOT_SUPPORTED);
    assert_one(&vgpu::take_findings(), Unsupported, "machine code");
}

#[test]
fn a_damaged_image_never_panics() {
    assert!(image::contents(&cubin()[..1000]).is_err());
    for bytes in [LZ4, ZSTD] {
        for at in 0..bytes.len() {
            assert!(image::contents(&bytes[..at]).is_err());
            let mut damaged = bytes.to_vec();
            damaged[at] ^= 0xff;
            let _ = image::contents(&damaged);
        }
    }
}
