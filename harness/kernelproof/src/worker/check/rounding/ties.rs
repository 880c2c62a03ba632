//! Excuses an integer or a quantised output where a rounding error decides between two results.

use super::{Probe, conditioning};
use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::example::Nudge;
use crate::worker::check::oracle::Oracle;
use crate::worker::check::rule::Ties;
use crate::worker::protocol::Stop;

/// A rerun moves a value across a tie about once in three, so this many miss none of a million ties.
const MAX_RERUNS: u64 = 64;
/// After this many, a code that is not even next to one of the reference's is wrong.
const EARLY_VERDICT_RERUNS: u64 = 8;
/// `exp` spans no more than this. One extreme element must not make near ties of all the others.
const MAX_SCALE: f64 = 128.0;

fn rank(dtype: DType, number: Number) -> i128 {
    if dtype.is_float() { dtype.rank(number.float()).into() } else { number.int() }
}

pub fn explain(oracle: &Oracle, probes: &mut [Probe]) -> Result<(), Stop> {
    let Some(scale) = conditioning::input_scale(oracle.example) else { return Ok(()) };
    // An input of 16 bits cannot move by less than its precision. Narrower ones are codes themselves, and stay.
    let epsilons =
        conditioning::float_inputs(oracle.example).map(|tensor| tensor.dtype).filter(|dtype| dtype.size() > 1);
    let input_epsilon = epsilons.map(DType::epsilon).fold(0.0, f64::max);
    for kind in [Ties::OfRounding, Ties::OfChoice] {
        let is_open = |probe: &Probe| probe.rule.ties.is_some_and(|(own, _)| own == kind) && probe.is_wrong();
        let mut open = Vec::from_iter(probes.iter_mut().filter(|probe| is_open(probe) && probe.error().is_finite()));
        open.retain(|probe| probe.got.is_some());
        // The least and the greatest result that the reference has given, as ranks.
        let mut open = Vec::from_iter(open.into_iter().map(|probe| ([rank(probe.rule.dtype, probe.want); 2], probe)));
        for seed in 1..=MAX_RERUNS {
            let Some((_, growth)) = open.first().and_then(|(_, probe)| probe.rule.ties) else { break };
            let nudge = match kind {
                Ties::OfRounding => Nudge::Independent { seed, by: growth.max(input_epsilon), wide_by: growth },
                Ties::OfChoice => Nudge::Shift { seed, by: 16.0 * DType::F32.epsilon(), scale: scale.min(MAX_SCALE) },
            };
            let (outputs, mut is_hopeless) = (oracle.run(Some(&nudge))?, false);
            for group in open.chunk_by_mut(|a, b| a.1.tensor == b.1.tensor) {
                let Some(expected) = outputs.iter().find(|output| output.tensor == group[0].1.tensor) else { continue };
                let (dtype, indices) = (group[0].1.rule.dtype, Vec::from_iter(group.iter().map(|(_, p)| p.index)));
                let moved = expected.data.gather(oracle.setup.machine, dtype, &indices)?;
                for (([least, greatest], probe), moved) in group.iter_mut().zip(moved) {
                    let (moved, got) = (dtype.decode(moved), rank(dtype, probe.got.unwrap_or(probe.want)));
                    if moved.float().is_finite() {
                        (*least, *greatest) = (rank(dtype, moved).min(*least), rank(dtype, moved).max(*greatest));
                    }
                    probe.excused =
                        if kind == Ties::OfRounding { (*least..=*greatest).contains(&got) } else { least < greatest };
                    is_hopeless |= kind == Ties::OfRounding && !(*least - 1..=*greatest + 1).contains(&got);
                }
            }
            open.retain(|(_, probe)| !probe.excused);
            // Two near values change places in about every other rerun.
            if is_hopeless && seed >= EARLY_VERDICT_RERUNS || kind == Ties::OfChoice && seed >= MAX_RERUNS / 2 {
                break;
            }
        }
    }
    Ok(())
}
