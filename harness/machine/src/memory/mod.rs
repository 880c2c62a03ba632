//! Memory: the buffers of all devices in one address space, and the regions in which a warp reads and writes.

pub(crate) mod address;
mod buffers;
mod changes;
mod deferred;
mod heap;
mod mapping;
mod ranges;
mod region;
mod store;
mod view;

pub use address::is_host_address;
pub use buffers::{Buffer, Mapping, Memory, Origin, OutOfMemory, Owner, repeating};
pub(crate) use buffers::{StoreLog, relative_to};
pub(crate) use changes::Changes;
pub use changes::Footprint;
pub use heap::Heap;
pub(crate) use heap::{MALLOC_ALIGNMENT, Request};
pub use mapping::Unmapped;
pub use ranges::Ranges;
pub(crate) use region::{Region, load_coalesced};
pub(crate) use store::PAGE;
pub use store::{Generator, Store};
pub use view::Use;
pub(crate) use view::View;
