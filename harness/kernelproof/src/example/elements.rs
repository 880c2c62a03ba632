//! Element `i` of an input, as a pure function of its recipe.
//!
//! Stored recipes depend on every constant here, so none may change. Only integer operations and correctly rounded
//! ones of IEEE 754 are used, which give the same bits on every machine.
//!
//! Most fills have [`PALETTE`] values, among which a hash of the index chooses. So a device, or a lazy page of the
//! virtual GPU, fills a tensor of billions with one hash and one lookup an element, and needs no copy of this code.

use std::ops::Range;
use std::sync::OnceLock;

use super::{Domain, Sort};
use crate::base::number::Number;
use crate::case::recipe::{Fill, TensorRecipe};

pub const PALETTE: u64 = 1 << 16;

/// The `index`th output of SplitMix64 from the state `seed`. `worker/device/support.cu` has its twin.
#[inline]
pub fn mix(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// From 0 up to 1.
#[inline]
fn unit(hash: u64) -> f64 {
    (hash >> 11) as i64 as f64 / (1u64 << 53) as f64
}

/// From 0 to `most`, which is below 2^64.
fn up_to(hash: u64, most: u128) -> u128 {
    (u128::from(hash) * (most + 1)) >> 64
}

/// A change to float inputs, by which the harness learns how a reference responds to rounding. It stays within what is legal.
#[derive(Clone, Copy, Debug)]
pub enum Nudge {
    /// Each element moves by up to the share `by`, on its own.
    Apart { seed: u64, by: f64 },
    /// Equal elements move together, and short ones such as 0.5 stay, so ties and exact thresholds survive.
    Together { seed: u64, by: f64 },
    /// Ordinary values, drawn afresh.
    Afresh { seed: u64 },
}

#[derive(Clone, Debug)]
pub struct Elements {
    pub domain: Domain,
    pub seed: u64,
    fill: Fill,
    center: f64,
    scale: f64,
    tiniest: f64,
    len: u64,
    /// The length of the last dimension.
    row: u64,
    data: Option<Vec<Number>>,
    plants: Vec<(Range<u64>, Number)>,
}

impl Elements {
    pub(super) fn new(domain: Domain, recipe: &TensorRecipe, seed: u64, len: u64, row: u64) -> Elements {
        let plants = recipe.plant.iter().map(|(at, value)| (at.0.start.min(len)..at.0.end.min(len), *value));
        Elements {
            domain,
            seed,
            fill: recipe.fill.unwrap_or(domain.ordinary_fill()),
            center: recipe.center.unwrap_or(0.0),
            scale: recipe.scale.unwrap_or(1.0),
            tiniest: domain.tiniest(),
            len,
            row: row.max(1),
            data: recipe.data.clone(),
            plants: plants.collect(),
        }
    }

    /// The bits of one element.
    pub fn at(&self, index: u64, nudge: Option<&Nudge>) -> u64 {
        let planted = self.plants.iter().rev().find(|(run, _)| run.contains(&index)).map(|(_, value)| *value);
        self.finish(planted.unwrap_or_else(|| self.unplanted(index)), index, nudge)
    }

    /// The elements from `start` on, as many as `bytes` holds.
    pub fn write(&self, start: u64, bytes: &mut [u8], nudge: Option<&Nudge>) {
        let dtype = self.domain.dtype;
        let count = (bytes.len() / dtype.size()) as u64;
        if nudge.is_none() && count > 2 * PALETTE && self.has_palette() {
            return self.write_from(&self.palette(None), start, bytes);
        }
        // Nearly every small example takes the first arm, which the compiler makes one tight loop of.
        match nudge {
            None if self.has_palette() => dtype.fill(bytes, |position| {
                let slot = mix(self.seed, start + position) % PALETTE;
                self.finish(self.drawn(slot), slot, None)
            }),
            _ => dtype.fill(bytes, |position| self.finish(self.unplanted(start + position), start + position, nudge)),
        }
        for (run, value) in &self.plants {
            for index in run.start.max(start)..run.end.min(start + count) {
                dtype.write(bytes, (index - start) as usize, self.finish(*value, index, nudge));
            }
        }
    }

    /// As [`Elements::write`], for a huge tensor that is asked for a page at a time: the pages share one palette.
    pub fn into_writer(self, nudge: Option<Nudge>) -> impl Fn(u64, &mut [u8]) {
        let palette = OnceLock::new();
        move |start, bytes| match nudge {
            None if self.has_palette() => self.write_from(palette.get_or_init(|| self.palette(None)), start, bytes),
            _ => self.write(start, bytes, nudge.as_ref()),
        }
    }

    /// Whether element `i` is entry `mix(seed, i) % PALETTE` of the palette, wherever nothing is planted.
    pub fn has_palette(&self) -> bool {
        self.data.is_none() && self.domain.is_free() && self.domain.sort != Sort::Coords
    }

    pub fn palette(&self, nudge: Option<&Nudge>) -> Vec<u64> {
        (0..PALETTE).map(|slot| self.finish(self.drawn(slot), slot, nudge)).collect()
    }

    /// The planted runs, with their bits. Later ones win.
    pub fn plants(&self, nudge: Option<&Nudge>) -> impl Iterator<Item = (Range<u64>, u64)> {
        self.plants.iter().map(move |(run, value)| (run.clone(), self.finish(*value, run.start, nudge)))
    }

    /// Like [`Elements::write`], from a palette that was made once.
    fn write_from(&self, palette: &[u64], start: u64, bytes: &mut [u8]) {
        let dtype = self.domain.dtype;
        let count = (bytes.len() / dtype.size()) as u64;
        dtype.fill(bytes, |position| palette[(mix(self.seed, start + position) % PALETTE) as usize]);
        for (run, bits) in self.plants(None) {
            (run.start.max(start)..run.end.min(start + count))
                .for_each(|i| dtype.write(bytes, (i - start) as usize, bits));
        }
    }

    /// Whether a [`Nudge`] moves these elements. Indices and ordered values never move.
    pub fn is_continuous(&self) -> bool {
        self.domain.dtype.is_float()
            && self.domain.is_free()
            && self.domain.sort != Sort::Coords
            && !self.domain.is_constant()
    }

    #[inline(always)]
    fn finish(&self, value: Number, index: u64, nudge: Option<&Nudge>) -> u64 {
        let bits = self.domain.dtype.encode(self.domain.nearest(value));
        match nudge {
            Some(nudge) if self.is_continuous() => self.nudged(bits, index, *nudge),
            _ => bits,
        }
    }

    fn nudged(&self, bits: u64, index: u64, nudge: Nudge) -> u64 {
        let Domain { dtype, low, high, .. } = self.domain;
        let value = dtype.decode(bits).float();
        let moved = |hash: u64, by: f64| {
            let shift = value * by * (2.0 * unit(hash) - 1.0);
            if (low.float()..=high.float()).contains(&(value + shift)) { value + shift } else { value - shift }
        };
        let value = match nudge {
            Nudge::Afresh { seed } => self.base(self.domain.ordinary_fill(), mix(self.seed ^ seed, index)).float(),
            _ if !value.is_finite() => return bits,
            Nudge::Apart { seed, by } => moved(mix(self.seed ^ seed, index), by),
            Nudge::Together { .. } if value.to_bits().trailing_zeros() >= 42 => return bits,
            Nudge::Together { seed, by } => moved(mix(seed, value.abs().to_bits()), by),
        };
        dtype.encode(self.domain.nearest(Number::Float(value.clamp(low.float(), high.float()))))
    }

    #[inline]
    fn unplanted(&self, index: u64) -> Number {
        match (&self.data, self.domain.sort) {
            (Some(data), _) => data[index as usize],
            (None, Sort::Coords) => self.coordinate(index),
            (None, Sort::Sorted | Sort::Offsets) => self.ordered(index),
            (None, Sort::Permutation) => self.permuted(index),
            (None, _) => self.drawn(mix(self.seed, index) % PALETTE),
        }
    }

    #[inline(always)]
    fn drawn(&self, slot: u64) -> Number {
        let base = self.base(self.fill, mix(!self.seed, slot));
        let value = if (self.center, self.scale) == (0.0, 1.0) {
            base
        } else {
            Number::Float(self.center + self.scale * base.float())
        };
        match value {
            Number::Float(value) if value != 0.0 && value.abs() < self.tiniest => Number::Float(0.0),
            value => value,
        }
    }

    #[inline(always)]
    fn base(&self, fill: Fill, hash: u64) -> Number {
        let Domain { dtype, low, high, .. } = self.domain;
        let third = |shift: u32| ((hash >> shift) & 0x3ffff) as u32;
        let bell = f64::from(third(10) + third(28) + third(46)) / f64::from(1 << 17) - 3.0;
        let bell = bell * if dtype.is_float() { 1.3 } else { 2.6 };
        let magnitude = bell.abs().max(if dtype.is_float() { 1.0 / 64.0 } else { 1.0 });
        Number::Float(match fill {
            Fill::Normal if dtype == crate::base::dtype::DType::Bool => (hash & 1) as f64,
            Fill::Normal if low.float() >= 0.0 => bell.abs(),
            Fill::Normal => match hash % 32 {
                0 => 0.0,
                1 | 2 => f64::from((bell * 2.0) as i32) / 2.0,
                _ => bell,
            },
            Fill::Uniform if dtype.is_float() => low.float() * (1.0 - unit(hash)) + high.float() * unit(hash),
            Fill::Uniform => return Number::Int(low.int() + up_to(hash, (high.int() - low.int()) as u128) as i128),
            Fill::Spread => return self.spread(hash),
            Fill::Edges => {
                let finite = [low, high, Number::Int(0), Number::Int(1), Number::Int(-1)];
                let others = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Number::Float);
                let choice = up_to(hash, if self.domain.has_non_finite() { 7 } else { 4 }) as usize;
                return finite.get(choice).copied().unwrap_or_else(|| others[choice - finite.len()]);
            }
            Fill::Coarse => up_to(hash, 4) as f64 - 2.0,
            Fill::Sparse if (hash >> 1).is_multiple_of((self.len / 256).clamp(4, PALETTE / 4)) => {
                1.0 - 2.0 * (hash & 1) as f64
            }
            Fill::Sparse | Fill::Zero => 0.0,
            Fill::Positive => magnitude,
            Fill::Negative => -magnitude,
            Fill::One => 1.0,
        })
    }

    fn spread(&self, hash: u64) -> Number {
        let Domain { dtype, low, high, .. } = self.domain;
        let negative = low.float() < 0.0 && (high.float() <= 0.0 || hash & 1 == 1);
        let (near, far) = if negative { (high, low) } else { (low, high) };
        if !dtype.is_float() {
            let reach = far.int().unsigned_abs();
            let magnitude = up_to(hash, reach >> ((hash >> 1) as u32 % (reach.max(1).ilog2() + 1))) as i128;
            return Number::Int(if negative { -magnitude } else { magnitude });
        }
        let sign = if negative { -1.0 } else { 1.0 };
        let (first, last) = (dtype.rank((sign * near.float()).max(self.tiniest)), dtype.rank(far.float().abs()));
        Number::Float(sign * dtype.ranked(first + up_to(hash, (last - first).max(0) as u128) as i64))
    }

    /// Rows in a box that is just large enough for them to have neighbours, and some duplicates.
    fn coordinate(&self, index: u64) -> Number {
        let hash = mix(self.seed, index);
        if matches!(self.fill, Fill::Zero | Fill::One) {
            return self.base(self.fill, hash);
        }
        if index.is_multiple_of(self.row) {
            return Number::Int(up_to(hash, (self.seed % 4).into()) as i128);
        }
        let dims = (self.row - 1).min(64) as u32;
        let side =
            (2u64..).map(|side| side * side).find(|side| side.saturating_pow(dims) >= self.len / self.row).unwrap_or(4);
        let position = up_to(hash, (side - 1).into()) as f64 - (side / 2) as f64;
        Number::Float(self.center + self.scale * position)
    }

    /// Halves the row again and again, giving each middle a value between its ends', so that no element needs the others.
    fn ordered(&self, index: u64) -> Number {
        let Domain { dtype, low, high, sort } = self.domain;
        let levels = if dtype.is_float() && sort == Sort::Sorted { 1 << 24 } else { (high.int() - low.int()) as u128 };
        // The ends of offsets are elements; those of a sorted row lie just outside it.
        let outside = u64::from(sort == Sort::Sorted);
        let position = index % self.row + outside;
        let (mut left, mut right) = ((0, 0), (self.row - 1 + 2 * outside, levels));
        while left.0 < position && position < right.0 {
            let middle = left.0.midpoint(right.0);
            let hash = mix(mix(self.seed, index / self.row), middle);
            let level = match hash % 8 {
                0 => left.1,
                1 => right.1,
                _ => left.1 + up_to(hash, right.1 - left.1),
            };
            *(if middle <= position { &mut left } else { &mut right }) = (middle, level);
        }
        let level = if position == left.0 { left.1 } else { right.1 };
        match dtype.is_float() && sort == Sort::Sorted {
            true => {
                Number::Float(low.float() + (high.float() / levels as f64 - low.float() / levels as f64) * level as f64)
            }
            false => Number::Int(low.int() + level as i128),
        }
    }

    /// A bijection on the next power of two, applied until it lands inside the row.
    fn permuted(&self, index: u64) -> Number {
        let mask = self.row.next_power_of_two() - 1;
        let key = mix(self.seed, index / self.row);
        let mut value = index % self.row;
        loop {
            for round in 0..3 {
                value = value.wrapping_mul(mix(key, round) | 1).wrapping_add(mix(!key, round)) & mask;
                value ^= value >> mask.count_ones().div_ceil(2).max(1);
            }
            if value < self.row {
                return Number::Int(value.into());
            }
        }
    }
}
