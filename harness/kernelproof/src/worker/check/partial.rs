//! Compares the values of an example that the virtual GPU runs in part, wherever both the launcher and the reference wrote.

use std::ops::Range;

use super::compare::{Comparison, compare};
use super::oracle::{Expected, Oracle};
use crate::base::finding::Kind;
use crate::example::Example;
use crate::worker::device::Written;
use crate::worker::launch::Window;
use crate::worker::protocol::Stop;
use crate::worker::run::TaskSetup;

/// Of each stretch that both wrote, so many elements are compared at its start and at its end.
const ELEMENTS: u64 = 1 << 14;
/// A difference that rounding may explain costs a dozen more runs of the reference, so few are looked into.
const MAX_INSTRUCTIONS: u64 = 50_000_000;
const MAX_STRETCHES: usize = 256;

/// Gives the comparisons, which end at the first mismatch, and the instructions that the reference took.
pub fn compare_in_part(
    setup: TaskSetup,
    example: &Example,
    outputs: &[Written],
) -> Result<(Vec<Comparison>, u64), Stop> {
    let whole = Window::whole(example);
    let oracle = Oracle { in_part: true, ..Oracle::new(setup, example, &whole) };
    // A reference may fail only because the blocks that it depends on were skipped.
    let expected = oracle.run(None).unwrap_or_default();
    let (mut comparisons, mut instructions) = (Vec::new(), oracle.instructions.get());
    for (output, expected) in outputs.iter().zip(&expected) {
        let tensor = &example.tensors[output.tensor];
        if !tensor.is_contiguous() || example.case.args[tensor.arg].unspecified.is_some() {
            continue;
        }
        let both = overlaps(&setup.machine.stored_elements(output.address, tensor.dtype), &expected.stored);
        // An overflow shows at the far end, so the stretches there come first.
        for run in both.into_iter().rev().take(MAX_STRETCHES).flat_map(ends) {
            let mut window = Window::whole(example);
            window.parts[output.tensor].0 = run.clone();
            let oracle = Oracle { in_part: true, ..Oracle::new(setup, example, &window) };
            let got = Written { data: output.data.run(tensor.dtype, &run)?, _buffer: None, ..*output };
            let want = Expected::plain(output.tensor, expected.data.run(tensor.dtype, &run)?);
            let Ok(comparison) = compare(&oracle, &[(&got, &want)]) else { continue };
            instructions += oracle.instructions.get();
            let has_failed = !comparison.findings.is_empty() && !example.case.may_waive(Kind::Mismatch);
            let is_over = has_failed || instructions > MAX_INSTRUCTIONS;
            comparisons.push(comparison);
            if is_over {
                return Ok((comparisons, instructions));
            }
        }
    }
    Ok((comparisons, instructions))
}

/// The ranges that lie in both lists, each of which is in order.
fn overlaps(mut one: &[Range<u64>], mut other: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut both = Vec::new();
    while let ([a, after_a @ ..], [b, after_b @ ..]) = (one, other) {
        both.extend(Some(a.start.max(b.start)..a.end.min(b.end)).filter(|range| !range.is_empty()));
        (one, other) = if a.end <= b.end { (after_a, other) } else { (one, after_b) };
    }
    both
}

fn ends(run: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let tail = run.end.saturating_sub(ELEMENTS).max(run.start);
    [tail..run.end, run.start..tail.min(run.start + ELEMENTS)].into_iter().filter(|range| !range.is_empty())
}
