//! Floating-point formats and rounding.
//!
//! Every format narrower than f64 is computed in f64 and rounded once. Where the f64 result is not exact it is rounded
//! to odd, which keeps enough to round correctly again. All of it is branch-free, so that it vectorises.

use super::types::Type::{self, *};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    /// Ties to even.
    Nearest,
    /// Ties away from zero.
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn from_name(name: &str) -> Option<Rounding> {
        Some(match name {
            "rn" | "rni" => Rounding::Nearest,
            "rna" => Rounding::NearestAway,
            "rz" | "rzi" => Rounding::Zero,
            "rm" | "rmi" => Rounding::Down,
            "rp" | "rpi" => Rounding::Up,
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn to_integer(self, x: f64) -> f64 {
        match self {
            Rounding::Nearest => x.round_ties_even(),
            Rounding::NearestAway => x.round(),
            Rounding::Zero => x.trunc(),
            Rounding::Down => x.floor(),
            Rounding::Up => x.ceil(),
        }
    }

    pub fn soft(self) -> rustc_apfloat::Round {
        use rustc_apfloat::Round;
        match self {
            Rounding::Nearest => Round::NearestTiesToEven,
            Rounding::NearestAway => Round::NearestTiesToAway,
            Rounding::Zero => Round::TowardZero,
            Rounding::Down => Round::TowardNegative,
            Rounding::Up => Round::TowardPositive,
        }
    }
}

/// The modifiers that shape a floating-point result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mode {
    pub rounding: Rounding,
    /// Subnormal operands and results become zeros.
    pub ftz: bool,
    /// The result is clamped to 0..=1, and NaN becomes 0.
    pub sat: bool,
    /// A negative result becomes 0.
    pub relu: bool,
}

pub(super) const RN: Mode = Mode { rounding: Rounding::Nearest, ftz: false, sat: false, relu: false };
pub(super) const RZ: Mode = Mode { rounding: Rounding::Zero, ..RN };
pub(super) const RM: Mode = Mode { rounding: Rounding::Down, ..RN };
pub(super) const RP: Mode = Mode { rounding: Rounding::Up, ..RN };
pub(super) const FTZ: Mode = Mode { ftz: true, ..RN };
pub(super) const SAT: Mode = Mode { sat: true, ..RN };

impl Mode {
    /// An operand as the operation sees it.
    #[inline(always)]
    pub fn input(self, ty: Type, bits: u64) -> u64 {
        if self.ftz && bits & ty.infinity() == 0 { bits & ty.sign() } else { bits & ty.mask() }
    }

    #[inline(always)]
    pub fn read(self, ty: Type, bits: u64) -> f64 {
        ty.widen(self.input(ty, bits))
    }

    /// Flushes and clamps a rounded result.
    #[inline(always)]
    pub fn output(self, ty: Type, bits: u64) -> u64 {
        let (bits, nan) = (self.input(ty, bits), ty.is_nan(bits));
        let negative = bits & ty.sign() != 0;
        if self.sat {
            if nan | negative { 0 } else { bits.min(ty.one()) }
        } else if self.relu & negative & !nan {
            0
        } else {
            bits
        }
    }

    #[inline(always)]
    pub fn write(self, ty: Type, x: f64) -> u64 {
        // Whether a result is flushed is decided as if it were rounded with all its digits, which doubling provides.
        let tiny = self.ftz && ty.round(2.0 * x, self.rounding) & !ty.sign() < 2 << ty.fraction_bits();
        self.output(ty, ty.round(x, self.rounding) & if tiny { ty.sign() } else { ty.mask() })
    }
}

#[inline(always)]
pub(super) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// `x + y` rounded to odd. `rounding` only decides the sign of an exact zero.
#[inline(always)]
pub(super) fn odd_sum(x: f64, y: f64, rounding: Rounding) -> f64 {
    let sum = if rounding == Rounding::Down { -(-x - y) } else { x + y };
    let part = sum - x;
    let error = (x - (sum - part)) + (y - part);
    let overshot = (error.to_bits() ^ sum.to_bits()) >> 63;
    if error.abs() > 0.0 { f64::from_bits((sum.to_bits() - overshot) | 1) } else { sum }
}

/// These take a floating-point type that is not packed.
impl Type {
    #[inline(always)]
    pub(super) const fn fraction_bits(self) -> u32 {
        match self {
            E5m2 => 2,
            E4m3 => 3,
            Bf16 => 7,
            F16 => 10,
            F64 => 52,
            _ => 23,
        }
    }

    #[inline(always)]
    pub(super) const fn bias(self) -> i64 {
        (1 << (self.bits() - self.fraction_bits() - 2)) - 1
    }

    #[inline(always)]
    pub(super) const fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline(always)]
    pub(super) const fn one(self) -> u64 {
        (self.bias() as u64) << self.fraction_bits()
    }

    /// The bits that follow the largest finite number. E4m3 has no infinity, so there they are its NaN.
    #[inline(always)]
    pub(super) const fn infinity(self) -> u64 {
        if matches!(self, E4m3) { 0x7f } else { self.sign() - (1 << self.fraction_bits()) }
    }

    /// The NaN that an invalid operation gives.
    #[inline(always)]
    pub(super) const fn nan(self) -> u64 {
        if matches!(self, F64) { 0xfff8 << 48 } else { self.sign() - 1 }
    }

    #[inline(always)]
    pub(super) const fn is_nan(self, bits: u64) -> bool {
        (bits & (self.sign() - 1)) + matches!(self, E4m3) as u64 > self.infinity()
    }

    /// The exact value of a float.
    #[inline(always)]
    pub fn widen(self, bits: u64) -> f64 {
        match self {
            F64 => f64::from_bits(bits),
            F32 => f32::from_bits(bits as u32).into(),
            Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            Bf16 => f32::from_bits((bits as u32) << 16).into(),
            _ => {
                let (magnitude, fraction) = (bits & (self.sign() - 1), self.fraction_bits());
                let least_normal = power_of_two(1 - self.bias());
                let shifted = (magnitude << (52 - fraction)) + least_normal.to_bits();
                let value = if magnitude >> fraction == 0 {
                    f64::from_bits(shifted) - least_normal
                } else if magnitude < self.infinity() {
                    f64::from_bits(shifted - (1 << 52))
                } else if self.is_nan(bits) {
                    f64::NAN
                } else {
                    f64::INFINITY
                };
                f64::from_bits(value.to_bits() | (bits & self.sign()) << (64 - self.bits()))
            }
        }
    }

    /// The float nearest to `x`.
    pub fn nearest(self, x: f64) -> u64 {
        self.round(x, Rounding::Nearest)
    }

    /// Rounds `x` to this type. A NaN becomes [`Type::nan`].
    #[inline(always)]
    pub(super) fn round(self, x: f64, rounding: Rounding) -> u64 {
        let bits = match (self, rounding) {
            (F64, _) => x.to_bits(),
            (F32, Rounding::Nearest) => (x as f32).to_bits().into(),
            _ => self.round_by_hand(x, rounding),
        };
        if x.is_nan() { self.nan() } else { bits }
    }

    #[inline(always)]
    fn round_by_hand(self, x: f64, rounding: Rounding) -> u64 {
        // Tf32 is laid out as f32, with 13 bits of zeros at the end.
        let padding = if self == Tf32 { 13 } else { 0 };
        let (fraction, negative) = (self.fraction_bits() - padding, x.to_bits() >> 63);
        let exponent = (x.abs().to_bits() >> 52) as i64;
        let significand = x.to_bits() & ((1 << 52) - 1) | u64::from(exponent != 0) << 52;
        let above_subnormal = exponent - (1024 - self.bias());
        let dropped = (i64::from(52 - fraction) - above_subnormal.min(0)).min(62) as u64;
        let (half, away) = (1 << (dropped - 1), (rounding == Rounding::Down) == (negative == 1));
        let increment: u64 = match rounding {
            Rounding::Nearest => half - 1 + (significand >> dropped & 1),
            Rounding::NearestAway => half,
            Rounding::Up | Rounding::Down if away => 2 * half - 1,
            _ => 0,
        };
        // A carry out of the significand steps to the next exponent, as it should.
        let magnitude = ((significand + increment) >> dropped) + ((above_subnormal.max(0) as u64) << fraction);
        let limit = (self.infinity() >> padding) - u64::from((increment == 0) & x.is_finite());
        magnitude.min(limit) << padding | negative << (self.bits() - 1)
    }
}
