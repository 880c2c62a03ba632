//! Describes a mismatch: its worst elements, and where in the tensor the wrong elements lie.

use super::oracle::Oracle;
use super::rounding::Probe;
use crate::base::dtype::DType;
use crate::base::finding::{Finding, Kind, MismatchMap};
use crate::case::Tolerance;
use crate::example::Tensor;
use crate::worker::device::Written;

/// `wrong` is sorted by error, worst first. `has_unexamined` says that further elements may be wrong too.
pub fn describe(oracle: &Oracle, output: &Written, wrong: &[&Probe], has_unexamined: bool) -> Finding {
    let tensor = &oracle.example.tensors[output.tensor];
    let start = oracle.window.parts[output.tensor].0.start;
    let mut indices: Vec<u64> = wrong.iter().map(|probe| start + probe.index).collect();
    indices.sort_unstable();

    let describe_element = |probe: &&Probe| {
        let [got, want] = [probe.got.unwrap_or(probe.want), probe.want].map(|value| tensor.dtype.shortest(value));
        let distance = match (probe.error(), probe.allowance()) {
            (f64::INFINITY, _) | (_, 0.0) => String::new(),
            (error, allowance) => format!(" (off by {error:.1e}; {allowance:.1e} allowed)"),
        };
        format!("{} is {got}, but the reference has {want}{distance}", tensor.element_name(start + probe.index))
    };
    let mut details: Vec<String> = wrong.iter().skip(1).take(3).map(describe_element).collect();
    if tensor.len > 1 {
        let partial = has_unexamined || oracle.window.parts[output.tensor].0 != (0..tensor.len);
        details.push(format!("{}{}", if partial { "at least " } else { "" }, extent(tensor, &indices, partial)));
    }
    details.extend(remedy(oracle, wrong));
    let stored_at = output.address_of(tensor, start + wrong[0].index);
    Finding {
        details,
        site: oracle.setup.machine.last_store(stored_at).unwrap_or_default(),
        map: Some(map(tensor, &indices)),
        excess: wrong.iter().map(|probe| probe.error() / probe.allowance()).fold(1.0, f64::max).min(Finding::GLARING),
        ..Finding::new(Kind::Mismatch, describe_element(&wrong[0]))
    }
}

/// The key that would allow the errors, if they look like those of the arithmetic that the kernel uses.
fn remedy(oracle: &Oracle, wrong: &[&Probe]) -> Option<String> {
    let (tensor, arithmetic) = (&oracle.example.tensors[wrong[0].tensor], oracle.arithmetic());
    let (worst, has_default) =
        (wrong[0], matches!(oracle.example.case.args[tensor.arg].tolerance, Tolerance::Rounding(None)));
    if !tensor.dtype.is_float() {
        let is_one_step = has_default && tensor.dtype.size() == 1 && arithmetic.is_inexact && worst.error() == 1.0;
        return is_one_step.then(|| "if a tie may round either way, `tolerance: {compute: f32}` allows that".into());
    }
    let is_plausible = |dtype: &DType| {
        dtype.epsilon() <= arithmetic.operand_epsilon && worst.error() <= 4.0 * dtype.epsilon() * worst.output_scale()
    };
    // bf16 allows eight times as much, so with no PTX to show it, it is tried first only where a tensor has it.
    let has_bf16 = !arithmetic.is_assumed || oracle.example.tensors.iter().any(|tensor| tensor.dtype == DType::BF16);
    let candidates = if has_bf16 { [DType::BF16, DType::F16] } else { [DType::F16, DType::BF16] };
    let narrow = candidates.into_iter().find(is_plausible).filter(|_| has_default && !tensor.dtype.is_code())?;
    let also = if narrow == DType::F16 && tensor.dtype == DType::F32 { " or tf32" } else { "" };
    Some(format!(
        "arithmetic in {narrow}{also} makes errors of this size; if that is meant, set `tolerance: {{compute: {narrow}}}`"
    ))
}

/// Describes where the sorted `indices` lie, as in "3 of 130 elements: only the last 3". `partial` says that they may
/// not be all.
pub fn extent(tensor: &Tensor, indices: &[u64], partial: bool) -> String {
    let (count, first, last) = (indices.len() as u64, indices[0], indices[indices.len() - 1]);
    let row = tensor.shape.last().copied().unwrap_or(1);
    let columns = || indices.iter().map(|index| index % row);
    let (left, right) = (columns().min().unwrap_or(0), columns().max().unwrap_or(0));
    let pattern = match () {
        () if count == tensor.len => "every element".to_owned(),
        () if partial => format!("from index {first} on"),
        () if count == 1 => format!("only index {first}"),
        () if row < tensor.len && row > 1 && first / row == last / row => format!("only in row {}", first / row),
        () if first + count == tensor.len && row > 1 && first % row == 0 => {
            format!("every row from {} on", first / row)
        }
        () if first + count == tensor.len => format!("only the last {count}"),
        () if last + 1 == count => format!("only the first {count}"),
        () if row < tensor.len && row > 1 && left == row - 1 => "only in the last column".to_owned(),
        () if row < tensor.len && row > 1 && left == right => format!("only in column {left}"),
        () if row < tensor.len && left >= row.div_ceil(2) => format!("only in the tail of rows, from column {left} on"),
        () => format!("between indices {first} and {last}"),
    };
    format!("{count} of {} elements: {pattern}", tensor.len)
}

/// Draws the tensor as at most 32 rows of 64 cells, in which `#` marks a cell that holds one of `indices`.
pub fn map(tensor: &Tensor, indices: &[u64]) -> MismatchMap {
    let row = tensor.shape.last().copied().unwrap_or(1);
    let (width, height) = (row.min(64), (tensor.len / row).min(32));
    let mut cells = vec![vec!['.'; width as usize]; height as usize];
    for index in indices {
        cells[(index / row * height / (tensor.len / row)) as usize][(index % row * width / row) as usize] = '#';
    }
    let rows = cells.into_iter().map(String::from_iter).collect();
    MismatchMap { tensor: tensor.name.clone(), shape: tensor.shape.clone(), rows }
}
