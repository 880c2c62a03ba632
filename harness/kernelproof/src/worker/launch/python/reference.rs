//! A Python reference: it is given copies of the inputs, as 64-bit numbers in row-major order.

use std::path::Path;

use anyhow::{anyhow, bail};

use super::interpreter::{self, Answer};
use super::{Request, mistake};
use crate::base::number::Number;
use crate::case::{Choices, HostCall};
use crate::example::{Argument, Tensor};
use crate::expr::{Measure, Scope, Tensors};
use crate::worker::launch::Host;
use crate::worker::launch::host::Values;
use crate::worker::protocol::Stop;

pub fn compute(file: &Path, call: &HostCall, host: &mut Host) -> Result<(), Stop> {
    let (example, window) = (host.example, host.window);
    let shapes = window.parts.iter().map(|(_, shape)| shape);
    let mut request = Request::new(file, call, &arguments(call, host)?, example.tensors.iter().zip(shapes))?;
    if let Some(stand_ins) = host.stand_ins {
        request.results = stand_ins.values().filter_map(|name| example.named(name)).collect();
    }
    let done = interpreter::with(example.case, |python| {
        let given = match python.call(&request, &elements(&request, host)?)?.answer {
            Answer::Returned(given) => given,
            Answer::Refusal(why)
            | Answer::Crash(why)
            | Answer::Mismatch(why)
            | Answer::Mistake(why)
            | Answer::TooLarge(why) => bail!(why),
        };
        for (position, is_float) in given {
            let len = window.parts[position].1.iter().product::<u64>() as usize;
            host.outputs.entry(position).or_default().values = Some(match is_float {
                true => Values::Floats(python.elements(len, f64::from_le_bytes)?),
                false => Values::Integers(python.elements(len, i64::from_le_bytes)?),
            });
        }
        Ok(())
    });
    done.map_err(|cause| mistake(call, format!("the reference `{}` failed: {cause:#}", call.name)))
}

/// Gives the function's reason if it rejects the outputs in `host`.
pub fn check(file: &Path, call: &HostCall, host: &Host) -> Result<Option<String>, Stop> {
    let tensors = host.example.tensors.iter().map(|tensor| (tensor, &tensor.shape));
    let request = Request { is_check: true, ..Request::new(file, call, &arguments(call, host)?, tensors)? };
    let done = interpreter::with(host.example.case, |python| {
        match python.call(&request, &elements(&request, host)?)?.answer {
            Answer::Returned(_) => Ok(None),
            Answer::Refusal(why) => Ok(Some(why)),
            Answer::Crash(why) | Answer::Mismatch(why) | Answer::Mistake(why) | Answer::TooLarge(why) => bail!(why),
        }
    });
    done.map_err(|cause| mistake(call, format!("the check `{}` failed: {cause:#}", call.name)))
}

/// The elements of the tensors that the function reads, eight bytes each.
fn elements(request: &Request, host: &Host) -> anyhow::Result<Vec<u8>> {
    let (mut elements, passed) = (Vec::new(), request.passed.iter().map(|position| &host.example.tensors[*position]));
    let is_read = |tensor: &&Tensor| tensor.role.is_input() || request.is_check && tensor.role.is_output();
    for Tensor { name, dtype, .. } in passed.filter(is_read) {
        let read = match dtype.is_float() {
            true => host.values(name).map(|all| elements.extend(all.into_iter().flat_map(f64::to_le_bytes))),
            false => host.integers(name).map(|all| elements.extend(all.into_iter().flat_map(i64::to_le_bytes))),
        };
        read.map_err(|cause| anyhow!(cause))?;
    }
    Ok(elements)
}

/// The call's arguments for the window, in which the batch and all that follows from it are smaller.
fn arguments(call: &HostCall, host: &Host) -> Result<Vec<Argument>, Stop> {
    let (example, mut vars) = (host.example, host.window.vars.clone());
    for var in example.case.vars.iter().filter(|var| var.each.is_none()) {
        if let Choices::Derived(formula) = &var.choices {
            vars[&var.name] = Scope::new(&vars, example.device).value(formula)?;
        }
    }
    Ok(example.arguments(call, &Scope { tensors: Some(host), ..Scope::new(&vars, example.device) })?)
}

/// A reference sees the window's part of each tensor, stored contiguously.
impl Tensors for Host<'_> {
    fn measure(&self, name: &str, member: Option<usize>, measure: Measure, dim: i64) -> Result<i64, String> {
        let whole = self.example.measure(name, member, measure, dim)?;
        let Some(position) = self.example.find(name, member) else { return Ok(whole) };
        let rank = self.example.tensors[position].declared_dims().0.len();
        let shape = &self.window.parts[position].1[..rank];
        let dim = dim.rem_euclid(shape.len().max(1) as i64) as usize;
        let dims = match measure {
            Measure::Numel => shape,
            Measure::Size => &shape[dim..=dim],
            Measure::Stride => &shape[dim + 1..],
        };
        Ok(dims.iter().product::<u64>() as i64)
    }

    fn element(&self, name: &str, member: Option<usize>, index: &[i64]) -> Result<Number, String> {
        Tensors::element(self.example, name, member, index)
    }
}
