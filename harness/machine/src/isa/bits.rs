//! Moves, logic, shifts and bit fields.

use super::form::{Family, Form, family};
use super::op::{Op, op};
use super::rows::{each, hot, warp};
use super::types::Type::{self, *};

pub(super) const FORMS: &[Family] = &[
    family("mov{.pred,.b16,.u16,.s16,.b32,.u32,.s32,.f32,.b64,.u64,.s64,.f64}", 50, |form| {
        let (ty, mask) = (form.ty(0), form.ty(0).mask());
        op(ty, [ty], hot!(mask in [1, B16.mask(), B32.mask(), B64.mask()] => |a, _, _| a & mask))
    }),
    family("mov{.b16,.b32,.b64} {pack-2,unpack-2}", 50, pack),
    family("mov{.b32,.b64} {pack-4,unpack-4}", 50, pack),
    family("{and,or,xor}{.pred,.b16,.b32,.b64}", 50, |form| {
        let (ty, mask) = (form.ty(0), form.ty(0).mask());
        let body = match form.opcode {
            "and" => hot!(mask in [1, B16.mask(), B32.mask(), B64.mask()] => |a, b, _| a & b & mask),
            "or" => hot!(mask in [1, B16.mask(), B32.mask(), B64.mask()] => |a, b, _| (a | b) & mask),
            _ => hot!(mask in [1, B16.mask(), B32.mask(), B64.mask()] => |a, b, _| (a ^ b) & mask),
        };
        op(ty, [ty; 2], body)
    }),
    family("not{.pred,.b16,.b32,.b64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty], hot!(ty in [Pred, B32, B64] => |a, _, _| !a & ty.mask()))
    }),
    family("cnot{.b16,.b32,.b64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty], each(move |[a, ..]| (a & ty.mask() == 0).into()))
    }),
    family("lop3.b32", 50, |_| {
        let body = each(|[a, b, c, table]| {
            let literal = |value: u64, row: u64| if row == 0 { !value } else { value };
            let term = |row: u64| literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1);
            (0..8).fold(0, |any, row| any | term(row) & (table >> row & 1).wrapping_neg()) & B32.mask()
        });
        op(B32, [B32; 4], body)
    }),
    family("shl{.b16,.b32,.b64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty, U32], hot!(ty in [B16, B32, B64] => |a, b, _| a.unbounded_shl(b as u32) & ty.mask()))
    }),
    family("shr{.b16,.u16,.s16,.b32,.u32,.s32,.b64,.u64,.s64}", 50, |form| {
        let ty = form.ty(0);
        let body = hot!(ty in [U16, U32, S32, U64, S64] => |a, b, _| match ty.is_signed() {
            true => (ty.extend(a) as i64 >> (b & U32.mask()).min(63)) as u64 & ty.mask(),
            false => (a & ty.mask()).unbounded_shr(b as u32),
        });
        op(ty, [ty, U32], body)
    }),
    family("shf{.l,.r}{.clamp,.wrap}.b32", 50, |form| {
        let (left, clamp) = (form.has("l"), form.has("clamp"));
        let body = hot!(left in [false, true], clamp in [false] => |a, b, c| {
            let (both, count) = (b << 32 | a & B32.mask(), if clamp { (c & U32.mask()).min(32) } else { c & 31 });
            both >> (if left { 32 - count } else { count }) & B32.mask()
        });
        op(B32, [B32, B32, U32], body)
    }),
    family("{popc,clz}{.b32,.b64}", 50, |form| {
        let (ty, ones) = (form.ty(0), form.opcode == "popc");
        let body = hot!(ty in [B32], ones in [false, true] => |a, _, _| {
            let a = a & ty.mask();
            u64::from(if ones { a.count_ones() } else { a.leading_zeros() - (64 - ty.bits()) })
        });
        op(U32, [ty], body)
    }),
    family("brev{.b32,.b64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty], each(move |[a, ..]| a.reverse_bits() >> (64 - ty.bits())))
    }),
    family("bfind{.shiftamt,}{.u32,.s32,.u64,.s64}", 50, |form| {
        let (ty, from_top) = (form.ty(0), form.has("shiftamt"));
        let body = each(move |[a, ..]| match ((if ty.less(a, 0) { !a } else { a }) & ty.mask()).checked_ilog2() {
            None => U32.mask(),
            Some(bit) => u64::from(if from_top { ty.bits() - 1 - bit } else { bit }),
        });
        op(U32, [ty], body)
    }),
    family("fns.b32", 50, |_| op(B32, [B32, U32, S32], each(|[a, b, c, _]| nth_set_bit(a as u32, b as u32, c as i32)))),
    family("bfe{.u32,.s32,.u64,.s64}", 50, |form| {
        let ty = form.ty(0);
        op(ty, [ty, U32, U32], hot!(ty in [U32, S32] => |a, b, c| extract(ty, a, field(ty, b), field(ty, c))))
    }),
    family("bfi{.b32,.b64}", 50, |form| {
        let ty = form.ty(0);
        let body = each(move |[a, b, start, length]| {
            let mask = ones(field(ty, length)).unbounded_shl(field(ty, start));
            (a.unbounded_shl(field(ty, start)) & mask | b & !mask) & ty.mask()
        });
        op(ty, [ty, ty, U32, U32], body)
    }),
    family("bmsk{.clamp,.wrap}.b32", 70, |form| {
        let count = counter(form);
        op(B32, [U32; 2], each(move |[a, b, ..]| ones(count(b)) << count(a) & B32.mask()))
    }),
    family("szext{.clamp,.wrap}{.u32,.s32}", 70, |form| {
        let (ty, count) = (form.ty(0), counter(form));
        op(ty, [ty, U32], each(move |[a, b, ..]| extract(ty, a, 0, count(b))))
    }),
    family("prmt.b32", 50, |_| op(B32, [B32; 3], hot!(|a, b, c| permute(a, b, c)))),
    family("prmt.b32{.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", 50, |form| {
        let selectors = match form.words[1] {
            "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
            "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
            "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
            "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
            "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
            _ => [0x1010, 0x3232, 0x1010, 0x3232],
        };
        op(B32, [B32; 3], each(move |[a, b, c, _]| permute(a, b, selectors[c as usize & 3])))
    }),
];

fn pack(form: &Form) -> Op {
    let (whole, count) = (form.ty(0), if form.words[1].ends_with('2') { 2 } else { 4 });
    let width = whole.bits() / count as u32;
    let part = [B8, B16, B32][width.ilog2() as usize - 3];
    if form.words[1].starts_with("unpack") {
        let body = warp(move |parts, sources, _| {
            for (row, index) in parts.iter_mut().zip(0..) {
                row.0 = sources[0].0.map(|value| value >> (width * index) & part.mask());
            }
        });
        return Op { dests: vec![part; count], ..op(part, [whole], body) };
    }
    let body = match count {
        2 => hot!(part in [B16, B32] => |a, b, _| a & part.mask() | (b & part.mask()) << part.bits()),
        _ => each(move |parts| parts.iter().rfold(0, |whole, value| whole << width | value & part.mask())),
    };
    op(whole, vec![part; count], body)
}

#[inline(always)]
fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// The start or length of a bit field. The manual says that only the low byte counts, but on hardware that is so for
/// the 32-bit forms alone.
#[inline(always)]
fn field(ty: Type, operand: u64) -> u32 {
    operand as u32 & if ty.bits() == 64 { u32::MAX } else { 0xff }
}

/// Reads a count of bits as `.clamp` or `.wrap` says.
fn counter(form: &Form) -> fn(u64) -> u32 {
    if form.has("clamp") { |count| (count as u32).min(32) } else { |count| count as u32 & 31 }
}

#[inline(always)]
fn extract(ty: Type, value: u64, start: u32, length: u32) -> u64 {
    let value = ty.extend(value);
    let shifted = if ty.is_signed() { (value as i64 >> start.min(63)) as u64 } else { value.unbounded_shr(start) };
    let negative = ty.is_signed() & (length != 0) & (shifted >> length.wrapping_sub(1).min(63) & 1 == 1);
    ty.mask() & if negative { shifted | !ones(length) } else { shifted & ones(length) }
}

/// Each nibble of `selector` picks one of eight bytes, or with its top bit that byte's sign.
#[inline(always)]
fn permute(low: u64, high: u64, selector: u64) -> u64 {
    let bytes = high << 32 | low & B32.mask();
    let mut result = 0;
    for index in 0..4 {
        let nibble = selector >> (4 * index);
        let byte = bytes >> (8 * (nibble & 7)) & 0xff;
        result |= (if nibble & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index);
    }
    result
}

fn nth_set_bit(mask: u32, base: u32, offset: i32) -> u64 {
    let (set, skip) = ((0..32).filter(|bit| mask >> bit & 1 == 1), offset.unsigned_abs().wrapping_sub(1) as usize);
    let found = match offset {
        0 => set.clone().find(|&bit| bit == base),
        // Hardware cannot negate this offset.
        i32::MIN => Some(0),
        1.. => set.filter(|&bit| bit >= base).nth(skip),
        _ => set.rev().filter(|&bit| bit <= base).nth(skip),
    };
    found.unwrap_or(u32::MAX).into()
}
