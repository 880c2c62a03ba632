//! The video instructions, on whole registers or their halves or bytes. Operand selectors are not supported.

use super::compare::{comparison, holds};
use super::form::{Family, Form, family};
use super::format::RN;
use super::op::{Op, op};
use super::rows::each;
use super::types::Type::{self, *};

pub(super) const FORMS: &[Family] = &[
    family("{vadd,vsub,vavrg,vabsdiff,vmin,vmax}{2,4}{.u32,.s32}{.u32.u32,.s32.s32}{.sat,.add,}", 50, parts),
    family("vset{2,4}{.u32.u32,.s32.s32}{.eq,.ne,.lt,.le,.gt,.ge}{.add,}", 50, parts),
    family("{vadd,vsub,vabsdiff,vmin,vmax}{.u32.u32.u32,.s32.s32.s32}{.add,}", 50, whole),
    family("{vshl,vshr}.u32.u32.u32{.clamp,.wrap}{.add,}", 50, whole),
];

fn operation(name: &str) -> fn(i128, i128) -> i128 {
    match name {
        "vadd" => |a, b| a + b,
        "vsub" => |a, b| a - b,
        "vavrg" => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
        "vabsdiff" => |a, b| (a - b).abs(),
        "vmin" => i128::min,
        "vshl" => |a, b| a << b.min(32),
        "vshr" => |a, b| a >> b.min(32),
        _ => i128::max,
    }
}

fn parts(form: &Form) -> Op {
    let (name, count) = form.opcode.split_at(form.opcode.len() - 1);
    let width = if count == "2" { 16 } else { 8 };
    let [to, from] = [0, 1].map(|index| Type::integer(width, form.ty(index).is_signed()));
    let (test, apply) = ((name == "vset").then(|| comparison(form)), operation(name));
    let (sat, add) = (form.has("sat"), form.has("add"));
    let body = each(move |[a, b, c, _]| {
        let part = |shift: u32| {
            let value = match test {
                Some(test) => holds(test, from, RN, a >> shift, b >> shift).into(),
                None => apply(from.value(a >> shift), from.value(b >> shift)),
            };
            match (add, sat) {
                (true, _) => value as u64,
                (_, true) => to.saturate(value) << shift,
                _ => (value as u64 & to.mask()) << shift,
            }
        };
        (0..32 / width).map(|index| part(index * width)).fold(if add { c } else { 0 }, u64::wrapping_add) & U32.mask()
    });
    op(B32, [B32; 3], body)
}

fn whole(form: &Form) -> Op {
    let (ty, apply, add, wrap) = (form.ty(0), operation(form.opcode), form.has("add"), form.has("wrap"));
    let body = each(move |[a, b, c, _]| {
        let value = apply(ty.value(a), ty.value(if wrap { b & 31 } else { b })) as u64;
        value.wrapping_add(if add { c } else { 0 }) & ty.mask()
    });
    op(ty, vec![ty; 2 + usize::from(add)], body)
}
