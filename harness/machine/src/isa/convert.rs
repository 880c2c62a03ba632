//! `cvt`. A form with a signed result has a variant for each width of register that it may be extended to.

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::form::{Family, Form, family};
use super::format::{Mode, RM, RN, RP, RZ, Rounding, SAT, power_of_two};
use super::op::{Op, op};
use super::rows::{each, hot};
use super::types::Type::{self, *};

pub(super) const FORMS: &[Family] = &[
    family("cvt{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64}{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64}", 50, integer),
    family("cvt.s8{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64} {in-16,in-32,in-64}", 50, integer),
    family("cvt.s16{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64} {in-32,in-64}", 50, integer),
    family("cvt.s32{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64} in-64", 50, integer),
    family("cvt.sat{.u8,.u16,.u32,.u64}{.s8,.s16,.s32,.s64}", 50, integer),
    family("cvt.sat{.u8.u16,.u8.u32,.u8.u64,.u16.u32,.u16.u64,.u32.u64,.s64.u64}", 50, integer),
    family("cvt.sat.s8{.u8,.u16,.s16,.u32,.s32,.u64,.s64}{, in-16, in-32, in-64}", 50, integer),
    family("cvt.sat.s16{.u16,.u32,.s32,.u64,.s64}{, in-32, in-64}", 50, integer),
    family("cvt.sat.s32{.u32,.u64,.s64}{, in-64}", 50, integer),
    family("cvt.pack.sat{.u16,.s16}.s32", 72, pack_integers),
    family("cvt.pack.sat{.u8,.s8}.s32.b32", 72, pack_integers),
    family("cvt.pack.sat{.u4,.s4}.s32.b32", 75, pack_integers),
    family("cvt{.rn,.rz,.rm,.rp}{.f16,.f32,.ftz.f32,.f64}{.sat,}{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64}", 50, to_float),
    family("cvt{.rn,.rz,.rm,.rp}.bf16{.u16,.s16,.u32,.s32,.u64,.s64}", 90, to_float),
    family(
        "cvt{.rni,.rzi,.rmi,.rpi}{.sat,}{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64}{.f16,.f32,.ftz.f32,.f64}",
        50,
        to_integer,
    ),
    family("cvt{.rni,.rzi,.rmi,.rpi}{.sat,}.s8{.f16,.f32,.ftz.f32,.f64} {in-16,in-32,in-64}", 50, to_integer),
    family("cvt{.rni,.rzi,.rmi,.rpi}{.sat,}.s16{.f16,.f32,.ftz.f32,.f64} {in-32,in-64}", 50, to_integer),
    family("cvt{.rni,.rzi,.rmi,.rpi}{.sat,}.s32{.f16,.f32,.ftz.f32,.f64} in-64", 50, to_integer),
    family("cvt{.rni,.rzi,.rmi,.rpi}{.u8,.s8,.u16,.s16,.u32,.s32,.u64,.s64}.bf16", 90, to_integer),
    family("cvt{.rni,.rzi,.rmi,.rpi,}{.sat,}{.f16.f16,.f32.f32,.ftz.f32.f32,.f64.f64}", 50, float),
    family("cvt{.rni,.rzi,.rmi,.rpi}.bf16.bf16", 90, float),
    family("cvt{.sat,}{.f32.f16,.ftz.f32.f16,.f64.f16,.f64.f32,.ftz.f64.f32}", 50, float),
    family("cvt{.rn,.rz,.rm,.rp}{.sat,}{.f16.f32,.ftz.f16.f32,.f16.f64,.f32.f64,.ftz.f32.f64}", 50, float),
    family("cvt{.rn,.rz}.satfinite.f16.f32", 70, float),
    family(
        "cvt{.rn,.rz}{.relu.f16,.relu.satfinite.f16,.relu.bf16,.satfinite.bf16,.relu.satfinite.bf16}.f32",
        80,
        float,
    ),
    family("cvt{.rn,.rz,.rm,.rp}{.ftz,}.bf16.f32", 80, float),
    family("cvt{.ftz,}.f32.bf16", 80, float),
    family("cvt.f64.bf16", 90, float),
    family("cvt{.rn,.rz,.rm,.rp}{.bf16.f64,.bf16.f16,.f16.bf16}", 90, float),
    family("cvt.rna{.satfinite,}.tf32.f32", 80, float),
    family("cvt{.rn,.rz}{.relu,}.tf32.f32", 90, float),
    family("cvt{.rn,.rz}{.relu,}{.satfinite,}{.f16x2,.bf16x2}.f32", 80, pair),
    family("cvt.rn.satfinite{.relu,}{.e4m3x2,.e5m2x2}{.f32,.f16x2}", 89, pair),
    family("cvt.rn{.relu,}.f16x2{.e4m3x2,.e5m2x2}", 89, pair),
];

/// The type of the register that receives an integer result.
fn register(form: &Form) -> Type {
    let wider = [("in-16", S16), ("in-32", S32), ("in-64", S64)].into_iter().find(|(word, _)| form.has(word));
    wider.map_or(form.ty(0), |(_, ty)| ty)
}

fn integer(form: &Form) -> Op {
    let (to, from, register) = (form.ty(0), form.ty(1), register(form));
    let body = if form.has("sat") || register != to {
        let sat = form.has("sat");
        each(move |[a, ..]| to.extend(if sat { to.saturate(from.value(a)) } else { from.extend(a) }) & register.mask())
    } else if from.is_signed() && from.bits() < to.bits() {
        let mask = to.mask();
        hot!(from in [S8, S16, S32], mask in [U16.mask(), U32.mask(), U64.mask()] => |a, _, _| from.extend(a) & mask)
    } else {
        let mask = to.mask() & from.mask();
        hot!(mask in [U8.mask(), U16.mask(), U32.mask(), U64.mask()] => |a, _, _| a & mask)
    };
    op(register, [from], body)
}

fn pack_integers(form: &Form) -> Op {
    let to = form.ty(0);
    let body = each(move |[a, b, c, _]| {
        ((c << to.bits() | to.saturate(S32.value(a))) << to.bits() | to.saturate(S32.value(b))) & U32.mask()
    });
    op(U32, &[S32, S32, B32][..2 + usize::from(form.has("b32"))], body)
}

fn to_float(form: &Form) -> Op {
    let (to, from, mode) = (form.ty(0), form.ty(1), Mode { ftz: false, ..form.mode() });
    let body = if from.bits() < 64 {
        hot!(to in [F32, F64], from in [U16, S16, U32, S32], mode in [RN] => |a, _, _| {
            mode.write(to, from.extend(a) as i64 as f64)
        })
    } else {
        each(move |[a, ..]| {
            let value = from.value(a);
            if to == F64 {
                return mode.output(to, Double::from_i128_r(value, mode.rounding.soft()).value.to_bits() as u64);
            }
            // Rounded to odd, so that it fits an f64.
            let odd = if value.abs() >> 53 == 0 || value & 0x7ff == 0 { value } else { value & !0x7ff | 0x800 };
            mode.write(to, if from.is_signed() { odd as i64 as f64 } else { odd as u64 as f64 })
        })
    };
    op(to, [from], body)
}

fn to_integer(form: &Form) -> Op {
    let (to, from, register, mode) = (form.ty(0), form.ty(1), register(form), Mode { sat: false, ..form.mode() });
    let extended = register.mask() & !to.mask();
    let body = hot!(to in [S32], from in [F32], mode in [RN, RZ, RM], extended in [0] => |a, _, _| {
        let x = mode.rounding.to_integer(mode.read(from, a));
        let bits = match to {
            _ if x.is_nan() => if from == F64 || to.bits() == 64 { to.sign() } else { 0 },
            U64 => x as u64,
            S64 => x as i64 as u64,
            // Adding this leaves the integer in the lowest bits, and vectorises where a cast does not.
            _ => (x.clamp(to.least() as f64, to.greatest() as f64) + 1.5 * power_of_two(52)).to_bits(),
        };
        to.extend(bits) & (to.mask() | extended)
    });
    op(register, [from], body)
}

fn float(form: &Form) -> Op {
    let (to, from, mode, finite) = (form.ty(0), form.ty(1), form.mode(), form.has("satfinite"));
    let body = if form.words[0].ends_with('i') {
        hot!(to in [F32], mode in [RN, RZ, RM, RP] => |a, _, _| {
            let rounded = to.round(mode.rounding.to_integer(mode.read(to, a)), Rounding::Nearest);
            mode.output(to, if to == F64 && to.is_nan(a) { a | 1 << 51 } else { rounded })
        })
    } else {
        let types = (to, from);
        match (mode, finite) {
            (RN, false) => hot!(types in [(F32, F16), (F32, Bf16), (F32, F64), (F16, F32), (Bf16, F32), (F64, F32)]
                => |a, _, _| between_floats(types.0, types.1, RN, false, a)),
            _ => hot!(types in [(F32, F32)], mode in [SAT], finite in [false]
                => |a, _, _| between_floats(types.0, types.1, mode, finite, a)),
        }
    };
    op(to, [from], body)
}

#[inline(always)]
fn between_floats(to: Type, from: Type, mode: Mode, finite: bool, a: u64) -> u64 {
    // Only f32 is flushed, and hardware does not flush it on its way to f16.
    let a = Mode { ftz: mode.ftz & (from == F32) & (to != F16), ..mode }.input(from, a);
    let mut bits = to.round(from.widen(a), mode.rounding);
    if from.is_nan(a) {
        bits = converted_nan(to, from, mode, a);
    }
    // For tf32 this also changes a NaN, as it does on hardware.
    if finite && (bits & !to.sign() == to.infinity() && !from.is_nan(a) || to == Tf32 && from.is_nan(a)) {
        bits -= if to == Tf32 { 1 << 13 } else { 1 };
    }
    Mode { ftz: mode.ftz & (to == F32), ..mode }.output(to, bits)
}

#[inline(always)]
fn converted_nan(to: Type, from: Type, mode: Mode, a: u64) -> u64 {
    let a = if mode.ftz & (from != F64) { from.nan() } else { a };
    let payload = (a << (64 - from.fraction_bits())) >> (64 - to.fraction_bits());
    let kept = (a >> (from.bits() - 1)) << (to.bits() - 1) | to.infinity() | payload;
    match (to, from) {
        (Tf32, _) => !0x1fff & if mode.rounding == Rounding::NearestAway { a } else { to.nan() },
        (F32, Bf16) if mode.ftz => to.nan(),
        (F32, Bf16 | F32) | (F64, F64) => kept,
        (F64, _) | (_, F64) => kept | 1 << (to.fraction_bits() - 1),
        _ => to.nan(),
    }
}

/// Two values at once. Of two f32 sources, the first goes to the upper half.
fn pair(form: &Form) -> Op {
    let (to, from, mode, finite) = (form.ty(0), form.ty(1), form.mode(), form.has("satfinite"));
    let body = hot!(to in [F16x2, Bf16x2], from in [F32], mode in [RN], finite in [false] => |a, b, _| {
        let (high, low) = if from == F32 { (a, b) } else { (a >> from.element().bits(), a) };
        let (to, from) = (to.element(), from.element());
        between_floats(to, from, mode, finite, high) << to.bits() | between_floats(to, from, mode, finite, low)
    });
    op(to, vec![from; if from == F32 { 2 } else { 1 }], body)
}
