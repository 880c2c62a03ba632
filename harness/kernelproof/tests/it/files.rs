//! Which files a report may replace, and how it is written to links, streams and GitHub's step summary.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::common::{Project, finish, in_package};
use crate::sweeps::{call, project};

const FLAGS: [&str; 5] = ["--json", "--junit", "--html", "--markdown", "--lcov"];
const RUN: &str = "run cases/right.yaml --examples 2 --seed 1";

/// Has a report with a finding, `old.json`, so that `kernelproof report` writes every format without running anything.
fn project_with_report() -> Project {
    let project = project();
    fs::copy(in_package("tests/stored/format-1/report.json"), project.path().join("old.json")).unwrap();
    project
}

#[test]
fn no_flag_of_any_command_overwrites_the_users_files() {
    let project = project();
    project.write("include/tile.cuh", "#pragma once\n");
    project.write("launcher.py", "import torch\n");
    project.write("snapshots/right/small.snap", "---\nsource: kernelproof\n");
    project.write("found/0a1b2c3d.yaml", "format: 1\n");
    let case: serde_json::Value = serde_yaml::from_str(&project.read("cases/right.yaml")).unwrap();
    project.write("cases/case.json", &case.to_string());
    symlink("cases/wrong.yaml", project.path().join("soft.json")).unwrap();
    symlink("cases", project.path().join("folder")).unwrap();
    fs::hard_link(project.path().join("cases/overrun.yaml"), project.path().join("hard.json")).unwrap();

    let files = "cases/right.yaml cases/rows.cu cases/case.json include/tile.cuh launcher.py \
        snapshots/right/small.snap found/0a1b2c3d.yaml soft.json hard.json folder/right.yaml";
    for file in files.split(' ') {
        let before = project.read(file);
        for command in [RUN, "replay found/0a1b2c3d.yaml", "gate --against v1", "report old.json"] {
            for flag in FLAGS {
                let ran = call(&project, &format!("{command} {flag} {file}")).exits(2);
                assert!(ran.text.starts_with(&format!("error: {flag} would overwrite")), "{}", ran.text);
            }
        }
        call(&project, &format!("{RUN} --html absent/../{file}")).exits(2).says("would overwrite");
        assert_eq!(project.read(file), before);
    }
    call(&project, "run --html cases").exits(2).says("cases is a folder");
    call(&project, "run --html new/").exits(2).says("is a folder");
}

#[test]
fn the_journal_overwrites_nothing_either() {
    let project = project();
    let before = project.read("cases/wrong.yaml");
    symlink("cases/wrong.yaml", project.path().join("out.json.partial")).unwrap();
    call(&project, &format!("{RUN} --json out.json")).exits(2).says("would overwrite cases/wrong.yaml");
    assert_eq!(project.read("out.json.partial"), before);
}

#[test]
fn one_report_does_not_overwrite_another() {
    let project = project_with_report();
    symlink("new/out", project.path().join("link")).unwrap();
    for html in ["new/out", "./new/../new/out", "link", "new/out.partial"] {
        call(&project, &format!("{RUN} --json new/out --html {html}")).exits(2).says("would both write");
    }
    assert!(!project.path().join("new").exists());
    call(&project, "report old.json --html old.json").exits(2).says("would overwrite old.json");
    call(&project, "report old.json --html /dev/null --junit /dev/null").exits(1);
}

#[test]
fn an_empty_file_or_an_earlier_report_is_replaced_and_keeps_its_permissions() {
    let project = project_with_report();
    for flag in FLAGS {
        let (name, command) = (&flag[2..], format!("report old.json {flag} {}", &flag[2..]));
        project.write(name, "");
        fs::set_permissions(project.path().join(name), Permissions::from_mode(0o640)).unwrap();
        call(&project, &command).exits(1);
        let first = project.read(name);
        call(&project, &command).exits(1);
        assert!(!first.is_empty() && project.read(name) == first);
        assert_eq!(fs::metadata(project.path().join(name)).unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn a_link_is_written_through() {
    let project = project_with_report();
    let path = |name| project.path().join(name);
    project.write("real.md", "stale");
    project.write("real.xml", "");
    symlink("real.md", path("soft")).unwrap();
    symlink("new/real.json", path("dangling")).unwrap();
    fs::hard_link(path("real.xml"), path("hard")).unwrap();
    call(&project, &format!("{RUN} --markdown soft --json dangling --junit hard")).exits(0);
    assert!(path("soft").is_symlink() && path("dangling").is_symlink());
    assert!(project.read("real.md").starts_with("## kernelproof"));
    assert!(project.read("real.xml").contains("<testsuites"));
    call(&project, "report new/real.json").exits(0);

    symlink("absent/../loop", path("loop")).unwrap();
    call(&project, "report old.json --html loop").exits(2).says("form a loop");
}

#[test]
fn standard_output_keeps_what_was_printed() {
    let project = project();
    let arguments = format!("{RUN} --json /dev/stdout --markdown /dev/stdout");
    let has_everything = |text: &str| {
        let places = ["seed 1", "1 passed", "\"format\": 1", "## kernelproof"].map(|part| text.find(part));
        assert!(places[0].is_some() && places.is_sorted(), "{text}");
    };
    has_everything(&call(&project, &arguments).exits(0).text);
    for append in [false, true] {
        project.write("log", "earlier\n");
        let log = File::options().write(true).append(append).truncate(!append).open(project.path().join("log"));
        finish(project.command().args(arguments.split(' ')).stdout(log.unwrap())).exits(0);
        has_everything(&project.read("log"));
        assert_eq!(project.read("log").starts_with("earlier\n"), append);
    }
}

#[test]
fn the_step_summary_is_appended_to() {
    let mut project = project_with_report();
    project.write("summary", "earlier text");
    let summary = project.path().join("summary");
    project.set("GITHUB_STEP_SUMMARY", summary);
    for _ in 0..2 {
        call(&project, "report old.json --markdown summary --html page.html").exits(1);
    }
    assert!(project.read("summary").starts_with("earlier text\n## kernelproof"));
    assert_eq!(project.read("summary").matches("\n## kernelproof").count(), 2);
    assert_eq!(project.read("page.html").matches("<!doctype").count(), 1);
}

/// NFS refuses an exclusive lock on a file that is open only for reading. With `NO_LOCKS`, only `TMPDIR` has locks.
const FLOCK: &str = r#"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int flock(int fd, int operation) {
    char link[64], path[4096] = "";
    sprintf(link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY) abort();
    errno = ENOLCK;
    return getenv("NO_LOCKS") && !strstr(path, getenv("TMPDIR")) ? -1 : 0;
}
"#;

#[test]
fn the_cache_works_on_nfs_and_with_no_locks() {
    let mut project = project();
    crate::drivers::build_library(&project, "flock.so", FLOCK);
    // The loader splits its list at spaces, and the project's path has one.
    project.set("LD_PRELOAD", "./flock.so");
    for _ in 0..2 {
        call(&project, RUN).exits(0);
    }
    let local = tempfile::tempdir().unwrap();
    project.set("NO_LOCKS", "1").set("TMPDIR", local.path());
    project.write("cases/rows.cu", &(project.read("cases/rows.cu") + "// Built again.\n"));
    call(&project, RUN).exits(0);
    assert!(fs::read_dir(local.path()).unwrap().any(|file| file.unwrap().path().extension() == Some("lock".as_ref())));
}
