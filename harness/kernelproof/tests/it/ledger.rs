//! A pass says what it checked and what it did not, and a failure hides nothing behind it.

use std::fs;

use serde_json::{Value, json};

use crate::common::{Project, Ran, SAXPY_CU, SAXPY_YAML};

/// `y = x + 1`, and then `more` in each thread, on line 5. `case` follows the case's other keys.
fn project(more: &str, sizes: &str, case: &str) -> Project {
    let source = format!(
        "__device__ int calls;
__global__ void add(const float* x, float* y, int* scratch, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] + 1;
    {more}
}}
__global__ void plain(const float* x, float* y, int n) {{
    for (int i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256) y[i] = x[i] + 1;
}}"
    );
    let case = format!(
        "source: add.cu
vars: {{n: {sizes}}}
args:
  x: {{dtype: f32, shape: [n]}}
  y: {{dtype: f32, shape: [n], role: out}}
  scratch: {{dtype: i32, shape: [1], role: scratch}}
launch: add<<<ceil_div(n, 64), 64>>>(x, y, scratch, n)
reference: plain<<<8, 256>>>(x, y, n)
{case}"
    );
    Project::new(&[("add.cu", &source), ("add.yaml", &case)])
}

fn entry<'r>(ran: &'r Ran, check: &str, subject: &str) -> &'r Value {
    let is_it = |entry: &&Value| entry["check"] == check && entry["subject"].as_str().unwrap_or_default() == subject;
    ran.result()["ledger"].as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("{:#}", ran.result()))
}

fn found(ran: &Ran) -> Vec<Value> {
    let findings = ran.result()["findings"].as_array().unwrap();
    findings.iter().map(|finding| json!([finding["kind"], finding["location"], finding["vars"]["n"]])).collect()
}

#[test]
fn a_clean_pass_takes_one_line_and_what_all_cases_lack_is_said_once() {
    let project = project("", "1..=5000", "");
    project.write("again.yaml", &project.read("add.yaml"));
    let ran = project.run("--examples 40 --snapshots off --html r.html").exits(0);
    let lines = Vec::from_iter(ran.text.lines().skip(1));
    assert!(lines[..2].iter().all(|line| line.starts_with("PASS ") && line.contains("values compared up to n=5000;")));
    assert_eq!(
        lines[2..],
        ["in every case that passed:", "  not checked: snapshots: --snapshots off", "2 passed, 0 failed"]
    );

    assert_eq!(
        entry(&ran, "global-races", ""),
        &json!({"check": "global-races", "state": "done", "examples": 40, "elements": 10001})
    );
    assert_eq!(entry(&ran, "snapshot", "")["state"], "waived");
    assert_eq!(entry(&ran, "snapshot", "")["cause"], "flag");
    assert_eq!(entry(&ran, "range-ends", "the upper end of `n` (5000)")["state"], "done");
    assert!(project.read("r.html").contains("<th>the lower end of `n` (1)</th><td>done</td>"));
    project
        .run("add.yaml --examples 40 --ledger")
        .exits(0)
        .says("\n  done          shared-races: 40 examples, up to 10001 elements");
}

#[test]
fn an_end_that_is_left_out_or_run_in_part_is_listed() {
    let project = Project::new(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", SAXPY_YAML)]);
    let ran = project.run("--examples 3 --set T=f32").exits(0);
    ran.says("not checked: the upper end of `n` (3000000000): --examples leaves no room for it");
    let ran =
        project.run("--examples 16 --set T=f32 --set alpha=2.0").exits(0).says("not checked: values and hangs in huge");
    assert_eq!(ran.result()["largest"]["vars"]["n"], 3_000_000_000u64);
    assert!(ran.result()["largest_compared"]["vars"]["n"].as_u64() < Some(1 << 25));
}

#[test]
fn a_launcher_must_be_deterministic_at_the_end_of_a_range_too() {
    let source = "__global__ void k(int* y, int n) { y[1 + threadIdx.x] = n == 77777 ? atomicAdd(y, 1) : 0; }";
    let case = "source: k.cu\nvars: {n: 1..=77777}\nargs: {y: {dtype: i32, shape: [257], role: inout}}
launch: k<<<1, 256>>>(y, n)\npromises: [deterministic]";
    let project = Project::new(&[("k.cu", source), ("k.yaml", case)]);
    project.run("--examples 8 --snapshots off").exits(1).says("nondeterministic").says("n=77777");
    project.write("k.yaml", &case.replace("77777", "2000000").replace("[257]", "[n + 256]"));
    project.write("k.cu", &source.replace("77777", "-1"));
    project.run("--examples 16 --snapshots off").exits(0).says("the determinism of boundaries past 2^20 elements");
}

#[test]
fn a_tolerance_that_would_pass_an_error_of_a_tenth_is_named() {
    for (tolerance, is_loose) in
        [("{rtol: 0.05}", false), ("{rtol: 0.11}", true), ("{atol: 0.6}", true), ("{compute: bf16}", false)]
    {
        let ran = project("", "1..=500", &format!("tolerance: {tolerance}")).run("--examples 20").exits(0);
        assert_eq!(ran.text.contains("`y` would have passed if it were 10% off"), is_loose, "{}", ran.text);
    }
}

/// The end of this range is too small for the sparse values that a long sum gets.
#[test]
fn the_answer_is_put_at_the_far_end_of_the_largest_size() {
    let source = "template <class I> __global__ void argmin(const float* x, int* at, int n) {
        int best = 0;
        for (int i = 0; i < n; ++i) best = x[i] < x[best] ? i : best;
        *at = (I)best;
    }";
    let case = "source: k.cu
vars: {n: 1..=65_600, I: [i32, u16]}
args: {x: {dtype: f32, shape: [n], values: 0.0..=1.0}, at: {dtype: i32, shape: [], role: out}}
launch: argmin<I><<<1, 1>>>(x, at, n)
reference: argmin<i32><<<1, 1>>>(x, at, n)";
    let project = Project::new(&[("k.cu", source), ("k.yaml", case)]);
    project.run("--examples 24 --snapshots off --set I=i32").exits(0);
    assert_eq!(project.run("--examples 24 --snapshots off --set I=u16").exits(1).finding()["kind"], "mismatch");
}

const THREE_BUGS: &str = "*scratch = i;
    if (n == 33 && i == 0) y[0] = x[n];
    if (n > 4000 && i == 7) y[i] = 0.125f;";

#[test]
fn one_finding_does_not_hide_the_next() {
    let ran = project(THREE_BUGS, "1..=5000", "").run("--examples 100").exits(1);
    let all = found(&ran);
    for bug in [
        json!(["race", "add.cu:5", 1]),
        json!(["out-of-bounds", "add.cu:6", 33]),
        json!(["mismatch", "add.cu:7", 4001]),
    ] {
        assert!(all.contains(&bug), "{}", ran.text);
    }
    assert_eq!(all.len(), 3, "{}", ran.text);
}

#[test]
fn a_waiver_covers_one_kind_at_one_place_and_is_reported_once_it_matches_nothing() {
    let run =
        |more, waivers| project(more, "1..=5000", &format!("waive: [{waivers}]")).run("--examples 100 --snapshots off");
    let race = "{kind: race, location: 'add.cu:5', reason: any value will do}";
    let ran = run("*scratch = i;", race)
        .exits(0)
        .says("the race finding at add.cu:5: the case waives it (any value will do)");
    assert_eq!((&entry(&ran, "reference", "")["examples"], &ran.result()["warnings"]), (&json!(100), &json!([])));
    assert_eq!(found(&run(THREE_BUGS, race).exits(1)).len(), 2);
    run("", race).exits(0).says("note: the waiver of the race finding at add.cu:5 matched nothing");
    run("*scratch = i;", "{kind: race, location: 'dd.cu:5', reason: another file}").exits(1);

    let overrun = "{kind: out-of-bounds, location: 'add.cu:5', reason: known}";
    run("if (n == 33) y[0] = x[n];", overrun)
        .exits(0)
        .says("examples that a waived finding cuts short: the first was n=33");
    let named =
        project("if (n == 33) y[0] = x[n];", "1..=99", &format!("waive: [{overrun}]\nexamples: {{odd: {{n: 33}}}}"));
    assert_eq!(
        entry(&named.run("--examples 4 --snapshots off").exits(0), "examples", "the example `odd`")["cause"],
        "waived-finding"
    );
    run("y[0] = x[n];", overrun).exits(2).says("a waived finding ends every launch");
    run("", "{kind: race, location: add.cu, reason: why}")
        .exits(2)
        .says("add.yaml:9:")
        .says("expected a file and a line");
    run("", "{kind: race, location: 'add.cu:5'}").exits(2).says("reason");
}

#[test]
fn a_failure_that_needs_an_earlier_call_says_so_and_replays() {
    let project = project("if (i == 0 && calls++ > 0) y[0] += 1;", "1..=5000", "");
    let ran = project.run("--examples 20").exits(1).says("it depends on an earlier call").says("after 1 earlier call");
    project.kernelproof(&["replay", ran.finding()["counterexample"].as_str().unwrap()]).exits(1).says("mismatch");
}

#[test]
fn a_hang_that_needs_an_earlier_call_is_found_too() {
    let more = "if (i == 0 && calls++ > 0) for (int k = 0; k != 1; k += 2) *(volatile int*)scratch = k;";
    let ran = project(more, "[5]", "").run("--examples 4").exits(1).says("it depends on an earlier call");
    assert_eq!(ran.finding()["kind"], "timeout");
}

#[test]
fn a_snapshot_that_has_lost_its_values_or_its_folder_matches_nothing() {
    let project = project("", "1..=5000", "examples: {one: {n: 100}}");
    project.run("--examples 4 --snapshots accept").exits(0);
    let whole = project.read("snapshots/add/one.snap");
    for end in ["  values:", "  sums:", "    99:"] {
        project.write("snapshots/add/one.snap", &whole[..whole.find(end).unwrap()]);
        project.run("--examples 4").exits(1).says("may have been cut short");
    }
    let (_, reading) = whole.lines().find_map(|line| line.split_once("    0: ")).unwrap();
    project.write("snapshots/add/one.snap", &whole.replacen(reading, "77 ± inf", 1));
    project.run("--examples 4").exits(1).says("element 0 of `y` was 77");
    fs::remove_dir_all(project.path().join("snapshots")).unwrap();
    project.write("snapshots/add", "");
    project.run("--examples 4").exits(2).says("cannot read the folder snapshots/add");
    fs::remove_dir_all(project.path().join("snapshots")).unwrap();
    std::os::unix::fs::symlink("unmounted", project.path().join("snapshots")).unwrap();
    project.run("add.yaml --examples 4").exits(2).says("cannot read the folder snapshots/add");
}

#[test]
fn a_waived_finding_hides_neither_wrong_values_nor_a_hang() {
    for (value, code) in [("x[i] + 1", 0), ("x[i] + 2", 1)] {
        let project = project("", "2..=500", "waive: [{kind: unwritten, reason: the first element is padding}]");
        project.write(
            "add.cu",
            &project.read("add.cu").replacen("(i < n) y[i] = x[i] + 1", &format!("(i && i < n) y[i] = {value}"), 1),
        );
        project.run("--examples 8 --snapshots off").exits(code);
    }
    let more = "*scratch = i;\n    if (i == 0 && n > 7) for (int k = 0; k != 1; k += 2) *(volatile float*)y = k;";
    let project = project(more, "1..=500", "waive: [{kind: race, location: 'add.cu:5', reason: any value will do}]");
    assert_eq!(project.run("--examples 4 --snapshots off").exits(1).finding()["kind"], "timeout");
}
