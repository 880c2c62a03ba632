//! The distributions behind each fill, and behind coordinates, sorted rows and permutations.

use super::{Elements, PALETTE, mix, unit_float};
use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::case::recipe::Fill;
use crate::example::{Domain, ValueKind};

/// Maps a hash to `0..=max`, where `max` is below 2^64.
fn up_to(hash: u64, max: u128) -> u128 {
    (u128::from(hash) * (max + 1)) >> 64
}

impl Elements {
    #[inline]
    pub(super) fn unplanted(&self, index: u64) -> Number {
        match (&self.data, self.domain.kind) {
            (Some(data), _) => data[index as usize],
            (None, ValueKind::Coords) => self.coords_element(index),
            (None, ValueKind::Sorted | ValueKind::Offsets) => self.sorted_element(index),
            (None, ValueKind::Permutation) => self.permuted(index / self.row, index % self.row, self.row - 1),
            (None, ValueKind::Distinct) => self.sentinel_at(index).unwrap_or_else(|| {
                let (low, high) = (self.domain.low.int(), self.domain.high.int());
                Number::Int(low + self.permuted(0, index, (high - low) as u64).int())
            }),
            (None, _) => self.palette_value(mix(self.seed, index) % PALETTE),
        }
    }

    /// The sentinel, if an element or a slot of the palette holds it. The seed decides how many do: often few or half,
    /// sometimes none or nearly all.
    #[inline(always)]
    fn sentinel_at(&self, position: u64) -> Option<Number> {
        let sentinel =
            self.domain.sentinel.filter(|_| !matches!(self.fill, Fill::Zero | Fill::One | Fill::Descending))?;
        (mix(self.seed.rotate_left(32), position) % 16 < [0, 1, 2, 4, 8, 8, 15, 16][self.seed as usize % 8])
            .then_some(sentinel)
    }

    #[inline(always)]
    pub(super) fn palette_value(&self, slot: u64) -> Number {
        if let Some(sentinel) = self.sentinel_at(slot) {
            return sentinel;
        }
        let mut value = self.sample(self.fill, mix(!self.seed, slot));
        if (self.center, self.scale) != (0.0, 1.0) {
            value = Number::Float(self.center + self.scale * value.float());
        }
        match value {
            Number::Float(value) if value != 0.0 && value.abs() < self.min_magnitude => Number::Float(0.0),
            value => value,
        }
    }

    #[inline(always)]
    pub(super) fn sample(&self, fill: Fill, hash: u64) -> Number {
        let Domain { dtype, low, high, .. } = self.domain;
        // The sum of three uniform numbers is bell-shaped, and needs no function that may differ between machines.
        let uniform = |shift: u32| ((hash >> shift) & 0x3ffff) as u32;
        let bell = f64::from(uniform(10) + uniform(28) + uniform(46)) / f64::from(1 << 17) - 3.0;
        let bell = bell * if dtype.is_float() { 1.3 } else { 2.6 };
        let magnitude = bell.abs().max(if dtype.is_float() { 1.0 / 64.0 } else { 1.0 });
        Number::Float(match fill {
            Fill::Normal if dtype == DType::Bool => (hash & 1) as f64,
            Fill::Normal if low.float() >= 0.0 => bell.abs(),
            Fill::Normal => match hash % 32 {
                0 => 0.0,
                1 | 2 => f64::from((bell * 2.0) as i32) / 2.0,
                _ => bell,
            },
            Fill::Descending => return high,
            Fill::Uniform | Fill::Bits if dtype.is_float() => {
                low.float() * (1.0 - unit_float(hash)) + high.float() * unit_float(hash)
            }
            Fill::Uniform | Fill::Bits => {
                return Number::Int(low.int() + up_to(hash, (high.int() - low.int()) as u128) as i128);
            }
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

    /// Returns a value whose magnitude is log-uniform over the domain.
    fn spread(&self, hash: u64) -> Number {
        let Domain { dtype, low, high, .. } = self.domain;
        let negative = low.float() < 0.0 && (high.float() <= 0.0 || hash & 1 == 1);
        let (near, far) = if negative { (high, low) } else { (low, high) };
        if !dtype.is_float() {
            let limit = far.int().unsigned_abs();
            let magnitude = up_to(hash, limit >> ((hash >> 1) as u32 % (limit.max(1).ilog2() + 1))) as i128;
            return Number::Int(if negative { -magnitude } else { magnitude });
        }
        let sign = if negative { -1.0 } else { 1.0 };
        let (first, last) = (dtype.rank((sign * near.float()).max(self.min_magnitude)), dtype.rank(far.float().abs()));
        Number::Float(sign * dtype.ranked(first + up_to(hash, (last - first).max(0) as u128) as i64))
    }

    /// Each row is a batch index and a point, in a box so small that points have neighbours and duplicates.
    fn coords_element(&self, index: u64) -> Number {
        let hash = mix(self.seed, index);
        if matches!(self.fill, Fill::Zero | Fill::One) {
            return self.sample(self.fill, hash);
        }
        if index.is_multiple_of(self.row) {
            return Number::Int(up_to(hash, (self.seed % 4).into()) as i128);
        }
        let dims = (self.row - 1).min(64) as u32;
        let points = self.len / self.row;
        let side = (2u64..).map(|root| root * root).find(|side| side.saturating_pow(dims) >= points).unwrap_or(4);
        let position = up_to(hash, (side - 1).into()) as f64 - (side / 2) as f64;
        Number::Float(self.center + self.scale * position)
    }

    /// Bisects the row, and gives each midpoint a level between those of its ends, so no element needs the others.
    fn sorted_element(&self, index: u64) -> Number {
        let Domain { dtype, low, high, kind, .. } = self.domain;
        let is_fractional = dtype.is_float() && kind == ValueKind::Sorted;
        let levels = if is_fractional { 1 << 24 } else { (high.int() - low.int()) as u128 };
        // Offsets start at `low` and end at `high`. For a sorted row, those two values lie just outside the row.
        let outside = u64::from(kind == ValueKind::Sorted);
        let position = index % self.row + outside;
        // Each end of the interval is a position and its level.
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
        let step = high.float() / levels as f64 - low.float() / levels as f64;
        let fraction = Number::Float(low.float() + step * level as f64);
        if is_fractional { fraction } else { Number::Int(low.int() + level as i128) }
    }

    /// Where permutation number `which` of `0..=last` takes `value`. This is cycle walking: it applies a bijection on the
    /// next power of two until the result lands inside.
    fn permuted(&self, which: u64, mut value: u64, last: u64) -> Number {
        if self.fill == Fill::Descending {
            return Number::Int((last - value).into());
        }
        let (mask, key) = (u64::MAX.checked_shr(last.leading_zeros()).unwrap_or(0), mix(self.seed, which));
        loop {
            for round in 0..3 {
                value = value.wrapping_mul(mix(key, round) | 1).wrapping_add(mix(!key, round)) & mask;
                value ^= value >> mask.count_ones().div_ceil(2).max(1);
            }
            if value <= last {
                return Number::Int(value.into());
            }
        }
    }
}
