//! Whether a comparison that passed could have told an output that is 10% off from a right one.

use super::compare::{sample, values};
use super::oracle::{Expected, Oracle};
use super::rounding;
use super::rule::Rule;
use crate::example::Nudge;
use crate::worker::protocol::Stop;

const ERROR: f64 = 0.1;
/// So many elements of an output, and so many outputs, are looked at.
const SAMPLES: u64 = 64;
const MAX_OUTPUTS: usize = 8;

/// The name of an output whose sampled elements would all pass if they were 10% off. Zeros say nothing, since they are
/// the same when scaled.
pub fn insensitive_output(oracle: &Oracle, expected: &[Expected]) -> Result<Option<String>, Stop> {
    for (position, output) in expected.iter().enumerate().take(MAX_OUTPUTS) {
        let tensor = &oracle.example.tensors[output.tensor];
        let (rule, indices) = (Rule::of(oracle, output.tensor), sample(tensor.len, SAMPLES));
        if rule.is_exact() {
            continue;
        }
        let probes = rounding::probes(oracle, &rule, output, &indices)?;
        let mut allowances = Vec::from_iter(probes.iter().map(|probe| probe.allowance()));
        // Only in a long reduction can the reference's response to its inputs come near 10%. The comparison takes the
        // widest of 24 responses, which is about twice the wider of two.
        let growth = rule.rounding.map_or(0.0, |rounding| rounding.growth);
        if growth >= 1.0 / 256.0 && 64 * tensor.len <= oracle.example.size() && output.magnitudes.is_none() {
            let plain = allowances.clone();
            for seed in 1..=2 {
                let moved = oracle.run(Some(&Nudge::Independent { seed, by: growth, wide_by: growth }))?;
                let moved = values(oracle.setup.machine, &moved[position].data, rule.dtype, &indices)?;
                for (at, probe) in probes.iter().enumerate() {
                    allowances[at] = allowances[at].max(plain[at] + 2.0 * (moved[at] - probe.want.float()).abs());
                }
            }
        }
        let errors = probes.iter().map(|probe| ERROR * probe.want.float().abs());
        let mut telling = errors.zip(allowances).filter(|(error, _)| error.is_normal()).peekable();
        if telling.peek().is_some() && telling.all(|(error, allowance)| error <= allowance) {
            return Ok(Some(tensor.name.clone()));
        }
    }
    Ok(None)
}
