//! Virtual memory management. A reservation is one buffer, so mappings that lie side by side act as one range, and an
//! access is good only where something is mapped and the device has been granted it.

use std::ops::Range;

use super::{
    buffers::{Buffer, Mapping, Origin, repeating},
    ranges::Ranges,
    store::{Generator, POISON},
    view::Use,
};

impl Mapping {
    /// With no device given, any will do.
    pub fn allows(&self, device: Option<usize>, how: Use) -> bool {
        self.grants.iter().any(|&(granted, writes)| device.is_none_or(|d| d == granted) && (writes || !how.writes()))
    }
}

/// What physical memory holds while it is not mapped, by offset.
pub struct Unmapped {
    bytes: Generator,
    written: Ranges,
}

impl Buffer {
    pub fn mapping_at(&self, address: u64) -> Option<&Mapping> {
        let first = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(first).filter(|mapping| mapping.range.contains(&address))
    }

    /// The mappings that overlap a range.
    pub fn mappings_in(&self, range: Range<u64>) -> &[Mapping] {
        let first = self.mappings.partition_point(|mapping| mapping.range.end <= range.start);
        &self.mappings[first..self.mappings.partition_point(|mapping| mapping.range.start < range.end).max(first)]
    }

    /// The end of the memory that goes on without a gap from an address of the buffer.
    pub fn end_from(&self, address: u64) -> u64 {
        if self.owner.origin != Origin::Reserved {
            return self.extent().end;
        }
        let later = self.mappings_in(address..u64::MAX).iter().map(|mapping| &mapping.range);
        later.fold(address, |end, range| if range.contains(&end) { range.end } else { end })
    }

    /// Whether so many bytes from an address of the buffer are all memory.
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        bytes <= self.end_from(address) - address
    }

    /// The device that has the memory at an address.
    pub fn device_at(&self, address: u64) -> usize {
        self.mapping_at(address).map_or(self.owner.device, |mapping| mapping.device)
    }

    /// Why the mappings in a range do not allow an access by a device, or by any if none is given.
    pub fn denial(&self, range: Range<u64>, device: Option<usize>, how: Use) -> Option<String> {
        let denied = self.mappings_in(range).iter().find(|mapping| !mapping.allows(device, how))?;
        let (who, offset) =
            (device.map_or("any device".into(), |d| format!("device {d}")), denied.range.start - self.extent().start);
        let (what, name) = (if how.writes() { "write" } else { "read" }, &self.owner.name);
        Some(format!("cuMemSetAccess has not let {who} {what} the mapping at byte {offset} of {name}"))
    }

    /// Nothing is mapped in the range yet. New physical memory has no contents, and is unwritten.
    pub fn map(&mut self, mapping: Mapping, contents: Option<Unmapped>) {
        let start = mapping.range.start;
        if let Some(Unmapped { bytes, written }) = contents {
            let written = written.iter().map(|run| run.start + start..run.end + start).collect();
            self.fill(mapping.range.clone(), std::sync::Arc::new(move |at, out| bytes(at - start, out)), &written);
        }
        self.mappings.insert(self.mappings.partition_point(|earlier| earlier.range.start < start), mapping);
    }

    /// Takes away the mapping of exactly this range. Its contents are given if they are wanted, and if it has any.
    pub fn unmap(&mut self, range: Range<u64>, are_contents_wanted: bool) -> Option<Unmapped> {
        let written = Ranges::from_iter(
            self.written.within(range.clone()).map(|run| run.start - range.start..run.end - range.start),
        );
        let contents = (are_contents_wanted && !written.is_empty())
            .then(|| Unmapped { bytes: self.store.snapshot(range.clone(), 0), written });
        self.mappings.retain(|mapping| mapping.range != range);
        self.stored.remove(&range.clone().into());
        self.fill(range, repeating(vec![POISON]), &Ranges::default());
        contents
    }
}
