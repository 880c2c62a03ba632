//! Integer arithmetic.

use super::form::{Family, Form, family};
use super::op::{Op, op};
use super::rows::{each, each_to_many, hot};
use super::types::Type::{self, *};
use super::types::packed;

pub(super) const FORMS: &[Family] = &[
    family("{add,sub}{.u16,.s16,.u32,.s32,.u64,.s64}", 50, sum),
    family("add{.u16x2,.s16x2}", 90, sum),
    family("{add,sub}.sat.s32", 50, |form| {
        let sign = if form.opcode == "sub" { -1 } else { 1 };
        op(S32, [S32; 2], each(move |[a, b, ..]| S32.saturate(S32.value(a) + sign * S32.value(b))))
    }),
    family("{mul,mad}{.lo,.hi}{.u16,.s16,.u32,.s32,.u64,.s64}", 50, product),
    family("{mul,mad}.wide{.u16,.s16,.u32,.s32}", 50, product),
    family("mad.hi.sat.s32", 50, |_| {
        op(S32, [S32; 3], each(|[a, b, c, _]| S32.saturate(S32.value(high(S32, a, b)) + S32.value(c))))
    }),
    family("{mul24,mad24}{.lo,.hi}{.u32,.s32}", 50, product24),
    family("mad24.hi.sat.s32", 50, product24),
    family("{add.cc,addc,addc.cc,sub.cc,subc,subc.cc}{.u32,.s32,.u64,.s64}", 50, with_carry),
    family("mad{.lo,.hi}.cc{.u32,.s32,.u64,.s64}", 50, with_carry),
    family("madc{.lo,.hi}{.cc,}{.u32,.s32,.u64,.s64}", 50, with_carry),
    family("{div,rem}{.u16,.s16,.u32,.s32,.u64,.s64}", 50, division),
    family("{abs,neg}{.s16,.s32,.s64}", 50, |form| {
        let (ty, always) = (form.ty(0), form.opcode == "neg");
        let body = hot!(ty in [S32, S64], always in [false, true] => |a, _, _| {
            ty.mask() & if always | (a & ty.sign() != 0) { a.wrapping_neg() } else { a }
        });
        op(ty, [ty], body)
    }),
    family("{min,max}{.u16,.s16,.u32,.s32,.u64,.s64}", 50, extreme),
    family("{min,max}{.u16x2,.s16x2,.relu.s16x2,.relu.s32}", 90, extreme),
    family("sad{.u16,.s16,.u32,.s32,.u64,.s64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty; 3], each(move |[a, b, c, _]| c.wrapping_add(ty.value(a).abs_diff(ty.value(b)) as u64) & ty.mask()))
    }),
    family("{dp4a,dp2a.lo,dp2a.hi}{.u32,.s32}{.u32,.s32}", 61, dot),
];

fn sum(form: &Form) -> Op {
    let (ty, subtract) = (form.ty(0), form.opcode == "sub");
    let bits = ty.unsigned();
    let body = hot!(bits in [U16, U32, U64], subtract in [false, true] => |a, b, _| packed!(bits, |a, b| {
        bits.mask() & if subtract { a.wrapping_sub(b) } else { a.wrapping_add(b) }
    }));
    op(ty, [ty; 2], body)
}

/// The upper half of a product.
#[inline(always)]
fn high(ty: Type, a: u64, b: u64) -> u64 {
    ty.mask()
        & match ty.bits() {
            64 => (ty.value(a).wrapping_mul(ty.value(b)) >> 64) as u64,
            bits => ty.extend(a).wrapping_mul(ty.extend(b)) >> bits,
        }
}

fn product(form: &Form) -> Op {
    let (ty, add) = (form.ty(0), form.opcode == "mad");
    let (dest, body) = if form.has("lo") {
        let bits = ty.unsigned();
        let body = hot!(bits in [U16, U32, U64], add in [false, true] => |a, b, c| {
            (a & bits.mask()).wrapping_mul(b & bits.mask()).wrapping_add(if add { c } else { 0 }) & bits.mask()
        });
        (ty, body)
    } else if form.has("hi") {
        (
            ty,
            hot!(ty in [U32, S32], add in [false] => |a, b, c| high(ty, a, b).wrapping_add(c * add as u64) & ty.mask()),
        )
    } else {
        let body = hot!(ty in [U16, U32, S32], add in [false, true] => |a, b, c| {
            ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(if add { c } else { 0 }) & u64::MAX >> (64 - 2 * ty.bits())
        });
        (Type::integer(2 * ty.bits(), ty.is_signed()), body)
    };
    op(dest, &[ty, ty, dest][..2 + usize::from(add)], body)
}

fn product24(form: &Form) -> Op {
    let (ty, add, sat, shift) =
        (form.ty(0), form.opcode == "mad24", form.has("sat"), if form.has("hi") { 16 } else { 0 });
    let body = each(move |[a, b, c, _]| {
        let part = ((ty.value(a << 8) >> 8) * (ty.value(b << 8) >> 8)) >> shift;
        let sum = ty.value(part as u64) + if add { ty.value(c) } else { 0 };
        if sat { ty.saturate(sum) } else { sum as u64 & ty.mask() }
    });
    op(ty, vec![ty; 2 + usize::from(add)], body)
}

fn with_carry(form: &Form) -> Op {
    let (ty, hi, reads_carry) = (form.ty(0), form.has("hi"), form.opcode.ends_with('c'));
    let (subtract, multiply) = (form.opcode.starts_with("sub"), form.opcode.starts_with("mad"));
    let count = 2 + usize::from(multiply);
    let body = each_to_many(move |sources @ [a, b, c, _]| {
        let (x, y) = match (multiply, subtract) {
            (true, _) => (if hi { high(ty, a, b) } else { a.wrapping_mul(b) }, c),
            // Hardware subtracts by adding the complement, so the flag is set when there is no borrow.
            (_, true) => (a, !b),
            _ => (a, b),
        };
        let carry = if reads_carry { sources[count] & 1 } else { subtract.into() };
        let sum = u128::from(x & ty.mask()) + u128::from(y & ty.mask()) + u128::from(carry);
        [sum as u64 & ty.mask(), (sum >> ty.bits()) as u64]
    });
    Op { reads_carry, writes_carry: form.has("cc"), ..op(ty, vec![ty; count], body) }
}

fn division(form: &Form) -> Op {
    let (ty, remainder) = (form.ty(0), form.opcode == "rem");
    let body = hot!(ty in [U32, S32, U64, S64], remainder in [false, true] => |a, b, _| {
        let (a, b) = (ty.extend(a), ty.extend(b));
        let quotient = match (b, ty.is_signed()) {
            (0, _) => return ty.mask(),
            (_, true) => (a as i64).wrapping_div(b as i64) as u64,
            (_, false) => a / b,
        };
        ty.mask() & if remainder { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient }
    });
    op(ty, [ty; 2], body)
}

fn extreme(form: &Form) -> Op {
    let (ty, max, relu) = (form.ty(0), form.opcode == "max", form.has("relu"));
    let body = hot!(ty in [U32, S32, U64, S64], max in [false, true], relu in [false] => |a, b, _| packed!(ty, |a, b| {
        let chosen = if ty.less(a, b) == max { b } else { a };
        if relu && ty.less(chosen, 0) { 0 } else { chosen & ty.mask() }
    }));
    op(ty, [ty; 2], body)
}

fn dot(form: &Form) -> Op {
    let left = Type::integer(if form.opcode == "dp4a" { 8 } else { 16 }, form.ty(0).is_signed());
    let (right, skip) = (Type::integer(8, form.ty(1).is_signed()), if form.has("hi") { 16 } else { 0 });
    let body = hot!(left in [S8, U8], right in [S8, U8], skip in [0] => |a, b, c| {
        let mut sum = c;
        for i in 0..32 / left.bits() {
            sum = sum.wrapping_add(left.extend(a >> (left.bits() * i)).wrapping_mul(right.extend(b >> (skip + 8 * i))));
        }
        sum & U32.mask()
    });
    op(S32, [form.ty(0), form.ty(1), S32], body)
}
