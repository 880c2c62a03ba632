//! The keys of a case that the known bugs do not use. Each has a kernel that it catches and a twin that it passes.

use serde_json::json;

use crate::common::{Project, Ran, SAXPY_CU, SAXPY_YAML};

/// Runs a case of `kernel.cu` with `BUG` defined as 0, which must pass, and as 1, which must not.
pub fn twins(cu: &str, yaml: &str) -> Ran {
    let yaml = format!("source: kernel.cu\ndefines: {{BUG: BUG}}\nvars:\n  BUG: [0, 1]\n{yaml}");
    let project = Project::new(&[("kernel.cu", cu), ("case.yaml", &yaml)]);
    project.run("--examples 60 --snapshots off --set BUG=0").exits(0);
    project.run("--examples 60 --snapshots off --set BUG=1").exits(1)
}

#[test]
fn the_saxpy_case_runs_from_any_folder_and_a_seed_repeats_it() {
    let project = Project::new(&[("ops/saxpy.cu", SAXPY_CU), ("ops/saxpy.yaml", SAXPY_YAML)]);
    let result = |seed| {
        let mut result = project.run(&format!("ops --examples 60 --seed {seed}")).exits(0).result().clone();
        result["seconds"] = json!(0);
        result
    };
    let first = result(5);
    assert_eq!(
        (&first["case"], &first["device"], &first["examples"]),
        (&json!("saxpy"), &json!("virtual:sm_90"), &json!(60))
    );
    assert!(first["largest"]["vars"]["n"].as_u64().unwrap() > 1 << 31);
    assert_eq!(first, result(5));
    assert_ne!(first["coverage"], result(6)["coverage"]);

    project.write("ops/saxpy.cu", &SAXPY_CU.replacen("long long n", "int n", 1));
    let ran = project.run("ops --examples 60").exits(1).says("does not fit in i32");
    assert_eq!((&ran.finding()["kind"], &ran.finding()["vars"]["n"]), (&json!("launch"), &json!(1u64 << 31)));
    project.write("ops/saxpy.cu", &SAXPY_CU.replacen("const T* x", "const int* x", 1));
    project.run("ops --examples 60").exits(1).says("but the parameter is a pointer to i32");
}

#[test]
fn regions_put_nan_in_the_padding_alone() {
    let cu = "__global__ void total(const float* x, const int* len, float* y, int n) {
        float sum = 0;
        for (int i = 0; i < n; ++i) sum += BUG ? x[i] * (i < *len) : i < *len ? x[i] : 0;
        if (sum != sum) __trap();
        *y = sum;
    }";
    let yaml = "  n: 1..=50
args:
  len: {dtype: i32, shape: [1], values: 0..=n}
  x: {dtype: f32, shape: [n], regions: [{where: 'i[0] >= len[0]', values: any}]}
  y: {dtype: f32, shape: [1], role: out}
launch: total<<<1, 1>>>(x, len, y, n)";
    twins(cu, yaml).pins("trap");
}

#[test]
fn unspecified_elements_may_hold_anything_and_no_others() {
    let cu = "__global__ void positives(const int* x, int* kept, int* count, int n) {
        *count = 0;
        for (int i = 0; i < n; ++i)
            if (x[i] > 0 && (++*count < 3 || !BUG)) kept[*count - 1] = x[i];
    }";
    let yaml = "  n: 0..=50
args:
  x: {dtype: i32, shape: [n]}
  kept: {dtype: i32, shape: [n], role: out, unspecified: 'i[0] >= count[0]'}
  count: {dtype: i32, shape: [1], role: out}
launch: positives<<<1, 1>>>(x, kept, count, n)";
    twins(cu, yaml).says("unwritten: kept[2] was never written");
}

#[test]
fn structs_offsets_optional_tensors_and_device_limits_reach_the_kernel() {
    let cu = "struct View { char pad; const float* data; int n; float weights[2]; };
    __global__ void mix(View v, const float* bias, float* y) {
        for (int i = threadIdx.x; i < v.n; i += blockDim.x) y[i] = v.data[i] * v.weights[1] + (bias || BUG ? *bias : 0);
    }
    __global__ void plain(const float* x, const float* bias, float* y, int n) {
        for (int i = 0; i < n; ++i) y[i] = 3 * x[i + 2] + (bias ? *bias : 0);
    }";
    let yaml = "  n: 0..=50
  biased: [true, false]
args:
  in: {dtype: f32, shape: [n + 2]}
  bias: {dtype: f32, shape: [1], if: biased}
  y: {dtype: f32, shape: [n], role: out}
launch: mix<<<1, device.max_threads>>>((0 as i8, in + 2, n as i32, [2 as f32, 3 as f32]), bias, y)
reference: plain<<<1, 1>>>(in, bias, y, n)";
    assert_eq!(twins(cu, yaml).says("null pointer").finding()["vars"], json!({"BUG": 1, "n": 1, "biased": false}));
}

#[test]
fn each_form_of_tolerance_draws_its_line() {
    let cu = "#include <cuda_fp16.h>
    __global__ void off(const float* x, float* y) { *y = ERROR; }
    __global__ void plain(const float* x, float* y) { *y = *x; }";
    for (tolerance, within, beyond) in [
        ("exact", "*x + 0.0f", "nextafterf(*x, 9.0f)"),
        ("{ulp: 2}", "__int_as_float(__float_as_int(*x) + 2)", "__int_as_float(__float_as_int(*x) + 3)"),
        ("{rtol: 0.01, atol: 0.1}", "*x * 1.009f + 0.09f", "*x * 1.02f + 0.1f"),
        ("{compute: f16}", "(float)(__half)*x", "*x * 1.1f"),
    ] {
        let yaml = format!(
            "args:\n  x: {{dtype: f32, shape: [1], values: 1.0..2.0}}\n  y: {{dtype: f32, shape: [1], role: out, tolerance: {tolerance}}}
launch: off<<<1, 1>>>(x, y)\nreference: plain<<<1, 1>>>(x, y)"
        );
        assert_eq!(
            twins(&cu.replace("ERROR", &format!("BUG ? {beyond} : {within}")), &yaml).finding()["kind"],
            "mismatch"
        );
    }
}

#[test]
fn the_order_of_atomic_additions_breaks_a_promise_of_determinism() {
    let cu = "__global__ void total(const float* x, float* y) {
        if (BUG) atomicAdd(y, x[blockIdx.x]);
        else if (blockIdx.x == 0) for (int i = 0; i < gridDim.x; ++i) *y += x[i];
    }";
    let yaml = "  n: 1..=200
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [1], role: inout, values: 0}
launch: total<<<n, 1>>>(x, y)
promises: [deterministic]";
    twins(cu, yaml).pins("nondeterministic");
}

#[test]
fn an_expected_finding_must_be_found_and_a_weak_case_is_told_so() {
    let cu =
        "__global__ void clear(float* y, int n) {\n for (int i = 0; i < n; ++i) y[i] = 0;\n if (n > 99)\n y[0] = 1;\n}";
    let case = |end, more| {
        format!(
            "source: k.cu\nvars: {{n: 1..=9}}\nargs: {{y: {{dtype: f32, shape: [n], role: out}}}}\nlaunch: clear<<<1, 1>>>(y, {end})\n{more}"
        )
    };
    let run = |end, more| Project::new(&[("k.cu", cu), ("case.yaml", &case(end, more))]).run("--examples 20");
    run("n", "")
        .exits(0)
        .says("too weak to tell: `y` was 0 in every example")
        .says("not checked: values: the case has no reference");
    run("n + 1", "expect: {kind: out-of-bounds, location: 'k.cu:2'}").exits(0).says("found as expected");
    run("n + 1", "expect: {kind: out-of-bounds, location: 'k.cu:1'}").exits(1).says("but found something else");
    run("n", "expect: out-of-bounds").exits(1).says("but found nothing");
}

#[test]
fn a_faulty_reference_is_an_error_of_the_case_not_a_finding() {
    let cu = SAXPY_CU.replace("i < n; i +=", "i <= n; i +=");
    Project::new(&[("saxpy.cu", &cu), ("saxpy.yaml", SAXPY_YAML)])
        .run("--set T=f32")
        .exits(2)
        .says("the reference failed")
        .says("saxpy.cu:8");
}

#[test]
fn an_assumption_about_the_device_skips_the_others() {
    let yaml = format!("{SAXPY_YAML}assume: device.arch >= 80 && device.max_shared_optin > 100_000");
    let project = Project::new(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", &yaml)]);
    let ran =
        project.run("--examples 4 --set T=f32 --device virtual:sm_75,virtual:sm_90").exits(0).says("saxpy.yaml:14:");
    assert_eq!(
        [0, 1].map(|device| ran.report["results"][device]["status"].clone()),
        [json!("skipped"), json!("passed")]
    );
}

#[test]
fn a_formula_derives_lengths_from_offsets() {
    let cu = "__global__ void ends(const int* start, const int* len, int* end) {
        end[blockIdx.x] = start[blockIdx.x] + max(len[blockIdx.x], BUG);
    }
    __global__ void plain(const int* start, int* end) { end[blockIdx.x] = start[blockIdx.x + 1]; }";
    let yaml = "  n: 1..=8
args:
  start: {dtype: i32, shape: [n + 1], values: {offsets: 40}}
  len: {dtype: i32, shape: [n], values: {formula: 'start[i[0] + 1] - start[i[0]]'}}
  end: {dtype: i32, shape: [n], role: out}
launch: ends<<<n, 1>>>(start, len, end)
reference: plain<<<n, 1>>>(start, end)";
    assert_eq!(twins(cu, yaml).finding()["kind"], "mismatch");
}

#[test]
fn a_repeated_launch_sees_its_counter_and_the_earlier_steps() {
    let cu = "__global__ void add(int* total, int step) { *total += BUG && step == 3 ? 0 : step; }
    __global__ void plain(int* total, int steps) { *total += steps * (steps + 1) / 2; }";
    let yaml = "  steps: 1..=9
args: {total: {dtype: i32, shape: [1], role: inout}}
launch: {for: step in 1..=steps, run: 'add<<<1, 1>>>(total, step)'}
reference: plain<<<1, 1>>>(total, steps)";
    assert_eq!(twins(cu, yaml).finding()["vars"]["steps"], 3);
}

#[test]
fn mistakes_in_lists_checks_and_sentinels_are_named() {
    let run = |x: &str, rest: &str| {
        let yaml = format!("source: k.cu\nargs: {{x: {{shape: [4], {x}}}}}\n{rest}");
        Project::new(&[("k.cu", "__global__ void k(void* x) {} __global__ void two(int2) {}"), ("k.yaml", &yaml)])
            .run("")
            .exits(2)
            .says("k.yaml")
    };
    let launch = "launch: k<<<1, 1>>>(x)";
    run("dtype: i32, values: sorted, sentinel: -1", launch).says("cannot have a sentinel");
    run("dtype: u8, values: {formula: 300}", launch).says("u8 cannot hold 300");
    run("dtype: i32", &format!("vars: {{n: min(1, 2)}}\n{launch}")).says("quote an expression that holds a comma");
    run("dtype: quaternion", launch).says("c64, c128");
    run("dtype: i32", "launch: two<<<1, 1>>>([3, 4])").says("the parameter is a struct");
    run("dtype: i32", "launch: two<<<1, 1>>>({.x = 3, .x = 4})").says("the field `x` appears twice");
    run("dtype: u4, layout: any", launch).says("is contiguous");
    run("dtype: i32", "launch: ['k<<<1, 1>>>(x)', {cpp: f()}]").says("either launches or calls");
    run("dtype: i32", "launch: {cpu: f(x)}").says("`cpu` is for a `reference` or a `check`");
    run("dtype: i32", "launch: {for: 4, run: 'k<<<1, 1>>>(x)'}").says("a name and a range");
}

#[test]
fn neither_a_near_tie_nor_the_cases_tolerance_excuses_a_wrong_count() {
    let cu = "template <int OR_EQUAL> __global__ void positives(const float* x, float* sum, int* count, int n) {
        *sum = 0, *count = 1000;
        for (int i = 0; i < n; ++i) *sum += x[i], *count += OR_EQUAL ? x[i] >= 0 : x[i] > 0;
    }";
    let yaml = "  n: 1..=8
args: {x: {dtype: f32, shape: [n]}, sum: {dtype: f32, shape: [1], role: out}, count: {dtype: i32, shape: [1], role: out}}
launch: positives<BUG><<<1, 1>>>(x, sum, count, n)
reference: positives<0><<<1, 1>>>(x, sum, count, n)";
    twins(cu, yaml).says("count[0] is 1001");
    twins(cu, &format!("{yaml}\ntolerance: {{rtol: 0.01, atol: 0.01}}")).says("count[0] is 1001");
}

/// In both examples, the small logits have one probability once the largest is subtracted.
#[test]
fn short_values_can_be_a_near_tie_too() {
    let cu = "template <int EXP> __global__ void runner_up(const float* x, int* at) {
        auto rank = [=](int i) { return EXP ? expf(x[i] - x[2]) : x[i]; };
        *at = (rank(1) > rank(0)) ^ (EXP && BUG);
    }";
    let yaml = "  n: 3
args: {x: {dtype: f32, shape: [n], values: -30..=30}, at: {dtype: i32, shape: [1], role: out}}
launch: runner_up<1><<<1, 1>>>(x, at)
reference: runner_up<0><<<1, 1>>>(x, at)
examples:
  tiny: {vars: {}, tensors: {x: {data: [-9.5367431640625e-7, 0, 16]}}}
  neighbours: {vars: {}, tensors: {x: {data: [0.00048828125, 0.000488758087158203125, 30]}}}";
    twins(cu, yaml).says("at[0] is");
}

#[test]
fn a_near_tie_excuses_no_index_that_is_out_of_range() {
    let cu = "__global__ void likeliest(const float* x, int* at, int n) {
        float best = -1, ties = 0;
        for (int i = 0; i < n; ++i) {
            float p = expf(x[i]);
            if (p > best) best = p, *at = i, ties = 0;
            else if (p == best && x[i] != x[*at]) ++ties;
        }
        if (BUG && ties) *at = n;
    }
    __global__ void plain(const float* x, int* at, int n) {
        for (int i = *at = 0; i < n; ++i) if (x[i] > x[*at]) *at = i;
        at[1] = 1000;
    }";
    // Neither the reference's at[1] nor the poison in its at[2] is an index.
    let at = "{dtype: i32, shape: [3], role: out, unspecified: 'i[0] > 0'}";
    for n in [2, 100] {
        let yaml = format!(
            "args: {{x: {{dtype: f32, shape: [{n}], values: 1e-9..=9e-8}}, at: {at}}}
launch: likeliest<<<1, 1>>>(x, at, {n})\nreference: plain<<<1, 1>>>(x, at, {n})"
        );
        twins(cu, &yaml).says(&format!("at[0] is {n}"));
    }
}

#[test]
fn a_check_never_loses_its_asserts() {
    let cu = "#include <assert.h>
        __global__ void put(int* y) { *y = 1; }
        __global__ void is_two(const int* y) { assert(*y == 2); }";
    let case = "source: k.cu
args: {y: {dtype: i32, shape: [1], role: out}}
launch: put<<<1, 1>>>(y)
check: is_two<<<1, 1>>>(y)";
    let commands = json!([{"directory": ".", "file": "k.cu", "command": "nvcc -DNDEBUG -c k.cu"}]).to_string();
    let run = |key: &str| {
        let files = [("k.cu", cu), ("compile_commands.json", &commands), ("k.yaml", &format!("{case}\n{key}"))];
        Project::new(&files).run("--examples 2")
    };
    run("compile_commands: .").exits(1).says("the check rejects the outputs");
    run("defines: {NDEBUG: 1}").exits(2).says("k.yaml").says("NDEBUG turns off the asserts");
}

#[test]
fn a_check_that_never_runs_or_cannot_reject_is_an_error() {
    let run = |condition: &str, check: &str| {
        let case = "source: k.cu\nvars: {n: 1..=3_000_000_000}\nargs: {y: {dtype: u8, shape: [n], role: inout}}";
        let case = format!("{case}\nlaunch: k<<<1, 1>>>(y)\ncheck: {{if: {condition}, run: '{check}<<<1, 1>>>(y)'}}");
        let source = "__global__ void k(unsigned char* y) { *y = 0; } __global__ void is_zero(unsigned char* y) { if (*y) __trap(); }";
        Project::new(&[("k.cu", source), ("k.yaml", &case)]).run("--examples 12")
    };
    run("n < 0", "is_zero").exits(2).says("left it out of every example");
    run("n > 0", "k").exits(2).says("the check accepts outputs that are garbage");
    run("n < 2", "is_zero").exits(0).says("not checked: the check of some examples");
}

#[test]
fn a_check_is_given_garbage_even_if_every_example_is_large_or_slow() {
    let source = "__global__ void k(int* y, int steps) { for (int i = 0; i < steps; ++i) atomicExch(y, 0); }
        __global__ void nothing(int* y) {} __global__ void is_zero(int* y) { if (*y) __trap(); }";
    for (length, steps) in [(600_000, 1), (1, 4_000_000)] {
        let run = |check| {
            let case = format!("source: k.cu\nargs: {{y: {{dtype: i32, shape: [{length}], role: inout}}}}");
            let case = format!("{case}\nlaunch: k<<<1, 1>>>(y, {steps})\ncheck: {check}<<<1, 1>>>(y)");
            Project::new(&[("k.cu", source), ("k.yaml", &case)]).run("--examples 1")
        };
        run("nothing").exits(2).says("the check accepts outputs that are garbage");
        assert!(!run("is_zero").exits(0).text.contains("whether the check can fail"));
    }
}

#[test]
fn a_reference_may_be_in_another_file_and_a_mismatch_names_its_pattern() {
    let kernel = "template <class T> __global__ void copy(const T* x, T* y) {
        int i = threadIdx.y * 3 + threadIdx.x;
        y[i] = x[i] + (sizeof(T) == 2 && threadIdx.x == 2);
    }";
    let plain = "template <class T> __global__ void plain(const T* x, T* y) { y[threadIdx.x] = x[threadIdx.x]; }";
    let case = "source: [k.cu, tests/plain.cu]
vars: {T: [i32, i16, i8]}
args: {x: {dtype: T, shape: [4, 3]}, y: {dtype: T, shape: [4, 3], role: out}}
launch: copy<T><<<1, dim3(3, 4)>>>(x, y)
reference: plain<T><<<1, 12>>>(x, y)";
    let project = Project::new(&[("k.cu", kernel), ("tests/plain.cu", plain), ("k.yaml", case)]);
    project.run("--examples 20").exits(1).says("only in the last column").says("passes with T=i32 or i8");
}
