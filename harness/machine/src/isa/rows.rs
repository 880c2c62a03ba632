//! Turns a function of one lane into a function of a warp.

use std::mem::MaybeUninit;

use crate::lanes::Row;

/// The entry point of a common operation: `(destination, a, b, c, mask)`. It writes the lanes of `mask` only.
///
/// # Safety
/// All four pointers must be valid, also those of sources that the operation lacks. Any of them may be the same row.
pub type Direct = unsafe fn(*mut Row, *const Row, *const Row, *const Row, u32);

/// The most destinations that any operation has.
pub const MAX_DESTS: usize = 8;
/// The most sources that any operation has.
pub const MAX_SOURCES: usize = 24;

type WarpFn = dyn Fn(&mut [Row], &[&Row], u32) + Send + Sync;

/// The code of an operation.
pub(super) enum Body {
    Direct(Direct),
    /// Fills zeroed scratch rows, whose active lanes are then copied to the destinations.
    Warp(Box<WarpFn>),
}

impl Body {
    /// # Safety
    /// Every pointer must be valid.
    pub unsafe fn run(&self, dests: &[*mut Row], sources: &[*const Row], mask: u32) {
        static UNUSED: Row = Row([0; 32]);
        let mut rows = [&UNUSED; MAX_SOURCES];
        match self {
            Body::Direct(direct) => {
                let source = |index: usize| sources.get(index).copied().unwrap_or(&UNUSED);
                // SAFETY: the caller passes valid rows.
                unsafe { direct(dests[0], source(0), source(1), source(2), mask) }
            }
            Body::Warp(function) => {
                for (row, &source) in rows.iter_mut().zip(sources) {
                    // SAFETY: valid by the caller's promise, and no longer in use when the destinations are written.
                    *row = unsafe { &*source };
                }
                let mut scratch = [MaybeUninit::<Row>::uninit(); MAX_DESTS];
                let scratch = &mut scratch[..dests.len()];
                scratch.fill(MaybeUninit::zeroed());
                // SAFETY: these rows have just been filled.
                let results = unsafe { &mut *(scratch as *mut [MaybeUninit<Row>] as *mut [Row]) };
                function(results, &rows, mask);
                for (&dest, result) in dests.iter().zip(results) {
                    // SAFETY: valid by the caller's promise.
                    merge(unsafe { &mut *dest }, result, mask);
                }
            }
        }
    }
}

/// The numbers of the lanes in `mask`.
pub(super) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[inline(always)]
fn merge(dest: &mut Row, result: &Row, mask: u32) {
    if mask == u32::MAX {
        *dest = *result;
    } else {
        lanes(mask).for_each(|lane| dest.0[lane] = result.0[lane]);
    }
}

/// An operation on whole rows: `(results, sources, mask)`.
pub(super) fn warp(function: impl Fn(&mut [Row], &[&Row], u32) + Send + Sync + 'static) -> Body {
    Body::Warp(Box::new(function))
}

/// An operation with several results, computed one lane at a time.
pub(super) fn each_to_many<const N: usize>(function: impl Fn([u64; 4]) -> [u64; N] + Send + Sync + 'static) -> Body {
    warp(move |results, sources, mask| {
        for lane in lanes(mask) {
            let values = function(std::array::from_fn(|index| sources[index].0[lane]));
            results.iter_mut().zip(values).for_each(|(row, value)| row.0[lane] = value);
        }
    })
}

/// An operation computed one lane at a time.
pub(super) fn each(function: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Body {
    each_to_many(move |sources| [function(sources)])
}

/// Writes an operation once, as `hot!(ty in [U32, S32] => |a, b, c| ...)`. Where the named variables have the listed
/// values it is compiled with them as constants, into vector code. With other values it runs one lane at a time.
macro_rules! hot {
    (|$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {
        $crate::isa::rows::vector(#[inline(always)] |$a, $b, $c| $body)
    };
    ($($name:ident in $cases:tt),+ => |$a:pat_param, $b:pat_param, $c:pat_param| $body:expr) => {
        hot!(@pick ($($name $cases)+) ($a, $b, $c) $body)
            .unwrap_or_else(|| $crate::isa::rows::each(move |[$a, $b, $c, _]| $body))
    };
    (@pick ($name:ident $cases:tt $($rest:tt)*) $sources:tt $body:expr) => {
        hot!(@cases $name $cases ($($rest)*) $sources $body)
    };
    (@pick () ($a:pat_param, $b:pat_param, $c:pat_param) $body:expr) => {
        Some(hot!(|$a, $b, $c| $body))
    };
    (@cases $name:ident [$($case:expr),+] $rest:tt $sources:tt $body:expr) => {
        $(if $name == $case { hot!(@pick $rest $sources { let $name = $case; $body }) } else)+ { None }
    };
}
pub(super) use hot;

/// An operation compiled for the widest vectors of this CPU. It also runs on inactive lanes, so it must not panic. It
/// vectorises only if all that it calls is inlined: use `#[inline(always)]` functions, and no closures or adapters.
pub(super) fn vector<F: Fn(u64, u64, u64) -> u64 + Copy>(_: F) -> Body {
    #[cfg(target_arch = "x86_64")]
    return Body::Direct(match x86::level() {
        x86::Level::Avx512 => x86::avx512::<F>,
        x86::Level::Avx2 => x86::avx2::<F>,
        x86::Level::Plain => sparse::<F>,
    });
    #[cfg(not(target_arch = "x86_64"))]
    return Body::Direct(portable::<F>);
}

/// Calls a closure that captures nothing, knowing only its type. This is what makes it a plain function pointer.
#[inline(always)]
fn call<F: Fn(u64, u64, u64) -> u64 + Copy>(a: u64, b: u64, c: u64) -> u64 {
    const { assert!(size_of::<F>() == 0, "a vector operation cannot capture variables") };
    // SAFETY: the type has no bytes, is `Copy`, and `vector` was given a value of it.
    (unsafe { std::mem::zeroed::<F>() })(a, b, c)
}

/// Computes the active lanes only.
#[inline(always)]
unsafe fn sparse<F: Fn(u64, u64, u64) -> u64 + Copy>(d: *mut Row, a: *const Row, b: *const Row, c: *const Row, m: u32) {
    for lane in lanes(m) {
        // SAFETY: the contract of `Direct`. No reference outlives an access, so the rows may be the same.
        unsafe { (*d).0[lane] = call::<F>((*a).0[lane], (*b).0[lane], (*c).0[lane]) };
    }
}

/// Computes all lanes, in a loop that the compiler vectorises.
#[inline(always)]
fn dense<F: Fn(u64, u64, u64) -> u64 + Copy>(a: &Row, b: &Row, c: &Row) -> Row {
    let mut result = Row([0; 32]);
    for lane in 0..32 {
        result.0[lane] = call::<F>(a.0[lane], b.0[lane], c.0[lane]);
    }
    result
}

#[inline(always)]
unsafe fn portable<F: Fn(u64, u64, u64) -> u64 + Copy>(
    d: *mut Row,
    a: *const Row,
    b: *const Row,
    c: *const Row,
    m: u32,
) {
    // SAFETY: the contract of `Direct`. The sources are read before the destination is borrowed.
    unsafe { if m == u32::MAX { *d = dense::<F>(&*a, &*b, &*c) } else { sparse::<F>(d, a, b, c, m) } }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::is_x86_feature_detected as has;
    use std::arch::x86_64::{__m512i, _mm512_mask_store_epi64};

    use super::{Row, dense, portable, sparse};

    pub enum Level {
        Avx512,
        Avx2,
        Plain,
    }

    /// `KERNELPROOF_SIMD=avx2` or `none` lowers the level, so that one machine can test all three.
    pub fn level() -> Level {
        let limit = std::env::var("KERNELPROOF_SIMD").unwrap_or_default();
        let avx2 = has!("avx2") && has!("fma") && has!("bmi1") && has!("lzcnt") && has!("popcnt") && limit != "none";
        let avx512 = has!("avx512f") && has!("avx512dq") && has!("avx512vl") && has!("avx512bw") && limit != "avx2";
        match (avx2, avx512) {
            (true, true) => Level::Avx512,
            (true, false) => Level::Avx2,
            (false, _) => Level::Plain,
        }
    }

    #[target_feature(enable = "avx2,fma,bmi1,lzcnt,popcnt")]
    pub unsafe fn avx2<F>(d: *mut Row, a: *const Row, b: *const Row, c: *const Row, mask: u32)
    where
        F: Fn(u64, u64, u64) -> u64 + Copy,
    {
        // SAFETY: the contract of `Direct`.
        unsafe { portable::<F>(d, a, b, c, mask) }
    }

    #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,fma,bmi1,lzcnt,popcnt")]
    pub unsafe fn avx512<F>(d: *mut Row, a: *const Row, b: *const Row, c: *const Row, mask: u32)
    where
        F: Fn(u64, u64, u64) -> u64 + Copy,
    {
        // SAFETY: the contract of `Direct`. A row is four aligned vectors, and all are computed before one is stored.
        unsafe {
            if mask & mask.wrapping_sub(1) == 0 {
                return sparse::<F>(d, a, b, c, mask);
            }
            let result: [__m512i; 4] = std::mem::transmute(dense::<F>(&*a, &*b, &*c));
            if mask == u32::MAX {
                return d.cast::<[__m512i; 4]>().write(result);
            }
            for (index, vector) in result.into_iter().enumerate() {
                _mm512_mask_store_epi64(d.cast::<i64>().add(8 * index), (mask >> (8 * index)) as u8, vector);
            }
        }
    }
}
