//! A worker never outlives its parent, and its death is never a pass.

use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use crate::common::{Project, SAXPY_CU, SAXPY_YAML};

fn until<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let attempts = (0..6000).map(|_| probe().ok_or_else(|| thread::sleep(Duration::from_millis(10))));
    attempts.flatten().next().expect("it did not happen within a minute")
}

/// A run that would go on for hours, and its worker.
fn endless(project: &Project) -> (Child, i32) {
    let arguments = ["run", "--set", "T=f32", "--examples", "100000000"];
    let parent = project.command().args(arguments).stdout(Stdio::null()).spawn().unwrap();
    let worker = until(|| {
        let threads = fs::read_dir(format!("/proc/{}/task", parent.id())).ok()?.flatten();
        let children =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect::<String>();
        let is_worker = |pid: &&str| {
            fs::read(format!("/proc/{pid}/environ"))
                .is_ok_and(|all| all.windows(18).any(|w| w == b"KERNELPROOF_WORKER"))
        };
        children.split_whitespace().find(is_worker)?.parse().ok()
    });
    (parent, worker)
}

fn signal(pid: i32, signal: i32) {
    // SAFETY: it takes no pointers, and the process is one that this test started.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

#[test]
fn a_worker_ends_with_its_parent_and_dumps_no_core() {
    let project = Project::new(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", SAXPY_YAML)]);
    for ending in [libc::SIGTERM, libc::SIGKILL] {
        let (mut parent, worker) = endless(&project);
        let limits = fs::read_to_string(format!("/proc/{worker}/limits")).unwrap();
        assert_eq!(
            limits.lines().find(|line| line.contains("core file")).unwrap().split_whitespace().nth(4),
            Some("0")
        );
        signal(parent.id() as i32, ending);
        parent.wait().unwrap();
        until(|| {
            fs::read_to_string(format!("/proc/{worker}/stat")).map_or(true, |stat| stat.contains(") Z ")).then_some(())
        });
    }
}

#[test]
fn a_worker_that_dies_is_an_error() {
    let project = Project::new(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", SAXPY_YAML)]);
    let (mut parent, worker) = endless(&project);
    signal(worker, libc::SIGKILL);
    assert_eq!(parent.wait().unwrap().code(), Some(2));
}

#[test]
fn a_run_that_is_suspended_goes_on_when_it_is_resumed() {
    let project = Project::new(&[("saxpy.cu", SAXPY_CU), ("saxpy.yaml", SAXPY_YAML)]);
    let arguments = ["run", "--set", "T=f32", "--set", "n=20000", "--examples", "100"];
    let mut parent = project.command().args(arguments).stdout(Stdio::null()).spawn().unwrap();
    let status = until(|| {
        signal(parent.id() as i32, libc::SIGSTOP);
        thread::sleep(Duration::from_millis(2));
        signal(parent.id() as i32, libc::SIGCONT);
        parent.try_wait().unwrap()
    });
    assert_eq!(status.code(), Some(0));
}
