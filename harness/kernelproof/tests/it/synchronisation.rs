//! Real synchronisation raises no alarm on the virtual GPU: CUB, libcu++, cooperative groups and hand-written idioms.

use crate::common::*;

#[test]
fn libraries_and_idioms_pass() {
    let cases = in_package("tests/synchronisation");
    let arguments = ["run", cases.to_str().unwrap(), "--snapshots", "off", "--examples", "8", "--seed", "1"];
    Project::new(&[]).kernelproof(&arguments).exits(0).says("3 passed");
}
