//! Collects the numbers in a kernel's PTX and launch. They include its tile sizes and thresholds, near which bugs lie.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use kernelproof_ptx::{self as ptx, Number, Operand, Statement};

use crate::case::Role;
use crate::compile::bit_field_params;
use crate::example::{Argument, Example, Step};

/// Each constant costs several examples, so only this many integers, and as many floats, are kept.
const MAX_CONSTANTS: usize = 24;

#[derive(Clone, Debug, Default)]
pub struct Constants {
    pub ints: Vec<i64>,
    pub floats: Vec<f64>,
    /// The lengths of the kernels' two longest arrays.
    pub capacities: Vec<i64>,
    /// The args that hold packed bits by the look of the kernels, and whose `values` the case leaves open.
    pub bit_field_args: Vec<usize>,
}

impl Constants {
    /// `kernels` are those under test, each a symbol and its launch in `example`. If there are none, all of `ptx` is read.
    pub fn of(example: &Example, ptx: Option<&str>, kernels: &[(&str, &Step)]) -> Constants {
        let (case, mut collector) = (example.case, Collector::default());
        // For each arg that a kernel takes, whether all of those take it apart.
        let mut holds_bits = BTreeMap::new();
        let derived = case.vars.iter().filter(|var| !var.is_generated()).flat_map(|var| var.formulas());
        let launches = case.launch.launches().iter().flat_map(|launch| launch.geometry().chain(&launch.condition));
        collector.compared.extend(derived.chain(launches).flat_map(|formula| formula.expr.int_literals()));
        for function in ptx.and_then(|text| ptx::parse(text).ok()).unwrap_or_default().functions {
            let steps = Vec::from_iter(kernels.iter().filter(|(symbol, _)| *symbol == function.name));
            if !function.is_entry || kernels.is_empty() || !steps.is_empty() {
                collector.visit(function.body.as_deref().unwrap_or_default());
            }
            let params = OnceCell::new();
            for (position, argument) in steps.iter().flat_map(|(_, step)| step.arguments.iter().enumerate()) {
                let Argument::Tensor(tensor, _) = argument else { continue };
                let tensor = &example.tensors[*tensor];
                if !tensor.dtype.is_float() && tensor.role == Role::In && case.args[tensor.arg].has_default_values {
                    let params = params.get_or_init(|| bit_field_params(&function));
                    *holds_bits.entry(tensor.arg).or_insert(true) &= params.contains(&position);
                }
            }
        }
        let Collector { compared, arithmetic, lengths, float_bits } = collector;
        let ints = compared.iter().chain(arithmetic.difference(&compared)).filter(|int| (5..=1 << 22).contains(*int));
        let floats = float_bits.into_iter().map(f64::from_bits).filter(|float| float.is_normal());
        Constants {
            ints: ints.copied().take(MAX_CONSTANTS).collect(),
            floats: floats.take(MAX_CONSTANTS).collect(),
            capacities: lengths.into_iter().rev().filter(|length| (32..=1 << 16).contains(length)).take(2).collect(),
            bit_field_args: holds_bits.into_iter().filter_map(|(arg, holds)| holds.then_some(arg)).collect(),
        }
    }
}

#[derive(Default)]
struct Collector {
    /// Integers in comparisons and in the lengths of arrays matter most, and so come first.
    compared: BTreeSet<i64>,
    arithmetic: BTreeSet<i64>,
    lengths: BTreeSet<i64>,
    float_bits: BTreeSet<u64>,
}

impl Collector {
    fn visit(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.visit(inner),
                Statement::Variable(variable) => {
                    let bytes = variable.dims.iter().flatten().fold(1, |bytes: u64, dim| bytes.saturating_mul(*dim));
                    let length = (bytes / u64::from(variable.align.unwrap_or(1))) as i64;
                    self.compared.insert(length);
                    self.lengths.insert(length);
                }
                Statement::Instruction(instruction) => {
                    instruction.operands.iter().for_each(|operand| self.visit_operand(&instruction.opcode, operand))
                }
                _ => {}
            }
        }
    }

    fn visit_operand(&mut self, opcode: &str, operand: &Operand) {
        let Operand::Number(number) = operand else { return };
        let compares = matches!(opcode, "setp" | "min" | "max");
        let computes = matches!(opcode, "add" | "mul" | "mad" | "and" | "div" | "rem");
        match *number {
            Number::Int(value) if compares => self.compared.insert(value.saturating_abs()),
            Number::Int(value) if computes => self.arithmetic.insert(value.saturating_abs()),
            Number::Int(shift @ 0..23) if matches!(opcode, "shl" | "shr") => self.arithmetic.insert(1 << shift),
            Number::F32(bits) if compares => self.float_bits.insert(f64::from(f32::from_bits(bits)).to_bits()),
            Number::F64(bits) if compares => self.float_bits.insert(bits),
            _ => false,
        };
    }
}
