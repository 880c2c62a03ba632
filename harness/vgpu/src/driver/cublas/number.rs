//! The element types of cuBLAS. Every value of each is exactly a pair of `f64`.

use std::ops::{Add, Mul};

use half::{bf16, f16};

use crate::driver::{entry::Unlocked, status::Outcome};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Number {
    pub re: f64,
    pub im: f64,
}

impl Number {
    pub const ZERO: Number = Number::real(0.0);

    pub const fn real(re: f64) -> Number {
        Number { re, im: 0.0 }
    }

    pub fn conjugate(self) -> Number {
        Number { im: -self.im, ..self }
    }
}

impl Add for Number {
    type Output = Number;

    fn add(self, other: Number) -> Number {
        Number { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Mul for Number {
    type Output = Number;

    fn mul(self, other: Number) -> Number {
        Number { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    I32,
    /// A complex number of two `f32`.
    C32,
    C64,
}

impl Type {
    /// The type that the letter in a name such as `cublasSgemm` stands for.
    pub const fn of_letter(letter: char) -> Type {
        match letter {
            'H' => Type::F16,
            'S' => Type::F32,
            'D' => Type::F64,
            'C' => Type::C32,
            _ => Type::C64,
        }
    }

    /// By `cudaDataType`.
    pub fn of_code(code: u32) -> Outcome<Type> {
        Ok(match code {
            0 => Type::F32,
            1 => Type::F64,
            2 => Type::F16,
            3 => Type::I8,
            4 => Type::C32,
            5 => Type::C64,
            10 => Type::I32,
            14 => Type::Bf16,
            _ => return Unlocked.with(|driver| Err(driver.unsupported(&format!("cudaDataType {code} in cuBLAS")))),
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Type::I8 => 1,
            Type::F16 | Type::Bf16 => 2,
            Type::F32 | Type::I32 => 4,
            Type::F64 | Type::C32 => 8,
            Type::C64 => 16,
        }
    }

    /// The type of the real part.
    pub fn real(self) -> Type {
        match self {
            Type::C32 => Type::F32,
            Type::C64 => Type::F64,
            real => real,
        }
    }

    pub fn is_complex(self) -> bool {
        self != self.real()
    }

    /// Rounds to the nearest value of the real part's type. An integer wraps.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Type::F16 => f16::from_f64(value).into(),
            Type::Bf16 => bf16::from_f64(value).into(),
            Type::F32 | Type::C32 => (value as f32).into(),
            Type::F64 | Type::C64 => value,
            Type::I8 => (value as i64 as i8).into(),
            Type::I32 => (value as i64 as i32).into(),
        }
    }

    /// Reads the element at the start of some bytes.
    pub fn decode(self, bytes: &[u8]) -> Number {
        fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
            std::array::from_fn(|index| bytes[index])
        }
        let part = |bytes: &[u8]| match self {
            Type::F16 => f16::from_le_bytes(first(bytes)).into(),
            Type::Bf16 => bf16::from_le_bytes(first(bytes)).into(),
            Type::F32 | Type::C32 => f32::from_le_bytes(first(bytes)).into(),
            Type::F64 | Type::C64 => f64::from_le_bytes(first(bytes)),
            Type::I8 => i8::from_le_bytes(first(bytes)).into(),
            Type::I32 => i32::from_le_bytes(first(bytes)).into(),
        };
        Number { re: part(bytes), im: if self.is_complex() { part(&bytes[self.bytes() / 2..]) } else { 0.0 } }
    }

    /// Writes an element at the start of some bytes.
    pub fn encode(self, number: Number, bytes: &mut [u8]) {
        for (part, out) in [number.re, number.im].into_iter().zip(bytes[..self.bytes()].chunks_mut(self.real().bytes()))
        {
            let bits = match self {
                Type::F16 => f16::from_f64(part).to_bits().into(),
                Type::Bf16 => bf16::from_f64(part).to_bits().into(),
                Type::F32 | Type::C32 => (part as f32).to_bits().into(),
                Type::F64 | Type::C64 => part.to_bits(),
                Type::I8 | Type::I32 => part as i64 as u64,
            };
            out.copy_from_slice(&bits.to_le_bytes()[..out.len()]);
        }
    }
}
