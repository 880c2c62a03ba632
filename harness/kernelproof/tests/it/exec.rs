//! `kernelproof exec`: builds inside a command, findings and their lines, waivers, and every way that a command can end.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::common::{Project, Ran, SAXPY_CU, SAXPY_YAML, finish};

const PROGRAM: &str = r#"#include <cstdio>
#include <string>
#include <unistd.h>
template <class T> __global__ void reverse(T* x, bool waits) {
    __shared__ T copy[64];
    copy[threadIdx.x] = threadIdx.x;
    if (waits) __syncthreads();
    x[threadIdx.x] = copy[63 - threadIdx.x];
}
static __global__ void count(int* x, int at) { atomicAdd(x + at, 1); }
int main(int, char** words) {
    std::string mode = words[1];
    int *x, first = 0, devices = 0;
    cudaMalloc(&x, 64 * sizeof(int));
    reverse<<<1, 64>>>(x, mode != "race" && mode != "hang");
    if (mode == "vanish") _exit(0);
    count<<<1, 1>>>(x, mode == "overrun" ? 64 : 0);
    if (mode == "refused") count<<<1, 2048>>>(x, 0);
    if (mode == "unsupported") cudaGraphicsUnregisterResource(nullptr);
    cudaMemcpy(&first, x, sizeof(int), cudaMemcpyDeviceToHost);
    cudaGetDeviceCount(&devices);
    printf("%d on %d\n", first, devices), fflush(stdout);
    if (mode == "hang") pause();
}
"#;

/// Built once, in the steps that CMake takes, with flags that leave out PTX and ask for the static runtime.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("exec café");
    let source = folder.join("program.cu");
    std::fs::create_dir_all(&folder).unwrap();
    // nextest gives each test a process of its own, and they share the build.
    let lock = std::fs::File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let project = Project::new(&[]);
    let stamp = format!("{:?}\n{PROGRAM}", std::fs::metadata(&project.program).unwrap().modified());
    if std::fs::read_to_string(folder.join("stamp")).ok().as_ref() != Some(&stamp) {
        std::fs::write(source, PROGRAM).unwrap();
        let build = "arch='-gencode arch=compute_90,code=sm_90'; \
                     nvcc -O2 $arch -dc program.cu && nvcc $arch -dlink program.o -o link.o && \
                     c++ program.o link.o -o program -L$CUDA_HOME/lib64 -lcudart_static && ./program clean";
        finish(project.command().current_dir(&folder).args(["exec", "--", "sh", "-c", build])).exits(0);
        std::fs::write(folder.join("stamp"), stamp).unwrap();
    }
    folder.join("program")
});

fn project(files: &[(&str, &str)]) -> Project {
    let mut project = Project::new(files);
    project.set("PROGRAM", &*BUILT);
    project
}

/// Runs a shell command, in which `run MODE` is the program.
fn exec(project: &Project, flags: &str, script: &str) -> Ran {
    let script = format!("run() {{ \"$PROGRAM\" \"$1\"; }}; {script}");
    let mut command = project.command();
    command.args(["exec", "--seed", "1", "--json", "report.json"]).args(flags.split_whitespace());
    let ran = finish(command.args(["--", "sh", "-c", &script]));
    let report = std::fs::read(project.path().join("report.json")).unwrap_or_default();
    Ran { report: serde_json::from_slice(&report).unwrap_or_default(), ..ran }
}

fn line(number: u32) -> String {
    format!("{}.cu:{number}", BUILT.display())
}

#[test]
fn a_clean_command_passes_with_its_own_input_and_output() {
    let mut project = project(&[]);
    // Neither these paths nor the empty CUDA_VISIBLE_DEVICES may keep the virtual GPU from the command.
    let awkward = project.path().join("a: b");
    std::fs::create_dir(&awkward).unwrap();
    project.set("KERNELPROOF_CACHE", &awkward).set("TMPDIR", &awkward).set("KERNELPROOF_NO_INSTALL", "1");
    let ran = exec(&project, "--device virtual:sm_90,sm_86,virtual", "run clean; CUDA_VISIBLE_DEVICES=2 run clean");
    let ran = ran.exits(0).says("64 on 3\n64 on 1\n");
    assert_eq!((&ran.result()["status"], &ran.result()["launches"]), (&json!("passed"), &json!(4)));
    assert!(ran.result()["checks"].as_array().unwrap().contains(&json!("global-races")));
    project.kernelproof(&["report", "report.json"]).exits(0);

    let mut command = project.command();
    command.args(["exec", "--ledger", "sh", "-c", "read mode; \"$PROGRAM\" $mode"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"clean\n").unwrap();
    assert_eq!(String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout), "64 on 2\n");
}

#[test]
fn the_ptx_that_a_build_is_given_serves_no_device_that_its_machine_code_does_not() {
    exec(&project(&[]), "--device sm_100", "run clean")
        .says("no-image: built for sm_90 with no PTX; this GPU is sm_100");
}

#[test]
fn each_bug_is_told_once_with_its_lines_on_the_device_and_the_host() {
    let project = project(&[]);
    let ran = exec(&project, "--junit report.xml --html report.html", "run race; run race; run overrun; run refused");
    let ran = ran.exits(1).says("in kernel `reverse<int>`").says("in kernel `count`");
    assert_eq!(ran.text.matches("kernelproof: race:").count(), 1, "{}", ran.text);
    let of_kind = |kind: &str| -> &Value {
        let found = ran.result()["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
        found.unwrap_or_else(|| panic!("no {kind} in:\n{}", ran.text))
    };
    let names = |finding: &Value, number| finding["details"].to_string().contains(&line(number));

    let race = of_kind("race");
    let mut sites = [&race["location"], &race["other_location"]].map(|site| site.as_str().unwrap());
    sites.sort();
    assert!(sites == [line(6), line(8)] && names(race, 15), "{race:#}");
    // The access itself is in a header of the toolkit's.
    let overrun = of_kind("out-of-bounds");
    assert!(overrun["location"] == line(10) && names(overrun, 17) && names(overrun, 14), "{overrun:#}");
    assert_eq!(of_kind("launch")["location"], line(18));
    assert!(project.read("report.xml").contains("<failure") && project.read("report.html").contains("atomicAdd"));
}

#[test]
fn a_waiver_covers_only_its_finding_and_is_reported_once_it_is_stale() {
    let waivers = "waive:\n  - {kind: launch, location: 'program.cu:18', reason: it is a probe}\n";
    let project = project(&[(".kernelproof-known.yaml", waivers), ("bad.yaml", &waivers.replace(":18", ""))]);
    project.write("fault.yaml", &waivers.replace("launch", "out-of-bounds").replace(":18", ":17"));
    exec(&project, "", "run refused")
        .exits(0)
        .says("the launch finding at program.cu:18: it is waived (it is a probe)");
    exec(&project, "", "run overrun")
        .exits(1)
        .says("the waiver of the launch finding at program.cu:18 matched nothing");
    exec(&project, "--known fault.yaml", "run overrun").exits(0).says("finding at program.cu:17: it is waived");
    exec(&project, "--known bad.yaml", "run clean").exits(2).says("bad.yaml:2:30: expected a file and a line");
}

#[test]
fn a_waiver_of_one_use_of_an_unwritten_value_does_not_hide_another() {
    let source = "__global__ void k(int* x) {\n int unwritten = x[9];\n if (unwritten == 3) __nanosleep(1);
        if (unwritten < -1) __trap();\n}\nint main() { int* x; cudaMalloc(&x, 40); k<<<1, 1>>>(x); cudaDeviceSynchronize(); }";
    let waiver = |line| format!("  - {{kind: uninitialized, location: 'k.cu:{line}', reason: harmless}}\n");
    let (one, both) = (format!("waive:\n{}", waiver(3)), format!("waive:\n{}{}", waiver(3), waiver(4)));
    let project = project(&[("k.cu", source), ("one.yaml", &one), ("both.yaml", &both)]);
    let unwaived = exec(&project, "", "nvcc k.cu && ./a.out").exits(1);
    assert_eq!(unwaived.result()["findings"].as_array().unwrap().len(), 1);
    assert_eq!(exec(&project, "--known one.yaml", "./a.out").exits(1).finding()["other_location"], "k.cu:4");
    exec(&project, "--known both.yaml", "./a.out").exits(0);
}

#[test]
fn cases_refuse_to_take_its_devices_for_real_ones() {
    let project = project(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", SAXPY_YAML)]);
    exec(&project, "", &format!("'{}' run", project.program.display()))
        .says("cases cannot run inside `kernelproof exec`");
}

#[test]
fn what_was_not_checked_never_passes() {
    let project = project(&[]);
    for (script, code, status, words) in [
        ("true", 2, "error", "no kernel ran"),
        ("run clean; exit 3", 1, "failed", "the command exited with status 3"),
        ("run race; run unsupported", 2, "unsupported", "cudaGraphicsUnregisterResource"),
        ("run clean; run vanish", 2, "error", "ended with 1 launch still to run"),
        ("(sleep 0.3; run overrun) &", 1, "failed", "out-of-bounds"),
    ] {
        assert_eq!(exec(&project, "", script).exits(code).says(words).result()["status"], status, "{script}");
    }
    project.kernelproof(&["exec", "--", "./absent"]).exits(2).says("cannot run ./absent");
    project.kernelproof(&["exec", "--device", "gpu", "--", "true"]).exits(2).says("virtual devices only");
    project.kernelproof(&["exec", "--lcov", "a.info", "--", "true"]).exits(2).says("exec records no coverage");
}

#[test]
fn an_interrupted_run_stops_its_command_and_keeps_what_was_found() {
    let project = project(&[]);
    let mut command = project.command();
    command.args(["exec", "--json", "report.json", "--"]).arg(&*BUILT).arg("hang");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(2));
    let result = &serde_json::from_str::<Value>(&project.read("report.json")).unwrap()["results"][0];
    assert!(result["findings"].to_string().contains(r#""kind":"race""#), "{result:#}");
    assert!(result["reason"].as_str().unwrap().contains("interrupted by signal 15"), "{result:#}");

    // A command that tidies up and succeeds was cut short all the same.
    exec(&project, "", r#"trap 'exit 0' TERM; run clean; kill $PPID; for i in $(seq 300); do sleep 0.1; done"#)
        .exits(2)
        .says("interrupted by signal 15");
}

#[test]
fn a_header_that_a_build_lacks_comes_from_the_users_python_and_a_cubin_has_ptx() {
    let header = "venv/site-packages/nvidia/cu13/include/cuda_profiler_api.h";
    let source = "#include <cuda_profiler_api.h>\n__global__ void k(int* x) { *x = 1; }\n";
    let mut project = Project::new(&[(header, ""), ("k.cu", source)]);
    // The link to this header must not outlive the test, so only the compilers are shared with the usual cache.
    let usual = std::env::var_os("KERNELPROOF_CACHE").map(PathBuf::from);
    let usual = usual.unwrap_or_else(|| dirs::cache_dir().unwrap().join("kernelproof")).join("compilers");
    let cache = project.path().join("cache");
    [&usual, &cache].iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
    std::os::unix::fs::symlink(usual, cache.join("compilers")).unwrap();
    project.set("KERNELPROOF_CACHE", cache);
    let build = r#"c++ -E -x c++ -I$CUDA_HOME/include -I"$PWD/venv/site-packages/torch" k.cu -o /dev/null &&
                   nvcc -cubin -gencode arch=compute_80,code=sm_80 k.cu && echo built"#;
    let ran = exec(&project, "", build).says("built\n");
    assert!(
        !ran.text.contains("No such file") && !ran.text.contains("installing nvidia-cuda-profiler"),
        "{}",
        ran.text
    );
    let codes = kernelproof_vgpu::image::contents(&std::fs::read(project.path().join("k.cubin")).unwrap()).unwrap();
    assert!(codes.iter().any(|code| code.ptx.as_ref().is_some_and(|ptx| ptx.contains(".loc"))));
}

#[test]
fn a_crate_finds_nvrtc_by_the_name_that_cudarc_opens() {
    let project = Project::new(&[]);
    let python = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output().unwrap().stdout;
    std::os::unix::fs::symlink(String::from_utf8(python).unwrap().trim(), project.path().join("cargo")).unwrap();
    let script =
        "import ctypes; print('result', ctypes.CDLL('libnvrtc.so').nvrtcGetNumSupportedArchs((ctypes.c_int * 1)()))";
    project.kernelproof(&["exec", "--", "./cargo", "-c", script]).says("result 0");
}
