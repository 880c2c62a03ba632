//! Takes an example's tensors back after a launch, and finds what changed that should not have.

use std::ops::Range;

use kernelproof_vgpu as vgpu;

use super::stage::{Placed, Stage, gaps};
use super::support::Pattern;
use super::{Buffer, Data, Settled, Written};
use crate::base::finding::{Finding, Kind};
use crate::base::text::{count, past_end};
use crate::case::{Launcher, Role};
use crate::example::Tensor;
use crate::worker::protocol::{Environment, Stop};

impl<'m> Stage<'m, '_> {
    /// As [`Machine::settle`](super::Machine::settle), for the work of `launcher`.
    pub fn settle(&mut self, launcher: &Launcher, what: &str) -> Settled {
        // Inline launches are all on one stream, so one wait serves for them and for the fetch.
        let is_on_first_stream = matches!(launcher, Launcher::Inline(_))
            && self.machine.environment == Environment::Native
            && self.example.recipe.conditions.data_device == 0;
        // A fault stays with its context, so one that the fetch meets is met again.
        if is_on_first_stream && self.fetch() == Ok(true) { Settled::default() } else { self.machine.settle(what) }
    }

    /// Reads back, behind the work on the stream, what was sent from the host, and says whether there was any. A
    /// reference's inputs are not looked at.
    fn fetch(&mut self) -> Result<bool, Stop> {
        let wanted = self.placed.iter_mut().zip(&self.example.tensors);
        let wanted = wanted
            .filter_map(|(placed, tensor)| placed.as_mut().filter(|_| self.is_for_launch || tensor.role.is_output()));
        let wanted = Vec::from_iter(wanted.filter(|placed| placed.before.is_some() && placed.after.is_none()));
        if wanted.is_empty() {
            return Ok(false);
        }
        let images = self.machine.fetch(&Vec::from_iter(wanted.iter().map(|placed| &placed.buffer)))?;
        wanted.into_iter().zip(images).for_each(|(placed, image)| placed.after = Some(image));
        Ok(true)
    }

    /// Reads the outputs back, and reports what changed that should not have: with `untouched`, anything.
    pub fn inspect(mut self, untouched: bool) -> Result<(Vec<Finding>, Vec<Written<'m>>), Stop> {
        self.fetch()?;
        let (mut findings, mut outputs) = (Vec::new(), Vec::new());
        let tensors = &self.example.tensors;
        let mut owners: Vec<usize> = (0..tensors.len()).collect();
        for (output, input) in tensors.iter().enumerate().filter_map(|(output, tensor)| Some((output, tensor.alias?))) {
            owners[input] = if self.placed[output].is_none() { output } else { input };
        }
        for (position, owner) in owners.into_iter().enumerate() {
            let Some(Placed { buffer, before, after }) = self.placed[position].take() else { continue };
            let (tensor, role) = (&tensors[position], tensors[owner].role);
            let body = body(&buffer);
            findings.extend(self.overrun(tensor, &buffer, after.as_deref())?);
            if role == Role::In || (untouched && role != Role::Scratch) {
                let images = before
                    .as_ref()
                    .zip(after.as_ref())
                    .map(|(before, after)| (&before[body.clone()], &after[body.clone()]));
                findings.extend(self.modification(tensor, &buffer, images)?);
            }
            if role.is_output() {
                let (address, poison) = (buffer.address, self.poison(tensor.dtype));
                let (data, _buffer) = match after {
                    Some(after) => {
                        (Data::Host(row_major(tensor, after, body)), Some(buffer).filter(|_| self.machine.is_virtual()))
                    }
                    None => (Data::Device(buffer), None),
                };
                outputs.push(Written { tensor: owner, data, address, poison, _buffer });
            }
        }
        outputs.sort_by_key(|output| output.tensor);
        Ok((findings, outputs))
    }

    /// The outputs alone, as of a reference.
    pub fn into_outputs(mut self) -> Result<Vec<(usize, Data<'m>)>, Stop> {
        self.fetch()?;
        let tensors = &self.example.tensors;
        let placed = self.placed.into_iter().enumerate().filter(|(position, _)| tensors[*position].role.is_output());
        let data = |position: usize, Placed { buffer, after, .. }| match after {
            Some(after) => Data::Host(row_major(&tensors[position], after, body(&buffer))),
            None => Data::Device(buffer),
        };
        Ok(placed.filter_map(|(position, placed)| Some((position, data(position, placed?)))).collect())
    }

    /// A write to the guards, or to a gap between elements.
    fn overrun(&self, tensor: &Tensor, buffer: &Buffer, after: Option<&[u8]>) -> Result<Option<Finding>, Stop> {
        let (dtype, [lead, trail]) = (tensor.dtype, buffer.guards);
        let size = dtype.size() as u64;
        let read = |start: i64, len: u64| match after {
            Some(after) => Ok(std::borrow::Cow::from(&after[(start + lead as i64) as usize..][..len as usize])),
            None => buffer.read(start, len as usize).map(Into::into),
        };
        let changed =
            |start: i64, len: u64| read(start, len).map(|bytes| dtype.search(&bytes, self.poison(dtype), false));
        let finding =
            |place: String| Ok(Some(Finding::new(Kind::OutOfBounds, format!("write {place} `{}`", tensor.name))));
        if let Some(first) = changed(buffer.bytes as i64, trail)?.first() {
            return finding(past_end(first * size));
        }
        if let Some(last) = changed(-(lead as i64), lead)?.last() {
            return finding(format!("{} before", count(lead - last * size, "byte")));
        }
        for gap in if after.is_some() && tensor.role != Role::Scratch { gaps(tensor) } else { Vec::new() } {
            if let Some(first) = changed((gap.start * size) as i64, (gap.end - gap.start) * size)?.first() {
                let site = self.machine.last_store(buffer.address + (gap.start + first) * size).unwrap_or_default();
                let message = format!(
                    "write to position {} of `{}`, a gap between its elements (strides {:?})",
                    gap.start + first,
                    tensor.name,
                    tensor.strides
                );
                return Ok(Some(Finding { site, ..Finding::new(Kind::OutOfBounds, message) }));
            }
        }
        Ok(None)
    }

    fn modification(
        &self,
        tensor: &Tensor,
        buffer: &Buffer,
        images: Option<(&[u8], &[u8])>,
    ) -> Result<Option<Finding>, Stop> {
        let (dtype, size) = (tensor.dtype, tensor.dtype.size() as u64);
        let original = |index| {
            if tensor.role.is_input() { self.example.element(tensor, index, None) } else { Ok(self.poison(dtype)) }
        };
        let now = |index| {
            buffer.read((tensor.position(index) * size) as i64, size as usize).map(|bytes| dtype.read(&bytes, 0))
        };
        let first = match images {
            Some((before, after)) if before == after => None,
            Some((before, after)) => {
                let bits = |image, index| dtype.read(image, tensor.position(index) as usize);
                (0..tensor.len).find(|index| bits(before, *index) != bits(after, *index))
            }
            None if self.machine.is_virtual() => {
                const CHUNK: u64 = 1 << 16;
                let stored = vgpu::written_ranges(buffer.address).into_iter();
                let runs = stored.map(|run| run.start / size..run.end.div_ceil(size));
                let changed = |run: Range<u64>| -> Result<Option<u64>, Stop> {
                    let bytes = buffer.read((run.start * size) as i64, ((run.end - run.start) * size) as usize)?;
                    Ok(run
                        .zip(0..)
                        .find(|(index, at)| original(*index).ok() != Some(dtype.read(&bytes, *at)))
                        .map(|found| found.0))
                };
                let chunks =
                    |run: Range<u64>| run.clone().step_by(CHUNK as usize).map(move |at| at..run.end.min(at + CHUNK));
                runs.flat_map(chunks).find_map(|run| changed(run).transpose()).transpose()?
            }
            None => {
                let pattern = if tensor.role.is_input() {
                    Pattern::of(&tensor.elements, None)
                } else {
                    Pattern::constant(self.poison(dtype))
                };
                self.machine.support()?.search(buffer, dtype, &pattern, false)?.map(|(_, first)| first)
            }
        };
        let Some(index) = first else { return Ok(None) };
        let [was, is] = [original(index)?, now(index)?].map(|bits| dtype.shortest(dtype.decode(bits)));
        let site = self.machine.last_store(buffer.address + tensor.position(index) * size).unwrap_or_default();
        Ok(Some(Finding {
            site,
            ..Finding::new(
                Kind::InputModified,
                format!("{} was changed from {was} to {is}", tensor.element_name(index)),
            )
        }))
    }
}

/// Where a buffer lies in an image of it and its guards.
fn body(buffer: &Buffer) -> Range<usize> {
    buffer.guards[0] as usize..(buffer.guards[0] + buffer.bytes) as usize
}

/// The elements that lie in `body` of a memory image.
fn row_major(tensor: &Tensor, mut image: Vec<u8>, body: Range<usize>) -> Vec<u8> {
    image.truncate(body.end);
    image.drain(..body.start);
    if tensor.is_contiguous() {
        return image;
    }
    let size = tensor.dtype.size();
    (0..tensor.len).flat_map(|index| &image[tensor.position(index) as usize * size..][..size]).copied().collect()
}
