//! A run on a GPU has a short pass on the virtual one, for what hardware cannot see.

use std::sync::Mutex;

use kernelproof::cudarc::driver::CudaSlice;
use kernelproof::{Call, Result};
use serde_json::json;

use crate::common::{finish, in_package};
use crate::{AS_TESTS, launch, launched_by, project};

crate::tests! {
    a_global_race_and_unwritten_shared_memory_are_found_and_replay,
    a_wrong_value_that_comes_of_a_stale_load_is_found,
    each_wrong_output_gets_its_own_line_for_waivers,
    a_leak_is_found,
    a_launcher_that_the_virtual_gpu_cannot_run_keeps_the_gpus_result,
    cargo_test_fails_when_every_case_is_skipped,
}

const RUN: &str = "--device gpu --snapshots off --examples 30 --sanitizer off";

fn a_global_race_and_unwritten_shared_memory_are_found_and_replay() {
    let mut project = project("", "");
    project.set("KERNELPROOF_VIRTUAL_PASS", "on");
    let copy = |name: &str| {
        project.write(name, &std::fs::read_to_string(in_package("tests/pairs/hidden").join(name)).unwrap())
    };
    copy("kernels.cu");
    for kind in ["race", "uninitialized"] {
        copy(&format!("{kind}.yaml"));
        let run = |more: &str| project.run(&format!("{kind}.yaml {RUN} --virtual-pass {more} --artifacts found"));
        run("on --set BUG=0").exits(0);
        run("off --set BUG=1").exits(0).says("not checked: global-races: --virtual-pass off");
        let ran = run("on --set BUG=1").exits(1);
        assert_eq!((&ran.finding()["kind"], &ran.finding()["found_by"]), (&json!(kind), &json!("virtual")));
        project.kernelproof(&["replay", ran.finding()["counterexample"].as_str().unwrap()]).exits(1).says(kind);
    }
}

fn a_wrong_value_that_comes_of_a_stale_load_is_found() {
    let (project, case) = (project("", ""), in_package("tests/pairs/memory/relaxed-message.yaml"));
    project.write("relaxed-message.cu", &std::fs::read_to_string(case.with_extension("cu")).unwrap());
    project.write("stale.yaml", &std::fs::read_to_string(case).unwrap());
    let run = |more: &str| project.run(&format!("stale.yaml {RUN} --virtual-pass {more}"));
    run("on --set BUG=0").exits(0);
    run("off --set BUG=1").exits(0);
    assert_eq!(run("on --set BUG=1").exits(1).says("possible cause: ").finding()["found_by"], "virtual");
}

fn each_wrong_output_gets_its_own_line_for_waivers() {
    let project = project("", "");
    project.write("twice.cu", "__global__ void k(int* y, int* z) {\n*y = 1;\n*z = 1;\n}\n__global__ void zeros(int* y, int* z) { *y = *z = 0; }");
    let run = |lines: &[u32]| {
        let case =
            "source: twice.cu\nargs: {y: {dtype: i32, shape: [1], role: out}, z: {dtype: i32, shape: [1], role: out}}
launch: k<<<1, 1>>>(y, z)\nreference: zeros<<<1, 1>>>(y, z)\nwaive:";
        let waive = |line| format!("\n  - {{kind: mismatch, location: 'twice.cu:{line}', reason: known}}");
        project.write("twice.yaml", &String::from_iter([case.to_owned()].into_iter().chain(lines.iter().map(waive))));
        project.run(RUN)
    };
    assert_eq!(run(&[2]).exits(1).finding()["location"], "twice.cu:3");
    run(&[2, 3]).exits(0);
}

pub fn leaky(call: &Call) -> Result {
    static KEPT: Mutex<Vec<CudaSlice<u8>>> = Mutex::new(Vec::new());
    let workspace = call.stream().alloc_zeros(4)?;
    KEPT.lock().unwrap().extend(call.var::<bool>("leaks")?.then_some(workspace));
    launch(call)
}

fn a_leak_is_found() {
    let run = |leaks| {
        launched_by("leaky", project("", &format!("n: 1..=300, leaks: [{leaks}]")))
            .run(&format!("{RUN} --virtual-pass on"))
    };
    assert!(run(false).exits(0).result()["checks"].as_array().unwrap().contains(&json!("leaks")));
    assert_eq!(run(true).exits(1).finding()["kind"], "leak");
}

/// Stands for a launcher that needs a closed library, which starts only on a real GPU.
pub fn closed(call: &Call) -> Result {
    let is_virtual = std::env::var("KERNELPROOF_WORKER_ENVIRONMENT")?.contains("Virtual");
    if is_virtual { Err("CUBLAS_STATUS_NOT_INITIALIZED".into()) } else { launch(call) }
}

fn a_launcher_that_the_virtual_gpu_cannot_run_keeps_the_gpus_result() {
    let project = launched_by("closed", project("", "n: 1..=300"));
    project.write("twice.yaml", &(project.read("twice.yaml") + "promises: [handles-oom, device-guard]"));
    let ran =
        project.run(&format!("{RUN} --virtual-pass on")).exits(0).says("not checked: handles-oom: the virtual GPU");
    ran.says("not checked: leaks: the virtual GPU cannot run this case").says("CUBLAS_STATUS_NOT_INITIALIZED");
}

fn cargo_test_fails_when_every_case_is_skipped() {
    let mut project = project("", "n: [5]");
    project.set(AS_TESTS, "1").set("KERNELPROOF_DEVICE", "virtual").set("KERNELPROOF_EXAMPLES", "1");
    project.write("skipped.yaml", &(project.read("twice.yaml") + "assume: device.arch < 50"));
    finish(&mut project.command()).exits(0).says("1 ignored").says("not checked: snapshots");
    std::fs::remove_file(project.path().join("twice.yaml")).unwrap();
    finish(&mut project.command()).exits(101).says("every case was skipped");
}
