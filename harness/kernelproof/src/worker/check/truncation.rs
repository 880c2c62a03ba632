//! Notices a 16-bit output that may be cut short and not rounded. No one element shows it, since a near tie may go either way.

use std::collections::HashSet;

use super::rule::Rule;
use crate::base::dtype::DType;
use crate::example::Tensor;

/// So many different values must be too small.
const EVIDENCE: usize = 64;

/// Truncation makes half the elements one step too small, and none too large. Arithmetic in f32 moves few, both ways.
/// But a factor that was rounded to 16 bits can do the same, so this is no finding. It gives the subject and the
/// reason of a ledger entry.
pub fn find(tensor: &Tensor, rule: &Rule, got: &[u8], want: &[u8]) -> Option<(String, String)> {
    let is_rounded_once = rule.rounding.is_some_and(|rounding| rounding.epsilon <= DType::F32.epsilon());
    if !is_rounded_once || rule.dtype.is_code() || rule.dtype.epsilon() <= DType::F32.epsilon() {
        return None;
    }
    let (mut smaller, mut others, mut values) = (0, 0, HashSet::new());
    let len = got.len() / rule.dtype.size();
    for index in 0..len {
        // A float's bits count its magnitude.
        match (rule.dtype.read(got, index), rule.dtype.read(want, index)) {
            (got, want) if got == want => {}
            (got, want) if got + 1 == want => {
                smaller += 1;
                values.insert(want);
            }
            _ => others += 1,
        }
    }
    (values.len() >= EVIDENCE && smaller >= len / 4 && others <= smaller / 32).then(|| {
        let (name, dtype) = (&tensor.name, rule.dtype);
        let why = format!(
            "{smaller} of {len} elements are one step nearer to zero than the reference's, as if truncated to {dtype} or \
             scaled by a rounded factor; `tolerance: exact` would fail them"
        );
        (format!("the rounding of `{name}`"), why)
    })
}
