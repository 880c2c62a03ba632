//! A waived finding hides no other, and makes no other.

use serde_json::json;

use crate::common::{Project, Ran};

#[test]
fn a_waived_finding_does_not_hide_one_that_shares_only_some_of_its_lines() {
    let case = "source: k.cu\nargs: {y: {dtype: i32, shape: [4], role: inout}}\nlaunch: k<<<1, 64>>>(y)";
    let helper = |attribute| format!("__device__ {attribute} void put(int* p) {{ *p = threadIdx.x; }}");
    let two_calls = "put(y);\nput(y + 1);";
    let two_writes = "if (threadIdx.x == 0) y[0] += 1;\nif (threadIdx.x == 0) y[1] += 1;
        __shared__ volatile int sum; if (threadIdx.x == 32) for (int i = 0; i < 2 + y[3] % 1; ++i) sum = y[i];";
    for (helper, body) in
        [(helper("__forceinline__"), two_calls), (helper("__noinline__"), two_calls), (String::new(), two_writes)]
    {
        let source = format!("{helper}\n__global__ void k(int* y) {{\n{body}\n}}");
        let run = |lines: &[u32]| {
            let waive = |line| format!("\n  - {{kind: race, location: 'k.cu:{line}', reason: benign}}");
            let case = format!("{case}\nwaive:{}", String::from_iter(lines.iter().map(waive)));
            Project::new(&[("k.cu", &source), ("k.yaml", &case)]).run("--examples 4 --snapshots off")
        };
        for (waived, left) in [(3, "k.cu:4"), (4, "k.cu:3")] {
            assert_eq!(run(&[waived]).exits(1).says(left).result()["warnings"], json!([]), "{source}");
        }
        assert_eq!(run(&[3, 4]).exits(0).result()["warnings"], json!([]), "{source}");
    }
}

#[test]
fn a_waived_line_hides_no_wrong_or_changing_value_of_another_line() {
    let source = "__global__ void k(int* y, int* z, int* count) {
        int ticket = atomicAdd(count, 1), i = blockIdx.x * 64 + threadIdx.x;
        y[2 * i] = 1000 + ticket;
        y[2 * i + 1] = 1 + ticket;
        z[i] = 1 + ticket;
    }
    __global__ void zeros(int* y, int* z, int* count) { y[threadIdx.x] = z[threadIdx.x / 2] = 0, *count = 256; }";
    let case = "source: k.cu\nlaunch: k<<<4, 64>>>(y, z, count)
args:
  y: {dtype: i32, shape: [512], role: out}
  z: {dtype: i32, shape: [256], role: out}
  count: {dtype: i32, shape: [1], role: inout, values: 0}";
    for (kind, key) in
        [("mismatch", "reference: zeros<<<1, 512>>>(y, z, count)"), ("nondeterministic", "promises: [deterministic]")]
    {
        let run = |lines: &[u32]| {
            let waive = |line| format!("\n  - {{kind: {kind}, location: 'k.cu:{line}', reason: a ticket}}");
            let case = format!("{case}\n{key}\nwaive:{}", String::from_iter(lines.iter().map(waive)));
            Project::new(&[("k.cu", source), ("k.yaml", &case)]).run("--examples 4 --snapshots off")
        };
        for (waived, left) in [([3, 4], "k.cu:5"), ([3, 5], "k.cu:4"), ([4, 5], "k.cu:3")] {
            assert_eq!(run(&waived).exits(1).finding()["location"], left, "{kind}");
        }
        run(&[3, 4, 5]).exits(0);
    }
}

#[test]
fn a_waived_race_changes_nothing_of_what_a_launcher_is_blamed_for() {
    let source = "__global__ void k(int* y, int n) { __shared__ volatile int last; last = threadIdx.x; *y = n; }
    __global__ void plain(int* y, int n) { *y = n; }
    int launch(int* y, int n, int mode) {
        k<<<1, 64>>>(y, n);
        if (mode == 3 || mode == 5) k<<<0, 64>>>(y, n), cudaGetLastError();
        if ((mode == 2 || mode == 5) && n > 5) abort();
        return mode == 1 && n > 5;
    }";
    let case = "source: k.cu\nvars: {n: 1..=9, mode: 0..=5}\nargs: {y: {dtype: i32, shape: [1], role: out}}
launch: {cpp: 'launch(y, n, mode)'}\nreference: plain<<<1, 1>>>(y, n)\nrefuse: mode == 4 && n > 5
waive: [{kind: race, location: 'k.cu:1', reason: any value will do}]";
    let project = Project::new(&[("k.cu", source), ("k.yaml", case)]);
    let run = |mode| project.run(&format!("--examples 12 --snapshots off --set mode={mode}"));
    run(0).exits(0);
    run(1).exits(1).says("refused a legal example");
    run(2).exits(1).says("crash");
    run(3).exits(0);
    run(4).exits(1).says("accepted an example that it must refuse");
    project.write("k.yaml", &case.replace("waive: [", "waive: [{kind: launch, reason: a probe}, "));
    run(5).exits(1).says("crash");
}

/// Runs a kernel whose statements start at line 2, on `x` and `y` of 2 * n elements, with one finding waived.
fn run_with_waiver(body: &str, keys: &str, kind: &str, line: u32) -> Ran {
    let source = format!(
        "__global__ void k(int* x, int* y, int n) {{ int i = blockIdx.x * 64 + threadIdx.x;\n{body}\n}}
        __global__ void zeros(int* y) {{ y[blockIdx.x * 64 + threadIdx.x] = 0; }}
        __global__ void rejects(int* y) {{ __trap(); }}"
    );
    let case = format!(
        "source: k.cu\nvars: {{n: [40000]}}\nlaunch: k<<<n / 64, 64>>>(x, y, n)\n{keys}
args: {{x: {{dtype: i32, shape: [2 * n], values: 1}}, y: {{dtype: i32, shape: [2 * n], role: inout, values: 0}}}}
waive: [{{kind: {kind}, location: 'k.cu:{line}', reason: known}}]"
    );
    Project::new(&[("k.cu", &source), ("k.yaml", &case)]).run("--examples 1 --snapshots off")
}

#[test]
fn a_line_is_not_hidden_behind_many_elements_of_a_waived_one() {
    let reference = "reference: zeros<<<n / 32, 64>>>(y)";
    for (tensor, kind) in [("y", "mismatch"), ("x", "input-modified")] {
        let waived = format!("{tensor}[i] = 1000;\n");
        run_with_waiver(&waived, reference, kind, 2).exits(0);
        let ran = run_with_waiver(&format!("{waived}if (i == 0) {tensor}[n] = 2;"), reference, kind, 2).exits(1);
        assert_eq!(ran.finding()["location"], "k.cu:3");
    }
}

#[test]
fn a_waived_rejection_by_the_check_leaves_the_reference_to_judge() {
    let keys = "reference: zeros<<<n / 32, 64>>>(y)\ncheck: rejects<<<1, 1>>>(y)";
    run_with_waiver("y[i] = 0;", keys, "mismatch", 5).exits(0);
    assert_eq!(run_with_waiver("y[i] = 1;", keys, "mismatch", 5).exits(1).finding()["location"], "k.cu:2");
}
