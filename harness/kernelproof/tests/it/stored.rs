//! Snapshots and counterexamples.

use std::fs;

use crate::common::{Project, finish};

const CU: &str = r#"#include "factor.cuh"
__global__ void scale(const float* x, float* y, int* signs, int n) {
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        y[i] = FACTOR;
        signs[i] = x[i] > 0;
    }
}
"#;

const YAML: &str = "\
source: ../scale.cu
vars: {n: 0..=5000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
  signs: {dtype: i32, shape: [n], role: out}
launch: scale<<<1, 64>>>(x, y, signs, n)
";
pub const NAMED: &str = "examples:\n  small: {n: 3, tensors: {x: {data: [1, -2, 0.5]}}}\n  long: {n: 1_000}\n";

pub fn project(more: &str) -> Project {
    let yaml = format!("{YAML}{more}");
    Project::new(&[
        ("cases/scale.cu", CU),
        ("cases/factor.cuh", "#define FACTOR x[i] * 0.3f"),
        ("cases/ops/scale.yaml", &yaml),
    ])
}

fn files(project: &Project) -> Vec<String> {
    let entries = fs::read_dir(project.path().join("snapshots/ops/scale")).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_snapshot_is_proposed_accepted_and_then_held_to() {
    let project = project(NAMED);
    assert_eq!(project.run("--examples 4").exits(1).says("no snapshot yet").finding()["kind"], "snapshot");
    assert_eq!(files(&project), ["long.snap.new", "small.snap.new"]);
    project.run("--examples 4 --snapshots accept").exits(0);
    assert_eq!(files(&project), ["long.snap", "small.snap"]);
    assert!(project.read("snapshots/ops/scale/small.snap").contains("1: -0.6 ± "));
    assert!(
        project.run("--examples 4 --device virtual:sm_75").exits(0).result()["checks"].to_string().contains("snapshot")
    );

    // Only the header changes, so a build that ignored it would pass both.
    project.write("cases/factor.cuh", "#define FACTOR x[i] * 3.0f / 10.0f");
    project.run("--examples 4").exits(0);
    project.write("cases/factor.cuh", "#define FACTOR x[i] * 0.3f + (i == 500) * 0.01f");
    project.run("--examples 4").exits(1).says("long.snap: the sum from element 480 of `y`");
    assert_eq!(files(&project), ["long.snap", "long.snap.new", "small.snap"]);
}

#[test]
fn nothing_is_written_under_ci_or_with_snapshots_off() {
    let project = project(NAMED);
    let under_ci = |arguments: &[&str]| {
        finish(project.command().env("CI", "true").args(["run", "--examples", "30"]).args(arguments))
    };
    under_ci(&[]).exits(1).says("no snapshot yet");
    under_ci(&["--snapshots", "accept"]).exits(2).says("not accepted under CI");
    project.run("--examples 4 --snapshots off").exits(0).says("not checked: snapshots");
    project.write("cases/factor.cuh", "#define FACTOR x[i + (n == 33)]");
    under_ci(&[]).exits(1).says("out-of-bounds").says("replay: ");
    assert!(!project.path().join("snapshots").exists());
}

#[test]
fn a_case_that_fails_is_never_accepted_and_its_counterexample_runs_first_ever_after() {
    let project = project(NAMED);
    project.write("cases/factor.cuh", "#define FACTOR x[i + (n == 33)]");
    let ran = project.run("--examples 30 --snapshots accept").exits(1).says("--> cases/scale.cu:4");
    let saved = ran.finding()["counterexample"].as_str().unwrap();
    assert_eq!(files(&project), [saved.strip_prefix("snapshots/ops/scale/").unwrap()]);

    assert_eq!(project.run("--examples 0").exits(1).finding()["example"], saved);
    project.kernelproof(&["replay", saved]).exits(1).says("n=33");
    project.write("cases/ops/pasted.yaml", &format!("{YAML}examples:\n  pasted: {}", ran.finding()["recipe"]));
    project.run("cases/ops/pasted.yaml --examples 0").exits(1).says("in pasted:");
    project.write("cases/factor.cuh", "#define FACTOR x[i]");
    project.kernelproof(&["replay", saved]).exits(0);
}

#[test]
fn a_case_with_no_named_examples_gets_some_at_its_first_accept() {
    let project = project("");
    project.run("--examples 4").exits(0).says("not checked: snapshots: the case has none");
    project.run("--examples 4 --profile release").exits(1).says("the release profile needs snapshots");
    project.run("--examples 4 --snapshots accept").exits(0);
    assert_eq!(files(&project).len(), 3);
    project.write("cases/factor.cuh", "#define FACTOR x[i] * 0.31f");
    assert_eq!(project.run("--examples 4 --seed 9").exits(1).finding()["kind"], "snapshot");
}

#[test]
fn a_run_that_is_stopped_while_it_shrinks_keeps_its_finding() {
    use std::io::{BufRead, BufReader};
    // Small examples never end, so the run is still shrinking when it is killed.
    let source =
        "__global__ void k(int* x, int n) { if (n < 100) while (*(volatile int*)x != 12345) ++x[1]; x[2] = 0; }";
    let case = "source: k.cu\nvars: {n: 1..=1000}\nargs: {x: {dtype: i32, shape: [2 + 0 * n], role: inout}}\nlaunch: k<<<1, 1>>>(x, n)";
    let project = Project::new(&[("k.cu", source), ("k.yaml", case)]);
    let mut run = project.command().args(["run", "--seed", "1"]).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let news = lines.find(|line| line.contains("found out-of-bounds at k.cu:1")).unwrap();
    run.kill().unwrap();
    run.wait().unwrap();
    let file = news.rsplit_once("as ").unwrap().1.trim_end_matches(')');
    project.kernelproof(&["replay", file]).exits(1).says("out-of-bounds").says(">    1 | __global__ void k");

    let project = Project::new(&[("k.cu", "__global__ void k(int* x, int n) { x[2] = 0; }"), ("k.yaml", case)]);
    project.run("-v --examples 4").exits(1).says("k on virtual:sm_90: random examples");
    assert_eq!(std::fs::read_dir(project.path().join("snapshots/k")).unwrap().count(), 1);
}

#[test]
fn devices_that_disagree_do_not_both_accept_and_a_pinned_snapshot_is_listed() {
    let case =
        "source: k.cu\nvars: {n: 1..=1000}\nargs: {y: {dtype: i32, shape: [1], role: out}}\nlaunch: k<<<1, 1>>>(y)";
    let project = Project::new(&[("k.cu", "__global__ void k(int* y) { *y = 1; }"), ("k.yaml", case)]);
    let accept = || project.run("--examples 4 --snapshots accept --device virtual:sm_80,virtual:sm_90");
    accept().exits(0);
    project.run("--examples 4 --set n=999").exits(0).says("stored examples with another value: --set");
    project.write("k.cu", "__global__ void k(int* y) { *y = __CUDA_ARCH__ / 900; }");
    accept().exits(1).says("1 passed, 1 failed").says("another device or build of this run");
}
