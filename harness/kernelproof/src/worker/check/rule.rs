//! The base allowance of an output's elements: the part that follows from its tolerance and shape alone, and needs no
//! rerun of the reference.

use super::oracle::Oracle;
use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::case::Tolerance;
use crate::example::Example;
use crate::worker::device::Closeness;
use crate::worker::launch::Window;

/// How one output is compared with the reference.
#[derive(Clone, Copy)]
pub struct Rule {
    pub dtype: DType,
    /// The bounds that a comparison on the device applies. For `ulps` they are tighter, and the host judges the rest.
    pub close: Closeness,
    ulps: Option<u64>,
    /// Only the default tolerance and `{compute: T}` have this, and only their allowance is ever widened.
    pub rounding: Option<Rounding>,
    /// For an output that is otherwise exact: the ties that may go either way, and the relative error that decides them.
    pub ties: Option<(Ties, f64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ties {
    /// A quantised value lies between two codes.
    OfRounding,
    /// An index or a count follows from a comparison of two nearly equal floats.
    OfChoice,
}

/// A kernel that sums nothing still rounds each of its operations, and is allowed the error of so many terms.
const MAX_TERMS_WITHOUT_A_SUM: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Rounding {
    /// The precision of the kernel's arithmetic.
    pub epsilon: f64,
    /// The relative error that the longest sum can build up, which `docs/tolerance.md` calls `g`.
    pub growth: f64,
    /// The same for a narrow input, by way of a value that the kernel rounds to that input's precision and then uses.
    pub operand_growth: f64,
}

impl Rule {
    pub fn of(oracle: &Oracle, position: usize) -> Rule {
        let tensor = &oracle.example.tensors[position];
        let dtype = tensor.dtype;
        let near = |relative, absolute| Rule { close: Closeness { relative, absolute }, ..Rule::exact(dtype) };
        let is_default = matches!(oracle.example.case.args[tensor.arg].tolerance, Tolerance::Rounding(None));
        let with_ties = |ties, compute| {
            let Rounding { growth, operand_growth, .. } = Rounding::of(oracle, position, compute);
            Rule { ties: Some((ties, growth.max(operand_growth))), ..Rule::exact(dtype) }
        };
        let may_create_near_ties = || oracle.arithmetic().is_transcendental || oracle.arithmetic().accumulates;
        match tensor.tolerance {
            Tolerance::Exact if is_default && dtype.is_code() && oracle.arithmetic().is_inexact => {
                with_ties(Ties::OfRounding, None)
            }
            Tolerance::Exact if is_default && !dtype.is_code() && may_create_near_ties() => {
                with_ties(Ties::OfChoice, None)
            }
            Tolerance::Exact => Rule::exact(dtype),
            Tolerance::Near { rtol, atol } => near(rtol, atol),
            Tolerance::Ulp(ulps) => Rule { ulps: Some(ulps), ..near(ulps as f64 * dtype.epsilon() / 4.0, 0.0) },
            Tolerance::Rounding(compute) if dtype.is_code() || !dtype.is_float() => {
                with_ties(Ties::OfRounding, compute)
            }
            Tolerance::Rounding(compute) => {
                let rounding = Rounding::of(oracle, position, compute);
                Rule { rounding: Some(rounding), ..near(2.0 * dtype.epsilon() + rounding.growth, 2.0 * dtype.least()) }
            }
        }
    }

    pub fn exact(dtype: DType) -> Rule {
        Rule { dtype, close: Closeness { relative: 0.0, absolute: 0.0 }, ulps: None, rounding: None, ties: None }
    }

    pub fn is_exact(&self) -> bool {
        self.ulps.unwrap_or(0) == 0 && self.close.relative == 0.0 && self.close.absolute == 0.0
    }

    pub fn allowance(&self, want: f64) -> f64 {
        match self.ulps {
            _ if !want.is_finite() => 0.0,
            Some(ulps) if self.dtype.is_float() => {
                let steps = ulps.min(1 << 52) as i64;
                let (below, above) = (self.dtype.step(want.abs(), -steps), self.dtype.step(want.abs(), steps));
                if above.is_finite() { above - want.abs() } else { want.abs() - below }
            }
            Some(ulps) => ulps as f64,
            None => self.close.relative * want.abs() + self.close.absolute,
        }
    }

    /// Returns the distance between two values, which is infinite if only one of them is finite. Under the default
    /// tolerance an infinite result counts as the first value past the largest, since rounding may cause the overflow.
    #[inline]
    pub fn error(&self, got: Number, want: Number) -> f64 {
        let (got, want) = match (got, want) {
            _ if got.same(want) => return 0.0,
            (Number::Int(got), Number::Int(want)) => return got.abs_diff(want) as f64,
            _ => (got.float(), want.float()),
        };
        if got.is_finite() && want.is_finite() {
            return (got - want).abs();
        }
        let edge = self.dtype.bounds().1.float() * (1.0 + self.dtype.epsilon() / 2.0);
        let near_edge = self.rounding.is_some() && got.is_infinite() && want.is_finite();
        if near_edge { (edge.copysign(got) - want).abs() } else { f64::INFINITY }
    }
}

impl Rounding {
    fn of(oracle: &Oracle, position: usize, compute: Option<DType>) -> Rounding {
        let (example, arithmetic) = (oracle.example, oracle.arithmetic());
        let wide = if example.tensors[position].dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let epsilon = compute.filter(|compute| compute.is_float()).unwrap_or(wide).epsilon();
        let mut terms = reduction_length(example, oracle.window, position);
        if !arithmetic.accumulates && wide == DType::F32 {
            terms = terms.min(MAX_TERMS_WITHOUT_A_SUM);
        }
        // A sum with a larger error than the cap has lost too much precision to be called right.
        let of_sum = |epsilon: f64| ((8.0 + terms as f64 / 2.0) * epsilon).min((32.0 * epsilon).max(1.0 / 64.0));
        // Where the sums are in f32, each rounding to the narrow type adds half its epsilon. The floor is for the
        // hardware's approximate functions.
        let of_roundings =
            (epsilon * (arithmetic.narrow_roundings.max(1.0) + 1.0) / 2.0).max((8.0 * epsilon).min(1.0 / 128.0));
        let growth = match epsilon > DType::F32.epsilon() {
            true => of_sum(epsilon).min(of_roundings + of_sum(DType::F32.epsilon())),
            false => of_sum(epsilon),
        };
        let inputs = example.tensors.iter().filter(|tensor| tensor.role.is_input() && tensor.dtype.size() < 4);
        let input_epsilon = inputs.map(|tensor| tensor.dtype.epsilon()).fold(0.0, f64::max);
        // That is three times the worst rounding, since the reruns sample the error and do not bound it.
        Rounding { epsilon, growth, operand_growth: 1.5 * input_epsilon.min(arithmetic.operand_epsilon) }
    }
}

/// Estimates how many terms one element of an output may sum. The size of the largest input is a bound; for a large
/// input, its longest dimension or its elements for each output element are closer.
fn reduction_length(example: &Example, window: &Window, position: usize) -> u64 {
    let len = |position: usize| window.parts[position].0.end - window.parts[position].0.start;
    let member = example.tensors[position].member;
    let mut longest = 0;
    for arg in example.case.args.iter().filter(|arg| arg.role.is_input()) {
        let all = example.span(&arg.name).unwrap_or_default();
        let inputs = example.find(&arg.name, member).map_or(all, |input| input..input + 1);
        let total: u64 = inputs.clone().map(len).sum();
        let dimension = inputs.flat_map(|input| &window.parts[input].1).max().copied().unwrap_or(0);
        longest = longest.max(total.min(dimension.max(total / len(position).max(1)).max(4096)));
    }
    longest
}
