//! The `.approx` and `.full` forms. They give the nearest result, or nearly, where hardware is an ulp or two away.

use std::f64::consts::LN_2;

use super::float::first_nan;
use super::form::{Family, Form, family};
use super::format::{FTZ, RN, power_of_two};
use super::op::{Op, op};
use super::rows::{each, hot};
use super::types::Type::*;
use super::types::packed;

pub(super) const FORMS: &[Family] = &[
    family("{rcp,sqrt,rsqrt,ex2,lg2,sin,cos}.approx{.ftz,}.f32", 50, function),
    family("tanh.approx.f32", 75, function),
    family("{ex2,tanh}.approx{.f16,.f16x2}", 75, function),
    family("{ex2.approx.ftz,tanh.approx}{.bf16,.bf16x2}", 90, function),
    family("div{.approx,.full}{.ftz,}.f32", 50, |form| {
        let (mode, full) = (form.mode(), form.has("full"));
        let body = hot!(mode in [RN, FTZ], full in [false, true] => |a, b, _| {
            let (x, y) = (mode.read(F32, a), mode.read(F32, b));
            // The quick form multiplies by a reciprocal, which underflows for the largest divisors.
            mode.write(F32, if !full & (y.abs() > power_of_two(126)) { x * (0.0f64).copysign(y) } else { x / y })
        });
        op(F32, [F32; 2], body)
    }),
    family("rsqrt.approx.f64", 50, |_| {
        op(
            F64,
            [F64],
            each(|[a, ..]| if F64.is_nan(a) { first_nan([a]) } else { F64.nearest(1.0 / F64.widen(a).sqrt()) }),
        )
    }),
    // These read and write the upper 32 bits only.
    family("{rcp,rsqrt}.approx.ftz.f64", 50, |form| {
        let (root, upper) = (form.opcode == "rsqrt", u64::MAX << 32);
        let body = each(move |[a, ..]| {
            let x = FTZ.read(F64, a & upper);
            let y = 1.0 / if root { x.sqrt() } else { x };
            upper & if y.is_nan() { u64::MAX >> 1 } else { FTZ.write(F64, y) }
        });
        op(F64, [F64], body)
    }),
];

fn function(form: &Form) -> Op {
    let (ty, mode) = (form.ty(0), form.mode());
    macro_rules! vectorised {
        (|$x:ident| $value:expr) => {
            hot!(ty in [F32], mode in [RN, FTZ] => |a, _, _| packed!(ty, |a| {
                let $x = mode.read(ty, a);
                mode.write(ty, $value)
            }))
        };
    }
    let library = |f: fn(f64) -> f64| each(move |[a, ..]| packed!(ty, |a| mode.write(ty, f(mode.read(ty, a)))));
    let body = match form.opcode {
        "rcp" => vectorised!(|x| 1.0 / x),
        "sqrt" => vectorised!(|x| x.sqrt()),
        "rsqrt" => vectorised!(|x| 1.0 / x.sqrt()),
        "ex2" => vectorised!(|x| exp2(x)),
        "lg2" => library(f64::log2),
        "sin" => library(f64::sin),
        "cos" => library(f64::cos),
        _ => library(f64::tanh),
    };
    op(ty, [ty], body)
}

/// 2^x to 32 bits, over the range of f32. Unlike the C library's, it vectorises.
#[inline(always)]
fn exp2(x: f64) -> f64 {
    let x = x.clamp(-200.0, 200.0);
    // Adding this leaves the nearest integer in the lowest bits.
    let shifted = x + 1.5 * power_of_two(52);
    let r = (x - (shifted - 1.5 * power_of_two(52))) * LN_2;
    let mut series = 0.0;
    for factorial in [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * r + 1.0 / factorial;
    }
    series * power_of_two((shifted.to_bits() as i32).into())
}
