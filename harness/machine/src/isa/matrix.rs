//! `mma.sync` and `movmatrix`: matrices spread over the registers of a warp.

use super::float::{Arithmetic, compute};
use super::form::{Family, Form, family};
use super::format::{RN, Rounding, power_of_two};
use super::op::{Lanes, Op, op};
use super::rows::warp;
use super::types::Type::{self, *};
use crate::lanes::Row;

pub(super) const FORMS: &[Family] = &[
    family("mma.sync.aligned.m16n8k8.row.col{.f16.f16.f16.f16,.f32.f16.f16.f32}", 75, mma),
    family("mma.sync.aligned.m16n8k16.row.col{.f16.f16.f16.f16,.f32.f16.f16.f32}", 80, mma),
    family("mma.sync.aligned{.m16n8k8,.m16n8k16}.row.col.f32.bf16.bf16.f32", 80, mma),
    family("mma.sync.aligned{.m16n8k4,.m16n8k8}.row.col.f32.tf32.tf32.f32", 80, mma),
    family("mma.sync.aligned.m16n8k32.row.col.f32{.e4m3,.e5m2}{.e4m3,.e5m2}.f32", 89, mma),
    family("mma.sync.aligned.m8n8k4.row.col{.rn,}.f64.f64.f64.f64", 80, mma),
    family("mma.sync.aligned{.m16n8k4,.m16n8k8,.m16n8k16}.row.col{.rn,}.f64.f64.f64.f64", 90, mma),
    family("mma.sync.aligned.m8n8k16.row.col{.satfinite,}.s32{.s8,.u8}{.s8,.u8}.s32", 75, mma),
    family("mma.sync.aligned{.m16n8k16,.m16n8k32}.row.col{.satfinite,}.s32{.s8,.u8}{.s8,.u8}.s32", 80, mma),
    family("mma.sync.aligned.m8n8k32.row.col{.satfinite,}.s32{.s4,.u4}{.s4,.u4}.s32", 75, mma),
    family("mma.sync.aligned{.m16n8k32,.m16n8k64}.row.col{.satfinite,}.s32{.s4,.u4}{.s4,.u4}.s32", 80, mma),
    family("movmatrix.sync.aligned.m8n8.trans.b16", 75, |_| {
        let body = warp(|results, sources, _| {
            let element =
                |row: usize, column: usize| sources[0].0[4 * row + column / 2] >> (16 * (column % 2)) & 0xffff;
            results[0].0 =
                std::array::from_fn(|lane| element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16);
        });
        Op { lanes: Lanes::WholeWarp, ..op(B32, [B32], body) }
    }),
];

/// The register that holds elements of `ty`, and how many it holds.
pub(super) fn register(ty: Type) -> (Type, usize) {
    let register = match ty {
        F16 => F16x2,
        Bf16 => Bf16x2,
        _ if ty.bits() < 32 => B32,
        _ => ty,
    };
    (register, (register.bits() / ty.bits()) as usize)
}

/// The sizes in a word such as `m16n8k8`.
pub(super) fn shape(word: &str) -> Option<[usize; 3]> {
    let sizes: Option<Vec<_>> = word.strip_prefix('m')?.split(['n', 'k']).map(|size| size.parse().ok()).collect();
    sizes?.try_into().ok()
}

/// The rows of A, or the columns of B, one after another. Four lanes share each, and a register's worth of lanes makes
/// a tile of eight; the tiles go down and then across.
fn gather(registers: &[&Row], ty: Type, lines: usize, k: usize) -> Vec<u64> {
    let (count, tiles_down, mut elements) = (register(ty).1, lines / 8, vec![0; lines * k]);
    for (tile, row) in registers.iter().enumerate() {
        for (lane, value) in row.0.iter().enumerate() {
            let start = (tile % tiles_down * 8 + lane / 4) * k + (tile / tiles_down * 4 + lane % 4) * count;
            for (element, index) in elements[start..start + count].iter_mut().zip(0..) {
                *element = value >> (ty.bits() * index) & ty.mask();
            }
        }
    }
    elements
}

fn mma(form: &Form) -> Op {
    let [m, n, k] = shape(form.words[2]).expect("the pattern names a shape");
    let product = Product {
        sum: form.ty(0),
        addend: form.ty(0),
        a: form.ty(1),
        b: form.ty(2),
        k,
        fused: k,
        saturate: form.has("satfinite"),
    };
    let registers = |ty, elements: usize| vec![register(ty).0; elements / 32 / register(ty).1];
    let (a, b, dests) = (registers(product.a, m * k), registers(product.b, n * k), registers(product.sum, m * n));
    let (a_end, b_end, count) = (a.len(), a.len() + b.len(), register(product.sum).1);
    let body = warp(move |results, sources, _| {
        let (a, b) = (gather(&sources[..a_end], product.a, m, k), gather(&sources[a_end..b_end], product.b, n, k));
        let dot = product.prepare(&a, &b);
        for index in 0..m * n / 32 {
            let (register, shift) = (index / count, index % count * 16);
            for lane in 0..32 {
                let c = sources[b_end + register].0[lane] >> shift & product.sum.mask();
                results[register].0[lane] |= dot(index / 2 * 8 + lane / 4, lane % 4 * 2 + index % 2, c) << shift;
            }
        }
    });
    Op { lanes: Lanes::WholeWarp, dests: dests.clone(), ..op(B32, [a, b, dests].concat(), body) }
}

/// The arithmetic of a matrix product.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub sum: Type,
    pub addend: Type,
    pub a: Type,
    pub b: Type,
    pub k: usize,
    /// How many products are added before the sum is rounded.
    pub fused: usize,
    pub saturate: bool,
}

/// A float, and the power of two that its exponent field stands for.
#[derive(Clone, Copy)]
struct Factor {
    value: f64,
    scale: f64,
}

impl Factor {
    fn new(ty: Type, bits: u64) -> Factor {
        let value = if ty.is_float() { ty.widen(bits) } else { ty.value(bits) as f64 };
        if value == 0.0 || !ty.is_float() {
            return Factor { value, scale: 0.0 };
        }
        let least = power_of_two(1 - ty.bias().max(F16.bias()));
        Factor { value, scale: f64::from_bits(value.to_bits() & F64.infinity()).max(least) }
    }
}

impl Product {
    /// Given the rows of A and the columns of B, a function from `(row, column, c)` to an element of the result.
    pub fn prepare<'a>(self, a: &'a [u64], b: &'a [u64]) -> impl Fn(usize, usize, u64) -> u64 + 'a {
        let factors = |ty, elements: &[u64]| elements.iter().map(|&bits| Factor::new(ty, bits)).collect::<Vec<_>>();
        let (left, right, k) = (factors(self.a, a), factors(self.b, b), self.k);
        move |row, column, c| {
            let (x, y) = (&left[row * k..][..k], &right[column * k..][..k]);
            match self.sum {
                ty if ty != self.addend => {
                    ty.nearest(F32.widen(fused_sum(F32, x.iter().zip(y), F32.nearest(self.addend.widen(c)))))
                }
                F64 => (0..k).fold(c, |c, i| compute(Arithmetic::Fma, F64, RN, a[row * k + i], b[column * k + i], c)),
                S32 => {
                    let sum = x.iter().zip(y).map(|(x, y)| x.value * y.value).sum::<f64>() as i64 + c as i32 as i64;
                    if self.saturate { S32.saturate(sum.into()) } else { sum as u64 & S32.mask() }
                }
                // An sm_90 GPU widens 8-bit floats to f16, takes the two halves of each register in turn, and adds `c`
                // last.
                ty if self.a.bits() == 8 => {
                    let half = |half| {
                        x.iter().zip(y).enumerate().filter(move |(i, _)| i / 2 % 2 == half).map(|(_, pair)| pair)
                    };
                    compute(Arithmetic::Add, ty, RN, fused_sum(ty, half(1), fused_sum(ty, half(0), 0)), c, 0)
                }
                ty => x
                    .chunks(self.fused)
                    .zip(y.chunks(self.fused))
                    .fold(c, |c, (x, y)| fused_sum(ty, x.iter().zip(y), c)),
            }
        }
    }
}

/// Adds exact products to `c` as an sm_90 tensor core does: every term is cut off 25 bits below the largest exponent,
/// and the sum is then truncated to f32, or rounded to f16.
fn fused_sum<'a>(ty: Type, pairs: impl Iterator<Item = (&'a Factor, &'a Factor)> + Clone, c: u64) -> u64 {
    let c = Factor::new(ty, c);
    let terms = || pairs.clone().map(|(x, y)| Factor { value: x.value * y.value, scale: x.scale * y.scale }).chain([c]);
    let (plain, largest) =
        terms().fold((0.0, 0.0f64), |(sum, largest), term| (sum + term.value, largest.max(term.scale)));
    if !plain.is_finite() || largest == 0.0 {
        return ty.nearest(plain);
    }
    let units = power_of_two(25) / largest;
    let sum = terms().map(|term| (term.value * units) as i64).sum::<i64>() as f64 / units;
    ty.round(sum, if ty == F16 || sum.abs() >= power_of_two(128) { Rounding::Nearest } else { Rounding::Zero })
}
