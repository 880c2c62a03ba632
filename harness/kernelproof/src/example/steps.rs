//! Evaluates the launches of one example: their geometry, template arguments and parameters.

use std::ops::Range;
use std::sync::Arc;

use super::Example;
use crate::base::device::DeviceInfo;
use crate::base::dtype::DType;
use crate::case::{HostCall, Launcher};
use crate::expr::{Expr, Invalid, Operator, Scope, Value};

/// A kernel launch, or (with a geometry of ones) the call of a C++ or Python function.
#[derive(Clone, Debug)]
pub struct Step {
    pub place: Arc<str>,
    /// The function's name in C++, with its template arguments.
    pub callee: String,
    pub grid: [i64; 3],
    pub block: [i64; 3],
    pub shared: i64,
    pub large_shared: bool,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Debug)]
pub enum Argument {
    /// A number or a list of them, and the type that `as` gave it.
    Scalar(Value, Option<DType>),
    /// The position of one of the example's tensors, and an offset in elements to add to its address.
    Tensor(usize, i64),
    /// The positions of a list's tensors.
    Tensors(Range<usize>),
    Null,
    Stream,
    /// A struct passed by value.
    Fields(Vec<Argument>),
}

pub(super) fn resolve(example: &Example, launcher: &Launcher) -> Result<Vec<Step>, Invalid> {
    let scope = example.scope();
    let step = |call: &HostCall| -> Result<Step, Invalid> {
        let (place, callee, arguments) = (call.place.clone(), call.callee(&scope)?, example.arguments(call, &scope)?);
        Ok(Step { place, callee, grid: [1; 3], block: [1; 3], shared: 0, large_shared: false, arguments })
    };
    let mut steps = Vec::from_iter(launcher.call().map(step).transpose()?);
    for launch in launcher.launches() {
        if scope.allows(launch.condition.as_ref())? {
            steps.push(Step {
                grid: scope.get(&launch.grid, dim3)?,
                block: scope.get(&launch.block, dim3)?,
                shared: launch.shared.as_ref().map_or(Ok(0), |shared| scope.get(shared, Value::int))?,
                large_shared: launch.large_shared,
                ..step(&launch.call)?
            });
        }
    }
    Ok(steps)
}

fn dim3(value: &Value) -> Result<[i64; 3], String> {
    match value {
        Value::List(dims) if dims.len() == 3 => Ok([dims[0].int()?, dims[1].int()?, dims[2].int()?]),
        _ => Ok([value.int()?, 1, 1]),
    }
}

impl Example<'_> {
    pub fn arguments(&self, call: &HostCall, scope: &Scope) -> Result<Vec<Argument>, Invalid> {
        call.params.iter().map(|param| argument(self, scope, &param.expr).map_err(|e| e.at(&call.place))).collect()
    }
}

fn argument(example: &Example, scope: &Scope, expr: &Expr) -> Result<Argument, Invalid> {
    Ok(match expr {
        Expr::Tensor(name) if example.is_list(name) => Argument::Tensors(example.span(name).unwrap_or_default()),
        Expr::Tensor(name) => example.find(name, None).map_or(Argument::Null, |tensor| Argument::Tensor(tensor, 0)),
        Expr::Binary(Operator::Add, base, added) => match argument(example, scope, base)? {
            Argument::Tensor(tensor, start) => {
                Argument::Tensor(tensor, start.saturating_add(scope.eval(added)?.int()?))
            }
            Argument::Null => Argument::Null,
            _ => Argument::Scalar(scope.eval(expr)?, None),
        },
        Expr::If(condition, then, otherwise) => {
            argument(example, scope, if scope.eval(condition)?.truth()? { then } else { otherwise })?
        }
        Expr::Fields(fields) => {
            Argument::Fields(fields.iter().map(|field| argument(example, scope, field)).collect::<Result<_, _>>()?)
        }
        Expr::Cast(_, dtype) => Argument::Scalar(scope.eval(expr)?, Some(*dtype)),
        Expr::Literal(Value::Word(word)) if &**word == "stream" => Argument::Stream,
        Expr::Literal(Value::Word(word)) if matches!(&**word, "null" | "nullptr") => Argument::Null,
        _ => Argument::Scalar(scope.eval(expr)?, None),
    })
}

impl Step {
    pub fn threads(&self) -> u64 {
        self.grid.iter().chain(&self.block).fold(1, |threads: u64, dim| threads.saturating_mul(*dim as u64))
    }

    /// Lists each quantity that the device limits, with its name, its value and its limit.
    pub fn bounded(&self, device: &DeviceInfo) -> [(&'static str, i64, i64); 8] {
        let threads = self.block.iter().fold(1, |threads: i64, dim| threads.saturating_mul(*dim));
        let shared = if self.large_shared { device.max_shared_optin } else { device.max_shared };
        [
            ("grid.x", self.grid[0], device.max_grid[0]),
            ("grid.y", self.grid[1], device.max_grid[1]),
            ("grid.z", self.grid[2], device.max_grid[2]),
            ("block.x", self.block[0], device.max_block[0]),
            ("block.y", self.block[1], device.max_block[1]),
            ("block.z", self.block[2], device.max_block[2]),
            ("the number of threads in a block", threads, device.max_threads),
            ("dynamic shared memory, in bytes,", self.shared, shared),
        ]
    }

    /// Says why the device would reject this launch, if it would.
    pub fn refusal(&self, device: &DeviceInfo) -> Option<String> {
        // Shared memory, which comes last, is the only quantity that may be 0.
        self.bounded(device).into_iter().zip([1, 1, 1, 1, 1, 1, 1, 0]).find_map(|((what, value, max), min)| {
            let legal = (min..=max).contains(&value);
            (!legal).then(|| format!("{what} is {value}; sm_{} allows {min} to {max}", device.arch))
        })
    }
}
