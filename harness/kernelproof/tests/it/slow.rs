//! Examples that outlast their limit: endless, only slow, or slow and wrong.

use serde_json::json;

use crate::common::{Project, Ran};

/// Gives `answer` after `rounds` turns of a loop, where `n` is right. The usual limit allows under 3 million turns.
/// Only the named example is run, so what is found besides is found by looking into that one.
fn run(rounds: &str, answer: &str) -> Ran {
    let source = format!(
        "__global__ void dawdle(volatile int* y, int n) {{
    #pragma unroll 1
    for (long long turn = 0; turn < ({rounds}); ++turn) *y = turn;
    *y = {answer};
}}
__global__ void plain(int* y, int n) {{ *y = n; }}"
    );
    let case = "source: dawdle.cu
vars: {n: 0..=1000}
args:
  y: {dtype: i32, shape: [], role: out}
launch: dawdle<<<1, 1>>>(y, n)
reference: plain<<<1, 1>>>(y, n)
examples:
  slow: {n: 900}
";
    Project::new(&[("dawdle.cu", &source), ("dawdle.yaml", case)]).run("--snapshots off --examples 1")
}

fn found(ran: Ran) -> serde_json::Value {
    let ran = ran.exits(1);
    json!([ran.finding()["kind"], ran.finding()["vars"]["n"]])
}

#[test]
fn one_that_never_ends_is_a_timeout() {
    assert_eq!(found(run("n > 700 ? 1LL << 60 : 0", "n")), json!(["timeout", 701]));
}

#[test]
fn one_that_is_slow_and_right_is_listed() {
    run("n > 700 ? 3000000 : 0", "n").exits(0).says("not checked: examples that take too long: the first was n=900");
}

#[test]
fn one_that_is_slow_and_wrong_fails() {
    assert_eq!(found(run("n > 700 ? 3000000 : 0", "n + (n > 700)")), json!(["mismatch", 701]));
}

#[test]
fn a_failure_that_is_met_on_the_way_is_reported() {
    assert_eq!(found(run("n > 700 ? 3000000 : 0", "n + (n == 700)")), json!(["mismatch", 700]));
}

#[test]
fn a_kernel_whose_every_example_is_slow_passes() {
    let ran = run("3000000", "n").exits(0);
    assert!(ran.result()["checks"].as_array().unwrap().contains(&json!("reference")), "{}", ran.text);
}

#[test]
fn a_launch_that_is_only_long_is_no_hang_even_if_no_smaller_one_is_legal() {
    let source = "__global__ void dawdle(volatile int* y) {
    #pragma unroll 1
    for (int turn = 0; turn < 20000; ++turn) y[blockIdx.x] = turn;
}";
    let case = "source: k.cu\nargs: {y: {dtype: i32, shape: [9000], role: out}}\nlaunch: dawdle<<<9000, 1>>>(y)";
    let project = Project::new(&[("k.cu", source), ("k.yaml", case)]);
    project.run("--examples 1").exits(0).says("values and hangs in the slowest examples");
}
