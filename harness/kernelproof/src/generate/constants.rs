//! Collects the numbers in a kernel's PTX and launch. They include its tile sizes and thresholds, near which bugs lie.

use std::collections::BTreeSet;

use kernelproof_ptx::{self as ptx, Number, Operand, Statement};

use crate::case::Case;

/// Each constant costs several examples, so only this many integers, and as many floats, are kept.
const MAX_CONSTANTS: usize = 24;

#[derive(Clone, Debug, Default)]
pub struct Constants {
    pub ints: Vec<i64>,
    pub floats: Vec<f64>,
}

impl Constants {
    /// `symbols` names the kernels under test. If it is empty, every kernel in `ptx` is read.
    pub fn of(case: &Case, ptx: Option<&str>, symbols: &[&str]) -> Constants {
        let mut collector = Collector::default();
        let derived = case.vars.iter().filter(|var| !var.is_generated()).flat_map(|var| var.formulas());
        let launches = case.launch.launches().iter().flat_map(|launch| launch.geometry().chain(&launch.condition));
        collector.compared.extend(derived.chain(launches).flat_map(|formula| formula.expr.int_literals()));
        for function in ptx.and_then(|text| ptx::parse(text).ok()).unwrap_or_default().functions {
            if !function.is_entry || symbols.is_empty() || symbols.contains(&function.name.as_str()) {
                collector.visit(function.body.as_deref().unwrap_or_default());
            }
        }
        let Collector { compared, arithmetic, float_bits } = collector;
        let ints = compared.iter().chain(arithmetic.difference(&compared)).filter(|int| (5..=1 << 22).contains(*int));
        let floats = float_bits.into_iter().map(f64::from_bits).filter(|float| float.is_normal());
        Constants { ints: ints.copied().take(MAX_CONSTANTS).collect(), floats: floats.take(MAX_CONSTANTS).collect() }
    }
}

#[derive(Default)]
struct Collector {
    /// Integers in comparisons and in the lengths of arrays matter most, and so come first.
    compared: BTreeSet<i64>,
    arithmetic: BTreeSet<i64>,
    float_bits: BTreeSet<u64>,
}

impl Collector {
    fn visit(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Scope(inner) => self.visit(inner),
                Statement::Variable(variable) => {
                    let bytes = variable.dims.iter().flatten().fold(1, |bytes: u64, dim| bytes.saturating_mul(*dim));
                    self.compared.insert((bytes / u64::from(variable.align.unwrap_or(1))) as i64);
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
