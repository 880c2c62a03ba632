//! The runtime's allocations, copies and memsets in three dimensions.

use std::ffi::c_int;

use kernelproof_machine::memory::Origin;

use super::{
    copy::{DEVICE_TO_DEVICE, sides},
    errors::INVALID_PITCH_VALUE,
};
use crate::{
    driver::{
        copy::{self, Call, Side},
        entry::{In, Out, Unlocked, exports},
        memory::row_pitch,
        memset,
        status::Outcome,
        volume::{self, Volume},
    },
    target::Target,
};

/// A `cudaExtent`: bytes, rows and planes.
#[repr(C)]
#[derive(Clone, Copy)]
struct Extent([u64; 3]);

/// A `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Pitched {
    address: u64,
    pitch: u64,
    width: u64,
    rows: u64,
}

impl Pitched {
    fn volume(self, side: Side, position: [u64; 3], Extent([width, ..]): Extent) -> Outcome<Volume> {
        let volume = Volume { side: Side { pitch: self.pitch, ..side }, rows: self.rows, position };
        if position[0].saturating_add(width) > self.pitch { Err(INVALID_PITCH_VALUE) } else { Ok(volume) }
    }
}

/// `out` is a [`Pitched`].
fn allocate(unlocked: Unlocked, out: Out<u64>, Extent([width, rows, planes]): Extent) -> Outcome {
    let pitch = row_pitch(width)?;
    out.set_all([0, pitch, width, rows])?;
    super::allocate(unlocked, out, pitch.saturating_mul(rows).saturating_mul(planes), Origin::Driver)
}

fn set(unlocked: Unlocked, to: Pitched, value: u32, extent: Extent, call: Call) -> Outcome {
    let mut planes = to.volume(copy::device(to.address), [0; 3], extent)?.planes(extent.0)?;
    planes.try_for_each(|plane| memset::set::<1>(unlocked, plane, value, extent.0[0], extent.0[1], call))
}

/// One end of a `cudaMemcpy3DParms`, or with a device of a `cudaMemcpy3DPeerParms`.
#[repr(C)]
struct End<Device> {
    array: usize,
    position: [u64; 3],
    pointer: Pitched,
    device: Device,
}

#[repr(C)]
struct Request<Device, Kind> {
    from: End<Device>,
    to: End<Device>,
    extent: Extent,
    kind: Kind,
}

fn copy_as<Device, Kind>(unlocked: Unlocked, request: &Request<Device, Kind>, kind: u32, call: Call) -> Outcome {
    let Request { from, to, extent, .. } = request;
    if from.array != 0 || to.array != 0 {
        return volume::no_arrays(unlocked);
    }
    let (target, source) = sides(to.pointer.address, from.pointer.address, kind)?;
    let (to, from) =
        (to.pointer.volume(target, to.position, *extent)?, from.pointer.volume(source, from.position, *extent)?);
    volume::copy(unlocked, to, from, extent.0, call)
}

fn copy(unlocked: Unlocked, request: In<Request<(), u32>>, call: Call) -> Outcome {
    request.get().and_then(|request| copy_as(unlocked, request, request.kind, call))
}

fn copy_peer(unlocked: Unlocked, request: In<Request<c_int, ()>>, call: Call) -> Outcome {
    copy_as(unlocked, request.get()?, DEVICE_TO_DEVICE, call)
}

pub(super) fn exports() -> Vec<Target> {
    use Call::{Async, Plain};
    exports! {
        cudaMalloc3D => allocate,
        cudaMemset3D => |u: Unlocked, to, value, extent| set(u, to, value, extent, Plain),
        cudaMemset3DAsync => |u: Unlocked, to, value, extent, on| set(u, to, value, extent, Async(on)),
        cudaMemcpy3D => |u: Unlocked, request| copy(u, request, Plain),
        cudaMemcpy3DAsync => |u: Unlocked, request, on| copy(u, request, Async(on)),
        cudaMemcpy3DPeer => |u: Unlocked, request| copy::between_peers(u, || copy_peer(u, request, Plain)),
        cudaMemcpy3DPeerAsync => |u: Unlocked, request, on| copy_peer(u, request, Async(on)),
    }
}
