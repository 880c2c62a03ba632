//! Drivers that are absent, broken or split by MIG, each played by a few lines of C, and sanitizers of other versions.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::common::{Project, Ran, finish};
use crate::sweeps::{call, project};

pub fn build_library(project: &Project, name: &str, source: &str) {
    project.write(&format!("{name}.c"), source);
    let arguments = ["-shared", "-fPIC", &format!("{name}.c"), "-o", name];
    finish(Command::new("cc").current_dir(project.path()).args(arguments)).exits(0);
}

/// Has these sources as `libcuda.so.1` and `libcuda.so`. An empty source makes an empty file.
fn project_with(sources: [&str; 2]) -> Project {
    let mut project = project();
    for (name, source) in ["lib/libcuda.so.1", "lib/libcuda.so"].into_iter().zip(sources) {
        if source.is_empty() { project.write(name, "") } else { build_library(&project, name, source) }
    }
    let folder = project.path().join("lib");
    project.set("LD_LIBRARY_PATH", folder);
    project
}

fn run_with(sources: [&str; 2]) -> Ran {
    call(&project_with(sources), "run cases/right.yaml --device gpu --sanitizer off --examples 1").exits(2)
}

fn starts_with_status(status: u32) -> String {
    format!("int cuInit(unsigned flags) {{ return {status}; }}\n")
}

/// One device, whose UUID is sixteen bytes of `OWN`, on a card whose UUID is sixteen of 0xaa. A worker that gets this
/// driver prints the device that it was given, and ends.
const ONE_DEVICE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    if (*visible) printf("given %s\n", visible), exit(1);
    return 0;
}
int cuGetErrorString(int status, const char** text) { return 1; }
int cuGetExportTable(const void** table, const void* id) { return 801; } // NVRTC calls this.
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = 0; return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "A100"); return 0; }
int cuDeviceGetAttribute(int* value, int name, int device) { *value = name == 75 ? 8 : name == 76 ? 0 : 1024; return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { *bytes = 1 << 30; return 0; }
int cuDeviceGetUuid(char* uuid, int device) { memset(uuid, 0xaa, 16); return 0; }
int cuDeviceGetUuid_v2(char* uuid, int device) { memset(uuid, OWN, 16); return 0; }
"#;

#[test]
fn no_device_or_only_a_stub_is_no_gpu() {
    run_with([&starts_with_status(100); 2]).says("there is no GPU");
    let has_real_driver = Path::new("/dev/nvidiactl").exists();
    run_with([&starts_with_status(34); 2]).says(if has_real_driver { "hides" } else { "there is no GPU" });
}

#[test]
fn a_broken_driver_does_not_become_a_virtual_run_unasked() {
    let project = project_with([&starts_with_status(803); 2]);
    for device in ["all", "sm_90"] {
        call(&project, &format!("run cases/right.yaml --examples 1 --device {device}")).exits(2).says("does not start");
    }
    call(&project, "run cases/right.yaml --examples 1 --device virtual").exits(0);
}

#[test]
fn a_broken_driver_is_named() {
    let name = "int cuGetErrorName(int e, const char** s) { *s = \"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH\"; return 0; }";
    run_with([&(starts_with_status(803) + name); 2]).says("does not start: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH");
    run_with([&starts_with_status(12345); 2]).says("does not start: error 12345");
    run_with([&starts_with_status(0); 2]).says("has no cuGetErrorString");
    run_with(["int unrelated;"; 2]).says("has no cuInit");
    run_with([""; 2]).says("does not load");
    run_with([&ONE_DEVICE.replace("OWN", "0xaa"), &starts_with_status(34)]).says("stub libcuda.so hides");
}

#[test]
fn a_worker_gets_its_mig_instance_and_not_the_whole_card() {
    run_with([&ONE_DEVICE.replace("OWN", "0xaa"); 2]).says("given GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa");
    run_with([&ONE_DEVICE.replace("OWN", "0x0b"); 2]).says("given MIG-0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b");
}

#[test]
fn only_a_sanitizer_that_has_the_flag_is_told_to_keep_paths() {
    let mut project = project_with([&ONE_DEVICE.replace("OWN", "0xaa"); 2]);
    let script = "#!/bin/sh\nif [ \"$1\" = --help ]; then echo \"$HELP\"; else echo \"given $*\"; fi\n";
    project.write("sanitizer", script);
    let path = project.path().join("sanitizer");
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    project.set("KERNELPROOF_COMPUTE_SANITIZER", path);
    for (help, has_flag) in [("--show-backtrace arg", false), ("--strip-paths arg", true)] {
        let ran = call(project.set("HELP", help), "doctor").says("given --tool memcheck");
        assert_eq!(ran.text.contains("--strip-paths no"), has_flag, "{}", ran.text);
    }
}
