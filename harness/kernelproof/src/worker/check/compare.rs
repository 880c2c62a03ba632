//! Finds the elements of the outputs that are further from the reference's than their allowance.

use super::oracle::{Expected, Oracle};
use super::rounding::{self, Probe};
use super::rule::Rule;
use super::{mismatch, truncation};
use crate::base::check::Check;
use crate::base::dtype::DType;
use crate::base::finding::{Finding, Kind};
use crate::ledger::{Cause, Entry};
use crate::worker::device::{Data, Machine, Written};
use crate::worker::protocol::{Signal, Stop};

/// Reruns of the reference are spent on at most this many of an output's elements, the worst first.
const MAX_PROBES: usize = 1 << 15;

#[derive(Default)]
pub struct Comparison {
    pub findings: Vec<Finding>,
    pub error_share: f64,
    /// The errors that this comparison could not rule out.
    pub gaps: Vec<Entry>,
}

/// `pairs` are the launcher's outputs and the reference's, both over the oracle's window.
pub fn compare(oracle: &Oracle, pairs: &[(&Written, &Expected)]) -> Result<Comparison, Stop> {
    let machine = oracle.setup.machine;
    let mut comparison = Comparison::default();
    // One line speaks for the others, and one output of a list for the others, unless a waiver may name it.
    let apart = oracle.example.case.may_waive(Kind::Mismatch);
    let address = |output: &Written, index: u64| {
        output.address_of(&oracle.example.tensors[output.tensor], oracle.window.parts[output.tensor].0.start + index)
    };
    let (mut probes, mut unexamined, mut truncated) = (Vec::new(), Vec::new(), None);
    for (output, expected) in pairs {
        if matches!((&output.data, &expected.data), (Data::Host(got), Data::Host(want)) if got == want) {
            continue;
        }
        let rule = Rule::of(oracle, output.tensor);
        if let (Data::Host(got), Data::Host(want), None) = (&output.data, &expected.data, &truncated) {
            truncated = truncation::find(&oracle.example.tensors[output.tensor], &rule, got, want);
        }
        let (share, most) = (&mut comparison.error_share, if apart { usize::MAX } else { MAX_PROBES });
        let (count, mut indices) = suspects(machine, &rule, &output.data, &expected.data, share, most)?;
        if apart {
            let by_line = machine.by_last_store(indices, |index| address(output, *index), apart);
            indices = by_line.into_iter().flat_map(|of_line| of_line.into_iter().take(MAX_PROBES)).collect();
        }
        let got = output.data.gather(machine, rule.dtype, &indices)?;
        let mut own = rounding::probes(oracle, &rule, expected, &indices)?;
        own.iter_mut().zip(got).for_each(|(probe, bits)| probe.got = Some(rule.dtype.decode(bits)));
        own.sort_by(|a, b| b.error().total_cmp(&a.error()));
        own.truncate(most);
        unexamined.push((output.tensor, count - own.len() as u64));
        probes.append(&mut own);
    }
    rounding::explain(oracle, &mut probes)?;

    let shares = probes.iter().filter(|probe| !probe.excused).map(|probe| probe.error() / probe.allowance());
    comparison.error_share = shares.filter(|share| share.is_finite()).fold(comparison.error_share, f64::max);
    let gap = |subject: &str, why: &str| Entry::new(Check::Reference, subject, Cause::Tolerance.because(why));
    if unexamined.iter().any(|(_, count)| *count > 0) {
        let why = format!("only {MAX_PROBES} of them were looked into");
        comparison.gaps.push(gap("some differences in large outputs", &why));
    }
    if probes.iter().any(Probe::is_doubtful) {
        let why = "some over 1/1024 were put down to a rounded mean or position";
        comparison.gaps.push(gap("small errors in ill-conditioned examples", why));
    }
    if let Some(probe) = probes.iter().find(|probe| probe.excused && probe.rule.ties.is_some()) {
        let name = &oracle.example.case.args[oracle.example.tensors[probe.tensor].arg].name;
        let why = "where a rounding error decides the result, several may stand; `tolerance: exact` allows only one";
        comparison.gaps.push(gap(&format!("near ties in `{name}`"), why));
    }
    comparison.gaps.extend(truncated.map(|(subject, why): (String, String)| gap(&subject, &why)));
    for (output, _) in pairs {
        let wrong: Vec<&Probe> =
            probes.iter().filter(|probe| probe.tensor == output.tensor && probe.is_wrong()).collect();
        for wrong in machine.by_last_store(wrong, |probe| address(output, probe.index), apart) {
            if apart || comparison.findings.len() < 3 {
                let more = unexamined.iter().any(|(tensor, count)| *tensor == output.tensor && *count > 0);
                comparison.findings.push(mismatch::describe(oracle, output, &wrong, more));
            }
        }
    }
    Ok(comparison)
}

/// How many elements are not equal as numbers, and the indices of some of them, in order.
pub fn differing(machine: &Machine, dtype: DType, got: &Data, want: &Data) -> Result<(u64, Vec<u64>), Stop> {
    let (count, mut indices) = suspects(machine, &Rule::exact(dtype), got, want, &mut 0.0, MAX_PROBES)?;
    indices.sort_unstable();
    Ok((count, indices))
}

/// How many elements are outside the plain allowance, and the indices of at least the `most` worst.
fn suspects(
    machine: &Machine,
    rule: &Rule,
    got: &Data,
    want: &Data,
    share: &mut f64,
    most: usize,
) -> Result<(u64, Vec<u64>), Stop> {
    let (got, want) = match (got, want) {
        (Data::Device(got), Data::Device(want)) => {
            return machine.support()?.compare(got, want, rule.dtype, rule.close);
        }
        (Data::Host(got), Data::Host(want)) => (got, want),
        _ => return Err(Stop::Error("an output and its reference are in different places".into())),
    };
    let dtype = rule.dtype;
    let (mut count, mut worst) = (0, Vec::<(f64, u64)>::new());
    for index in 0..got.len() / dtype.size() {
        let (got, want) = (dtype.read(got, index), dtype.read(want, index));
        if got != want {
            let (error, allowance) =
                (rule.error(dtype.decode(got), dtype.decode(want)), rule.allowance(dtype.decode(want).float()));
            if error > allowance {
                count += 1;
                worst.push((error, index as u64));
            } else if error > 0.0 {
                *share = share.max(error / allowance);
            }
            if worst.len() / 4 == most {
                worst.select_nth_unstable_by(most, |a, b| b.0.total_cmp(&a.0));
                worst.truncate(most);
            }
        }
    }
    Ok((count, worst.into_iter().map(|(_, index)| index).collect()))
}

/// Up to `most` indices, spread from the first to the last.
pub fn sample(len: u64, most: u64) -> Vec<u64> {
    let count = len.min(most);
    (0..count).map(|step| (u128::from(step) * u128::from(len - 1) / u128::from(count - 1).max(1)) as u64).collect()
}

pub(super) fn values(machine: &Machine, data: &Data, dtype: DType, indices: &[u64]) -> Result<Vec<f64>, Stop> {
    Ok(data.gather(machine, dtype, indices)?.into_iter().map(|bits| dtype.decode(bits).float()).collect())
}

pub fn signal(oracle: &Oracle, output: &Written) -> Result<Signal, Stop> {
    let (tensor, rule) = (&oracle.example.tensors[output.tensor], Rule::of(oracle, output.tensor));
    let values = values(oracle.setup.machine, &output.data, tensor.dtype, &sample(tensor.len, 64))?;
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    Ok(Signal {
        arg: tensor.arg,
        range: finite().reduce(f64::min).zip(finite().reduce(f64::max)),
        tells_from_zeros: finite().any(|value| value.abs() > rule.allowance(value)),
    })
}
