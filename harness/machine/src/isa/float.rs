//! Correctly rounded floating-point arithmetic.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::form::{Family, Form, family};
use super::format::{FTZ, Mode, RM, RN, RZ, Rounding, odd_sum, power_of_two};
use super::op::{Op, op};
use super::rows::{each, hot};
use super::types::Type::{self, *};
use super::types::packed;

pub(super) const FORMS: &[Family] = &[
    family("{add,sub,mul}{.rn,.rz,.rm,.rp,}{.ftz,}{.sat,}.f32", 50, arithmetic),
    family("{add,sub,mul}{.rn,.rz,.rm,.rp,}.f64", 50, arithmetic),
    family("{fma,mad}{.rn,.rz,.rm,.rp}{.ftz,}{.sat,}.f32", 50, arithmetic),
    family("{fma,mad}{.rn,.rz,.rm,.rp}.f64", 50, arithmetic),
    family("{div,rcp,sqrt}{.rn,.rz,.rm,.rp}{.f32,.ftz.f32,.f64}", 50, arithmetic),
    family("{add,sub,mul}{.rn,}{.ftz,}{.sat,}{.f16,.f16x2}", 53, arithmetic),
    family("fma.rn{.ftz,}{.sat,}{.f16,.f16x2}", 53, arithmetic),
    family("fma.rn{.ftz,}.relu{.f16,.f16x2}", 80, arithmetic),
    family("fma.rn{.relu,}{.bf16,.bf16x2}", 80, arithmetic),
    family("{add,sub,mul}{.rn,}{.bf16,.bf16x2}", 90, arithmetic),
    family("{add,sub,mul}{.rn,.rz,.rm,.rp,}{.ftz,}.f32x2", 100, arithmetic),
    family("fma{.rn,.rz,.rm,.rp}{.ftz,}.f32x2", 100, arithmetic),
    family("{abs,neg}{.f32,.ftz.f32,.f64}", 50, sign),
    family("{abs,neg}{.ftz,}{.f16,.f16x2}", 53, sign),
    family("{abs,neg}{.bf16,.bf16x2}", 80, sign),
    family("copysign{.f32,.f64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty; 2], hot!(ty in [F32] => |a, b, _| a & ty.sign() | b & (ty.sign() - 1)))
    }),
    family("{min,max}{.f32,.ftz.f32,.f64}", 50, extreme),
    family("{min,max}{.ftz,}.NaN.f32", 80, extreme),
    family("{min,max}{.NaN,}{.f16,.f16x2,.ftz.f16,.ftz.f16x2,.bf16,.bf16x2}", 80, extreme),
    family("{min,max}{.NaN,}.xorsign.abs{.f32,.ftz.f32,.f16,.f16x2,.ftz.f16,.ftz.f16x2,.bf16,.bf16x2}", 86, extreme),
    family("{min,max}{.ftz,}{.NaN,}.f32 of-three", 100, |form| {
        let (mode, max, nan) = (form.mode(), form.opcode == "max", form.has("NaN"));
        op(F32, [F32; 3], each(move |[a, b, c, _]| pick(F32, mode, max, nan, pick(F32, mode, max, nan, a, b), c)))
    }),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Fma,
    Div,
    Rcp,
    Sqrt,
}
use Arithmetic::*;

fn arithmetic(form: &Form) -> Op {
    let (ty, mode) = (form.ty(0), form.mode());
    let (kind, sources) = match form.opcode {
        "add" => (Add, 2),
        "sub" => (Sub, 2),
        "mul" => (Mul, 2),
        "div" => (Div, 2),
        "rcp" => (Rcp, 1),
        "sqrt" => (Sqrt, 1),
        _ => (Fma, 3),
    };
    let body = match ty {
        // The math library rounds down in `expf`, and towards zero in `roundf`.
        F32 if mode.rounding != Rounding::Nearest => {
            hot!(kind in [Add, Fma], mode in [RZ, RM] => |a, b, c| compute(kind, F32, mode, a, b, c))
        }
        F32 => hot!(kind in [Add, Sub, Mul, Fma, Div, Rcp, Sqrt], mode in [RN, FTZ] => |a, b, c| {
            compute(kind, F32, mode, a, b, c)
        }),
        F64 => hot!(kind in [Add, Sub, Mul, Fma, Div], mode in [RN] => |a, b, c| compute(kind, F64, mode, a, b, c)),
        _ => hot!(kind in [Add, Sub, Mul, Fma], ty in [F16, Bf16, F16x2, Bf16x2], mode in [RN] => |a, b, c| {
            packed!(ty, |a, b, c| compute(kind, ty, mode, a, b, c))
        }),
    };
    op(ty, vec![ty; sources], body)
}

#[inline(always)]
pub(super) fn compute(kind: Arithmetic, ty: Type, mode: Mode, a: u64, b: u64, c: u64) -> u64 {
    if ty == F64 {
        return double(kind, mode.rounding, a, b, c);
    }
    if ty == F32 && mode.rounding == Rounding::Nearest {
        return single(kind, mode, a, b, c);
    }
    let (x, y, z) = (mode.read(ty, a), mode.read(ty, b), mode.read(ty, c));
    // With more than twice the digits, f64 need not be rounded to odd for a quotient or a root, nor for a sum that is
    // then rounded to nearest.
    let nearest = mode.rounding == Rounding::Nearest;
    let wide = match kind {
        Add if nearest => x + y,
        Sub if nearest => x - y,
        Add => odd_sum(x, y, mode.rounding),
        Sub => odd_sum(x, -y, mode.rounding),
        Mul => x * y,

        Fma => odd_sum(x * y, z, mode.rounding),
        Div => x / y,
        Rcp => 1.0 / x,
        Sqrt => x.sqrt(),
    };
    mode.write(ty, wide)
}

/// The commonest case, in the CPU's own f32.
#[inline(always)]
fn single(kind: Arithmetic, mode: Mode, a: u64, b: u64, c: u64) -> u64 {
    let x = f32::from_bits(mode.input(F32, a) as u32);
    let y = f32::from_bits(mode.input(F32, b) as u32);
    let z = f32::from_bits(mode.input(F32, c) as u32);
    // The doubled result says whether to flush, as in `Mode::write`. It is 1 where rounding cannot matter.
    let (result, doubled) = match kind {
        Add => (x + y, 1.0),
        Sub => (x - y, 1.0),
        Mul => (x * y, 2.0 * x * y),
        Fma => (x.mul_add(y, z), (2.0 * x).mul_add(y, 2.0 * z)),
        Div => (x / y, 2.0 * x / y),
        Rcp => (1.0 / x, 2.0 / x),
        Sqrt => (x.sqrt(), 1.0),
    };
    let result = if mode.ftz & (doubled.abs() < 2.0 * f32::MIN_POSITIVE) { 0f32.copysign(result) } else { result };
    mode.output(F32, if result.is_nan() { F32.nan() as u32 } else { result.to_bits() }.into())
}

/// Unlike the narrower types, f64 passes on the payload of a NaN operand.
#[inline(always)]
fn double(kind: Arithmetic, rounding: Rounding, a: u64, b: u64, c: u64) -> u64 {
    let (x, y, z) = (f64::from_bits(a), f64::from_bits(b), f64::from_bits(c));
    let result = match kind {
        _ if rounding != Rounding::Nearest => directed_double(kind, rounding, a, b, c),
        Add => x + y,
        Sub => x - y,
        Mul => x * y,
        Fma => x.mul_add(y, z),
        Div => x / y,
        Rcp => 1.0 / x,
        Sqrt => x.sqrt(),
    };
    let nan = match kind {
        Rcp | Sqrt => first_nan([a]),
        Div => first_nan([a, b]),
        Fma => first_nan([b, c, a]),
        _ => first_nan([b, a]),
    };
    if result.is_nan() { nan } else { result.to_bits() }
}

/// The first NaN among f64 operands, made quiet, or else the NaN of an invalid operation.
#[inline(always)]
pub(super) fn first_nan<const N: usize>(operands: [u64; N]) -> u64 {
    let mut nan = F64.nan();
    for index in 0..N {
        nan = if F64.is_nan(operands[N - 1 - index]) { operands[N - 1 - index] | 1 << 51 } else { nan };
    }
    nan
}

fn directed_double(kind: Arithmetic, rounding: Rounding, a: u64, b: u64, c: u64) -> f64 {
    let ([x, y, z, one], round) = ([a, b, c, F64.one()].map(|bits| Double::from_bits(bits.into())), rounding.soft());
    let result = match kind {
        Add => x.add_r(y, round),
        Sub => x.sub_r(y, round),
        Mul => x.mul_r(y, round),
        Fma => x.mul_add_r(y, z, round),
        Div => x.div_r(y, round),
        Rcp => one.div_r(x, round),
        Sqrt => return directed_root(f64::from_bits(a), rounding),
    };
    f64::from_bits(result.value.to_bits() as u64)
}

fn directed_root(x: f64, rounding: Rounding) -> f64 {
    // Scaled so that the residual of a tiny number does not underflow.
    let (root, scale) = (x.sqrt(), if x < 1.0 { power_of_two(200) } else { 1.0 });
    let excess = (root * scale).mul_add(root * scale, -(x * scale * scale));
    match rounding {
        Rounding::Up if excess < 0.0 => root.next_up(),
        Rounding::Down | Rounding::Zero if excess > 0.0 => root.next_down(),
        _ => root,
    }
}

fn sign(form: &Form) -> Op {
    let (ty, mode, negate) = (form.ty(0), form.mode(), form.opcode == "neg");
    let body = hot!(ty in [F32, F64], mode in [RN], negate in [false, true] => |a, _, _| packed!(ty, |a| {
        let a = mode.input(ty, a);
        match (ty.is_nan(a), negate) {
            (true, _) if ty == F64 => first_nan([a]),
            (true, _) => ty.nan(),
            (false, true) => a ^ ty.sign(),
            (false, false) => a & !ty.sign(),
        }
    }));
    op(ty, [ty], body)
}

fn extreme(form: &Form) -> Op {
    let (ty, mode, max, nan) = (form.ty(0), form.mode(), form.opcode == "max", form.has("NaN"));
    let body = if form.has("xorsign") {
        each(move |[a, b, ..]| {
            packed!(ty, |a, b| {
                let magnitude = pick(ty, mode, max, nan, a & !ty.sign(), b & !ty.sign());
                if ty.is_nan(magnitude) { magnitude } else { magnitude | (a ^ b) & ty.sign() }
            })
        })
    } else {
        hot!(ty in [F32], mode in [RN, FTZ], max in [false, true], nan in [false] => |a, b, _| {
            packed!(ty, |a, b| pick(ty, mode, max, nan, a, b))
        })
    };
    op(ty, [ty; 2], body)
}

/// The lesser or greater of two floats, where -0 is less than 0. One NaN is ignored unless `keep_nan`.
#[inline(always)]
pub(super) fn pick(ty: Type, mode: Mode, max: bool, keep_nan: bool, a: u64, b: u64) -> u64 {
    let (a, b) = (mode.input(ty, a), mode.input(ty, b));
    // Negative numbers are in reverse order.
    let greater = if (a | b) & ty.sign() == 0 { a > b } else { a < b };
    let (a_nan, b_nan) = (ty.is_nan(a), ty.is_nan(b));
    if a_nan & b_nan | keep_nan & (a_nan | b_nan) {
        if ty == F64 { first_nan([b, a]) } else { ty.nan() }
    } else if b_nan | !a_nan & (greater == max) {
        a
    } else {
        b
    }
}
