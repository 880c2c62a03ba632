//! What a launcher does across calls, and with sizes of its own.

use crate::common::Project;

fn project(source: &str, sizes: &str) -> Project {
    let case = format!(
        "source: k.cu
vars: {{BUG: [0, 1], n: {sizes}}}
args: {{y: {{dtype: i32, shape: [1], role: out}}}}
launch: {{cpp: 'run(y, n, BUG)'}}"
    );
    Project::new(&[("k.cu", source), ("k.yaml", &case)])
}

#[test]
fn a_fault_in_the_second_call_fails_the_run_and_its_replay() {
    let source = "__global__ void use(int* table, int* y) { *y = *table = 1; }
void run(int* y, int n, int bug) {
    static int *table, *cursor, size;
    if (size != n) cudaFree(table), cudaMalloc(&table, 4), cursor = table, size = n;
    use<<<1, 1>>>(cursor, y);
    cursor += bug;
}";
    let project = project(source, "1..=100");
    project.run("--examples 8 --set BUG=0").exits(0);
    let ran = project.run("--examples 1 --set BUG=1").exits(1);
    project.kernelproof(&["replay", ran.finding()["counterexample"].as_str().unwrap()]).exits(1).says("out-of-bounds");
}

#[test]
fn memory_of_calls_that_a_fault_cut_short_is_not_held_against_the_launcher() {
    let source = "__global__ void use(int* y, int n) { y[n % 2] = n; }
cudaError_t run(int* y, int n, int bug) {
    void* workspace;
    cudaMalloc(&workspace, 4);
    use<<<1, 1>>>(y, n);
    cudaError_t error = cudaDeviceSynchronize();
    return error ? error : cudaFree(workspace);
}";
    let ran = project(source, "1..=1000").run("--examples 100 --set BUG=0 --snapshots off").exits(1);
    assert!(!ran.text.contains("leak"), "{}", ran.text);
}

#[test]
fn a_refusal_that_the_launcher_handles_is_no_finding_unless_its_work_is_missing() {
    let source = "__global__ void set(int* y, int n) { *y = n; }
void run(int* y, int n, int bug) {
    if (!bug) set<<<1, 1>>>(y, n);
    set<<<1, 2048>>>(y, n);
    cudaGetLastError();
}";
    let project = project(source, "1..=9");
    project.write("k.yaml", &(project.read("k.yaml") + "\nreference: set<<<1, 1>>>(y, n)"));
    project.run("--examples 4 --set BUG=0").exits(0);
    assert_eq!(project.run("--examples 4 --set BUG=1").exits(1).finding()["kind"], "launch");
}
