//! Comparisons and selections.

use super::form::{Family, Form, family};
use super::format::{Mode, RN};
use super::op::{Op, op};
use super::rows::{each, each_to_many, hot};
use super::types::Type::{self, *};

/// Joins `$head`, every comparison of floats, and `$tail`.
macro_rules! floats {
    ($head:literal, $tail:literal) => {
        concat!($head, "{.eq,.ne,.lt,.le,.gt,.ge,.equ,.neu,.ltu,.leu,.gtu,.geu,.num,.nan}", $tail)
    };
}

pub(super) const FORMS: &[Family] = &[
    family("setp{.eq,.ne}{.and,.or,.xor,}{.b16,.b32,.b64}{ pair,}", 50, setp),
    family("setp{.eq,.ne,.lt,.le,.gt,.ge}{.and,.or,.xor,}{.u16,.s16,.u32,.s32,.u64,.s64}{ pair,}", 50, setp),
    family("setp{.lo,.ls,.hi,.hs}{.and,.or,.xor,}{.u16,.u32,.u64}", 50, setp),
    family(floats!("setp", "{.and,.or,.xor,}{.f32,.ftz.f32,.f64}{ pair,}"), 50, setp),
    family(floats!("setp", "{.ftz,}{.f16,.f16x2}"), 53, setp),
    family(floats!("setp", "{.bf16,.bf16x2}"), 90, setp),
    family("set{.eq,.ne}{.u32,.s32,.f32}{.b16,.b32,.b64}", 50, set),
    family("set{.eq,.ne,.lt,.le,.gt,.ge}{.u32,.s32,.f32}{.u16,.s16,.u32,.s32,.u64,.s64}", 50, set),
    family(floats!("set", "{.u32,.s32,.f32}{.f32,.ftz.f32,.f64}"), 50, set),
    family(floats!("set", "{.ftz,}{.f16.f16,.u16.f16,.u32.f16,.f16x2.f16x2,.u32.f16x2}"), 53, set),
    family(floats!("set", "{.bf16.bf16,.u16.bf16,.u32.bf16,.bf16x2.bf16x2,.u32.bf16x2}"), 90, set),
    family("selp{.b16,.u16,.s16,.b32,.u32,.s32,.f32,.b64,.u64,.s64,.f64}", 50, |form| {
        let (ty, mask) = (form.ty(0), form.ty(0).mask());
        let body = hot!(mask in [B16.mask(), B32.mask(), B64.mask()] => |a, b, c| mask & (b ^ (a ^ b) & (c & 1).wrapping_neg()));
        op(ty, [ty, ty, Pred], body)
    }),
    family("slct{.b16,.u16,.s16,.b32,.u32,.s32,.f32,.b64,.u64,.s64,.f64}{.s32,.f32,.ftz.f32}", 50, |form| {
        let (ty, sign, mode) = (form.ty(0), form.ty(1), form.mode());
        op(ty, [ty, ty, sign], each(move |[a, b, c, _]| ty.mask() & if holds(GE, sign, mode, c, 0) { a } else { b }))
    }),
    family("testp{.finite,.infinite,.number,.notanumber,.normal,.subnormal}{.f32,.f64}", 50, |form| {
        let ty = form.ty(0);
        let (least_normal, infinity) = (1 << ty.fraction_bits(), ty.infinity());
        let (magnitudes, or_zero) = match form.words[0] {
            "finite" => (0..infinity, false),
            "infinite" => (infinity..infinity + 1, false),
            "number" => (0..infinity + 1, false),
            "notanumber" => (infinity + 1..ty.sign(), false),
            "normal" => (least_normal..infinity, true),
            _ => (1..least_normal, false),
        };
        let test = move |magnitude| magnitudes.contains(&magnitude) || or_zero && magnitude == 0;
        op(Pred, [ty], each(move |[a, ..]| test(a & (ty.sign() - 1)).into()))
    }),
];

// A comparison is the set of relations for which it holds.
const LT: u8 = 1;
const EQ: u8 = 2;
const GT: u8 = 4;
const NAN: u8 = 8;
const LE: u8 = LT | EQ;
const GE: u8 = GT | EQ;
const NE: u8 = LT | GT;

/// The comparison that a form names.
pub(super) fn comparison(form: &Form) -> u8 {
    let named = |word: &str| match word {
        "eq" => Some(EQ),
        "ne" => Some(NE),
        "lt" | "lo" => Some(LT),
        "le" | "ls" => Some(LE),
        "gt" | "hi" => Some(GT),
        "ge" | "hs" => Some(GE),
        "num" => Some(NE | EQ),
        "nan" => Some(NAN),
        _ => None,
    };
    let test = form.words.iter().find_map(|word| named(word).or_else(|| Some(named(word.strip_suffix('u')?)? | NAN)));
    test.expect("the pattern names a comparison")
}

#[inline(always)]
pub(super) fn holds(test: u8, ty: Type, mode: Mode, a: u64, b: u64) -> bool {
    let (less, equal, greater, unordered) = if ty.is_float() {
        let (x, y) = (mode.read(ty, a), mode.read(ty, b));
        (x < y, x == y, x > y, x.is_nan() | y.is_nan())
    } else {
        (ty.less(a, b), (a ^ b) & ty.mask() == 0, ty.less(b, a), false)
    };
    less & (test & LT != 0) | equal & (test & EQ != 0) | greater & (test & GT != 0) | unordered & (test & NAN != 0)
}

fn setp(form: &Form) -> Op {
    let (test, ty, mode) = (comparison(form), form.ty(0), form.mode());
    let combine: Option<fn(bool, bool) -> bool> = match form.words[1] {
        "and" => Some(|a, b| a & b),
        "or" => Some(|a, b| a | b),
        "xor" => Some(|a, b| a ^ b),
        _ => None,
    };
    let (element, sources) = (ty.element(), &[ty, ty, Pred][..2 + usize::from(combine.is_some())]);
    let two = form.has("pair") || element != ty;
    let body = if two || combine.is_some() {
        each_to_many(move |[a, b, c, _]| {
            let first = holds(test, element, mode, a, b);
            let second = if element == ty { !first } else { holds(test, element, mode, a >> 16, b >> 16) };
            [first, second].map(|result| combine.map_or(result, |combine| combine(result, c & 1 == 1)).into())
        })
    } else if ty.is_float() {
        hot!(ty in [F32, F64], mode in [RN], test in [EQ, LT, LE, GT, GE, NAN | NE, NAN | LT, NAN | LE, NAN | GT, NAN | GE, NAN]
            => |a, b, _| holds(test, ty, mode, a, b).into())
    } else if test == EQ || test == NE {
        let ty = ty.unsigned();
        hot!(ty in [U16, U32, U64], test in [EQ, NE] => |a, b, _| holds(test, ty, RN, a, b).into())
    } else {
        hot!(ty in [U32, S32, U64, S64], test in [LT, LE, GT, GE] => |a, b, _| holds(test, ty, RN, a, b).into())
    };
    Op { dests: vec![Pred; 1 + usize::from(two)], ..op(Pred, sources, body) }
}

fn set(form: &Form) -> Op {
    let (test, dest, ty, mode) = (comparison(form), form.ty(0), form.ty(1), form.mode());
    let (element, count) = (ty.element(), ty.bits() / ty.element().bits());
    let truth = if dest.element().is_float() { dest.element().one() } else { dest.mask() >> (16 * (count - 1)) };
    let body = each(move |[a, b, ..]| {
        let part = |shift: u32| if holds(test, element, mode, a >> shift, b >> shift) { truth << shift } else { 0 };
        (0..count).map(|index| part(16 * index)).sum()
    });
    op(dest, [ty; 2], body)
}
