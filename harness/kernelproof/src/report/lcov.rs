//! Adds up the coverage of several results, and renders it as an lcov tracefile.

use kernelproof_vgpu as vgpu;

use super::Report;
use crate::base::coverage::{self, Coverage, FileCoverage};
use crate::engine::CaseResult;

pub fn merged<'a>(results: impl IntoIterator<Item = &'a CaseResult>) -> Coverage {
    let mut all = Coverage::new();
    results.into_iter().for_each(|result| coverage::add(&mut all, &result.coverage));
    all
}

pub fn render(report: &Report) -> String {
    let convert = |(path, FileCoverage { lines, branches })| {
        let branches = branches.into_iter().map(|(line, index, taken, not_taken)| ((line, index), [taken, not_taken]));
        (path, vgpu::FileCoverage { lines, branches: branches.collect() })
    };
    vgpu::Coverage { files: merged(&report.results).into_iter().map(convert).collect() }.lcov()
}
