//! Takes an example's tensors back after a launch, and finds what changed that should not have.

use std::ops::Range;

use kernelproof_vgpu as vgpu;

use super::staged::{Placed, StagedTensors, gaps};
use super::{Buffer, Data, Settled, Written};
use crate::base::finding::{Finding, Kind};
use crate::base::narrow;
use crate::base::text::{count, past_end};
use crate::case::{Launcher, Role};
use crate::example::Tensor;
use crate::worker::protocol::{Environment, Stop};

impl<'m> StagedTensors<'m, '_> {
    /// Waits for the work of `launcher`, as [`Machine::settle`](super::Machine::settle) does.
    pub fn settle(&mut self, launcher: &Launcher, what: &str) -> Settled {
        // Inline launches are all on one stream, so one wait serves for them and for the fetch.
        let is_on_first_stream = matches!(launcher, Launcher::Inline(_))
            && self.machine.environment == Environment::Native
            && self.example.recipe.conditions.data_device == 0;
        // A fault is sticky, so if the fetch meets one, the wait that follows reports it.
        if is_on_first_stream && self.fetch() == Ok(true) { Settled::default() } else { self.machine.settle(what) }
    }

    /// Reads back the tensors that came from the host, once the stream is done, and says whether there were any. A
    /// reference's inputs are left out.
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

    /// Reads the outputs back, and reports writes outside them. With `untouched`, a write to an output is reported too.
    pub fn inspect(mut self, untouched: bool) -> Result<(Vec<Finding>, Vec<Written<'m>>), Stop> {
        self.fetch()?;
        let (mut findings, mut outputs, tensors) = (Vec::new(), Vec::new(), &self.example.tensors);
        // The memory of an input that an output shares belongs to that output.
        let mut owners: Vec<usize> = (0..tensors.len()).collect();
        for (output, input) in tensors.iter().enumerate().filter_map(|(output, tensor)| Some((output, tensor.alias?))) {
            owners[input] = if self.placed[output].is_none() { output } else { input };
        }
        for (position, owner) in owners.into_iter().enumerate() {
            let Some(placed) = self.placed[position].take() else { continue };
            let (tensor, role) = (&tensors[position], tensors[owner].role);
            findings.extend(self.overrun(tensor, &placed)?);
            if role == Role::In || (untouched && role != Role::Scratch) {
                findings.extend(self.modification(tensor, &placed)?);
            }
            if role.is_output() {
                let (address, poison) = (placed.buffer.address, self.poison(tensor.dtype) & tensor.dtype.mask());
                let (data, buffer) = placed.into_data(tensor);
                let _buffer = buffer.filter(|_| self.machine.is_virtual());
                outputs.push(Written { tensor: owner, data, address, poison, _buffer });
            }
        }
        outputs.sort_by_key(|output| output.tensor);
        Ok((findings, outputs))
    }

    /// Reads the outputs back with no checks, as for a reference. Each comes with its position.
    pub fn into_outputs(mut self) -> Result<Vec<(usize, Data<'m>)>, Stop> {
        self.fetch()?;
        let outputs = self.placed.into_iter().zip(&self.example.tensors).enumerate();
        let outputs = outputs.filter(|(_, (_, tensor))| tensor.role.is_output());
        Ok(outputs.filter_map(|(position, (placed, tensor))| Some((position, placed?.into_data(tensor).0))).collect())
    }

    /// A finding about a write to `address`, with the line that made it where that is known.
    fn bad_write(&self, kind: Kind, message: String, address: u64) -> Finding {
        Finding { site: self.machine.last_store(address).unwrap_or_default(), ..Finding::new(kind, message) }
    }

    /// Finds a write to the guard bytes, or to a gap between elements. If a waiver may name its line, each line has one.
    fn overrun(&self, tensor: &Tensor, Placed { buffer, after, .. }: &Placed) -> Result<Vec<Finding>, Stop> {
        let (dtype, [lead, trail]) = (tensor.dtype, buffer.guards);
        let size = dtype.size() as u64;
        let read = |start: i64, len: u64| match after {
            Some(after) => Ok(std::borrow::Cow::from(&after[(start + lead as i64) as usize..][..len as usize])),
            None => buffer.read(start, len as usize).map(Into::into),
        };
        let changed =
            |start: i64, len: u64| read(start, len).map(|bytes| dtype.search(&bytes, self.poison(dtype), false));
        let finding =
            |place: String| Ok(vec![Finding::new(Kind::OutOfBounds, format!("write {place} `{}`", tensor.name))]);
        if let Some(first) = changed(buffer.bytes as i64, trail)?.first() {
            return finding(past_end(first * size));
        }
        if let Some(last) = changed(-(lead as i64), lead)?.last() {
            return finding(format!("{} before", count(lead - last * size, "byte")));
        }
        let mut positions = Vec::new();
        for gap in if after.is_some() && tensor.role != Role::Scratch { gaps(tensor) } else { Vec::new() } {
            let in_gap = changed((gap.start * size) as i64, (gap.end - gap.start) * size)?;
            positions.extend(in_gap.into_iter().map(|at| gap.start + at));
        }
        let (address, Tensor { name, strides, .. }) = (|at: &u64| buffer.address + at * size, tensor);
        let finding = |at: u64| {
            let message =
                format!("write to position {at} of `{name}`, a gap between its elements (strides {strides:?})");
            self.bad_write(Kind::OutOfBounds, message, address(&at))
        };
        let apart = self.example.case.may_waive(Kind::OutOfBounds);
        Ok(self.machine.first_of_each_line(positions.into_iter(), address, apart).into_iter().map(finding).collect())
    }

    /// Finds the first element that no longer has the value that it was given, and likewise one for each line.
    fn modification(&self, tensor: &Tensor, placed: &Placed) -> Result<Vec<Finding>, Stop> {
        let (buffer, dtype, size) = (&placed.buffer, tensor.dtype, tensor.dtype.size() as u64);
        let original = |index| {
            if tensor.role.is_input() { self.example.element(tensor, index, None) } else { Ok(self.poison(dtype)) }
        };
        let images = placed.before.as_ref().zip(placed.after.as_ref());
        let address = |index: &u64| buffer.address + dtype.offset(tensor.position(*index));
        let apart = self.example.case.may_waive(Kind::InputModified);
        let indices = match images.map(|(before, after)| (&before[body(buffer)], &after[body(buffer)])) {
            Some((before, after)) if before == after => Vec::new(),
            Some((before, after)) => {
                let bits = |image, index| stored_bits(tensor, image, tensor.position(index));
                let changed = (0..tensor.len).filter(|index| bits(before, *index) != bits(after, *index));
                self.machine.first_of_each_line(changed, address, apart)
            }
            // The virtual GPU knows which ranges were stored to, so only those are read, a chunk at a time.
            None if self.machine.is_virtual() => {
                const CHUNK: u64 = 1 << 16;
                let chunks = vgpu::written_ranges(buffer.address).into_iter().flat_map(|stored| {
                    let (start, end) = (stored.start / size, stored.end.div_ceil(size));
                    (start..end).step_by(CHUNK as usize).map(move |at| at..end.min(at + CHUNK))
                });
                let mut changed = Vec::new();
                for chunk in chunks {
                    let start = chunk.start;
                    let bytes = buffer.read((start * size) as i64, ((chunk.end - start) * size) as usize)?;
                    let differs =
                        |index: &u64| original(*index).ok() != Some(dtype.read(&bytes, (index - start) as usize));
                    changed.extend(self.machine.first_of_each_line(chunk.filter(differs), address, apart));
                    if !apart && !changed.is_empty() {
                        break;
                    }
                }
                self.machine.first_of_each_line(changed.into_iter(), address, apart)
            }
            None => {
                Vec::from_iter(self.machine.support()?.search(buffer, dtype, &self.pattern(tensor, None), false)?)
            }
        };
        let finding = |index: u64| {
            let (offset, in_byte) = (dtype.offset(tensor.position(index)), index % 2 * u64::from(dtype.is_packed()));
            let now = stored_bits(tensor, &buffer.read(offset as i64, size as usize)?, in_byte);
            let [was, is] = [original(index)?, now].map(|bits| dtype.shortest(dtype.decode(bits)));
            let message = format!("{} was changed from {was} to {is}", tensor.element_name(index));
            Ok(self.bad_write(Kind::InputModified, message, address(&index)))
        };
        indices.into_iter().map(finding).collect()
    }
}

impl<'m> Placed<'m> {
    /// The elements in row-major order. The buffer comes back beside them if they were fetched to the host.
    fn into_data(self, tensor: &Tensor) -> (Data<'m>, Option<Buffer<'m>>) {
        let Some(mut image) = self.after else { return (Data::Device(self.buffer), None) };
        let (body, size) = (body(&self.buffer), tensor.dtype.size());
        image.truncate(body.end);
        image.drain(..body.start);
        if tensor.dtype.is_packed() {
            image = narrow::unpack(&image, tensor.len);
        } else if !tensor.is_contiguous() {
            let element = |index| &image[tensor.position(index) as usize * size..][..size];
            image = (0..tensor.len).flat_map(element).copied().collect();
        }
        (Data::Host(image), Some(self.buffer))
    }
}

/// The bits at a position in a copy of a tensor's memory.
fn stored_bits(tensor: &Tensor, memory: &[u8], position: u64) -> u64 {
    match tensor.dtype.is_packed() {
        true => u64::from(memory[position as usize / 2] >> (position % 2 * 4) & 15),
        false => tensor.dtype.read(memory, position as usize),
    }
}

/// Where a buffer lies in the bytes of it and its guards.
fn body(buffer: &Buffer) -> Range<usize> {
    buffer.guards[0] as usize..(buffer.guards[0] + buffer.bytes) as usize
}
