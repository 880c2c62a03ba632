//! Chooses the parts of a huge batch that a reference on the host checks, since it cannot compute the whole.

use crate::example::{Example, Tensor};
use crate::expr::{Expr, Value};
use crate::worker::launch::Window;

/// A window holds about this many elements, unless one item of the batch has more.
const TARGET_ELEMENTS: u64 = 1 << 16;
/// A window of more elements would not fit the host's share of memory.
const MAX_ELEMENTS: u64 = 1 << 25;

/// Whether a tensor's first dimension is the batch.
pub fn is_batched(example: &Example, tensor: &Tensor) -> bool {
    let first = example.case.args[tensor.arg].shape.first();
    first.is_some_and(|first| matches!(&first.expr, Expr::Var(var) if Some(var) == example.case.batch.as_ref()))
}

/// Returns windows at both ends of the batch, and wherever an index or a byte offset crosses 2^24, 2^31 or 2^32. A case
/// without `batch` has none.
pub fn windows(example: &Example) -> Vec<Window> {
    let Some(batch) = &example.case.batch else { return Vec::new() };
    let batched = || example.tensors.iter().filter(|tensor| tensor.len > 0 && is_batched(example, tensor));
    let item_len = |tensor: &Tensor| tensor.len / tensor.shape[0].max(1);
    let width = (TARGET_ELEMENTS / batched().map(item_len).max().unwrap_or(1)).max(1);

    let mut starts = vec![0, u64::MAX];
    for tensor in batched() {
        let size = tensor.dtype.size() as u64;
        let edges = [1 << 24, 1 << 31, 1u64 << 32].into_iter().flat_map(|edge| [edge, edge / size]);
        for crossing in edges.filter(|edge| *edge < tensor.len).map(|edge| edge / item_len(tensor)) {
            starts.extend([crossing.saturating_sub(width / 2), crossing + width.div_ceil(2)]);
        }
    }
    starts.sort_unstable();
    starts.dedup();

    let window = |start: u64| {
        let mut window = Window::whole(example);
        let narrowed = |_, items: &Value| Value::Int(items.int().unwrap_or(0).min(width as i64));
        window.vars[batch] = example.vars[batch].map_members(narrowed);
        let parts = example.tensors.iter().zip(&mut window.parts);
        for (tensor, (range, shape)) in parts.filter(|(tensor, _)| is_batched(example, tensor)) {
            shape[0] = tensor.shape[0].min(width);
            let first = start.min(tensor.shape[0] - shape[0]);
            *range = first * item_len(tensor)..(first + shape[0]) * item_len(tensor);
        }
        window
    };
    let fits =
        |window: &Window| window.parts.iter().map(|(range, _)| range.end - range.start).sum::<u64>() <= MAX_ELEMENTS;
    starts.into_iter().map(window).filter(fits).collect()
}
