//! The types of operands.

use kernelproof_ptx::Number;

use Type::*;

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        /// The type of an operand, as PTX names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Type { $($variant,)* }

        impl Type {
            /// From a modifier such as `f32`.
            pub fn from_name(name: &str) -> Option<Type> {
                match name { $($name => Some(Type::$variant),)* _ => None }
            }

            pub const fn name(self) -> &'static str {
                match self { $(Type::$variant => $name,)* }
            }

            #[inline(always)]
            pub const fn bits(self) -> u32 {
                match self { $(Type::$variant => $bits,)* }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64,
    U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64,
    S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64,
    U4 "u4" 4, S4 "s4" 4, E4m3 "e4m3" 8, E5m2 "e5m2" 8,
    U16x2 "u16x2" 32, S16x2 "s16x2" 32,
    F16 "f16" 16, Bf16 "bf16" 16, Tf32 "tf32" 32, F32 "f32" 32, F64 "f64" 64,
    F16x2 "f16x2" 32, Bf16x2 "bf16x2" 32, F32x2 "f32x2" 64, E4m3x2 "e4m3x2" 16, E5m2x2 "e5m2x2" 16,
}

/// `packed!(ty, |a, b| ...)` evaluates an expression on each element of `ty`, which may have one or two, and packs the
/// results. Within the expression, the names stand for the element's type and values.
macro_rules! packed {
    ($ty:ident, |$($value:ident),+| $body:expr) => {{
        let (is_pair, $ty) = ($ty.element() != $ty, $ty.element());
        let low: u64 = $body;
        if is_pair {
            $(let $value = $value >> $ty.bits();)+
            let high: u64 = $body;
            low | high << $ty.bits()
        } else {
            low
        }
    }};
}
pub(super) use packed;

impl Type {
    /// All ones, as wide as the type.
    #[inline(always)]
    pub const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    #[inline(always)]
    pub const fn is_signed(self) -> bool {
        matches!(self, S4 | S8 | S16 | S32 | S64 | S16x2)
    }

    #[inline(always)]
    pub const fn is_float(self) -> bool {
        matches!(self.element(), E4m3 | E5m2 | F16 | Bf16 | Tf32 | F32 | F64)
    }

    /// The type of each half of a packed type. Any other type is its own element.
    #[inline(always)]
    pub const fn element(self) -> Type {
        match self {
            U16x2 => U16,
            S16x2 => S16,
            F16x2 => F16,
            Bf16x2 => Bf16,
            F32x2 => F32,
            E4m3x2 => E4m3,
            E5m2x2 => E5m2,
            _ => self,
        }
    }

    pub(super) fn integer(bits: u32, signed: bool) -> Type {
        (if signed { [S8, S16, S32, S64] } else { [U8, U16, U32, U64] })[bits.ilog2() as usize - 3]
    }

    pub(super) fn unsigned(self) -> Type {
        if self.element() == self { Type::integer(self.bits(), false) } else { U16x2 }
    }

    /// An integer of this type, extended to 64 bits.
    #[inline(always)]
    pub(super) const fn extend(self, bits: u64) -> u64 {
        let unused = 64 - self.bits();
        if self.is_signed() { ((bits << unused) as i64 >> unused) as u64 } else { bits & self.mask() }
    }

    #[inline(always)]
    pub(super) const fn value(self, bits: u64) -> i128 {
        if self.is_signed() { self.extend(bits) as i64 as i128 } else { self.extend(bits) as i128 }
    }

    #[inline(always)]
    pub(super) const fn less(self, a: u64, b: u64) -> bool {
        let (a, b) = (self.extend(a), self.extend(b));
        if self.is_signed() { (a as i64) < b as i64 } else { a < b }
    }

    #[inline(always)]
    pub(super) const fn least(self) -> i128 {
        if self.is_signed() { -self.greatest() - 1 } else { 0 }
    }

    #[inline(always)]
    pub(super) const fn greatest(self) -> i128 {
        (self.mask() >> self.is_signed() as u32) as i128
    }

    /// The integer of this type that is nearest to `value`.
    pub(super) fn saturate(self, value: i128) -> u64 {
        value.clamp(self.least(), self.greatest()) as u64 & self.mask()
    }

    /// The bits of an immediate operand of this type.
    pub fn encode(self, number: Number) -> u64 {
        match (self, number) {
            (Pred, Number::Int(value)) => (value != 0).into(),
            (F32 | B32, Number::F64(bits)) => (f64::from_bits(bits) as f32).to_bits().into(),
            (F64, Number::F32(bits)) => f64::from(f32::from_bits(bits)).to_bits(),
            (_, Number::Int(value)) => value as u64 & self.mask(),
            (_, Number::F32(bits)) => u64::from(bits) & self.mask(),
            (_, Number::F64(bits)) => bits & self.mask(),
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
