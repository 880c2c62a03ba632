//! Runs a reference, on the device or on the host, and gives its outputs in one form.

use std::cell::Cell;
use std::ops::Range;

use crate::base::text::join;
use crate::case::{Launcher, Role};
use crate::example::{Example, Nudge, Step};
use crate::worker::device::{Data, Purpose, Stage};
use crate::worker::launch::{self, Host, Returned, Window};
use crate::worker::protocol::{REFERENCE_MARK, Stop};
use crate::worker::run::Bench;

pub struct Oracle<'a> {
    pub bench: Bench<'a>,
    pub example: &'a Example<'a>,
    pub window: &'a Window,
    /// Spent so far, on the virtual GPU.
    pub instructions: Cell<u64>,
}

/// One output, over the oracle's window.
pub struct Expected<'a> {
    pub tensor: usize,
    pub data: Data<'a>,
    pub magnitudes: Option<Vec<f64>>,
    pub unspecified: Vec<Range<u64>>,
}

impl<'a> Oracle<'a> {
    pub fn new(bench: Bench<'a>, example: &'a Example<'a>, window: &'a Window) -> Oracle<'a> {
        Oracle { bench, example, window, instructions: Cell::new(0) }
    }

    /// In order of tensor. A case with no reference gets its launcher's, which shows how they respond to a nudge.
    pub fn run(&self, nudge: Option<&Nudge>) -> Result<Vec<Expected<'a>>, Stop> {
        println!("{REFERENCE_MARK}");
        match &self.example.case.reference {
            Some(reference) if reference.is_on_host() => self.on_host(reference, nudge),
            Some(reference) => self.on_device(reference, &self.example.reference, nudge),
            None => self.on_device(&self.example.case.launch, &self.example.launch, nudge),
        }
    }

    fn on_device(&self, launcher: &Launcher, steps: &[Step], nudge: Option<&Nudge>) -> Result<Vec<Expected<'a>>, Stop> {
        let Bench { machine, registry, program, .. } = self.bench;
        let mut stage = Stage::new(machine, self.example, Purpose::Reference(nudge))?;
        self.bench.prepare(self.example, launcher, None)?;
        let launched = launch::start(launcher, steps, &stage, program, registry);
        let settled = stage.settle(launcher, launched.as_ref().map_or("it", |launched| &launched.what));
        self.instructions.set(self.instructions.get() + settled.instructions);
        let failure = match (settled.stop, settled.findings.into_iter().next(), launched?.returned) {
            (Some(Stop::OutOfTime), ..) => return Err(Stop::ReferenceOutOfTime),
            (Some(stop), ..) => return Err(stop),
            (_, Some(finding), _) | (_, _, Returned::Failed(finding)) => {
                format!("{}{}", finding.message, join(finding.site.stack.last().map(|line| format!(" at {line}")), ""))
            }
            (_, _, Returned::Refused(reason)) => reason,
            _ if settled.partial => return Err(Stop::ReferenceOutOfTime),
            _ => {
                let expected = |(tensor, data)| Expected { tensor, data, magnitudes: None, unspecified: Vec::new() };
                return Ok(stage.into_outputs()?.into_iter().map(expected).collect());
            }
        };
        Err(Stop::ReferenceFailed(failure))
    }

    fn on_host(&self, reference: &Launcher, nudge: Option<&Nudge>) -> Result<Vec<Expected<'a>>, Stop> {
        let mut host = Host::new(self.example, self.window, nudge);
        launch::compute(reference, &mut host, self.bench.registry)?;
        let outputs = self.example.tensors.iter().enumerate().filter(|(_, tensor)| tensor.role.is_output());
        let expected = outputs.map(|(position, tensor)| {
            let (computed, run) =
                (host.outputs.remove(&position).unwrap_or_default(), self.window.parts[position].0.clone());
            let (dtype, len) = (tensor.dtype, (run.end - run.start) as usize);
            let mut bytes = vec![0; len * dtype.size()];
            match computed.values {
                Some(values) => {
                    let is_judged = nudge.is_none() && self.example.case.args[tensor.arg].unspecified.is_none();
                    let mut judged = vec![true; if is_judged && !dtype.is_float() { len } else { 0 }];
                    for run in &computed.unspecified {
                        judged.iter_mut().take(run.end as usize).skip(run.start as usize).for_each(|own| *own = false);
                    }
                    if let Some(index) = (0..judged.len()).find(|index| judged[*index] && !values.fits(*index, dtype)) {
                        let (element, value) = (tensor.element_name(run.start + index as u64), values.at(index));
                        let cause = format!("it gives {element} = {value}, which {dtype} cannot hold");
                        return Err(Stop::ReferenceFailed(format!(
                            "{cause}; if the kernel wraps or saturates, it must too"
                        )));
                    }
                    (0..len).for_each(|index| dtype.write(&mut bytes, index, dtype.encode(values.at(index))))
                }
                None if tensor.role == Role::Inout => bytes = self.example.contents(tensor, run, nudge)?.into_owned(),
                None if len == 0 || computed.unspecified.iter().any(|run| run.start == 0 && run.end >= len as u64) => {}
                None => return Err(Stop::Error(format!("the reference gives no value for `{}`", tensor.name))),
            }
            Ok(Expected {
                tensor: position,
                data: Data::Host(bytes),
                magnitudes: computed.magnitudes,
                unspecified: computed.unspecified,
            })
        });
        expected.collect()
    }
}
