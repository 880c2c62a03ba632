//! References in Python, and launchers that need no GPU library. `ci/python/check` has those that do.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use crate::common::{Project, Ran, SAXPY_CU, SAXPY_YAML, finish};

/// A project whose Python has NumPy and jsonschema, which pip installs beside the build the first time.
pub fn with_packages(files: &[(&str, &str)]) -> Project {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("python");
    let alone = File::create(folder.with_extension("lock")).unwrap();
    alone.lock().unwrap();
    if !folder.exists() {
        let partial = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let pip = ["-m", "pip", "install", "--quiet", "numpy", "jsonschema", "--target"];
        finish(Command::new("python3").args(pip).arg(partial.path())).exits(0);
        std::fs::rename(partial.keep(), &folder).unwrap();
    }
    let mut project = Project::new(files);
    project.set("KERNELPROOF_PYTHON", "python3").set("PYTHONPATH", folder);
    project
}

fn saxpy_against(call: &str, code: &str) -> Project {
    let case = SAXPY_YAML.replace("3_000_000_000", "1000");
    let case = format!("{}reference: {{python: \"ref.py:{call}\"}}", case.split_once("reference:").unwrap().0);
    with_packages(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", &case), ("ref.py", code)])
}

#[test]
fn the_walk_through_is_true() {
    crate::first_steps::follow(&with_packages(&[]), "python.md");
}

#[test]
fn a_reference_passes_a_right_kernel_and_fails_a_wrong_one() {
    let code =
        "\u{feff}from near import scaled\r\ndef f(alpha, x, y):\r\n    print('é')\r\n    y += scaled(alpha, x)\r\n";
    let project = saxpy_against("f(alpha, x, y)", code);
    project.write("near.py", "def scaled(alpha, x): return alpha * x");
    project.run("--examples 40").exits(0).says("reference");
    project.write("saxpy.cu", &SAXPY_CU.replacen("if (i < n)", "if (i < n && i != 7)", 1));
    let ran = project.run("--examples 40").exits(1);
    assert_eq!((&ran.finding()["kind"], &ran.finding()["vars"]["n"]), (&"mismatch".into(), &8.into()));
}

#[test]
fn mistakes_in_a_reference_are_errors_with_their_cause() {
    let run = |code| saxpy_against("f(x)", code).run("--examples 4").exits(2).says("saxpy.yaml");
    run("def f(x):\n    return 1 // 0").says("ZeroDivisionError").says("ref.py\", line 2, in f");
    run("import absent_module").says("cannot load").says("No module named 'absent_module'");
    run("def f(x): return 2 * x").says("change an `inout` one in place");
    run("def g(x): pass").says("has no `f`");
    run("import os\ndef f(x): os._exit(3)").says("Python ended with exit status: 3");
}

#[test]
fn a_value_that_an_integer_output_cannot_hold_is_not_wrapped() {
    let source = "__global__ void twice(const uint8_t* x, uint8_t* y) { *y = 2 * *x; }";
    let case = "source: k.cu
args: {x: {dtype: u8, shape: [1], values: 200..=255}, y: {dtype: u8, shape: [1], role: out}}
launch: twice<<<1, 1>>>(x, y)
reference: {python: 'ref.py:f(x)'}";
    let run = |result: &str| {
        with_packages(&[("k.cu", source), ("k.yaml", case), ("ref.py", &format!("def f(x): return {result}"))])
            .run("--examples 4")
    };
    run("2 * x % 256").exits(0);
    run("2 * x").exits(2).says("it gives y[0] = ").says("which u8 cannot hold");
    run("x * float('nan')").exits(2).says("y[0] = nan");
}

#[test]
fn a_missing_python_is_named() {
    let project = saxpy_against("f(x)", "");
    let ran = finish(project.command().arg("run").env("KERNELPROOF_PYTHON", project.path().join("absent")));
    ran.exits(2).says("absent`; set KERNELPROOF_PYTHON");
}

const SQUARE: &str = "__global__ void backward(const float* x, const float* dy, float* dx, long long n) {
    long long i = blockIdx.x * 256LL + threadIdx.x;
    if (i < n) dx[i] = FACTOR * x[i] * dy[i];
}";

#[test]
fn finite_differences_take_a_forward_in_python() {
    let case = "
source: k.cu
defines: {FACTOR: factor}
vars: {factor: [2, 3], n: 1..=50}
args:
  x: {dtype: f32, shape: [n]}
  dy: {dtype: f32, shape: [n]}
  dx: {dtype: f32, shape: [n], role: out}
launch: backward<<<1, 256>>>(x, dy, dx, n)
reference: {python: 'ref.py:backward(factor, x, dy)'}
gradient: {forward: {python: 'ref.py:forward(x)'}, outputs: {y: dy}, inputs: {x: dx}}
";
    let code = "def forward(x): return x * x\ndef backward(factor, x, dy): return factor * x * dy";
    let project = with_packages(&[("k.cu", SQUARE), ("k.yaml", case), ("ref.py", code)]);
    project.run("--examples 30 --set factor=2").exits(0).says("gradient");
    project.run("--examples 30 --set factor=3").exits(1).says("finite differences give");
    project.write("ref.py", "def backward(factor, x, dy): return x[:, None] * [1, 2]");
    project.run("--examples 30").exits(2).says("the result for `dx` has shape");
}

/// Uses the driver as a library would, and the worker's allocator as PyTorch does.
const STAND_IN: &str = r#"
import ctypes, os, sys
word, cuda = ctypes.c_uint64, ctypes.CDLL("libcuda.so.1")
allocate, free, *_ = sys.modules["__main__"].SETUP["heap"]
allocate = ctypes.CFUNCTYPE(word, word, ctypes.c_int, word)(allocate)
free = ctypes.CFUNCTYPE(None, word, word, ctypes.c_int, word)(free)
PTX = b""".version 7.0
.target sm_75
.address_size 64
.entry copy(.param .u64 to, .param .u64 source) {
  .reg .u64 a, b, at; .reg .u32 i, value;
  ld.param.u64 a, [to]; ld.param.u64 b, [source]; mov.u32 i, %ctaid.x; mul.wide.u32 at, i, 4;
  add.u64 a, a, at; add.u64 b, b, at; ld.global.u32 value, [b]; st.global.u32 [a], value; ret;
}"""
module, kernel = word(), word()
assert not cuda.cuModuleLoadData(ctypes.byref(module), PTX)
assert not cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"copy")

def move(to, source, n, stream):
    pointers = [word(to), word(source)]
    cuda.cuLaunchKernel(kernel, n, 1, 1, 1, 1, 1, 0, word(stream), (word * 2)(*map(ctypes.addressof, pointers)), None)

def copy(bug, x, y, n, stream):
    if bug == "raises" and n > 20:
        raise ValueError("too long")
    if bug == "aborts" and n > 20:
        os.abort()
    if bug == "reads_interface":
        assert x.__cuda_array_interface__["version"] == 3
        stream = x.__cuda_array_interface__["stream"]
    if bug == "waits_for_interface":
        assert not cuda.cuStreamSynchronize(word(x.__cuda_array_interface__["stream"]))
    stream = 0 if bug in ("stream", "waits_for_interface") else stream
    x, y = (tensor.__cuda_array_interface__["data"][0] for tensor in (x, y))
    between = allocate(4 * (min(n, 20) if bug == "short" else n), 0, stream)
    if not between:
        raise MemoryEror if bug == "misspells_oom" else MemoryError
    if bug == "greedy" and n > 20 and not allocate(1 << 60, 0, stream):
        raise MemoryError
    move(between, x, n, stream)
    if bug == "frees_early" and n > 20:
        free(between, 0, 0, stream)
    move(y, between, min(n, 20) if bug == "skips" else n, stream)
    free(between, 0, 0, stream)

def checked_copy(check, x, y, n, stream):
    if n > 20:
        exec(CHECKS[check])
    copy("none", x, y, n, stream)

CHECKS = {
    "raises": "raise TypeError('too long')",
    "asserts": "assert n <= 20",
    "native": "import threading; threading.Lock().release()",
    "misspelt": "raise ValueEror('too long')",
    "attribute": "x.lenght",
    "key": "{}[n]",
    "operands": "'too long: ' + n",
    "unpacks": "rows, columns = x.__cuda_array_interface__['shape']",
    "imports": "import absent_module",
    "exits": "sys.exit(0)",
}
"#;

/// A project whose launcher is `function` of [`STAND_IN`], run on the virtual GPU with each of `modes`.
fn stand_in_project(function: &str, modes: &str, more: &str) -> Project {
    let case = format!(
        "
vars: {{mode: [{modes}], n: 1..=100}}
args:
  x: {{dtype: f32, shape: [n]}}
  y: {{dtype: f32, shape: [n], role: out}}
launch: {{python: 'mover.py:{function}(mode, x, y, n, stream)'}}
{more}"
    );
    Project::new(&[("copy.yaml", &case), ("mover.py", STAND_IN)])
}

fn stand_in(bug: &str) -> Ran {
    stand_in_project("copy", bug, "").run("--examples 20")
}

#[test]
fn a_launcher_runs_inside_the_worker() {
    stand_in("none").exits(0);
    stand_in("raises").exits(1).says("ValueError: too long").says("mover.py\", line").says("n=21\n");
    stand_in("short").exits(1).says("out-of-bounds").says("n=21\n");
    stand_in("skips").exits(1).says("unwritten").says("n=21\n");
    stand_in("greedy").exits(1).says("MemoryError").says("n=21\n");
    stand_in("stream").exits(1).says("wrong-stream");
    stand_in("aborts").exits(1).says("crash");
}

#[test]
fn a_kernel_that_is_launched_after_a_free_may_not_use_the_block() {
    stand_in("frees_early").exits(1).says("out-of-bounds").says("after it was freed").says("n=21\n");
}

#[test]
fn the_array_interface_names_the_stream() {
    stand_in("reads_interface").exits(0);
    stand_in("waits_for_interface").exits(0);
}

#[test]
fn only_a_deliberate_exception_is_a_refusal() {
    let run = |checks: &str| stand_in_project("checked_copy", checks, "refuse: n > 20").run("--examples 30");
    run("raises, asserts, native").exits(0);
    for (check, exception) in [
        ("misspelt", "NameError"),
        ("attribute", "AttributeError"),
        ("key", "KeyError"),
        ("operands", "TypeError"),
        ("unpacks", "ValueError"),
        ("imports", "ModuleNotFoundError"),
        ("exits", "SystemExit"),
    ] {
        let ran = run(check).exits(1).says(&format!("`checked_copy` failed with {exception}"));
        assert_eq!((&ran.finding()["kind"], &ran.finding()["vars"]["n"]), (&"crash".into(), &21.into()));
    }
}

#[test]
fn a_bug_in_the_handling_of_a_failed_allocation_breaks_the_promise() {
    let run = |bug| stand_in_project("copy", bug, "promises: [handles-oom]").run("--examples 20");
    run("none").exits(0);
    run("misspells_oom").exits(1).says("crash").says("NameError");
}

/// A script named `python` that stands in for Python, and denies that it has a library.
fn static_python() -> Project {
    let script = r#"#!/bin/sh
exec python3 -c 'import json, sys; print(json.dumps({"executable": sys.executable}))'"#;
    let python = Project::new(&[("text", script)]);
    finish(Command::new("install").args(["text", "python"]).current_dir(python.path())).exits(0);
    python
}

/// Runs a launcher whose file starts with `opening`, beside a NumPy that does `on_import`. Gives the imports of that too.
fn with_slow_library(opening: &str, on_import: &str, bug: &str, python: &Path) -> (Ran, usize) {
    let library = format!("open(__file__ + '.log', 'a').write('x')\nimport ctypes, os\n{on_import}");
    let (packages, mut project) = (Project::new(&[("numpy.py", &library)]), stand_in_project("copy", bug, ""));
    project.write("mover.py", &format!("{opening}\n{STAND_IN}"));
    let ran = project.set("PYTHONPATH", packages.path()).set("KERNELPROOF_PYTHON", python).run("--examples 20");
    (ran, std::fs::read(packages.path().join("numpy.py.log")).unwrap().len())
}

#[test]
fn a_crash_does_not_cost_another_import() {
    for python in [Path::new("python3"), &static_python().path().join("python")] {
        let (ran, imports) = with_slow_library("'Moves.'\nimport os.path, numpy", "", "aborts", python);
        ran.exits(1).says("crash").says("SIGABRT").says("n=21\n");
        assert_eq!(imports, 1);
    }
}

#[test]
fn a_library_with_no_bytecode_is_compiled_once_for_each_version() {
    let (packages, mut project) = (Project::new(&[("numpy/__init__.py", "")]), stand_in_project("copy", "none", ""));
    let library = packages.path().join("numpy/__init__.py");
    project.write("mover.py", &format!("import numpy\n{STAND_IN}"));
    project.set("PYTHONPATH", packages.path()).set("PYTHONDONTWRITEBYTECODE", "1").set("PYTHONPYCACHEPREFIX", "");
    // Every version has the same size and time, as in a reproducible image, so only its bytecode's folder tells them apart.
    let version_that_runs = |version: u8| {
        std::fs::write(&library, format!("open(__file__ + '.log', 'w').write('{version}')")).unwrap();
        std::fs::File::open(&library).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        project.run("--examples 1").exits(0);
        packages.read("numpy/__init__.py.log")
    };
    assert_eq!([version_that_runs(1), version_that_runs(2)], ["1", "1"]);
    packages.write("numpy-3.dist-info/METADATA", "");
    assert_eq!(version_that_runs(3), "3");
    assert!(!packages.path().join("numpy/__pycache__").exists() && !project.path().join("__pycache__").exists());
}

#[test]
fn damaged_bytecode_is_named_and_removed() {
    let library = "import os, sys\nif os.environ['DAMAGE']: os.truncate(__spec__.cached, 20)";
    let (packages, mut project) =
        (Project::new(&[("numpy/__init__.py", library)]), stand_in_project("copy", "none", ""));
    packages.write("damaged-1.dist-info/METADATA", "");
    project.write("mover.py", &format!("import numpy\n{STAND_IN}"));
    project.set("PYTHONPATH", packages.path()).set("PYTHONDONTWRITEBYTECODE", "1").set("PYTHONPYCACHEPREFIX", "");
    project.set("DAMAGE", "1").run("--examples 1").exits(0);
    project.set("DAMAGE", "").run("--examples 1").exits(2).says("was damaged, and has been removed");
    project.run("--examples 1").exits(0);
}

#[test]
fn a_library_that_cannot_be_imported_ahead_is_imported_by_each_worker() {
    let run = |opening, on_import, bug| with_slow_library(opening, on_import, bug, Path::new("python3"));
    run("import os\nos.environ['MODE'] = '1'\nimport numpy", "os.environ['MODE']", "none").0.exits(0);
    let (ran, imports) = run("import numpy", "ctypes.CDLL('libcuda.so.1').cuInit(0)", "aborts");
    ran.exits(1).says("SIGABRT").says("n=21\n");
    assert!(imports > 2, "{imports}");
    let only_once = "if os.path.getsize(__file__ + '.log') == 1: raise ImportError('half installed')";
    run("import numpy", only_once, "none").0.exits(2).says("half installed");
    run("import numpy", "os.register_at_fork(after_in_child=os.abort)", "none").0.exits(0);
    run("import numpy", "print('bad build', flush=True); os.abort()", "none").0.exits(2).says("bad build");
}

#[test]
fn a_launcher_needs_no_libpython() {
    let python = static_python();
    let run = |bug| {
        stand_in_project("copy", bug, "").set("KERNELPROOF_PYTHON", python.path().join("python")).run("--examples 20")
    };
    run("none").exits(0);
    run("short").exits(1).says("out-of-bounds").says("n=21\n");
}

#[test]
fn a_check_judges_the_outputs_by_raising() {
    let source = "__global__ void least(const int* x, int* at) { *at = x[1] < x[0]; }";
    let case = "source: k.cu
args: {x: {dtype: i32, shape: [2]}, at: {dtype: i32, shape: [1], role: out}}
launch: least<<<1, 1>>>(x, at)
check: {python: 'check.py:f(x, at)'}";
    let check = "def f(x, at): assert x[at[0]] == x.min(), 'not the least'";
    let mut project = with_packages(&[("k.cu", source), ("k.yaml", case), ("check.py", check)]);
    project.run("--examples 20").exits(0).says("check");
    project.write("k.cu", &source.replace("x[1] < x[0]", "x[1] > x[0]"));
    project.run("--examples 20").exits(1).says("the check rejects the outputs").says("not the least");
    project.write("check.py", "def f(x, at): return x[at[0]] == x.min()");
    project.run("--examples 20").exits(2).says("it returns a bool");
    project.write("check.py", check);
    project.set("PYTHONOPTIMIZE", "1").run("--examples 2").exits(2).says("turns off the asserts");
}

#[test]
fn a_launcher_with_no_ptx_to_read_may_round_an_angle_to_f32() {
    let code = "import numpy as np
from stand_in import allocate, cuda, free, move, word
def rotate(position, speed): return np.cos(position * speed)
def launch(position, y, n, speed):
    cuda.cuCtxSynchronize()
    at, (position, y) = np.empty(n, np.int32), (it.__cuda_array_interface__['data'][0] for it in (position, y))
    cuda.cuMemcpyDtoH_v2(word(at.ctypes.data), word(position), word(4 * n))
    result, between = rotate(at.astype(np.float32), np.float32(speed)), allocate(4 * n, 0, 0)
    cuda.cuMemcpyHtoD_v2(word(between), word(result.ctypes.data), word(4 * n))
    move(y, between, n, 0)
    free(between, 0, 0, 0)
    cuda.cuCtxSynchronize()
";
    let case = "vars: {speed: [0.7, 0.7002], n: [16]}
args: {position: {dtype: i32, shape: [n], values: 0..8192}, y: {dtype: f32, shape: [n], role: out}}
launch: {python: 'rope.py:launch(position, y, n, speed)'}
reference: {python: 'rope.py:rotate(position, 0.7)'}";
    let project = with_packages(&[("stand_in.py", STAND_IN), ("rope.py", code), ("rope.yaml", case)]);
    project.run("--examples 10 --set speed=0.7").exits(0);
    project.run("--examples 10 --set speed=0.7002").exits(1).says("mismatch");
    // Of the two narrow types that could explain an error, the advice names the one that allows less.
    project.write("rope.py", &code.replace("np.float32(speed)),", "np.float32(speed)).astype('f2').astype('f4'),"));
    project.write("rope.yaml", &case.replace("0..8192", "1..9"));
    project.run("--examples 10 --set speed=0.7").exits(1).says("f16 or tf32").says("{compute: f16}");
}
