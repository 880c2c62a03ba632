//! Finds the output elements that may hold anything. They are zeroed in the launcher's and the reference's outputs, and
//! so pass every later check.

use std::ops::Range;

use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::example::Example;
use crate::expr::{Invalid, Measure, Scope, Tensors, Value};
use crate::worker::device::{Data, Written};

/// Lets a condition read what the launcher wrote, such as a count of the valid elements.
struct AfterLaunch<'a> {
    example: &'a Example<'a>,
    outputs: &'a [Written<'a>],
}

impl Tensors for AfterLaunch<'_> {
    fn measure(&self, name: &str, member: Option<usize>, measure: Measure, dim: i64) -> Result<i64, String> {
        self.example.measure(name, member, measure, dim)
    }

    fn element(&self, name: &str, member: Option<usize>, index: &[i64]) -> Result<Number, String> {
        let position = self.example.find(name, member);
        match self.outputs.iter().find(|output| Some(output.tensor) == position) {
            Some(Written { tensor, data: Data::Host(bytes), .. }) => {
                let tensor = &self.example.tensors[*tensor];
                Ok(tensor.dtype.decode(tensor.dtype.read(bytes, tensor.index(index)? as usize)))
            }
            Some(_) => Err(format!("`{name}` is too large to be read here")),
            None => Tensors::element(self.example, name, member, index),
        }
    }
}

/// Lists, for each output, the ranges of elements for which its `unspecified` condition holds.
pub fn unspecified(example: &Example, outputs: &[Written]) -> Result<Vec<Vec<Range<u64>>>, Invalid> {
    let after = AfterLaunch { example, outputs };
    let ranges_of = |output: &Written| {
        let tensor = &example.tensors[output.tensor];
        let Some(condition) = &example.case.args[tensor.arg].unspecified else { return Ok(Vec::new()) };
        let mut ranges: Vec<Range<u64>> = Vec::new();
        let scope = Scope { member: tensor.member, tensors: Some(&after), ..example.scope() };
        for index in 0..tensor.len {
            let scope = Scope { index: &tensor.coordinates(index), ..scope };
            match (scope.get(condition, Value::truth)?, ranges.last_mut()) {
                (true, Some(range)) if range.end == index => range.end += 1,
                (true, _) => ranges.push(index..index + 1),
                (false, _) => {}
            }
        }
        Ok(ranges)
    };
    outputs.iter().map(ranges_of).collect()
}

/// Zeroes the given ranges of elements, if the data is on the host.
pub fn blank(data: &mut Data, dtype: DType, ranges: &[Range<u64>]) {
    if let Data::Host(bytes) = data {
        let end = bytes.len();
        let at = |index: u64| (index as usize).saturating_mul(dtype.size()).min(end);
        ranges.iter().filter(|range| !range.is_empty()).for_each(|range| bytes[at(range.start)..at(range.end)].fill(0));
    }
}
