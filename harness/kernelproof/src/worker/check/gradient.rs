//! Checks a backward reference against finite differences of the forward one.

use crate::base::check::Check;
use crate::base::finding::{Finding, Kind};
use crate::base::number::Number;
use crate::case::Gradient;
use crate::example::{Example, mix};
use crate::ledger::{Cause, Entry, State};
use crate::worker::launch::{self, Host, Registry, Window};
use crate::worker::protocol::{Outcome, Stop};

/// Each element costs two runs of the forward reference, so only a few are tried.
const ELEMENTS_PER_INPUT: u64 = 3;
/// The step is large enough that a reference which rounds an intermediate to f32 still responds to it.
const STEP: f64 = 1.0 / 1024.0;
const RELATIVE_TOLERANCE: f64 = 0.01;

/// Enters each input in the outcome, as tried or not, and adds a finding for the first gradient that is wrong.
pub fn check_gradient(
    example: &Example,
    gradient: &Gradient,
    registry: &Registry,
    outcome: &mut Outcome,
) -> Result<(), Stop> {
    let Some(reference) = &example.case.reference else { return Ok(()) };
    let window = Window::whole(example);
    let mut backward = Host::new(example, &window, None);
    launch::compute(reference, &mut backward, registry)?;

    // The loss is the sum of the forward outputs times their incoming gradients. The sum of those terms' magnitudes
    // comes with it, to bound its rounding error.
    let loss = |moved| -> Result<(f64, f64), Stop> {
        let mut forward = Host { moved, stand_ins: Some(&gradient.outputs), ..Host::new(example, &window, None) };
        launch::compute(&gradient.forward, &mut forward, registry)?;
        let mut sums = (0.0, 0.0);
        for (output, incoming) in &gradient.outputs {
            let Some(position) = example.named(incoming) else { continue };
            let computed = forward.outputs.remove(&position).unwrap_or_default();
            let no_value = || Stop::Error(format!("the forward reference gives no value for `{output}`"));
            let values = computed.values.ok_or_else(no_value)?;
            let weights = forward.values(incoming).map_err(|error| Stop::Error(error.to_string()))?;
            let specified = |index: &usize| !computed.unspecified.iter().any(|range| range.contains(&(*index as u64)));
            for term in (0..weights.len()).filter(specified).map(|index| values.at(index).float() * weights[index]) {
                sums = (sums.0 + term, sums.1 + term.abs());
            }
        }
        Ok(sums)
    };

    let (center, magnitude) = loss(None)?;
    for (input, outgoing) in &gradient.inputs {
        let entry = |state| Entry::new(Check::Gradient, format!("the gradient of `{input}`"), state);
        outcome.entries.push(entry(Cause::NoSuitableExample.because("no small example had a smooth point")));
        let computed = example.named(outgoing).and_then(|position| backward.outputs.get(&position));
        let (Some(position), Some(computed)) = (example.named(input), computed) else { continue };
        let (tensor, Some(gradients)) = (&example.tensors[position], &computed.values) else { continue };
        let mut is_tried = false;
        for index in (0..ELEMENTS_PER_INPUT.min(tensor.len)).map(|trial| mix(example.recipe.seed, trial) % tensor.len) {
            let value = tensor.dtype.decode(example.element(tensor, index, None)?).float();
            let step = STEP * value.abs().max(1.0).log2().floor().exp2();
            let is_legal = |by: f64| tensor.elements.domain.contains(Number::Float(value + by));
            if !is_legal(-step) || !is_legal(step) || computed.unspecified.iter().any(|range| range.contains(&index)) {
                continue;
            }
            let slope = |by: f64| loss(Some((position, index, value + by))).map(|(loss, _)| (loss - center) / by);
            let (left, right, analytic) = (slope(-step)?, slope(step)?, gradients.at(index as usize).float());
            let allowed = RELATIVE_TOLERANCE * left.abs().max(right.abs()) + 1e-12 * magnitude / step + 1e-6;
            // If the two slopes disagree the function has a kink here, and if they are not finite it has no slope.
            let is_smooth = (left - right).abs() <= allowed && allowed.is_finite();
            if is_smooth && !std::mem::replace(&mut is_tried, true) {
                outcome.checks.push(Check::Gradient);
                outcome.entries.push(entry(State::Done { examples: 1, elements: example.size() }));
            }
            let numeric = left.midpoint(right);
            if is_smooth && ((analytic - numeric).abs() > 2.0 * allowed || analytic.is_nan()) {
                let claim = format!("the reference's gradient for {} is {analytic:.6}", tensor.element_name(index));
                let message = format!("{claim}, but finite differences give {numeric:.6}");
                outcome.findings.push(Finding::new(Kind::Mismatch, message));
                return Ok(());
            }
        }
    }
    Ok(())
}
