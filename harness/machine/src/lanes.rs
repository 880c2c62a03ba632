//! Warp-wide helpers of the executor, written as plain loops over 32 lanes and compiled for each level of SIMD.

/// One register of a whole warp. Values are zero-extended, and a predicate is 0 or 1. An operation ignores the bits of
/// a source beyond its type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct Row(pub [u64; 32]);

pub(crate) const ALL: u32 = u32::MAX;

/// The number of each lane. If the compiler knew them, it would simplify a few lanes apart and so break up the vectors.
#[inline(always)]
pub(crate) fn numbers() -> &'static [u32; 32] {
    static NUMBERS: [u32; 32] = {
        let (mut numbers, mut lane) = ([0; 32], 0);
        while lane < 32 {
            numbers[lane] = lane as u32;
            lane += 1;
        }
        numbers
    };
    std::hint::black_box(&NUMBERS)
}

/// The lanes of a mask, lowest first.
#[inline]
pub(crate) fn each(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| first(lanes));
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

#[inline]
pub(crate) fn first(lanes: u32) -> usize {
    lanes.trailing_zeros() as usize & 31
}

/// An array with an expression's value in each lane. Unlike a closure, it is sure to be inlined, and so vectorised.
macro_rules! by_lane {
    (|$lane:ident| $value:expr) => {{
        let mut values = [Default::default(); 32];
        #[allow(clippy::needless_range_loop)]
        for $lane in 0..32_usize {
            values[$lane] = $value;
        }
        values
    }};
}
pub(crate) use by_lane;

/// Folds an expression's values in all lanes, in the same way.
macro_rules! reduce {
    ($start:expr, $combine:expr, |$lane:ident| $value:expr) => {{
        let mut total = $start;
        #[allow(clippy::needless_range_loop)]
        for $lane in 0..32_usize {
            total = $combine(total, $value);
        }
        total
    }};
}

/// The mask of the lanes in which a condition holds.
macro_rules! mask_of {
    (|$lane:ident| $condition:expr) => {
        $crate::lanes::signs($crate::lanes::by_lane!(|$lane| -i8::from($condition)))
    };
}
pub(crate) use mask_of;

/// The mask of the bytes that are negative. No loop is compiled into the one instruction that x86 has for this.
#[inline(always)]
pub(crate) fn signs(bytes: [i8; 32]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: any 16 bytes are a vector, and every x86-64 has SSE2.
    unsafe {
        use std::arch::x86_64::{__m128i, _mm_movemask_epi8};
        let [low, high] = std::mem::transmute::<[i8; 32], [__m128i; 2]>(bytes);
        _mm_movemask_epi8(low) as u32 | (_mm_movemask_epi8(high) as u32) << 16
    }
    #[cfg(not(target_arch = "x86_64"))]
    reduce!(0, std::ops::BitOr::bitor, |lane| u32::from(bytes[lane] < 0) << lane)
}

/// Compiles a function for each level of SIMD. A call runs the widest version whose every feature the processor has.
macro_rules! vectorised {
    ($function:item) => {
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512vl+avx512bw+avx512dq", "x86_64+avx2"))]
        $function
    };
}
pub(crate) use vectorised;

vectorised! {
    /// The lanes in which a predicate holds.
    pub(crate) fn truth(row: &Row) -> u32 {
        mask_of!(|lane| row.0[lane] & 1 == 1)
    }
}

vectorised! {
    /// The lanes whose low 32 bits are `value`.
    pub(crate) fn equal(row: &Row, value: u32) -> u32 {
        mask_of!(|lane| row.0[lane] as u32 == value)
    }
}

vectorised! {
    pub(crate) fn fill(row: &mut Row, value: u64) {
        row.0 = [value; 32];
    }
}

/// What some lanes of one instruction touch within one region of memory.
#[derive(Clone, Debug, Default)]
#[repr(C, align(64))]
pub(crate) struct Span {
    /// From the region's start, and aligned to `size`. Those of other lanes mean nothing.
    pub offsets: [u32; 32],
    pub lanes: u32,
    /// The bytes that each lane touches: a power of two, [`Span::MAX_SIZE`] at most.
    pub size: u32,
    /// The least offset, and the end of the greatest.
    pub start: u32,
    pub end: u32,
    /// Whether the lanes are neighbours and touch `start..end` in order.
    pub contiguous: bool,
}

/// Where lanes may access a region: lane `i` is at offset `(addresses[i] + bias) & wrap`, within `start..end`.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub bias: u64,
    pub wrap: u64,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub const MAX_SIZE: u32 = 32;

    /// Becomes those of `lanes` that make a valid, aligned access inside the window, or at least the first of them.
    /// Returns false if the first lane's access is not valid.
    #[inline]
    pub fn locate(&mut self, addresses: &Row, lanes: u32, size: u32, window: Window) -> bool {
        let Some(slack) = (window.end - window.start).checked_sub(size) else { return false };
        let offset = |lane: usize| addresses.0[lane].wrapping_add(window.bias) & window.wrap;
        let inside = |offset: u64| offset.wrapping_sub(window.start.into()) <= slack.into();
        let (lane, others) = (first(lanes), lanes & (lanes - 1));
        let at = offset(lane);
        if !inside(at) || at & u64::from(size - 1) != 0 {
            return false;
        }
        self.size = size;
        if others != 0 && inside(offset(first(others))) {
            locate_all(self, addresses, lanes, &window, at as u32);
        } else {
            // A lone thread, or a warp that is scattered over many pages.
            self.offsets[lane] = at as u32;
            (self.lanes, self.start, self.end, self.contiguous) = (1 << lane, at as u32, at as u32 + size, true);
        }
        true
    }

    /// Moves each lane to its own copy of the region.
    pub fn spread(&mut self, stride: u32) {
        if self.lanes.is_power_of_two() {
            self.offsets[first(self.lanes)] += first(self.lanes) as u32 * stride;
        } else {
            (0_u32..).zip(&mut self.offsets).for_each(|(lane, offset)| *offset = offset.wrapping_add(lane * stride));
        }
        self.start += first(self.lanes) as u32 * stride;
        self.end += self.lanes.ilog2() * stride;
        self.contiguous = self.lanes.is_power_of_two();
    }

    /// The access of all but some lanes, if any is left.
    pub fn without(&self, dropped: u32) -> Option<Span> {
        let lanes = self.lanes & !dropped;
        let offsets = || each(lanes).map(|lane| self.offsets[lane]);
        Some(Span { lanes, start: offsets().min()?, end: offsets().max()? + self.size, contiguous: false, ..*self })
    }

    /// Whether a whole warp touches consecutive elements.
    #[inline]
    pub fn is_whole_row(&self) -> bool {
        self.contiguous && self.lanes == ALL
    }
}

vectorised! {
    /// The first of `lanes` is known to be valid, at the offset `at`.
    fn locate_all(span: &mut Span, addresses: &Row, lanes: u32, window: &Window, at: u32) {
        let (size, lowest) = (span.size, first(lanes) as u32);
        // An offset of more than 32 bits becomes one that is too large.
        let offsets: [u32; 32] =
            by_lane!(|lane| (addresses.0[lane].wrapping_add(window.bias) & window.wrap).min(ALL.into()) as u32);
        span.offsets = offsets;
        let numbers = numbers();

        let (origin, shift) = (at.wrapping_sub(lowest * size), size.trailing_zeros());
        let in_line = mask_of!(|lane| offsets[lane] == origin.wrapping_add(numbers[lane] << shift));
        let is_contiguous = |lanes: u32| lanes & !in_line == 0 && lanes >> lowest & (lanes >> lowest).wrapping_add(1) == 0;
        let mut lanes = lanes;
        // In a block that is narrower than a warp, the lanes in this region may be contiguous although all lanes are not.
        if !is_contiguous(lanes) {
            let slack = window.end - window.start - size;
            let is_valid = |offset: u32| (offset.wrapping_sub(window.start) <= slack) & (offset & (size - 1) == 0);
            lanes &= mask_of!(|lane| is_valid(offsets[lane]));
        }
        if is_contiguous(lanes) {
            let length = (lanes >> lowest).trailing_ones().min((window.end - at) >> shift);
            (span.lanes, span.contiguous) = (ALL >> (32 - length) << lowest, true);
            (span.start, span.end) = (at, at + length * size);
            return;
        }
        let is_used = |lane: usize| lanes >> (numbers[lane] & 31) & 1 == 1;
        (span.lanes, span.contiguous) = (lanes, false);
        span.start = reduce!(ALL, u32::min, |lane| if is_used(lane) { offsets[lane] } else { ALL });
        span.end = reduce!(0, u32::max, |lane| if is_used(lane) { offsets[lane].wrapping_add(size) } else { 0 });
    }
}
