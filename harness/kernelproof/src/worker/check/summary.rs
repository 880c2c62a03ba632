//! Summarises an example's outputs in few enough numbers for a person to review. A snapshot stores these summaries.

use std::collections::BTreeSet;
use std::fmt;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::compare::sample;
use super::oracle::Oracle;
use super::rounding;
use super::rule::Rule;
use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::base::text::join;
use crate::example::{Example, Tensor};
use crate::worker::device::Written;
use crate::worker::protocol::Stop;

/// An output of up to this many elements is listed in full.
const MAX_LISTED: u64 = 64;
/// A larger output is summarised by this many samples, and by a digest or the sums of [`CHUNKS`] chunks.
const SAMPLES: u64 = 24;
const CHUNKS: u64 = 32;
/// An output of more elements is too slow to read in full, and so has samples only.
const MAX_READ: u64 = 1 << 18;
/// A list of more members is summarised as if it were one tensor.
const MAX_SEPARATE_MEMBERS: usize = 6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutputSummary {
    pub name: String,
    pub dtype: String,
    /// The dimensions, such as `2x3`.
    pub shape: String,
    /// The counts of NaNs and infinities are absent when only samples were read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nan: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub infinite: Option<u64>,
    /// The hash of every element of an exact output, in which -0 counts as 0 and all NaNs are alike.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// All elements or a sample of them, by row-major index.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub values: IndexMap<u64, Reading>,
    /// The sum of each chunk's finite elements, by the row-major index at which the chunk starts.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub sums: IndexMap<u64, Reading>,
}

/// A value with its allowance, stored as `1.5 ± 2e-7` or `3`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub value: Number,
    pub allowance: f64,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.allowance > 0.0 { write!(f, "{} ± {:.1e}", self.value, self.allowance) } else { self.value.fmt(f) }
    }
}

impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Reading {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let (value, allowance) = text.split_once(" ± ").unwrap_or((&text, "0"));
        let value = Number::deserialize(de::value::StrDeserializer::<D::Error>::new(value))?;
        Ok(Reading { value, allowance: allowance.parse().map_err(de::Error::custom)? })
    }
}

/// An element that was read, with its index among the tensors that are summarised together.
type Element = (u64, DType, Reading);

/// With `allowances`, each number also says how far another correct result could be from it.
pub fn summarise(oracle: &Oracle, outputs: &[Written], allowances: bool) -> Result<Vec<OutputSummary>, Stop> {
    let example = oracle.example;
    let tensors: Vec<&Tensor> = outputs.iter().map(|output| &example.tensors[output.tensor]).collect();
    let group_len = |list: &[&Tensor]| if list.len() > MAX_SEPARATE_MEMBERS { list.len() } else { 1 };
    let groups = Vec::from_iter(tensors.chunk_by(|a, b| a.arg == b.arg).flat_map(|list| list.chunks(group_len(list))));
    let indices: Vec<Vec<u64>> = groups.iter().flat_map(|group| indices_to_read(group)).collect();
    let rules: Vec<Rule> = outputs.iter().map(|output| Rule::of(oracle, output.tensor)).collect();
    let mut probes = Vec::new();
    if allowances {
        for ((expected, rule), indices) in oracle.run(None)?.iter().zip(&rules).zip(&indices) {
            probes.extend(rounding::probes(oracle, rule, expected, indices)?);
        }
        rounding::explain(oracle, &mut probes)?;
    }

    // Two correct results may each be a whole allowance from the truth.
    let mut allowed = probes.iter().map(|probe| 2.0 * probe.allowance());
    let mut members = outputs.iter().zip(&rules).zip(&indices);
    let mut summaries = Vec::new();
    for group in groups {
        let (mut elements, mut start, mut is_exact) = (Vec::new(), 0, true);
        for (tensor, ((output, rule), indices)) in group.iter().zip(members.by_ref()) {
            is_exact &= rule.is_exact();
            for (index, bits) in indices.iter().zip(output.data.gather(oracle.setup.machine, rule.dtype, indices)?) {
                let value = rule.dtype.decode(bits);
                let allowance = allowed.next().filter(|allowance| allowance.is_finite() && value.float().is_finite());
                elements.push((start + index, rule.dtype, Reading { value, allowance: allowance.unwrap_or(0.0) }));
            }
            start += tensor.len;
        }
        summaries.push(summarise_group(example, group, &elements, is_exact));
    }
    Ok(summaries)
}

/// Lists the indices to read of each tensor: all of them, or a sample that is spread over the whole group.
fn indices_to_read(group: &[&Tensor]) -> Vec<Vec<u64>> {
    let len = group.iter().map(|tensor| tensor.len).sum();
    let mut indices = sample(len, if len > MAX_READ { 4 * SAMPLES } else { len }).into_iter().peekable();
    let (mut lists, mut start) = (Vec::new(), 0);
    for tensor in group {
        let within = std::iter::from_fn(|| indices.next_if(|index| *index < start + tensor.len));
        lists.push(within.map(|index| index - start).collect());
        start += tensor.len;
    }
    lists
}

fn summarise_group(example: &Example, group: &[&Tensor], elements: &[Element], is_exact: bool) -> OutputSummary {
    let (first, len) = (group[0], group.iter().map(|tensor| tensor.len).sum::<u64>());
    let values = || elements.iter().map(|(.., reading)| reading.value);
    let count = |test: fn(f64) -> bool| {
        (len <= MAX_READ && first.dtype.is_float()).then(|| values().filter(|value| test(value.float())).count() as u64)
    };
    // An output that was read in full, but is too long to list, is condensed into a digest or into sums.
    let is_condensed = MAX_LISTED < len && len <= MAX_READ;
    let listed = sample(elements.len() as u64, if is_condensed { SAMPLES } else { u64::MAX }).into_iter().map(|at| {
        let (index, dtype, reading) = elements[at as usize];
        (index, Reading { value: dtype.shortest(reading.value), ..reading })
    });
    let chunks = elements.chunks(len.div_ceil(CHUNKS).max(1) as usize).map(|chunk| (chunk[0].0, sum(chunk)));
    OutputSummary {
        name: if group.len() > 1 { example.case.args[first.arg].name.clone() } else { first.name.clone() },
        dtype: join(BTreeSet::from_iter(group.iter().map(|tensor| tensor.declared.name())), " "),
        shape: if group.len() > 1 { format!("{len} in {} members", group.len()) } else { join(&first.shape, "x") },
        nan: count(f64::is_nan),
        infinite: count(f64::is_infinite),
        digest: (is_condensed && is_exact).then(|| digest(values())),
        values: listed.collect(),
        sums: if is_condensed && !is_exact { chunks.collect() } else { IndexMap::new() },
    }
}

fn sum(chunk: &[Element]) -> Reading {
    let (mut sum, mut allowance) = (0.0, 0.0);
    for (.., reading) in chunk.iter().filter(|(.., reading)| reading.value.float().is_finite()) {
        (sum, allowance) = (sum + reading.value.float(), allowance + reading.allowance);
    }
    // It is stored to two digits, which must not round up to infinity.
    Reading { value: Number::Float(sum), allowance: f64::min(allowance, 1e308) }
}

fn digest(values: impl Iterator<Item = Number>) -> String {
    let mut hasher = blake3::Hasher::new();
    for value in values {
        let bits = match value {
            Number::Int(value) => value as u64,
            Number::Float(value) if value.is_nan() => u64::MAX,
            Number::Float(value) => (value + 0.0).to_bits(),
        };
        hasher.update(&bits.to_le_bytes());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}
