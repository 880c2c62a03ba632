//! The values of examples that the virtual GPU runs only in part.

use crate::common::{Project, Ran};

fn run(source: &str, dtype: &str, launches: &str, end: u64) -> Ran {
    let case = format!(
        "source: k.cu
vars: {{n: 1..={end}}}
args: {{x: {{dtype: {dtype}, shape: [n]}}, y: {{dtype: {dtype}, shape: [n], role: out}}}}
{launches}"
    );
    Project::new(&[("k.cu", source), ("k.yaml", &case)]).run("--snapshots off --examples 24")
}

#[test]
fn a_value_that_is_wrong_only_past_a_huge_size_is_a_mismatch_and_rounding_is_not() {
    let source = "template <class I> __global__ void ramp(const float* x, float* y, long long n) {
        long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i] * 0.3f + (I)i * 1e-9f;
    }
    __global__ void plain(const float* x, float* y, long long n) {
        long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i] * 0.3 + i * 1e-9;
    }";
    let launches = |index| {
        format!(
            "launch: ramp<{index}><<<ceil_div(n, 256), 256>>>(x, y, n)\nreference: plain<<<ceil_div(n, 128), 128>>>(x, y, n)"
        )
    };
    run(source, "f32", &launches("i64"), 3_000_000_000).exits(0);
    let ran = run(source, "f32", &launches("i32"), 3_000_000_000).exits(1).says("k.cu:3");
    assert_eq!(ran.finding()["vars"]["n"], (1u64 << 31) + 1);
}

#[test]
fn what_a_second_pass_would_have_overwritten_is_no_mismatch() {
    let source = "__global__ void twice(const unsigned* x, unsigned* y, long long n) {
        for (long long i = threadIdx.x; i < n; i += 256) y[i] = x[i];
        for (long long i = threadIdx.x; i < n; i += 256) y[i] *= 2;
    }
    __global__ void plain(const unsigned* x, unsigned* y, long long n) {
        for (long long i = threadIdx.x; i < n; i += 256) y[i] = 2 * x[i];
    }";
    let launches = "launch: twice<<<1, 256>>>(x, y, n)\nreference: plain<<<1, 256>>>(x, y, n)";
    run(
        source,
        "u32",
        &format!("assume: n < 5000 || n > 1_000_000 && n < 4_000_000 || n > 20_000_000\n{launches}"),
        100_000_000,
    )
    .exits(0)
    .says("not checked: values and hangs in huge examples");
}

#[test]
fn an_overflow_is_shrunk_to_its_boundary_past_the_large_examples_that_pass() {
    let source = "__global__ void clear(char* y, int cols) { if (threadIdx.x == 0) y[int(blockIdx.x * cols)] = 0; }";
    let case = "source: k.cu
vars: {cols: 1..=1024, rows: 1..=cols * 8000}
args: {y: {dtype: u8, shape: [rows, cols], role: inout}}
launch: clear<<<rows, 32>>>(y, cols)
expect: out-of-bounds";
    let ran = Project::new(&[("k.cu", source), ("k.yaml", case)]).run("--snapshots off --examples 8").exits(0);
    let [rows, cols] = ["rows", "cols"].map(|name| ran.finding()["vars"][name].as_u64().unwrap());
    assert!((rows - 2) * cols < 1 << 31 && (rows - 1) * cols >= 1 << 31, "{}", ran.text);
}
