//! `kernelproof gate`, in repositories of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::common::{Project, Ran, SAXPY_CU, SAXPY_YAML, finish, release};

const SCALE_CU: &str = "\
#include \"factor.cuh\"
__global__ void scale(const float* x, float* y, int rows, int n) {
    int i = blockIdx.x * 64 + threadIdx.x;
    if (i < rows * n) y[i] = FACTOR * x[i];
}
";

const SCALE_YAML: &str = "\
source: ../scale.cu
options: [-I../include]
vars: {rows: 1..=40, n: 1..=2000}
args:
  x: {dtype: f32, shape: [rows, n]}
  y: {dtype: f32, shape: [rows, n], role: out}
launch: scale<<<ceil_div(rows * n, 64), 64>>>(x, y, rows, n)
";

const SUM_CU: &str = "\
__global__ void sum(const float* x, float* y, int n) {
    float total = 0;
    if (threadIdx.x > 0) return;
    for (int i = 0; i < n; ++i) total += x[blockIdx.x * n + i];
    y[blockIdx.x] += total;
}
";

const SUM_YAML: &str = "\
source: sum.cu
vars: {rows: 1..=9, n: 1..=300}
args:
  x: {dtype: f32, shape: [rows, n]}
  y: {dtype: f32, shape: [rows], role: inout}
launch: sum<<<rows, 32>>>(x, y, n)
";

fn scale() -> Project {
    let header = ("include/factor.cuh", "#define FACTOR 3.0f\n");
    Project::new(&[("scale.cu", SCALE_CU), header, ("cases/scale.yaml", SCALE_YAML)])
}

fn edit(project: &Project, file: &str, from: &str, to: &str) {
    assert!(project.read(file).contains(from), "no {from:?} in {file}");
    project.write(file, &project.read(file).replace(from, to));
}

fn gate(project: &Project, arguments: &str) -> Ran {
    let json = tempfile::NamedTempFile::new().unwrap();
    let snapshots = if project.path().join("snapshots").exists() { "check" } else { "off" };
    let all = format!("gate --against v1 --device virtual --seed 1 --examples 24 --snapshots {snapshots} {arguments}");
    let ran = finish(project.command().args(all.split_whitespace()).arg("--json").arg(json.path()));
    Ran { report: serde_json::from_slice(&fs::read(json.path()).unwrap()).unwrap_or_default(), ..ran }
}

/// The kinds of the reasons that stop the release.
fn stops(ran: &Ran) -> Vec<&str> {
    let reasons = ran.report["gate"]["reasons"].as_array().unwrap().iter().filter(|reason| reason["stops"] == true);
    let mut kinds = Vec::from_iter(reasons.map(|reason| reason["kind"].as_str().unwrap()));
    kinds.dedup();
    assert_eq!(ran.report["gate"]["passed"], kinds.is_empty());
    kinds
}

fn comparison(ran: &Ran) -> &Value {
    &ran.report["gate"]["comparisons"][0]
}

fn every_file(project: &Project) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(project.path()).into_iter().flatten();
    entries.map(|entry| (entry.path().to_owned(), fs::read(entry.path()).unwrap_or_default())).collect()
}

#[test]
fn the_old_revision_gets_its_own_headers_from_compile_commands() {
    let project = scale();
    project.write("cases/scale.yaml", &SCALE_YAML.replace("options: [-I../include]", "compile_commands: ../build"));
    let (project, arguments) =
        (release(project), "gate --against v1 --device virtual --snapshots off --examples 4".split(' '));
    let (build, source) = (project.path().join("build"), project.path().join("scale.cu"));
    let entry =
        serde_json::json!([{"directory": build, "file": source, "command": "nvcc -optf i.rsp -c ../scale.cu -o s.o"}]);
    project.write("build/compile_commands.json", &entry.to_string());
    project.write("build/i.rsp", &format!("-I\"{}/include\"", project.path().display()));
    finish(project.command().args(arguments.clone())).exits(0).says("a change of flags is not seen");
    project.write("include/factor.cuh", "#define FACTOR 4.0f\n");
    // The old source then has no command of its own.
    fs::rename(&source, project.path().join("renamed.cu")).unwrap();
    for file in ["cases/scale.yaml", "build/compile_commands.json"] {
        edit(&project, file, "scale.cu", "renamed.cu");
    }
    finish(project.command().args(arguments)).exits(1).says("STOP scale: differs");
}

#[test]
fn equal_ptx_hides_neither_a_structs_default_nor_a_cluster() {
    let cu = "struct P { int* y; int value = 1; }; __global__ void put(P p) { *p.y = p.value; }";
    let blocks = r#"__global__ void put(int* y) { asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(y[blockIdx.x])); }"#;
    let case = |name: &str, length: u32, launch: &str| {
        format!("source: {name}.cu\nargs: {{y: {{dtype: i32, shape: [{length}], role: out}}}}\nlaunch:\n  - {launch}")
    };
    let project = release(Project::new(&[
        ("named.cu", cu),
        ("named.yaml", &case("named", 1, "put<<<1, 1>>>({.y = y})")),
        ("blocks.cu", blocks),
        ("blocks.yaml", &case("blocks", 2, "{run: 'put<<<2, 1>>>(y)', cluster: 1}")),
    ]));
    edit(&project, "named.cu", "value = 1", "value = 2");
    edit(&project, "blocks.yaml", "cluster: 1", "cluster: 2");
    let arguments = "gate --against v1 --device virtual:sm_90 --snapshots off --examples 2".split(' ');
    finish(project.command().args(arguments)).exits(1).says("STOP named: differs").says("STOP blocks: differs");
}

#[test]
fn a_comment_passes_with_nothing_run_twice() {
    let project = release(scale());
    edit(&project, "scale.cu", "    int i", "    // One thread an element.\n\n    int i");
    project.write("cases/new one.yaml", SCALE_YAML);
    let ran = gate(&project, "--html r.html --markdown r.md").exits(0);
    let ran = ran.says("did not time").says("new one: new since v1").says("gate: PASS");
    assert!(project.read("r.html").contains("gate: PASS") && project.read("r.md").contains("gate: PASS"));
    assert!(stops(&ran).is_empty());
    assert!(comparison(&ran)["identical"].as_u64() >= Some(24) && comparison(&ran)["same"] == 0);
}

#[test]
fn one_element_at_one_size_is_stopped_however_little_it_moves() {
    let project = release(scale());
    for change in ["y[i] + 0.5f", "nextafterf(y[i], 1e9f)"] {
        let planted = format!("x[i];\n    if (n == 1237 && rows == 7 && i == 600) y[i] = {change};");
        project.write("scale.cu", &SCALE_CU.replace("x[i];", &planted));
        let ran = gate(&project, "").exits(1).says("but the old kernel has").says("only index 600");
        assert_eq!(stops(&ran), ["differs"]);
        assert_eq!(ran.finding()["vars"], serde_json::json!({"rows": 7, "n": 1237}));
        assert!(ran.finding()["location"].as_str().unwrap().starts_with("scale.cu:"));
    }
}

#[test]
fn a_changed_header_is_shrunk_and_can_be_waved_through() {
    let project = scale();
    project.run("--snapshots accept --examples 4").exits(0);
    let project = release(project);
    project.write("include/factor.cuh", "#define FACTOR 3.5f\n");

    let before = every_file(&project);
    let ran = gate(&project, "--allow snapshot").exits(1).says("--allow snapshot matched nothing");
    assert_eq!(stops(&ran), ["failed", "differs"]);
    let findings = ran.result()["findings"].as_array().unwrap();
    assert_eq!(findings.last().unwrap()["vars"], serde_json::json!({"rows": 1, "n": 1}));
    assert!(before == every_file(&project), "the gate wrote to the project");

    project.run("--snapshots accept --examples 4").exits(0);
    let ran = gate(&project, "--allow differs:other").exits(1).says("--allow differs:scale --allow snapshot:scale");
    assert_eq!(stops(&ran), ["differs", "snapshot"]);
    gate(&project, "--allow differs:scale --allow snapshot").exits(0).says("allowed scale: differs");
}

#[test]
fn a_reordered_sum_and_atomics_agree() {
    let project = release(Project::new(&[("sum.cu", SUM_CU), ("sum.yaml", SUM_YAML)]));
    let reversed = SUM_CU.replace("int i = 0; i < n; ++i", "int i = n - 1; i >= 0; --i");
    let atomic = "__global__ void sum(const float* x, float* y, int n) {
        for (int i = threadIdx.x; i < n; i += 32) atomicAdd(y + blockIdx.x, x[blockIdx.x * n + i]);
    }";
    for source in [&reversed, atomic] {
        project.write("sum.cu", source);
        assert!(comparison(&gate(&project, "").exits(0))["close"].as_u64() > Some(5));
    }
}

#[test]
fn fixing_a_fault_passes_and_adding_one_does_not() {
    let project = scale();
    edit(&project, "scale.cu", "i < rows * n", "i < rows * n - (n == 33) + (n == 31)");
    let project = release(project);
    project.write("scale.cu", SCALE_CU);
    let ran = gate(&project, "").exits(0).says("the old kernel fails on");
    assert!(comparison(&ran)["same"].as_u64() > Some(20));

    edit(&project, "scale.cu", "i < rows * n", "i < rows * n + (n == 1501)");
    let ran = gate(&project, "").exits(1);
    assert_eq!((stops(&ran), &ran.finding()["kind"]), (vec!["failed"], &"out-of-bounds".into()));
}

#[test]
fn a_weaker_case_is_listed_and_a_stronger_one_is_not() {
    let strong =
        SCALE_YAML.replace("n]}", "n], values: any, align: 4}") + "tolerance: {ulp: 1}\npromises: [deterministic]\n";
    let weak = SCALE_YAML.replace("..=40", "..=39") + "tolerance: {rtol: 0.01}\nassume: n != 1234\n";
    let project = scale();
    project.write("cases/scale.yaml", &strong);
    project.write("cases/widened.yaml", &weak);
    project.write("cases/gone.yaml", SCALE_YAML);
    let project = release(project);
    project.write("cases/scale.yaml", &weak);
    project.write("cases/widened.yaml", &strong);
    fs::remove_file(project.path().join("cases/gone.yaml")).unwrap();

    let mut ran = gate(&project, "").exits(1);
    assert_eq!(stops(&ran), ["tolerance", "narrowed", "removed"]);
    for words in [
        "the tolerance of `y` went from {ulp: 1} to {rtol: 0.01, atol: 0}",
        "`rows` can no longer be 40",
        "`n` can no longer be 1234",
        "the values of `x` went from any to normal",
        "the alignment of `x` went from 4 to 16",
        "no longer promises `deterministic`",
        "the case cases/gone.yaml is gone",
        "PASS widened",
    ] {
        ran = ran.says(words);
    }
}

#[test]
fn a_refusal_that_covers_less_and_a_snapshot_that_allows_more_are_stopped() {
    let launcher = "int launch(const float* x, float* y, int rows, int n) {
        if (n > LIMIT) return 1;
        return sum<<<rows, 32>>>(x, y, n), 0;
    }";
    let case = SUM_YAML.replace("sum<<<rows, 32>>>(x, y, n)", "{cpp: 'launch(x, y, rows, n)'}")
        + "defines: {LIMIT: 100}\nrefuse: n > 100\nexamples: {one: {rows: 2, n: 50}}\n";
    let project = Project::new(&[("sum.cu", &format!("{SUM_CU}{launcher}")), ("sum.yaml", &case)]);
    project.run("--examples 4 --snapshots accept").exits(0);
    let project = release(project);
    project.write("sum.yaml", &case.replace("n > 100", "n > 100 && n != 101"));
    let snapshot = project.read("snapshots/sum/one.snap");
    let (_, allowance) = snapshot.lines().find_map(|line| line.split_once(" ± ")).unwrap();
    project.write("snapshots/sum/one.snap", &snapshot.replacen(allowance, "1e9", 1));
    gate(&project, "").exits(1).says("n=101 need no longer be refused").says("its allowances are wider");
}

#[test]
fn a_kernel_that_becomes_its_own_reference_is_stopped() {
    let case = SAXPY_YAML.replace("3_000_000_000", "3000");
    let project = release(Project::new(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", &case)]));
    edit(&project, "saxpy.yaml", "saxpy_plain", "saxpy");
    let ran = gate(&project, "").exits(1).says("its `reference` is now the kernel under test");
    assert_eq!(stops(&ran), ["removed"]);
}

#[test]
fn lost_architectures_stop_and_spills_are_listed() {
    let project = release(scale());
    let hungry = "{
        float kept[48];
        _Pragma(\"unroll\") for (int k = 0; k < 48; ++k) kept[k] = ((volatile const float*)x)[i];
        _Pragma(\"unroll\") for (int k = 47; k >= 0; --k) ((volatile float*)y)[i] = FACTOR * kept[k];
        asm volatile(\"cp.async.commit_group;\");
    }";
    edit(&project, "scale.cu", "y[i] = FACTOR * x[i];", hungry);
    edit(&project, "scale.cu", "void scale", "void __launch_bounds__(1024, 2) scale");
    let ran =
        gate(&project, "--set rows=1 --set n=5").exits(1).says("sm_75").says("listed scale: spill: `scale` spills");
    assert_eq!(stops(&ran), ["architecture"]);
}

#[test]
fn a_changed_interface_is_not_called_agreement() {
    let project = release(scale());
    edit(&project, "cases/scale.yaml", "shape: [rows, n], role", "shape: [rows * n], role");
    assert_eq!(stops(&gate(&project, "").exits(1).says("no example could be compared")), ["uncompared"]);
}

#[test]
fn a_case_that_a_derived_variable_narrows_is_stopped() {
    let project = release(scale());
    let narrowed = SCALE_YAML.replace(", n]", ", m]").replace("rows, n)", "rows, m)").replace("* n,", "* m,");
    project.write("cases/scale.yaml", &narrowed.replace("2000}", "2000, m: 'min(n, 100)'}"));
    assert_eq!(stops(&gate(&project, "").exits(1).says("`x` went from f32 [")), ["narrowed"]);
    project.write("cases/scale.yaml", &narrowed.replace("2000}", "2000, m: 1..=2000}"));
    assert!(!stops(&gate(&project, "")).contains(&"narrowed"));
}

#[test]
fn a_refused_call_stops_it_only_if_the_launcher_does_not_handle_that() {
    let source = "__global__ void k(int* y) { *y = 1; } __global__ void plain(int* y) { *y = 1; }
        int launch(int* y, int n) { k<<<1, 1>>>(y), k<<<0, 1>>>(y), cudaGetLastError(); return 0; }";
    let case = "source: k.cu\nvars: {n: 1..=9}\nargs: {y: {dtype: i32, shape: [1], role: out}}
launch: {cpp: 'launch(y, n)'}\nreference: plain<<<1, 1>>>(y)";
    let project = release(Project::new(&[("k.cu", source), ("k.yaml", case)]));
    assert!(comparison(&gate(&project, "").exits(0))["same"].as_u64() > Some(0));
    edit(&project, "k.cu", "k<<<1, 1>>>", "k<<<n != 7, 1>>>");
    assert_eq!(stops(&gate(&project, "").exits(1)), ["failed"]);
}

#[test]
fn what_cannot_be_gated_is_an_error() {
    let project = scale();
    gate(&project, "").exits(2).says("the gate needs a git repository");
    let project = release(project);
    let refused = |arguments: &str| project.kernelproof(&Vec::from_iter(arguments.split(' '))).exits(2);
    refused("gate --against v2 --device virtual").says("`v2` is not a commit");
    refused("gate --against --help --device virtual").says("`--help` is not a commit");
    refused("gate --against v1").says("the gate needs a GPU");
    refused("gate --against v1 --snapshots accept").says("writes nothing");
    refused("gate --against v1 --allow failed").says("cannot be waved through");
    refused("gate --against v1 --allow narowed").says("did you mean `narrowed`?");
}

#[test]
fn a_cpp_launcher_is_compared_with_its_old_self() {
    let launcher = "void launch(const float* x, float* y, int rows, int n) { sum<<<rows, 32>>>(x, y, n); }";
    let case = SUM_YAML.replace("sum<<<rows, 32>>>(x, y, n)", "{cpp: 'launch(x, y, rows, n)'}");
    let project = release(Project::new(&[("sum.cu", &format!("{SUM_CU}{launcher}")), ("sum.yaml", &case)]));
    gate(&project, "").exits(0).says("with equal outputs");
    edit(&project, "sum.cu", "<<<rows, 32>>>(x, y, n)", "<<<rows, 32>>>(x, y, n == 177 ? n - 1 : n)");
    gate(&project, "").exits(1).says("STOP sum: differs").says("n=177");
}

#[test]
fn a_hang_at_one_size_is_stopped() {
    let project = release(scale());
    let endless = "x[i];\n    if (n == 1237 && rows == 7) for (int k = 0; k != 1; k += 2) ((volatile float*)y)[0] = k;";
    project.write("scale.cu", &SCALE_CU.replace("x[i];", endless).replace("if (n ==", "if (i == 0 && n =="));
    let ran = gate(&project, "").exits(1);
    assert_eq!((stops(&ran), &ran.finding()["kind"]), (vec!["failed"], &"timeout".into()));
}

#[test]
fn a_new_waiver_a_looser_default_and_a_case_removed_beside_a_dead_link_are_stopped() {
    let project = scale();
    project.write("cases/scale.yaml", &format!("{SCALE_YAML}tolerance: {{rtol: 2e-6}}\n"));
    project.write("cases/gone.yaml", SCALE_YAML);
    std::os::unix::fs::symlink("../untracked", project.path().join("cases/data")).unwrap();
    let project = release(project);
    project.write("untracked", "");
    project.write("cases/scale.yaml", &format!("{SCALE_YAML}waive: [{{kind: leak, reason: small}}]\n"));
    fs::remove_file(project.path().join("cases/gone.yaml")).unwrap();
    let ran = gate(&project, "").exits(1).says("it now waives the leak finding");
    assert_eq!(stops(&ran), ["tolerance", "narrowed", "removed"]);
}
