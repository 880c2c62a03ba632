//! A sanitizer's findings reach the report, and one that cannot be trusted gives no pass.

use std::sync::Mutex;

use kernelproof::cudarc::driver::{LaunchConfig, PushKernelArg};
use kernelproof::{Call, Result};
use serde_json::json;

use crate::native::copies;
use crate::sanitizer::{SCRIPT, TROUBLE};
use crate::{kernel, launch, launched_by, project};

crate::tests! {
    every_tool_passes_a_correct_kernel,
    a_finding_that_only_a_tool_sees_fails_the_case,
    only_a_cluster_that_the_virtual_gpu_clears_is_cleared_of_a_race,
    a_report_among_many_examples_belongs_to_its_own,
    memory_of_an_earlier_example_is_out_of_bounds,
    moving_a_list_touches_no_byte_beside_its_members,
    a_tool_that_is_missing_or_refuses_the_device_is_no_pass,
    a_tool_that_fails_to_start_once_is_still_used,
    a_tool_that_falls_silent_or_dies_is_no_pass,
    a_tool_that_ran_every_example_must_still_be_looking_after_them,
    a_tool_that_dies_after_some_examples_leaves_its_check_incomplete,
    a_report_is_not_lost_behind_a_launchers_own_output,
}

const RUN: &str = "--device gpu --snapshots off --examples 12";
const SIZES: &str = "n: 1..=300";
/// Natively it stays within the alignment's slack, and changes no result.
const HARMLESS_OVERRUN: &str = "if (i == n && n % 4 == 1) ((volatile float*)x)[i];";

fn every_tool_passes_a_correct_kernel() {
    let ran = project("", SIZES).run(&format!("{RUN} --sanitizer require")).exits(0);
    ran.says("checked: fences, memcheck, initcheck, synccheck, racecheck,");
}

fn a_finding_that_only_a_tool_sees_fails_the_case() {
    let race = "__shared__ volatile int cell; cell = threadIdx.x;";
    for (fault, tool) in [(HARMLESS_OVERRUN, "memcheck"), (race, "racecheck")] {
        let project = project(fault, SIZES);
        project.run(&format!("{RUN} --sanitizer off")).exits(0);
        let ran = project.run(RUN).exits(1).says("--> twice.cu:4");
        assert_eq!(ran.finding()["found_by"], tool);
    }
}

fn only_a_cluster_that_the_virtual_gpu_clears_is_cleared_of_a_race() {
    let run = |fault, attribute: &str, lines: &[u32]| {
        let mut project = project(fault, "n: 65..=128");
        project.write("twice.cu", &project.read("twice.cu").replace("void twice", &format!("void {attribute} twice")));
        let (one, both) = ("launch: twice", "launch:\n  - plain<<<1, 256>>>(x, y, n)\n  - twice");
        project.write("twice.yaml", &project.read("twice.yaml").replace(one, both));
        // Every report starts at the same line, as those about a helper that both kernels call would.
        let file = project.path().join("twice.cu");
        let places: Vec<_> = lines.iter().map(|line| format!("{0}:99+{0}:{line}", file.display())).collect();
        project.set(TROUBLE, format!("misreads:{}", places.join(","))).run(&format!("{RUN} --sanitizer require"))
    };
    let (in_pairs, of_twice, of_plain) = ("__cluster_dims__(2, 1, 1)", 3, 7);
    run("", in_pairs, &[of_twice]).exits(0).says("reports races in clusters that are in order");
    run("", in_pairs, &[of_plain]).exits(1).says("no barrier between");
    run("", in_pairs, &[of_twice, of_plain]).exits(1).says("no barrier between");
    run("", "", &[of_twice]).exits(1).says("no barrier between");
    run("__shared__ volatile int cell; cell = threadIdx.x;", in_pairs, &[of_twice]).exits(1).says("race");
}

fn a_report_among_many_examples_belongs_to_its_own() {
    let project = project("if (i == n && n == 33) ((volatile float*)x)[i];", SIZES);
    for mode in ["require", "always"] {
        let ran = project.run(&format!("--device gpu --snapshots off --examples 100 --sanitizer {mode}")).exits(1);
        let finding = ran.finding();
        assert_eq!((&finding["found_by"], &finding["vars"]), (&json!("memcheck"), &json!({"n": 33})), "{finding}");
    }
}

/// Also reads an input of the last call, if that had another size. Natively that memory stays mapped.
pub fn dangling(call: &Call) -> Result {
    static LAST: Mutex<Option<(u64, usize)>> = Mutex::new(None);
    let (x, y) = (call.tensor("x")?, call.tensor("y")?.address());
    let last = LAST.lock().unwrap().replace((x.address(), x.len()));
    if let Some((stale, _)) = last.filter(|(_, len)| *len != x.len() && call.var("dangles").unwrap()) {
        let (kernel, shape) = (kernel(call)?, LaunchConfig::for_num_elems(1));
        // SAFETY: the arguments are those of `twice`. The stale one is the fault under test.
        unsafe { call.stream().launch_builder(&kernel).arg(&stale).arg(&y).arg(&1).launch(shape) }?;
    }
    launch(call)
}

fn memory_of_an_earlier_example_is_out_of_bounds() {
    let run = |dangles| launched_by("dangling", project("", &format!("n: [4, 8], dangles: [{dangles}]"))).run(RUN);
    run(false).exits(0);
    assert_eq!(run(true).exits(1).finding()["found_by"], "memcheck");
}

fn moving_a_list_touches_no_byte_beside_its_members() {
    let run = |fault| {
        copies(fault, "count: 8..=12, len: {each: count, in: 0..=70}").run(&format!("{RUN} --sanitizer always"))
    };
    run("").exits(0);
    let ran = run("if (i == n - 1) ((volatile unsigned char*)x)[n];").exits(1).says("--> twice.cu:5");
    assert_eq!(ran.finding()["found_by"], "memcheck");
}

fn a_tool_that_is_missing_or_refuses_the_device_is_no_pass() {
    let mut project = project("", SIZES);
    project.write("tool", "#!/bin/sh\necho '========= Error: Device not supported'\n");
    for cause in ["Device not supported", "cannot start a worker"] {
        let ran = project.run(RUN).exits(0).says("not checked: memcheck: ").says(cause);
        assert!(!ran.result()["checks"].to_string().contains("check"), "{}", ran.text);
        project.run(&format!("{RUN} --sanitizer require")).exits(2).says("memcheck is required").says(cause);
        project.set("KERNELPROOF_COMPUTE_SANITIZER", "absent");
    }
}

fn a_tool_that_fails_to_start_once_is_still_used() {
    let project = project("", SIZES);
    let fails_once = "#!/bin/sh\n[ \"$2\" = memcheck ] && mkdir \"$0.failed\" && exit 1\n";
    project.write("tool", &format!("{fails_once}{SCRIPT}"));
    project.run(&format!("{RUN} --sanitizer require")).exits(0);
    assert!(project.path().join("tool.failed").exists());
}

fn a_tool_that_falls_silent_or_dies_is_no_pass() {
    let mut project = project(HARMLESS_OVERRUN, SIZES);
    project.set(TROUBLE, "silent 0").run(RUN).exits(0).says("not checked: memcheck: memcheck did not report a planted");
    project.set(TROUBLE, "silent 1").run(RUN).exits(2).says("memcheck did not report a planted fault");
    project.set(TROUBLE, "dies 1").run(RUN).exits(2).says("the worker ended");
}

fn a_tool_that_ran_every_example_must_still_be_looking_after_them() {
    let (mut project, always) = (project("", SIZES), "--device gpu --snapshots off --examples 300 --sanitizer always");
    assert_eq!(project.run(always).exits(0).result()["examples"], 300);
    // An example is two launches, so only the worker that has all 300 gets this far.
    project.set(TROUBLE, "silent 500").run(always).exits(2).says("memcheck did not report a planted fault");
}

fn a_tool_that_dies_after_some_examples_leaves_its_check_incomplete() {
    let ran = project("", SIZES).set(TROUBLE, "dies 9").run(&format!("{RUN} --ledger")).exits(2);
    ran.says("incomplete    memcheck: the worker ended").says("done          values");
}

/// Prints 10 MB, and a rule that looks like the start of a report, before it launches.
pub fn chatty(call: &Call) -> Result {
    println!("{}\n{}", format!("{:99}\n", "chatter").repeat(100_000), "=".repeat(40));
    launch(call)
}

fn a_report_is_not_lost_behind_a_launchers_own_output() {
    for (fault, code) in [(HARMLESS_OVERRUN, 1), ("", 0)] {
        launched_by("chatty", project(fault, "n: [5]"))
            .run("--device gpu --snapshots off --examples 1 --sanitizer require")
            .exits(code);
    }
}
