//! The device's `printf`: finds each conversion's argument, and leaves the formatting to the C library.

use std::ffi::{CString, c_int};

/// The most that one string or one conversion may be.
const MAX_BYTES: usize = 4096;

/// Reads a C string with `read`, which takes an address and a size.
pub(super) fn string<E>(address: u64, read: &mut impl FnMut(u64, u32) -> Result<u64, E>) -> Result<Vec<u8>, E> {
    let bytes = (0..MAX_BYTES as u64).map(|index| read(address.wrapping_add(index), 1).map(|byte| byte as u8));
    bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
}

/// The text, and the number of arguments used. They lie one after another, each aligned to its size.
pub(super) fn format<E>(
    format: u64,
    mut arguments: u64,
    read: &mut impl FnMut(u64, u32) -> Result<u64, E>,
) -> Result<(Vec<u8>, u64), E> {
    let (mut text, mut count) = (Vec::new(), 0);
    let mut next = |size: u32| {
        let address = arguments.wrapping_add(arguments.wrapping_neg() % u64::from(size));
        (arguments, count) = (address.wrapping_add(size.into()), count + 1);
        address
    };
    let mut bytes = string(format, read)?.into_iter().peekable();
    while let Some(byte) = bytes.next() {
        if byte != b'%' || bytes.next_if_eq(&b'%').is_some() {
            text.push(byte);
            continue;
        }
        let mut spec = vec![b'%'];
        while let Some(byte) = bytes.next_if(|byte| b"-+ #.*0123456789".contains(byte)) {
            match byte {
                b'*' => spec.extend((read(next(4), 4)? as i32).to_string().bytes()),
                _ => spec.push(byte),
            }
        }
        let length: Vec<u8> = std::iter::from_fn(|| bytes.next_if(|byte| b"hlzjt".contains(byte))).collect();
        let wide = length.iter().any(|&byte| byte != b'h');
        let Some(conversion) = bytes.next() else { break };
        let with = |length: &[u8]| CString::new([&spec[..], length, &[conversion]].concat()).unwrap_or_default();
        let mut out = [0_u8; MAX_BYTES];
        macro_rules! snprintf {
            ($length:expr, $value:expr) => {{
                let (spec, value) = (with($length), $value);
                // SAFETY: the format has one conversion, which takes a value of this type, and the size is the
                // buffer's.
                unsafe { libc::snprintf(out.as_mut_ptr().cast(), out.len(), spec.as_ptr(), value) }
            }};
        }
        let written = match conversion {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' if wide => snprintf!(b"ll", read(next(8), 8)?),
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                snprintf!(&length[..length.len().min(2)], read(next(4), 4)? as c_int)
            }
            b'c' => snprintf!(b"", read(next(4), 4)? as c_int),
            b'p' => snprintf!(b"", read(next(8), 8)?),
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => snprintf!(b"", f64::from_bits(read(next(8), 8)?)),
            b's' => {
                let value = match read(next(8), 8)? {
                    0 => b"(null)".to_vec(),
                    address => string(address, read)?,
                };
                let value = CString::new(value).unwrap_or_default();
                snprintf!(b"", value.as_ptr())
            }
            _ => {
                text.extend(with(&length).as_bytes());
                0
            }
        };
        text.extend(&out[..(written.max(0) as usize).min(MAX_BYTES - 1)]);
    }
    Ok((text, count))
}

#[cfg(test)]
mod tests {
    #[test]
    fn arguments_are_found_by_size_and_alignment() {
        let mut memory = [0_u8; 256];
        let format = b"%d|%5.2f|%lld|%-4s|%*x|%%|%n";
        memory[128..][..format.len()].copy_from_slice(format);
        memory[200..202].copy_from_slice(b"ab");
        let words = [u64::from(-7_i32 as u32), 1.5_f64.to_bits(), 1 << 40, 200, 3 | 255 << 32];
        memory[..40].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let mut read = |at: u64, size: u32| {
            Ok::<_, ()>(memory[at as usize..][..size as usize].iter().rev().fold(0, |v, &b| v << 8 | u64::from(b)))
        };
        assert_eq!(super::format(128, 0, &mut read), Ok((b"-7| 1.50|1099511627776|ab  | ff|%|%n".to_vec(), 6)));
    }
}
