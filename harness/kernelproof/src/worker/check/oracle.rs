//! Runs a case's reference, on the device or on the host, and returns its outputs in one form.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use crate::base::finding::Finding;
use crate::base::text::join;
use crate::case::{Calling, Launcher, Role};
use crate::compile::Arithmetic;
use crate::example::{Example, Nudge, Step};
use crate::worker::device::{Data, Purpose, StagedTensors};
use crate::worker::launch::{self, Host, Returned, Window};
use crate::worker::protocol::{REFERENCE_MARK, Stop};
use crate::worker::run::TaskSetup;

pub struct Oracle<'a> {
    pub setup: TaskSetup<'a>,
    pub example: &'a Example<'a>,
    pub window: &'a Window,
    /// How many instructions the reference has executed so far, on a virtual device.
    pub instructions: Cell<u64>,
    /// Whether a run in which the virtual GPU skips blocks will do.
    pub in_part: bool,
    pub(super) arithmetic: OnceCell<Arithmetic>,
}

/// The reference's values for one output, over the oracle's window.
pub struct Expected<'a> {
    pub tensor: usize,
    pub data: Data<'a>,
    pub magnitudes: Option<Vec<f64>>,
    pub unspecified: Vec<Range<u64>>,
    /// The elements that a run in part has written.
    pub stored: Vec<Range<u64>>,
    /// The bits of an element that a reference on the device did not write.
    pub poison: Option<u64>,
}

impl<'a> Expected<'a> {
    pub fn plain(tensor: usize, data: Data<'a>) -> Expected<'a> {
        Expected { tensor, data, magnitudes: None, unspecified: Vec::new(), stored: Vec::new(), poison: None }
    }
}

impl<'a> Oracle<'a> {
    pub fn new(setup: TaskSetup<'a>, example: &'a Example<'a>, window: &'a Window) -> Oracle<'a> {
        Oracle { setup, example, window, instructions: Cell::new(0), in_part: false, arithmetic: OnceCell::new() }
    }

    /// What the launcher does. The reference's sums and narrow values count too, since they set the two apart as well.
    pub(super) fn arithmetic(&self) -> Arithmetic {
        let Oracle { setup: TaskSetup { program, .. }, example, .. } = self;
        let of = |launcher: &Launcher, steps| match (launcher, program) {
            (Launcher::Python { .. }, _) | (_, None) => Arithmetic::UNKNOWN,
            (_, Some(program)) => program.arithmetic(steps),
        };
        *self.arithmetic.get_or_init(|| {
            let mut all = of(&example.case.launch, &example.launch);
            // A value that one kernel leaves in a narrow tensor, the next computes with.
            let scratch =
                example.tensors.iter().filter(|tensor| tensor.role == Role::Scratch && tensor.dtype.size() < 4);
            all.operand_epsilon = scratch.map(|tensor| tensor.dtype.epsilon()).fold(all.operand_epsilon, f64::max);
            let Some(reference) = example.case.reference.as_ref().filter(|it| !it.is_on_host()) else { return all };
            // A function on the CPU may well sum in f32, and has no PTX to say so.
            let is_on_cpu = example.reference.iter().any(|step| step.calling == Calling::OnCpu);
            let theirs = of(reference, &example.reference);
            Arithmetic {
                accumulates: all.accumulates || theirs.accumulates || is_on_cpu,
                operand_epsilon: all.operand_epsilon.max(theirs.operand_epsilon),
                narrow_roundings: all.narrow_roundings.max(theirs.narrow_roundings),
                ..all
            }
        })
    }

    /// Also allows for the arithmetic of another oracle's launcher.
    pub fn with_arithmetic_of(self, other: &Oracle) -> Oracle<'a> {
        Oracle { arithmetic: self.arithmetic().with(other.arithmetic()).into(), ..self }
    }

    /// Returns the outputs in the order of the example's tensors. A case with no reference runs its launcher instead,
    /// which still shows how the outputs respond to a nudge.
    pub fn run(&self, nudge: Option<&Nudge>) -> Result<Vec<Expected<'a>>, Stop> {
        println!("{REFERENCE_MARK}");
        match &self.example.case.reference {
            Some(reference) if reference.is_on_host() => self.on_host(reference, nudge),
            Some(reference) => self.on_device(reference, &self.example.reference, nudge),
            None => self.on_device(&self.example.case.launch, &self.example.launch, nudge),
        }
    }

    fn on_device(&self, launcher: &Launcher, steps: &[Step], nudge: Option<&Nudge>) -> Result<Vec<Expected<'a>>, Stop> {
        let TaskSetup { machine, registry, program, .. } = self.setup;
        let mut staged = StagedTensors::new(machine, self.example, Purpose::Reference(nudge))?;
        self.setup.prepare(self.example, launcher, None)?;
        let launched = launch::start(launcher, steps, &staged, program, registry);
        let settled = staged.settle(launcher, launched.as_ref().map_or("it", |launched| &launched.what));
        self.instructions.set(self.instructions.get() + settled.instructions);
        // A launcher may handle a refused call, and its own example has shown whether it does.
        let is_handled =
            |finding: &Finding| self.example.case.reference.is_none() && settled.refusals.contains(finding);
        let finding = settled.findings.iter().find(|finding| !is_handled(finding)).cloned();
        let failure = match (settled.stop, finding, launched?.returned) {
            (Some(Stop::OutOfTime { .. }), ..) => return Err(Stop::ReferenceOutOfTime),
            (Some(stop), ..) => return Err(stop),
            (_, Some(finding), _) | (_, _, Returned::Failed(finding)) => {
                format!("{}{}", finding.message, join(finding.site.stack.last().map(|line| format!(" at {line}")), ""))
            }
            (_, _, Returned::Refused(reason)) => reason,
            _ if settled.partial && !self.in_part => return Err(Stop::ReferenceOutOfTime),
            _ => {
                let tensors = &self.example.tensors;
                let stored = |at: usize| machine.stored_elements(staged.buffer(at).address, tensors[at].dtype);
                let mut stored = Vec::from_iter((0..tensors.len()).filter(|_| self.in_part).map(stored));
                let poisons = Vec::from_iter(tensors.iter().map(|it| staged.poison(it.dtype) & it.dtype.mask()));
                let expected = |(at, data): (usize, Data<'a>)| {
                    let (run, tensor) = (&self.window.parts[at].0, &tensors[at]);
                    let data = if *run == (0..tensor.len) { data } else { data.run(tensor.dtype, run)? };
                    Ok(Expected {
                        stored: stored.get_mut(at).map(std::mem::take).unwrap_or_default(),
                        poison: Some(poisons[at]),
                        ..Expected::plain(at, data)
                    })
                };
                return staged.into_outputs()?.into_iter().map(expected).collect();
            }
        };
        Err(Stop::ReferenceFailed(failure))
    }

    fn on_host(&self, reference: &Launcher, nudge: Option<&Nudge>) -> Result<Vec<Expected<'a>>, Stop> {
        let mut host = Host::new(self.example, self.window, nudge);
        launch::compute(reference, &mut host, self.setup.registry)?;
        let outputs = self.example.tensors.iter().enumerate().filter(|(_, tensor)| tensor.role.is_output());
        outputs.map(|(position, _)| self.take_host_output(&mut host, position, nudge)).collect()
    }

    /// Rounds what a host reference computed for one output to that output's dtype.
    fn take_host_output(&self, host: &mut Host, position: usize, nudge: Option<&Nudge>) -> Result<Expected<'a>, Stop> {
        let (tensor, range) = (&self.example.tensors[position], self.window.parts[position].0.clone());
        let computed = host.outputs.remove(&position).unwrap_or_default();
        let (magnitudes, unspecified) = (computed.magnitudes, computed.unspecified);
        let (dtype, len) = (tensor.dtype, (range.end - range.start) as usize);
        let mut bytes = vec![0; len * dtype.size()];
        match computed.values {
            Some(values) => {
                // An integer that the dtype cannot hold is a mistake in the reference, unless it is never compared.
                let is_compared = nudge.is_none() && self.example.case.args[tensor.arg].unspecified.is_none();
                let mut must_fit = vec![true; if is_compared && !dtype.is_float() { len } else { 0 }];
                for range in &unspecified {
                    must_fit.iter_mut().take(range.end as usize).skip(range.start as usize).for_each(|f| *f = false);
                }
                if let Some(index) = (0..must_fit.len()).find(|index| must_fit[*index] && !values.fits(*index, dtype)) {
                    let (element, value) = (tensor.element_name(range.start + index as u64), values.at(index));
                    let cause = format!("it gives {element} = {value}, which {dtype} cannot hold");
                    let advice = "if the kernel wraps or saturates, it must too";
                    return Err(Stop::ReferenceFailed(format!("{cause}; {advice}")));
                }
                (0..len).for_each(|index| dtype.write(&mut bytes, index, dtype.encode(values.at(index))))
            }
            None if tensor.role == Role::Inout => bytes = self.example.contents(tensor, range, nudge)?.into_owned(),
            None if len == 0 || unspecified.iter().any(|range| range.start == 0 && range.end >= len as u64) => {}
            None => return Err(Stop::Error(format!("the reference gives no value for `{}`", tensor.name))),
        }
        Ok(Expected { magnitudes, unspecified, ..Expected::plain(position, Data::Host(bytes)) })
    }
}
