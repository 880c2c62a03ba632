//! Global memory as some blocks of a launch see it: shared until they write, then private until it is committed.
//!
//! So a run of blocks can be thrown away, and several can go on at once with no locks.

use std::{borrow::Cow, ops::Range};

use rustc_hash::FxHashMap;

use super::{
    buffers::Buffer,
    deferred::Deferred,
    ranges::Ranges,
    region::{Bits, Region},
    store::PAGE,
};
use crate::{finding::SourceLine, lanes::Span};

/// How an access uses memory. Atomic and volatile accesses are strong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    StrongRead,
    StrongWrite,
}

impl Use {
    pub const ALL: [Use; 4] = [Use::Write, Use::StrongWrite, Use::Read, Use::StrongRead];

    pub fn writes(self) -> bool {
        matches!(self, Use::Write | Use::StrongWrite)
    }

    pub fn is_strong(self) -> bool {
        matches!(self, Use::StrongRead | Use::StrongWrite)
    }

    pub fn noun(self) -> &'static str {
        ["read", "write", "atomic read", "atomic write"][self as usize]
    }
}

pub(crate) struct Page<'m> {
    pub region: Region<'m>,
    pub address: u64,
    /// The offsets that belong to the buffer.
    pub valid: Range<u32>,
    /// An index into [`View::buffers`].
    pub buffer: usize,
    pub is_read_only: bool,
    pub deferred: Deferred,
    pub(super) used: [Bits; 4],
}

impl Page<'_> {
    /// Whether some elements of `size` bytes are in bounds and aligned, and the page has been read before.
    #[inline(always)]
    fn allows_short_cut(&self, Range { start, end }: Range<u32>, size: u32) -> bool {
        let is_valid = self.valid.start <= start && end <= self.valid.end && start & (size - 1) == 0;
        is_valid && !self.used[Use::Read as usize].is_absent()
    }

    /// One lane's plain read, if it is valid, of written bytes, and not the page's first.
    #[inline(always)]
    pub fn read_one(&mut self, address: u64, size: u32) -> Option<u64> {
        let offset = (address - self.address) as u32;
        (self.allows_short_cut(offset..offset + size, size) && self.region.written.is_absent()).then(|| {
            self.used[Use::Read as usize].put(offset, size, (1 << size) - 1);
            self.region.get(offset, size)
        })
    }

    /// [`Self::read_one`] for 32 consecutive elements. `take` gets their bytes, and says whether it has used them.
    #[inline(always)]
    pub fn read_coalesced(&mut self, address: u64, size: u32, take: impl FnOnce(&[u8]) -> bool) -> bool {
        let start = (address - self.address) as u32;
        let end = start + 32 * size;
        let is_taken = self.allows_short_cut(start..end, size)
            && self.region.is_written(start..end)
            && take(&self.region.data[start as usize..end as usize]);
        if is_taken {
            self.used[Use::Read as usize].set(start..end);
        }
        is_taken
    }

    /// Adds an access to the footprint.
    #[inline]
    pub fn note(&mut self, how: Use, span: &Span) {
        let bits = &mut self.used[how as usize];
        if bits.is_absent() {
            *bits = Bits::new(self.region.data.len());
        }
        bits.mark(span);
    }

    /// The same for some offsets.
    pub fn note_bytes(&mut self, how: Use, offsets: &Ranges) {
        let bits = &mut self.used[how as usize];
        if bits.is_absent() {
            *bits = Bits::new(self.region.data.len());
        }
        offsets.iter().for_each(|range| bits.set(range.start as u32..range.end as u32));
    }
}

/// What a run has done to the heap.
pub(super) struct HeapUse {
    pub used_bytes: u64,
    pub next_slot: u64,
    /// The index in the view of each of the run's allocations, by slot.
    pub allocated: FxHashMap<u64, usize>,
    /// The start of each allocation that the run has freed, and the line that freed it, by slot.
    pub freed: FxHashMap<u64, (u64, SourceLine)>,
    pub has_failed: bool,
}

pub(crate) struct View<'m> {
    /// The run owns those that it has allocated from the heap.
    pub buffers: Vec<Cow<'m, Buffer>>,
    pub(super) heap: Option<HeapUse>,
    pub pages: Vec<Page<'m>>,
    buffer_indices: FxHashMap<u64, usize>,
    page_indices: FxHashMap<u64, usize>,
    /// What each page of host memory held when it was opened, by its index.
    pub(super) host_pages: Vec<(usize, Vec<u8>)>,
    /// A cache of `page_indices`.
    recent: [(u64, usize); 256],
}

impl<'m> View<'m> {
    pub fn new() -> View<'m> {
        let (buffer_indices, page_indices, host_pages) = Default::default();
        View {
            buffers: Vec::new(),
            heap: None,
            pages: Vec::new(),
            buffer_indices,
            page_indices,
            host_pages,
            recent: [(1, 0); 256],
        }
    }

    /// The index of the page around an address, if it is open.
    #[inline]
    pub fn find(&mut self, address: u64) -> Option<usize> {
        let page = address / PAGE * PAGE;
        let recent = &mut self.recent[(page.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as usize];
        if recent.0 != page {
            *recent = (page, *self.page_indices.get(&page)?);
        }
        Some(recent.1)
    }

    /// Opens the page around an address of `buffer`, and returns its index.
    pub fn open(&mut self, buffer: &'m Buffer, address: u64, is_read_only: bool) -> usize {
        let address = address / PAGE * PAGE;
        let index = *self.buffer_indices.entry(buffer.extent().start).or_insert_with(|| {
            self.buffers.push(Cow::Borrowed(buffer));
            self.buffers.len() - 1
        });
        let offsets = |range: Range<u64>| (range.start - address) as u32..(range.end - address) as u32;
        let valid = buffer.store.valid(address);
        let mut region = Region::written(buffer.store.page(address));
        // A sweep, whose blocks start only roughly in order, will want all of the page. Fetched at once its cache misses
        // overlap, which a warp at a time they do not.
        if [1, 2, 4].into_iter().any(|back| self.page_indices.contains_key(&address.wrapping_sub(back * PAGE))) {
            std::hint::black_box(region.data.iter().step_by(64).fold(0, |all, byte| all | byte));
        }
        if buffer.store.is_on_host() {
            self.host_pages.push((self.pages.len(), region.data.to_vec()));
        }
        if !buffer.written.covers(valid.clone()) {
            region.written = Bits::new(region.data.len());
            buffer.written.within(valid.clone()).for_each(|range| region.written.set(offsets(range)));
        }
        self.add_page(index, valid, region, is_read_only)
    }

    /// Adds the page in which a buffer has the addresses `valid`, and returns its index.
    pub(super) fn add_page(
        &mut self,
        buffer: usize,
        valid: Range<u64>,
        region: Region<'m>,
        is_read_only: bool,
    ) -> usize {
        let address = valid.start / PAGE * PAGE;
        let valid = (valid.start - address) as u32..(valid.end - address) as u32;
        let (deferred, used) = Default::default();
        self.pages.push(Page { region, address, valid, buffer, is_read_only, deferred, used });
        self.page_indices.insert(address, self.pages.len() - 1);
        self.pages.len() - 1
    }
}
