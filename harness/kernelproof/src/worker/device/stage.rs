//! Puts an example's tensors on the device.

use std::ops::Range;
use std::sync::Arc;

use kernelproof_vgpu as vgpu;

use super::Machine;
use super::buffer::{Buffer, Request};
use super::scale::{Scale, is_streamed};
use super::support::Pattern;
use crate::base::check::Tool;
use crate::base::dtype::DType;
use crate::example::{Example, Nudge, Tensor, mix};
use crate::worker::protocol::{Environment, Stop};

/// Whom the tensors are for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Each attempt has another poison.
    Launch { attempt: u64 },
    /// All on the data's device, and never aliased.
    Reference(Option<&'a Nudge>),
}

pub struct Stage<'m, 'e> {
    pub machine: &'m Machine,
    pub example: &'e Example<'e>,
    pub is_for_launch: bool,
    /// `None` for an output that lives in its alias.
    pub(super) placed: Vec<Option<Placed<'m>>>,
    poison: u64,
}

pub(super) struct Placed<'m> {
    pub buffer: Buffer<'m>,
    /// The memory as it was, guards included; `None` if it is streamed or no one will ask.
    pub before: Option<Vec<u8>>,
    /// The same after the launch, once it has been fetched.
    pub after: Option<Vec<u8>>,
}

impl<'m, 'e> Stage<'m, 'e> {
    pub fn new(machine: &'m Machine, example: &'e Example<'e>, purpose: Purpose) -> Result<Stage<'m, 'e>, Stop> {
        let (attempt, nudge, is_launch) = match purpose {
            Purpose::Launch { attempt } => (attempt, None, true),
            Purpose::Reference(nudge) => (2, nudge, false),
        };
        // Attempts differ in the lowest bits, so that no dtype's poison is the same twice.
        let poison = mix(example.recipe.seed, 1).wrapping_add(attempt);
        let mut stage = Stage {
            machine,
            example,
            is_for_launch: is_launch,
            placed: Vec::with_capacity(example.tensors.len()),
            poison,
        };
        let streams = Scale::of(example, machine.is_virtual()) != Scale::Host;
        let conditions = &example.recipe.conditions;
        for (position, tensor) in example.tensors.iter().enumerate() {
            let misplaced = is_launch && conditions.misplaced.as_ref() == Some(&tensor.name);
            let device = conditions.data_device ^ usize::from(misplaced);
            let own = !is_launch || tensor.alias.is_none();
            let placed = own.then(|| stage.place(position, device, streams && is_streamed(example, tensor), nudge));
            stage.placed.push(placed.transpose()?);
        }
        machine.free_spares()?;
        stage.send()?;
        Ok(stage)
    }

    fn send(&self) -> Result<(), Stop> {
        let images = self.placed.iter().zip(&self.example.tensors).filter_map(|(placed, tensor)| {
            let Placed { buffer, before, .. } = placed.as_ref()?;
            Some(((buffer, before.as_deref()?), tensor))
        });
        let (images, tensors): (Vec<_>, Vec<_>) = images.unzip();
        self.machine.send(&images)?;
        for ((buffer, _), tensor) in images.into_iter().zip(tensors).filter(|_| self.machine.is_virtual()) {
            let size = tensor.dtype.size() as u64;
            let whole = (buffer.bytes > 0).then_some(0..tensor.extent);
            for run in if tensor.role.is_input() { gaps(tensor) } else { Vec::from_iter(whole) } {
                vgpu::mark_unwritten(buffer.address + run.start * size, (run.end - run.start) * size);
            }
        }
        Ok(())
    }

    /// A NaN that arithmetic does not produce, or an integer that is no plausible index.
    pub fn poison(&self, dtype: DType) -> u64 {
        let payload = self.poison % 31 + 1;
        match dtype {
            DType::F64 => 0x7ffd_ead0_0000_0000 | payload,
            DType::F32 => 0x7fde_ad00 | payload,
            DType::F16 => 0x7f40 | payload,
            DType::BF16 => 0x7fc0 | payload,
            _ => (0x5a5a_5a5a_5a5a_5a40 | payload) & dtype.mask(),
        }
    }

    fn poisoned(&self, dtype: DType, bytes: u64) -> Vec<u8> {
        self.poison(dtype).to_le_bytes()[..dtype.size()].repeat(bytes as usize / dtype.size())
    }

    fn place(&self, position: usize, device: usize, streamed: bool, nudge: Option<&Nudge>) -> Result<Placed<'m>, Stop> {
        let (machine, tensor) = (self.machine, &self.example.tensors[position]);
        let (dtype, is_input) = (tensor.dtype, tensor.role.is_input());
        let chance = mix(self.example.recipe.seed, 2 + position as u64);
        let buffer = machine.allocate(Request {
            device,
            name: &tensor.name,
            bytes: tensor.bytes(),
            align: tensor.align,
            offset: tensor.offset,
            flush_end: !chance.is_multiple_of(4),
            null_if_empty: chance & 4 == 0,
            lazy: (streamed && is_input && machine.is_virtual()).then(|| lazy(tensor, nudge)),
        })?;
        let [lead, trail] = buffer.guards;
        // Poison would count as written for initcheck. Only poison can show that a refusal wrote nothing, though.
        let is_initcheck = machine.environment == Environment::Sanitizer(Tool::Initcheck);
        if (streamed && machine.is_virtual()) || (!is_input && is_initcheck && !self.example.must_refuse) {
            return Ok(Placed { buffer, before: None, after: None });
        }
        if streamed {
            let pattern =
                if is_input { Pattern::of(&tensor.elements, nudge) } else { Pattern::constant(self.poison(dtype)) };
            machine.support()?.fill(&buffer, dtype, &pattern)?;
            buffer.write(-(lead as i64), &self.poisoned(dtype, lead))?;
            buffer.write(buffer.bytes as i64, &self.poisoned(dtype, trail))?;
            return Ok(Placed { buffer, before: None, after: None });
        }

        let mut image = self.poisoned(dtype, lead + buffer.bytes + trail);
        let body = &mut image[lead as usize..][..buffer.bytes as usize];
        if is_input && tensor.is_contiguous() {
            body.copy_from_slice(&self.example.contents(tensor, 0..tensor.len, nudge)?);
        } else if is_input {
            for index in 0..tensor.len {
                dtype.write(body, tensor.position(index) as usize, self.example.element(tensor, index, nudge)?);
            }
        }
        Ok(Placed { buffer, before: Some(image), after: None })
    }

    pub fn buffer(&self, tensor: usize) -> &Buffer<'m> {
        let placed = self.placed[tensor].as_ref().or_else(|| self.placed[self.example.tensors[tensor].alias?].as_ref());
        &placed.expect("an alias is an input, which has its own memory").buffer
    }

    /// Poisons the inputs, and queues their true contents on the stream behind a delay. The result must outlive the launch.
    pub fn make_inputs_late(&self) -> Result<Vec<Buffer<'m>>, Stop> {
        let inputs = || self.example.tensors.iter().enumerate().filter(|(_, tensor)| tensor.role.is_input());
        let mut copies = Vec::new();
        for (position, tensor) in inputs() {
            let buffer = self.buffer(position);
            let copy = self.machine.scratch(buffer.device.context.ordinal(), "a late input", buffer.bytes)?;
            copy.copy_from(buffer)?;
            // Zeros, where a stale index or length would turn the evidence into a fault or a hang.
            buffer.write(
                0,
                &if tensor.dtype.is_float() {
                    self.poisoned(tensor.dtype, buffer.bytes)
                } else {
                    vec![0; buffer.bytes as usize]
                },
            )?;
            copies.push(copy);
        }
        self.machine.synchronize()?;
        if !self.machine.is_virtual() {
            self.machine.support()?.delay()?;
        }
        inputs().zip(&copies).try_for_each(|((position, _), copy)| self.buffer(position).copy_from(copy))?;
        Ok(copies)
    }

    /// Uses the outputs on the stream, as the caller's next kernel would. The virtual GPU objects if they may not be ready.
    pub fn consume_outputs(&self) {
        for (position, _) in self.example.tensors.iter().enumerate().filter(|(_, tensor)| tensor.role.is_output()) {
            let buffer = self.buffer(position);
            // An error here is the launch's, and is reported when it is waited for.
            let _ = buffer.read(0, buffer.bytes as usize);
        }
    }
}

fn lazy(tensor: &Tensor, nudge: Option<&Nudge>) -> vgpu::Generator {
    let (write, size) = (tensor.elements.clone().into_writer(nudge.copied()), tensor.dtype.size() as u64);
    Arc::new(move |start, bytes| write(start / size, bytes))
}

/// The runs of positions that hold no element.
pub(super) fn gaps(tensor: &Tensor) -> Vec<Range<u64>> {
    if tensor.is_contiguous() {
        return Vec::new();
    }
    let mut positions: Vec<u64> = (0..tensor.len).map(|index| tensor.position(index)).collect();
    positions.sort_unstable();
    positions.windows(2).map(|pair| pair[0] + 1..pair[1]).filter(|gap| !gap.is_empty()).collect()
}
