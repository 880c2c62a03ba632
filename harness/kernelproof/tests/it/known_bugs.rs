//! Each case under `tests/bugs` has a defect with `BUG=1`, and none with `BUG=0`. None says where to look.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::{Project, Ran, in_package};

fn run_folder(folder: &Path, arguments: &str) -> Ran {
    let project = Project::new(&[]);
    std::os::unix::fs::symlink(folder, project.path().join("bugs")).unwrap();
    project.run(&format!("bugs --snapshots off --artifacts found {arguments}"))
}

fn run_all(arguments: &str) -> Ran {
    run_folder(&in_package("tests/bugs"), arguments)
}

/// Each folder under `tests/pairs` has the defects of one part of the product, as the cookbook does. In its `expected.json`, `refused` marks
/// a defect that must stop the build, `says` gives words of its findings, and a case with no `kinds` has no defect.
#[test]
fn every_pair_is_caught_and_cleared() {
    let folders = std::fs::read_dir(in_package("tests/pairs")).unwrap().map(|entry| entry.unwrap().path());
    for folder in folders.chain([in_package("../../docs/cookbook")]) {
        let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        run_folder(&folder, "--set BUG=0 --examples 40").exits(0);
        let ran = run_folder(&folder, "--set BUG=1");
        let results = ran.report["results"].as_array().unwrap();
        assert_eq!(results.len(), expected.as_object().unwrap().len());
        for result in results {
            let want = &expected[result["case"].as_str().unwrap()];
            let (kinds, findings) = (want["kinds"].as_array().unwrap(), result["findings"].as_array().unwrap());
            let is_right = match want["refused"].as_str() {
                Some(word) => result["status"] == "error" && result["reason"].as_str().unwrap().contains(word),
                None if kinds.is_empty() => result["status"] == "passed",
                None => result["status"] == "failed" && findings.iter().any(|finding| kinds.contains(&finding["kind"])),
            };
            let says = result["findings"].to_string().contains(want["says"].as_str().unwrap_or_default());
            assert!(is_right && says, "{}: {}", result["case"], ran.text);
        }
    }
}

#[test]
fn every_defect_is_caught_as_its_kind_and_shrunk() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(in_package("tests/bugs/expected.json")).unwrap()).unwrap();
    let ran = run_all("--set BUG=1").exits(1);
    let results = ran.report["results"].as_array().unwrap();
    assert_eq!(results.len(), expected.as_object().unwrap().len());
    for result in results {
        let kinds = expected[result["case"].as_str().unwrap()]["kinds"].as_array().unwrap();
        assert!(kinds.contains(&result["findings"][0]["kind"]), "{}: {}", result["case"], ran.text);
    }

    let first = |case: &str| &results.iter().find(|result| result["case"] == case).unwrap()["findings"][0];
    assert_eq!(first("splat-far-flow")["inputs"], json!(["flow[0,0] = 2147483648"]));
    assert_eq!(first("splat-far-flow")["message"], "4-byte atomic write 8.0 GiB before `out`");
    assert!(first("splat-far-flow")["location"].as_str().unwrap().ends_with("splat-far-flow.cu:12"));
    assert_eq!(first("softmax-no-max")["inputs"], json!(["x[0,0] = 89"]));
    assert_eq!(first("rows-in-grid-y")["vars"], json!({"BUG": 1, "rows": 65536, "cols": 1}));
    assert_eq!(first("shared-past-48k")["vars"], json!({"BUG": 1, "rows": 1, "cols": 12289}));
    assert_eq!(first("narrow-counter")["vars"]["n"], 256);
    assert_eq!(first("list-first-dtype")["vars"]["count"], 2);
    assert!(first("in-place-rotation")["inputs"].to_string().contains("y is the same memory as x"));
    let kinds = "input-modified launch misaligned mismatch out-of-bounds race sync timeout uninitialized unwritten";
    kinds.split(' ').fold(ran, Ran::pins);
}

#[test]
fn every_kind_of_finding_has_its_text_pinned() {
    let schema: Value = serde_json::from_str(&Project::new(&[]).kernelproof(&["schema"]).exits(0).text).unwrap();
    for kind in schema["definitions"]["Kind"]["enum"].as_array().unwrap().iter().map(|kind| kind.as_str().unwrap()) {
        assert!(in_package(&format!("tests/findings/{kind}.snap")).exists(), "no test calls `pins({kind:?})`");
    }
}

#[test]
fn no_correct_twin_raises_an_alarm() {
    let ran = run_all("--set BUG=0 --examples 100").exits(0);
    for result in ran.report["results"].as_array().unwrap() {
        assert_eq!(
            (&result["status"], &result["examples"], &result["warnings"]),
            (&json!("passed"), &json!(100), &json!([])),
            "{result}"
        );
    }
}
