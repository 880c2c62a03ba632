//! Element types, and their conversion to and from bits.
//!
//! A new dtype is a variant, a row of `TABLE` and, for a float, an arm in `encode` and in `decode`. What the compilers,
//! Python, the exported files and the harness's own kernels know of a dtype comes from its row.

use std::fmt;

use half::{bf16, f16};
use safetensors::Dtype as Stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::narrow;
use super::number::Number;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    F64,
    F32,
    F16,
    BF16,
    I64,
    I32,
    I16,
    I8,
    U64,
    U32,
    U16,
    U8,
    Bool,
    E4M3,
    E5M2,
    E8M0,
    E2M1,
    I4,
    U4,
    C64,
    C128,
}

use DType::*;
use Encoding::*;

/// How the bits of an element stand for a number.
#[derive(Clone, Copy)]
enum Encoding {
    /// A binary float of IEEE 754, with so many bits of mantissa, and a NaN that arithmetic does not produce.
    Float(u32, u64),
    /// A float of 8 bits or fewer, with so many bits of mantissa. See `narrow.rs`.
    Narrow(u32),
    Signed,
    Unsigned,
    Boolean,
    /// A real and an imaginary part. An example holds it as a tensor of parts, with a last dimension of 2.
    Complex(DType),
}

/// The columns are the dtype, its name in a case, its bits, its encoding, its name in NumPy and PyTorch, its name in
/// safetensors, its names in C++ (the usual one first), and the CUDA header that declares it, if it is a struct.
struct Row(DType, &'static str, usize, Encoding, &'static str, Stored, &'static [&'static str], Option<&'static str>);

/// The rows are in the order of the variants.
#[rustfmt::skip]
const TABLE: &[Row] = &[
    Row(F64, "f64", 64, Float(52, 0x7ffd_ead0_0000_0000), "float64", Stored::F64, &["double"], None),
    Row(F32, "f32", 32, Float(23, 0x7fde_ad00), "float32", Stored::F32, &["float"], None),
    Row(F16, "f16", 16, Float(10, 0x7f40), "float16", Stored::F16, &["__half"], Some("cuda_fp16.h")),
    Row(BF16, "bf16", 16, Float(7, 0x7fc0), "bfloat16", Stored::BF16, &["__nv_bfloat16"], Some("cuda_bf16.h")),
    Row(I64, "i64", 64, Signed, "int64", Stored::I64, &["int64_t", "long long", "long"], None),
    Row(I32, "i32", 32, Signed, "int32", Stored::I32, &["int32_t", "int"], None),
    Row(I16, "i16", 16, Signed, "int16", Stored::I16, &["int16_t", "short"], None),
    Row(I8, "i8", 8, Signed, "int8", Stored::I8, &["int8_t", "signed char", "char"], None),
    Row(U64, "u64", 64, Unsigned, "uint64", Stored::U64, &["uint64_t", "unsigned long long", "unsigned long"], None),
    Row(U32, "u32", 32, Unsigned, "uint32", Stored::U32, &["uint32_t", "unsigned int"], None),
    Row(U16, "u16", 16, Unsigned, "uint16", Stored::U16, &["uint16_t", "unsigned short"], None),
    Row(U8, "u8", 8, Unsigned, "uint8", Stored::U8, &["uint8_t", "unsigned char"], None),
    Row(Bool, "bool", 8, Boolean, "bool", Stored::BOOL, &["bool"], None),
    Row(E4M3, "e4m3", 8, Narrow(3), "float8_e4m3fn", Stored::F8_E4M3, &["__nv_fp8_e4m3"], Some("cuda_fp8.h")),
    Row(E5M2, "e5m2", 8, Narrow(2), "float8_e5m2", Stored::F8_E5M2, &["__nv_fp8_e5m2"], Some("cuda_fp8.h")),
    Row(E8M0, "e8m0", 8, Narrow(0), "float8_e8m0fnu", Stored::F8_E8M0, &["__nv_fp8_e8m0"], Some("cuda_fp8.h")),
    Row(E2M1, "e2m1", 4, Narrow(1), "uint8", Stored::U8, &["__nv_fp4x2_e2m1"], Some("cuda_fp4.h")),
    Row(I4, "i4", 4, Signed, "uint8", Stored::U8, &["uint8_t"], None),
    Row(U4, "u4", 4, Unsigned, "uint8", Stored::U8, &["uint8_t"], None),
    Row(C64, "c64", 64, Complex(F32), "complex64", Stored::F32, &["float2"], None),
    Row(C128, "c128", 128, Complex(F64), "complex128", Stored::F64, &["double2"], None),
];

impl DType {
    /// The size of an element, in bytes. It is 1 for a 4-bit dtype, though a device holds two elements in a byte.
    pub fn size(self) -> usize {
        TABLE[self as usize].2.div_ceil(8)
    }

    /// Whether a device holds two elements in a byte, the first in its low half. The host gives each a byte.
    pub(crate) fn is_packed(self) -> bool {
        TABLE[self as usize].2 < 8
    }

    /// Whether it is a quantised code: a float of 8 bits or fewer, or a packed integer.
    pub(crate) fn is_code(self) -> bool {
        self.is_packed() || matches!(TABLE[self as usize].3, Narrow(_))
    }

    /// The dtype of a complex number's two parts.
    pub(crate) fn part(self) -> Option<DType> {
        if let Complex(part) = TABLE[self as usize].3 { Some(part) } else { None }
    }

    /// How far an element lies from the first in a device's memory, in bytes.
    pub(crate) fn offset(self, position: u64) -> u64 {
        if self.is_packed() { position / 2 } else { position.wrapping_mul(self.size() as u64) }
    }

    /// The name that case files use, such as `bf16`.
    pub fn name(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub(crate) fn all() -> impl Iterator<Item = DType> {
        TABLE.iter().map(|row| row.0)
    }

    pub(crate) fn named(name: &str) -> Option<DType> {
        DType::all().find(|dtype| dtype.name() == name)
    }

    /// NumPy's letter for the encoding.
    pub(crate) fn kind(self) -> char {
        match TABLE[self as usize].3 {
            Float(..) | Narrow(_) => 'f',
            Complex(_) => 'c',
            Signed => 'i',
            Unsigned => 'u',
            Boolean => 'b',
        }
    }

    pub(crate) fn numpy(self) -> &'static str {
        TABLE[self as usize].4
    }

    pub(crate) fn safetensors(self) -> Stored {
        TABLE[self as usize].5
    }

    pub(crate) fn cpp_names(self) -> &'static [&'static str] {
        TABLE[self as usize].6
    }

    pub(crate) fn cpp(self) -> &'static str {
        self.cpp_names()[0]
    }

    pub(crate) fn cpp_header(self) -> Option<&'static str> {
        TABLE[self as usize].7
    }

    /// The dtype of a C++ type, as a source or a demangled name spells it.
    pub(crate) fn from_cpp(name: &str) -> Option<DType> {
        let name = match name {
            "unsigned" | "uint" | "unsigned int" => "uint32_t",
            "uchar" => "uint8_t",
            "size_t" => "uint64_t",
            "ptrdiff_t" => "int64_t",
            _ => name.trim_start_matches("signed ").trim_end_matches(" int"),
        };
        // CUDA also declares its structs without the underscores, as `half`.
        let is_spelling = |own: &&str| *own == name || own.strip_prefix("__") == Some(name);
        DType::all().find(|dtype| dtype.cpp_names().iter().any(is_spelling))
    }

    pub(crate) fn is_float(self) -> bool {
        self.kind() == 'f'
    }

    /// The bits of a float's mantissa; 0 for integers.
    pub(crate) fn mantissa_bits(self) -> u32 {
        if let Float(bits, _) | Narrow(bits) = TABLE[self as usize].3 { bits } else { 0 }
    }

    /// The distance from 1 to the next float; 0 for integers.
    pub(crate) fn epsilon(self) -> f64 {
        if self.is_float() { 1.0 / (1i64 << self.mantissa_bits()) as f64 } else { 0.0 }
    }

    /// The bits that mark an element as unwritten: a NaN, or an integer that is no plausible index. Consecutive values
    /// of `variant` give different bits. For a packed dtype they fill a byte, and so stand for two elements.
    pub(crate) fn poison(self, variant: u64) -> u64 {
        if self.is_code() {
            return (if self.is_packed() { [0x55, 0xaa] } else { [0xff, 0x7f] })[variant as usize % 2];
        }
        let bits = if let Float(_, nan) = TABLE[self as usize].3 { nan } else { 0x5a5a_5a5a_5a5a_5a40 & self.mask() };
        bits | (variant % 31 + 1)
    }

    /// The least positive value.
    pub(crate) fn least(self) -> f64 {
        self.decode((self != E8M0).into()).float()
    }

    /// The lowest and highest finite values.
    pub(crate) fn bounds(self) -> (Number, Number) {
        let values = i128::from(self.mask()) + 1;
        match TABLE[self as usize].3 {
            Float(mantissa_bits, _) => {
                let infinity = self.mask() >> 1 >> mantissa_bits << mantissa_bits;
                let max = self.decode(infinity - 1).float();
                (Number::Float(-max), Number::Float(max))
            }
            Narrow(_) => {
                let max = narrow::largest(self);
                (Number::Float(if self == E8M0 { self.least() } else { -max }), Number::Float(max))
            }
            Complex(part) => part.bounds(),
            Signed => (Number::Int(-values / 2), Number::Int(values / 2 - 1)),
            Unsigned => (Number::Int(0), Number::Int(values - 1)),
            Boolean => (Number::Int(0), Number::Int(1)),
        }
    }

    /// Whether an integer dtype can hold `value`.
    pub(crate) fn holds(self, value: i128) -> bool {
        let (low, high) = self.bounds();
        (low.int()..=high.int()).contains(&value)
    }

    /// Floats are rounded once, to nearest even. Integers wrap.
    #[inline(always)]
    pub(crate) fn encode(self, number: Number) -> u64 {
        match self {
            F64 => number.float().to_bits(),
            F32 => (number.float() as f32).to_bits().into(),
            F16 => f16::from_f32(round_to_odd(number.float())).to_bits().into(),
            BF16 => bf16::from_f32(round_to_odd(number.float())).to_bits().into(),
            E4M3 | E5M2 | E8M0 | E2M1 => narrow::encode(self, number.float()),
            _ => number.int() as u64 & self.mask(),
        }
    }

    #[inline]
    pub(crate) fn decode(self, bits: u64) -> Number {
        match self {
            F64 => Number::Float(f64::from_bits(bits)),
            F32 => Number::Float(f32::from_bits(bits as u32).into()),
            F16 => Number::Float(f16::from_bits(bits as u16).into()),
            BF16 => Number::Float(bf16::from_bits(bits as u16).into()),
            I64 => Number::Int((bits as i64).into()),
            I32 => Number::Int((bits as i32).into()),
            I16 => Number::Int((bits as i16).into()),
            I8 => Number::Int((bits as i8).into()),
            I4 => Number::Int(((bits as i8) << 4 >> 4).into()),
            E4M3 | E5M2 | E8M0 | E2M1 => Number::Float(narrow::decode(self, bits & self.mask())),
            U64 | U32 | U16 | U8 | U4 | Bool | C64 | C128 => Number::Int((bits & self.mask()).into()),
        }
    }

    pub(crate) fn mask(self) -> u64 {
        u64::MAX >> 64usize.saturating_sub(TABLE[self as usize].2)
    }

    pub(crate) fn round(self, number: Number) -> Number {
        self.decode(self.encode(number))
    }

    /// The float `steps` representable values above `value`, which must be one of this dtype.
    pub(crate) fn step(self, value: f64, steps: i64) -> f64 {
        self.ranked(self.rank(value).saturating_add(steps))
    }

    /// A float's position among those of its dtype, counted from zero.
    pub(crate) fn rank(self, value: f64) -> i64 {
        let magnitude = self.encode(Number::Float(value.abs())) as i64;
        if value < 0.0 { -magnitude } else { magnitude }
    }

    /// The inverse of [`DType::rank`].
    pub(crate) fn ranked(self, rank: i64) -> f64 {
        let magnitude = self.decode(rank.unsigned_abs().min(self.rank(f64::INFINITY) as u64)).float();
        if rank < 0 { -magnitude } else { magnitude }
    }

    /// The same element in as few digits as tell it from its neighbours, for people to read.
    pub(crate) fn shortest(self, number: Number) -> Number {
        let exact = self.round(number);
        let value = exact.float();
        if !self.is_float() || !value.is_finite() || (value.fract() == 0.0 && value.abs() < 1e13) {
            return exact;
        }
        (0..17)
            .filter_map(|digits| format!("{value:.digits$e}").parse().ok().map(Number::Float))
            .find(|short| self.round(*short) == exact)
            .unwrap_or(exact)
    }

    /// The bits of element `index` of little-endian `bytes`.
    #[inline]
    pub(crate) fn read(self, bytes: &[u8], index: usize) -> u64 {
        match self.size() {
            1 => bytes[index].into(),
            2 => u16::from_le_bytes(bytes.as_chunks().0[index]).into(),
            4 => u32::from_le_bytes(bytes.as_chunks().0[index]).into(),
            _ => u64::from_le_bytes(bytes.as_chunks().0[index]),
        }
    }

    #[inline]
    pub(crate) fn write(self, bytes: &mut [u8], index: usize, bits: u64) {
        match self.size() {
            1 => bytes[index] = bits as u8,
            2 => bytes.as_chunks_mut().0[index] = (bits as u16).to_le_bytes(),
            4 => bytes.as_chunks_mut().0[index] = (bits as u32).to_le_bytes(),
            _ => bytes.as_chunks_mut().0[index] = bits.to_le_bytes(),
        }
    }

    /// Gives each element of `bytes` the bits that `element` has for its index.
    #[inline(always)]
    pub(crate) fn fill(self, bytes: &mut [u8], element: impl Fn(u64) -> u64) {
        #[inline(always)]
        fn of_size<const N: usize>(bytes: &mut [u8], element: impl Fn(u64) -> u64) {
            let (elements, mut index) = (bytes.as_chunks_mut::<N>().0, 0);
            // A build with little optimisation, as for `cargo test`, would call an iterator for each element.
            while index < elements.len() {
                let bits = element(index as u64).to_le_bytes();
                elements[index] = *bits.first_chunk().expect("no element is wider than its bits");
                index += 1;
            }
        }
        match self.size() {
            1 => of_size::<1>(bytes, element),
            2 => of_size::<2>(bytes, element),
            4 => of_size::<4>(bytes, element),
            _ => of_size::<8>(bytes, element),
        }
    }

    /// The indices of the elements of `bytes` that have these bits or, without `alike`, other bits.
    pub(crate) fn search(self, bytes: &[u8], bits: u64, alike: bool) -> Vec<u64> {
        fn of_size<const N: usize>(bytes: &[u8], bits: u64, alike: bool) -> Vec<u64> {
            let (elements, wanted) = (bytes.as_chunks::<N>().0, bits.to_le_bytes().as_chunks::<N>().0[0]);
            // Usually nothing is found, and counting first is quicker because it needs no branch.
            let count = elements.iter().filter(|element| (**element == wanted) == alike).count();
            let found = (0..).zip(elements).filter(|(_, element)| (**element == wanted) == alike);
            found.map(|(index, _)| index).take(count).collect()
        }
        match self.size() {
            1 => of_size::<1>(bytes, bits, alike),
            2 => of_size::<2>(bytes, bits, alike),
            4 => of_size::<4>(bytes, bits, alike),
            _ => of_size::<8>(bytes, bits, alike),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Narrows so that a second, coarser rounding gives the correctly rounded result, which `half`'s `from_f64` does not.
#[inline]
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if f64::from(near) == value || !near.is_finite() {
        return near;
    }
    let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_are_rounded_once() {
        let just_past_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-40);
        assert_eq!(F16.encode(Number::Float(just_past_a_tie)), 0x3c01);
        assert_eq!(F16.encode(Number::Float(1.0 + 2f64.powi(-11))), 0x3c00);
        assert_eq!(F16.encode(Number::Float(65520.0)), 0x7c00);
        assert_eq!(BF16.encode(Number::Float(1.0 + 2f64.powi(-8) + 2f64.powi(-40))), 0x3f81);
    }

    #[test]
    fn each_row_agrees_with_the_conversions() {
        for (position, dtype) in DType::all().enumerate() {
            assert_eq!(dtype as usize, position);
            let dtype = dtype.part().unwrap_or(dtype);
            let (low, high) = dtype.bounds();
            assert_eq!((dtype.round(low), dtype.round(high)), (low, high), "{dtype}");
            assert_ne!(dtype.poison(0) & dtype.mask(), dtype.poison(1) & dtype.mask(), "{dtype}");
            if dtype.is_packed() {
                continue;
            }
            assert_eq!(dtype.decode(dtype.poison(0)).float().is_nan(), dtype.is_float(), "{dtype}");
            assert!(dtype.cpp_names().iter().all(|name| DType::from_cpp(name) == Some(dtype)), "{dtype}");
        }
        assert_eq!((F64.bounds().1.float(), F16.bounds().1.float()), (f64::MAX, 65504.0));
        assert_eq!((F64.epsilon(), BF16.epsilon()), (f64::EPSILON, bf16::EPSILON.into()));
    }

    #[test]
    fn steps_cross_zero_and_stop_at_infinity() {
        assert_eq!(F16.step(F16.least(), -2), -F16.least());
        assert_eq!(F16.step(65504.0, 5), f64::INFINITY);
        assert_eq!(F32.shortest(Number::Float(0.1f32.into())), Number::Float(0.1));
    }
}
