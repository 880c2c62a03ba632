//! Floats of 8 bits and fewer, as the Open Compute Project's specifications give them, and the packing of 4-bit elements.

use super::dtype::DType;

/// The exponent's bias, the bits of the mantissa, the code of the largest finite value, and the sign's bit.
fn format(dtype: DType) -> (i32, u32, u64, u64) {
    match dtype {
        DType::E4M3 => (7, 3, 0x7e, 0x80),
        DType::E5M2 => (15, 2, 0x7b, 0x80),
        DType::E8M0 => (127, 0, 0xfe, 0),
        _ => (1, 1, 0x7, 0x8),
    }
}

pub fn largest(dtype: DType) -> f64 {
    decode(dtype, format(dtype).2)
}

pub fn decode(dtype: DType, bits: u64) -> f64 {
    let (bias, mantissa_bits, largest, sign) = format(dtype);
    let code = bits & !sign;
    let (exponent, mantissa) = ((code >> mantissa_bits) as i32, (code & ((1 << mantissa_bits) - 1)) as f64);
    let fraction = mantissa / f64::from(1 << mantissa_bits);
    let magnitude = match () {
        () if dtype == DType::E5M2 && code == largest + 1 => f64::INFINITY,
        () if code > largest => f64::NAN,
        // e8m0 has no zero, and no subnormal numbers.
        () if exponent == 0 && dtype != DType::E8M0 => fraction * 2f64.powi(1 - bias),
        () => (1.0 + fraction) * 2f64.powi(exponent - bias),
    };
    if bits & sign == 0 { magnitude } else { -magnitude }
}

/// Rounds to nearest even, and saturates as CUDA's conversions do. Only e5m2 keeps an infinity, and e2m1 has no NaN.
pub fn encode(dtype: DType, value: f64) -> u64 {
    let ((bias, mantissa_bits, largest, sign), magnitude) = (format(dtype), value.abs());
    let code = match () {
        () if value.is_nan() => return if sign == 0 { largest + 1 } else { sign - 1 },
        () if value.is_infinite() && dtype == DType::E5M2 => largest + 1,
        () if magnitude >= decode(dtype, largest) => largest,
        () => {
            let least = i32::from(dtype != DType::E8M0) - bias;
            let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(least);
            let steps = (magnitude * 2f64.powi(mantissa_bits as i32 - exponent)).round_ties_even() as i64;
            (steps + (i64::from(exponent + bias - 1) << mantissa_bits)).max(0) as u64
        }
    };
    code | if value.is_sign_negative() { sign } else { 0 }
}

/// Two elements to a byte, the first in the low half. The last byte of an odd number is completed with `padding`.
pub fn pack(elements: &[u8], padding: u8) -> Vec<u8> {
    elements.chunks(2).map(|pair| pair[0] & 15 | pair.get(1).unwrap_or(&padding) << 4).collect()
}

pub fn unpack(bytes: &[u8], len: u64) -> Vec<u8> {
    bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]).take(len as usize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_survives_and_ties_go_to_even() {
        for (dtype, codes, max) in [(DType::E4M3, 256, 448.0), (DType::E5M2, 256, 57344.0), (DType::E2M1, 16, 6.0)] {
            let finite = Vec::from_iter((0..codes).filter(|code| decode(dtype, *code).is_finite()));
            assert!(finite.iter().all(|code| encode(dtype, decode(dtype, *code)) == *code), "{dtype}");
            assert_eq!((largest(dtype), decode(dtype, encode(dtype, -1e9))), (max, -max));
            for code in
                finite.into_iter().filter(|code| (0.0..max).contains(&decode(dtype, *code)) && *code < codes / 2)
            {
                let tie = decode(dtype, code).midpoint(decode(dtype, code + 1));
                assert_eq!(
                    [tie.next_down(), tie, tie.next_up()].map(|x| encode(dtype, x)),
                    [code, code + code % 2, code + 1]
                );
            }
        }
        assert!((0..255).all(|code| decode(DType::E8M0, code) == 2f64.powi(code as i32 - 127)));
        assert!((0..256).all(|code| encode(DType::E8M0, decode(DType::E8M0, code)) == code));
        assert_eq!([DType::E4M3, DType::E5M2].map(|dtype| encode(dtype, f64::INFINITY)), [0x7e, 0x7c]);
        assert!(decode(DType::E4M3, encode(DType::E4M3, f64::NAN)).is_nan());
        assert_eq!((pack(&[1, 2, 3], 5), unpack(&[0x21, 0x53], 3)), (vec![0x21, 0x53], vec![1, 2, 3]));
    }
}
