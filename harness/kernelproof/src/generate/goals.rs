//! The sizes that a case owes a visit, each of which has an entry in its ledger.

use std::fmt;

use crate::base::check::Check;
use crate::example::Example;
use crate::expr::Value;

#[derive(Clone, Debug, PartialEq)]
pub enum Goal {
    /// A variable, or some member of it, is at one end of its range. Only where that end leaves no elements does an
    /// empty example count. It `falls_short` if the assumptions may allow a further value than the search found.
    RangeEnd { var: String, is_upper: bool, value: Value, may_be_empty: bool, is_refused: bool, falls_short: bool },
    /// A tensor of an arg has more than 2^`power` elements, or bytes.
    Huge { arg: String, power: u32, in_bytes: bool, is_refused: bool },
}

impl Goal {
    pub fn check(&self) -> Check {
        match self {
            Goal::RangeEnd { .. } => Check::RangeEnds,
            Goal::Huge { .. } => Check::HugeSizes,
        }
    }

    /// Whether the launcher must refuse the goal's example. Any other goal is met only by an example that runs.
    fn is_refused(&self) -> bool {
        let (Goal::RangeEnd { is_refused, .. } | Goal::Huge { is_refused, .. }) = self;
        *is_refused
    }

    pub fn is_met_by(&self, example: &Example) -> bool {
        match self {
            _ if example.must_refuse && !self.is_refused() => false,
            Goal::RangeEnd { var, value, may_be_empty, .. } => {
                example.vars[var].members().contains(value) && (*may_be_empty || example.size() > 0)
            }
            Goal::Huge { arg, power, in_bytes, .. } => largest_tensor(example, arg, *in_bytes) > 1 << power,
        }
    }
}

/// The size of the largest tensor that an arg has in this example.
pub(super) fn largest_tensor(example: &Example, arg: &str, in_bytes: bool) -> u64 {
    let tensors = example.tensors[example.span(arg).unwrap_or_default()].iter();
    tensors.map(|tensor| if in_bytes { tensor.bytes() } else { tensor.len }).max().unwrap_or(0)
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.is_refused() { "the refusal of " } else { "" })?;
        match self {
            Goal::RangeEnd { var, value, falls_short: true, .. } => write!(f, "`{var}` at {value}"),
            Goal::RangeEnd { var, is_upper, value, .. } => {
                write!(f, "the {} end of `{var}` ({value})", if *is_upper { "upper" } else { "lower" })
            }
            Goal::Huge { arg, power, in_bytes, .. } => {
                write!(f, "`{arg}` past 2^{power} {}", if *in_bytes { "bytes" } else { "elements" })
            }
        }
    }
}
