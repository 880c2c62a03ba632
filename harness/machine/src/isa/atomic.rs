//! How `atom` and `red` combine an operand with memory.

use std::sync::LazyLock;

use super::float::{Arithmetic::Add, compute, pick};
use super::format::{FTZ, RN};
use super::types::Type::{self, *};
use super::types::packed;

/// How an `atom` or `red` changes memory. A vector form (`.v2`, `.v4`, `.v8`) applies this to each element.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    /// Such as `add` or `cas`.
    pub operation: &'static str,
    /// The type of one element in memory, and of the operands.
    pub ty: Type,
    /// The new contents from `(old, b, c)`, in global memory. Only `cas` has a `c`.
    pub global: fn(u64, u64, u64) -> u64,
    /// The same in shared memory, where floats are treated differently.
    pub shared: fn(u64, u64, u64) -> u64,
}

impl Atomic {
    /// Whether to combine two operands, and then memory with that, gives the bits of combining memory with each in turn.
    pub(crate) fn is_associative(&self) -> bool {
        !self.ty.is_float() && matches!(self.operation, "add" | "min" | "max" | "and" | "or" | "xor" | "exch")
    }
}

/// One form for each listed type, whose code sees the type as a constant.
macro_rules! forms {
    ($name:literal, $ty:ident in [$($case:ident),+], |$old:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {
        vec![$({
            let combine = |$old: u64, $b: u64, $c: u64| {
                let $ty = $case;
                $ty.mask() & $body
            };
            Atomic { operation: $name, ty: $case, global: combine, shared: combine }
        }),+]
    };
}

pub(super) static FORMS: LazyLock<Vec<Atomic>> = LazyLock::new(|| {
    let add_f32 = Atomic {
        operation: "add",
        ty: F32,
        global: |old, b, _| compute(Add, F32, FTZ, old, b, 0),
        shared: |old, b, _| compute(Add, F32, RN, old, b, 0),
    };
    let add_f64 = Atomic {
        operation: "add",
        ty: F64,
        // The memory system passes a NaN on as it is, even a signalling one.
        global: |old, b, _| [b, old].into_iter().find(|&x| F64.is_nan(x)).unwrap_or(compute(Add, F64, RN, old, b, 0)),
        shared: |old, b, _| compute(Add, F64, RN, b, old, 0),
    };
    [
        vec![add_f32, add_f64],
        forms!("add", ty in [U32, S32, U64], |old, b, _| old.wrapping_add(b)),
        forms!("add", ty in [F16, F16x2, Bf16, Bf16x2], |old, b, _| {
            packed!(ty, |old, b| compute(Add, ty, RN, old, b, 0))
        }),
        forms!("min", ty in [U32, S32, U64, S64], |old, b, _| if ty.less(b, old) { b } else { old }),
        forms!("max", ty in [U32, S32, U64, S64], |old, b, _| if ty.less(old, b) { b } else { old }),
        forms!("min", ty in [F16, F16x2, Bf16, Bf16x2], |old, b, _| extreme(ty, false, old, b)),
        forms!("max", ty in [F16, F16x2, Bf16, Bf16x2], |old, b, _| extreme(ty, true, old, b)),
        forms!("inc", ty in [U32], |old, b, _| if ty.less(old, b) { old + 1 } else { 0 }),
        forms!("dec", ty in [U32], |old, b, _| if old == 0 || ty.less(b, old) { b } else { old - 1 }),
        forms!("and", ty in [B32, B64], |old, b, _| old & b),
        forms!("or", ty in [B32, B64], |old, b, _| old | b),
        forms!("xor", ty in [B32, B64], |old, b, _| old ^ b),
        forms!("exch", ty in [B32, B64], |_, b, _| b),
        forms!("cas", ty in [B16, B32, B64], |old, b, c| if (old ^ b) & ty.mask() == 0 { c } else { old }),
    ]
    .concat()
});

fn extreme(ty: Type, max: bool, old: u64, b: u64) -> u64 {
    packed!(ty, |old, b| pick(ty, RN, max, false, old, b))
}
