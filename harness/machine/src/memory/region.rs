//! A run of bytes that a warp reads and writes at once: a page, a shared variable, a parameter or a stack frame.

use std::{borrow::Cow, ops::Range};

use super::store::POISON;
use crate::lanes::{self, ALL, Row, Span, vectorised};

/// To look at the bits of this many bytes is quicker than to look at those of each lane.
const MAX_SCANNED_BYTES: u32 = 4096;

/// One bit for each byte of a region.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    pub fn new(bytes: usize) -> Bits {
        Bits(vec![0; bytes.div_ceil(64)])
    }

    /// Whether it has no bytes at all, as when made by `default`.
    pub fn is_absent(&self) -> bool {
        self.0.is_empty()
    }

    /// The words that a range of bytes lies in, and the masks of its parts of the first and the last.
    #[inline(always)]
    fn words(range: &Range<u32>) -> (Range<usize>, u64, u64) {
        let words = range.start as usize / 64..range.end.div_ceil(64) as usize;
        (words, u64::MAX << (range.start % 64), u64::MAX >> (range.end.wrapping_neg() % 64))
    }

    /// Calls `change` with each word of a range, and the mask of the range's part of it.
    #[inline(always)]
    fn update(&mut self, range: Range<u32>, change: impl Fn(&mut u64, u64)) {
        if range.is_empty() {
            return;
        }
        let (words, from_start, to_end) = Self::words(&range);
        match &mut self.0[words] {
            [word] => change(word, from_start & to_end),
            // The 128 bytes of a warp's usual access are spared the loop.
            [low, high] => {
                change(low, from_start);
                change(high, to_end);
            }
            [low, between @ .., high] => {
                change(low, from_start);
                between.iter_mut().for_each(|word| change(word, u64::MAX));
                change(high, to_end);
            }
            [] => {}
        }
    }

    #[inline]
    pub fn set(&mut self, range: Range<u32>) {
        self.update(range, |word, mask| *word |= mask);
    }

    pub fn clear(&mut self, range: Range<u32>) {
        self.update(range, |word, mask| *word &= !mask);
    }

    #[inline]
    fn all(&self, range: Range<u32>) -> bool {
        let (words, from_start, to_end) = Self::words(&range);
        match self.0.get(words).filter(|_| !range.is_empty()) {
            Some([word]) => !word & from_start & to_end == 0,
            Some([low, between @ .., high]) => {
                !low & from_start | !high & to_end == 0
                    && between.iter().fold(u64::MAX, |all, word| all & word) == u64::MAX
            }
            _ => range.is_empty(),
        }
    }

    /// The bits of one aligned access.
    #[inline]
    pub fn get(&self, offset: u32, size: u32) -> u32 {
        (self.0[offset as usize / 64] >> (offset % 64)) as u32 & ALL >> (32 - size)
    }

    #[inline]
    pub fn put(&mut self, offset: u32, size: u32, bits: u32) {
        let word = &mut self.0[offset as usize / 64];
        *word = *word & !(u64::from(ALL >> (32 - size)) << (offset % 64)) | u64::from(bits) << (offset % 64);
    }

    #[inline]
    pub fn mark(&mut self, span: &Span) {
        if span.contiguous || span.lanes != 0 && span.end - span.start == span.size {
            return self.set(span.start..span.end);
        }
        // Scattered accesses mostly come back to bytes that others have touched.
        if span.end - span.start <= MAX_SCANNED_BYTES && self.all(span.start..span.end) {
            return;
        }
        let ones = u64::from(ALL >> (32 - span.size));
        for offset in lanes::each(span.lanes).map(|lane| span.offsets[lane]) {
            self.0[offset as usize / 64] |= ones << (offset % 64);
        }
    }

    pub fn without(&self, other: &Bits) -> Bits {
        Bits(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours & !theirs).collect())
    }

    /// Calls `visit` with runs of set bits, in order, counted from `base`. A run may start where the last one ended.
    pub fn runs(&self, base: u64, mut visit: impl FnMut(Range<u64>)) {
        if !self.is_absent() && self.0.iter().fold(u64::MAX, |all, word| all & word) == u64::MAX {
            return visit(base..base + 64 * self.0.len() as u64);
        }
        for (at, mut word) in (base..).step_by(64).zip(self.0.iter().copied()) {
            while word != 0 {
                let start = word.trailing_zeros();
                let end = start + (word >> start).trailing_ones();
                visit(at + u64::from(start)..at + u64::from(end));
                word &= u64::MAX.checked_shl(end).unwrap_or(0);
            }
        }
    }
}

pub(crate) struct Region<'a> {
    /// Copied when first written, if borrowed.
    pub data: Cow<'a, [u8]>,
    /// Which bytes hold a value. Absent if all do.
    pub written: Bits,
    pub dirty: bool,
}

impl<'a> Region<'a> {
    pub fn unwritten(bytes: usize) -> Region<'a> {
        Region { data: vec![POISON; bytes].into(), written: Bits::new(bytes), dirty: false }
    }

    pub fn written(data: Cow<'a, [u8]>) -> Region<'a> {
        Region { data, written: Bits::default(), dirty: false }
    }

    /// Makes an [`unwritten`](Region::unwritten) region as new.
    pub fn reset(&mut self) {
        if std::mem::take(&mut self.dirty) {
            self.erase(0..self.data.len() as u32);
        }
    }

    pub fn erase(&mut self, range: Range<u32>) {
        self.data.to_mut()[range.start as usize..range.end as usize].fill(POISON);
        self.written.clear(range);
    }

    /// The lanes that touch an unwritten byte.
    #[inline]
    pub fn unwritten_lanes(&self, span: &Span) -> u32 {
        if self.written.is_absent()
            || span.end - span.start <= MAX_SCANNED_BYTES && self.written.all(span.start..span.end)
        {
            return 0;
        }
        let complete = ALL >> (32 - span.size);
        let lanes = lanes::each(span.lanes).filter(|&lane| self.written.get(span.offsets[lane], span.size) != complete);
        lanes.fold(0, |mask, lane| mask | 1 << lane)
    }

    #[inline]
    pub fn is_written(&self, range: Range<u32>) -> bool {
        self.written.is_absent() || self.written.all(range)
    }

    /// Which bytes of one aligned access hold a value.
    pub fn written_at(&self, offset: u32, size: u32) -> u32 {
        if self.written.is_absent() { ALL >> (32 - size) } else { self.written.get(offset, size) }
    }

    /// Says which bytes of one aligned access hold a value.
    pub fn set_written(&mut self, offset: u32, size: u32, bits: u32) {
        if self.written.is_absent() {
            self.written = Bits::new(self.data.len());
            self.written.set(0..self.data.len() as u32);
        }
        self.written.put(offset, size, bits);
    }

    /// The unwritten bytes among some, counted from `base` for the first of those.
    pub fn unwritten_in(&self, range: Range<u32>, base: u64) -> impl Iterator<Item = Range<u64>> {
        let (start, is_whole) = (range.start, self.is_written(range.clone()));
        let offsets = range.take(if is_whole { 0 } else { usize::MAX }).filter(|&at| self.written.get(at, 1) == 0);
        offsets.map(move |at| base + u64::from(at - start)).map(|at| at..at + 1)
    }

    /// Writes some bytes, and returns whether that changed what was there.
    pub fn write(&mut self, offset: u32, bytes: &[u8]) -> bool {
        self.dirty = true;
        if !self.written.is_absent() {
            self.written.set(offset..offset + bytes.len() as u32);
        }
        let old = &mut self.data.to_mut()[offset as usize..][..bytes.len()];
        let changed = old != bytes;
        old.copy_from_slice(bytes);
        changed
    }

    /// Reads into `row` the `width` bytes that lie `skip` bytes into each lane's access.
    #[inline]
    pub fn load(&self, span: &Span, skip: u32, width: u32, row: &mut Row) {
        assert!(span.end as usize <= self.data.len() && skip + width <= span.size);
        if span.lanes.is_power_of_two() {
            row.0[lanes::first(span.lanes)] = self.get(span.start + skip, width);
        } else {
            gather(&self.data[skip as usize..], span, width, row);
        }
    }

    /// The converse of [`load`](Region::load), in lane order. Returns the lanes that changed what was there.
    #[inline]
    pub fn store(&mut self, span: &Span, skip: u32, width: u32, row: &Row) -> u32 {
        self.dirty = true;
        scatter(&mut self.data.to_mut()[skip as usize..], span, width, row)
    }

    /// Gives each lane's `width` bytes the value of `change(lane, old)`, in lane order.
    #[inline]
    pub fn update(&mut self, span: &Span, width: u32, change: impl FnMut(usize, u64) -> u64) {
        self.dirty = true;
        update_each(self.data.to_mut(), width, lanes::each(span.lanes).map(|lane| (span.offsets[lane], lane)), change);
    }

    #[inline]
    pub fn mark_written(&mut self, span: &Span) {
        if !self.written.is_absent() {
            self.written.mark(span);
        }
    }

    #[inline]
    pub fn get(&self, offset: u32, width: u32) -> u64 {
        let bytes = &self.data[offset as usize..];
        by_width!(width, read(bytes))
    }

    #[inline]
    pub fn put(&mut self, offset: u32, width: u32, value: u64) {
        self.dirty = true;
        let bytes = &mut self.data.to_mut()[offset as usize..];
        by_width!(width, write(bytes, value));
    }
}

/// Calls the instance of a function for a width of 1, 2, 4 or 8 bytes.
macro_rules! by_width {
    ($width:expr, $function:ident($($arg:expr),*)) => {
        match $width {
            1 => $function::<1>($($arg),*),
            2 => $function::<2>($($arg),*),
            4 => $function::<4>($($arg),*),
            _ => $function::<8>($($arg),*),
        }
    };
}
use by_width;

#[inline(always)]
fn read<const N: usize>(bytes: &[u8]) -> u64 {
    let mut value = [0; 8];
    value[..N].copy_from_slice(&bytes[..N]);
    u64::from_le_bytes(value)
}

#[inline(always)]
fn widen<const N: usize>(bytes: [u8; N]) -> u64 {
    read::<N>(&bytes)
}

/// Returns whether the bytes changed.
#[inline(always)]
fn write<const N: usize>(bytes: &mut [u8], value: u64) -> bool {
    let changed = read::<N>(bytes) != value & u64::MAX >> (64 - 8 * N);
    bytes[..N].copy_from_slice(&value.to_le_bytes()[..N]);
    changed
}

/// Replaces the `width` bytes at each offset in turn, by what `change` makes of the offset's companion and of them.
#[inline(always)]
pub(super) fn update_each<T>(
    data: &mut [u8],
    width: u32,
    offsets: impl Iterator<Item = (u32, T)>,
    mut change: impl FnMut(T, u64) -> u64,
) {
    macro_rules! of_width {
        ($bytes:literal) => {
            for (offset, companion) in offsets {
                let bytes = &mut data[offset as usize..][..$bytes];
                write::<$bytes>(bytes, change(companion, read::<$bytes>(bytes)));
            }
        };
    }
    match width {
        1 => of_width!(1),
        2 => of_width!(2),
        4 => of_width!(4),
        _ => of_width!(8),
    }
}

vectorised! {
    /// Loads the i-th of 32 equal parts of `bytes` into lane i of `dests`. Returns false, with nothing done, if the
    /// addresses in `base` are not consecutive, or if there are not 1, 2 or 4 `dests`.
    pub(crate) fn load_coalesced(bytes: &[u8], rows: &mut [Row], base: u32, dests: &[u32], width: u32) -> bool {
        let (addresses, shift, numbers) = (&rows[base as usize].0, (bytes.len() / 32).trailing_zeros(), lanes::numbers());
        let mut mismatches = 0;
        for (address, &lane) in addresses.iter().zip(numbers) {
            mismatches |= address.wrapping_sub(addresses[0]) ^ u64::from(lane) << shift;
        }
        mismatches == 0
            && match *dests {
                [dest] => by_width!(width, deinterleave(bytes, rows, [dest])),
                [x, y] => by_width!(width, deinterleave(bytes, rows, [x, y])),
                [x, y, z, w] => by_width!(width, deinterleave(bytes, rows, [x, y, z, w])),
                _ => false,
            }
    }
}

/// Gives each lane in turn an element of `N` bytes for each of `dests`. Returns false if that would leave bytes over.
#[inline(always)]
fn deinterleave<const N: usize>(bytes: &[u8], rows: &mut [Row], dests: impl AsRef<[u32]>) -> bool {
    let (elements, dests) = (bytes.as_chunks::<N>().0, dests.as_ref());
    if elements.len() != 32 * dests.len() {
        return false;
    }
    for (index, &dest) in dests.iter().enumerate() {
        rows[dest as usize].0 = lanes::by_lane!(|lane| widen(elements[lane * dests.len() + index]));
    }
    true
}

vectorised! {
    fn gather(data: &[u8], span: &Span, width: u32, row: &mut Row) {
        by_width!(width, gather_as(data, span, row))
    }
}

#[inline(always)]
fn gather_as<const N: usize>(data: &[u8], span: &Span, row: &mut Row) {
    if span.is_whole_row() && span.size as usize == N {
        let bytes = &data[span.start as usize..][..32 * N];
        let elements = &bytes.as_chunks::<N>().0[..32];
        row.0 = lanes::by_lane!(|lane| widen(elements[lane]));
    } else if span.lanes == ALL && span.end - span.start == span.size {
        row.0 = [read::<N>(&data[span.start as usize..]); 32];
    } else if span.lanes == ALL {
        for (value, &offset) in row.0.iter_mut().zip(&span.offsets) {
            // SAFETY: each lane's access ends by `span.end`, which `load` has checked against the data.
            *value = read::<N>(unsafe { data.get_unchecked(offset as usize..offset as usize + N) });
        }
    } else {
        lanes::each(span.lanes).for_each(|lane| row.0[lane] = read::<N>(&data[span.offsets[lane] as usize..]));
    }
}

vectorised! {
    fn scatter(data: &mut [u8], span: &Span, width: u32, row: &Row) -> u32 {
        by_width!(width, scatter_as(data, span, row))
    }
}

#[inline(always)]
fn scatter_as<const N: usize>(data: &mut [u8], span: &Span, row: &Row) -> u32 {
    if span.is_whole_row() && span.size as usize == N {
        let bytes = &mut data[span.start as usize..][..32 * N];
        let elements = &mut bytes.as_chunks_mut::<N>().0[..32];
        let changed = lanes::mask_of!(|lane| widen(elements[lane]) != row.0[lane] & u64::MAX >> (64 - 8 * N));
        for (element, value) in elements.iter_mut().zip(&row.0) {
            element.copy_from_slice(&value.to_le_bytes()[..N]);
        }
        return changed;
    }
    let mut store = |lane: usize| write::<N>(&mut data[span.offsets[lane] as usize..], row.0[lane]);
    lanes::each(span.lanes).fold(0, |changed, lane| changed | u32::from(store(lane)) << lane)
}
