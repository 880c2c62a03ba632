//! The values that a tensor may hold: its `values` key, evaluated for one example and one dtype.

use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::case::Values;
use crate::case::recipe::Fill;
use crate::expr::{Invalid, Scope, Span, Value};

/// Which form of the `values` key a domain came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Normal,
    Range,
    Finite,
    Any,
    Flow,
    Coords,
    Sorted,
    Offsets,
    Permutation,
    Distinct,
    /// The elements follow from an expression.
    Formula,
}

#[derive(Clone, Copy, Debug)]
pub struct Domain {
    pub kind: ValueKind,
    pub dtype: DType,
    /// `low` and `high` are legal values themselves, and the dtype holds both exactly.
    pub low: Number,
    pub high: Number,
    /// Whether a range goes on to include minus and plus infinity.
    pub infinite_ends: [bool; 2],
    /// One more legal value.
    pub sentinel: Option<Number>,
}

impl Domain {
    /// Returns `None` if no value is legal, which only an empty tensor allows. `row` is the last dimension's length, and
    /// `len` the number of elements.
    pub(super) fn new(
        values: &Values,
        dtype: DType,
        [row, len]: [u64; 2],
        scope: &Scope,
    ) -> Result<Option<Domain>, Invalid> {
        let (min, max) = dtype.bounds();
        let ints = |low: i128, high: i128| (Number::Int(low), Number::Int(high), true);
        let span = |span: &Span| -> Result<_, Invalid> {
            Ok((scope.get(&span.low, Value::number)?, scope.get(&span.high, Value::number)?, span.inclusive))
        };
        let normal = match dtype {
            _ if dtype.is_packed() => (min, max, true),
            DType::E8M0 => (Number::Float(1.0 / 16.0), Number::Int(16), true),
            _ if dtype.is_float() => ints(-4, 4),
            _ => ints(-8, 8),
        };
        let (kind, (low, high, inclusive)) = match values {
            Values::Constant(formula) => {
                let given = scope.get(formula, Value::number)?;
                let value = dtype.round(given);
                if !dtype.is_float() && !value.same(given) {
                    return Err(Invalid::Case(format!("{}: {dtype} cannot hold {given}", formula.place)));
                }
                return Ok(Some(Domain::between(ValueKind::Range, dtype, value, value)));
            }
            Values::Normal => (ValueKind::Normal, normal),
            Values::Range(range) => (ValueKind::Range, span(range)?),
            Values::Bits if dtype.is_float() => (ValueKind::Any, (min, max, true)),
            Values::Bits => (ValueKind::Range, (min, max, true)),
            Values::Distinct(range) => (ValueKind::Distinct, span(range)?),
            Values::Formula(_) => (ValueKind::Formula, (min, max, true)),
            Values::Finite => (ValueKind::Finite, (min, max, true)),
            Values::Any => (ValueKind::Any, (min, max, true)),
            Values::Flow => (ValueKind::Flow, (min, max, true)),
            Values::Coords(range) => (ValueKind::Coords, range.as_ref().map_or(Ok((min, max, true)), span)?),
            Values::Sorted(range) => (ValueKind::Sorted, range.as_ref().map_or(Ok(normal), span)?),
            Values::Offsets(None) => (ValueKind::Offsets, ints(0, 4 * i128::from(row.saturating_sub(1)))),
            Values::Offsets(Some(total)) => (ValueKind::Offsets, ints(0, scope.get(total, Value::int)?.into())),
            Values::Permutation => (ValueKind::Permutation, ints(0, i128::from(row) - 1)),
        };
        if matches!(kind, ValueKind::Offsets | ValueKind::Permutation) && !dtype.round(high).same(high) {
            return Ok(None);
        }
        let infinite_ends = [low.float() == f64::NEG_INFINITY, inclusive && high.float() == f64::INFINITY];
        let infinite_ends =
            infinite_ends.map(|is_infinite| is_infinite && kind == ValueKind::Range && dtype.is_float());
        let (low, high) = round_inward(dtype, low, high, inclusive);
        let needed = if kind == ValueKind::Distinct { i128::from(len.max(1)) } else { 1 };
        let has_enough = low.float() <= high.float() && low.int().saturating_add(needed - 1) <= high.int();
        Ok(has_enough.then_some(Domain { infinite_ends, ..Domain::between(kind, dtype, low, high) }))
    }

    pub(super) fn between(kind: ValueKind, dtype: DType, low: Number, high: Number) -> Domain {
        Domain { kind, dtype, low, high, infinite_ends: [false; 2], sentinel: None }
    }

    /// The legal values that lie outside `low..=high`.
    pub fn outliers(&self) -> Vec<Number> {
        let non_finite = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Number::Float).into_iter();
        let is_legal =
            |value: &Number| !self.dtype.round(*value).float().is_finite() && self.nearest(*value).same(*value);
        self.sentinel.into_iter().chain(non_finite.filter(is_legal)).collect()
    }

    pub(super) fn zero(dtype: DType) -> Domain {
        let zero = dtype.decode(0);
        Domain::between(ValueKind::Range, dtype, zero, zero)
    }

    pub fn is_constant(&self) -> bool {
        self.low.same(self.high) && self.sentinel.is_none()
    }

    /// Whether each element is legal whatever the others are, so that it can be changed alone.
    pub fn is_unordered(&self) -> bool {
        use ValueKind::*;
        !matches!(self.kind, Sorted | Offsets | Permutation | Distinct | Formula)
    }

    /// Whether every finite value of the dtype is legal, including the subnormal ones.
    pub fn spans_dtype(&self) -> bool {
        matches!(self.kind, ValueKind::Finite | ValueKind::Any | ValueKind::Flow)
    }

    pub fn has_non_finite(&self) -> bool {
        matches!(self.kind, ValueKind::Any | ValueKind::Flow | ValueKind::Formula) && self.dtype.is_float()
    }

    pub fn ordinary_fill(&self) -> Fill {
        if self.kind == ValueKind::Range || self.dtype.is_packed() { Fill::Uniform } else { Fill::Normal }
    }

    /// The least nonzero magnitude that is generated. A range around zero does not ask for underflow; `finite` does.
    pub fn min_magnitude(&self) -> f64 {
        let (low, high) = (self.low.float(), self.high.float());
        let scale = low.abs().max(high.abs()).min(1.0);
        let floor = if self.spans_dtype() || low > 0.0 || high < 0.0 { 0.0 } else { scale / f64::from(1 << 20) };
        floor.max(self.dtype.least())
    }

    /// Returns the legal value nearest to `value`.
    #[inline(always)]
    pub fn nearest(&self, value: Number) -> Number {
        if self.sentinel.is_some_and(|sentinel| sentinel.same(value)) {
            return value;
        }
        if !self.dtype.is_float() {
            return Number::Int(value.int().clamp(self.low.int(), self.high.int()));
        }
        let (value, low, high) = (value.float(), self.low.float(), self.high.float());
        Number::Float(match value {
            _ if !value.is_finite() && self.has_non_finite() => value,
            _ if value.is_infinite() && self.infinite_ends[usize::from(value > 0.0)] => value,
            _ if value >= high => high,
            _ if value > low => value,
            _ => low,
        })
    }

    pub fn contains(&self, value: Number) -> bool {
        let value = if self.dtype.is_float() { self.dtype.round(value) } else { value };
        self.nearest(value).same(value)
    }
}

/// Returns the first and the last value of `dtype` within a range. If there is none, the first exceeds the last.
fn round_inward(dtype: DType, low: Number, high: Number, inclusive: bool) -> (Number, Number) {
    let (min, max) = dtype.bounds();
    if dtype.is_float() {
        let inclusive = inclusive || high.float() > max.float();
        let (low, high) = (low.float().max(min.float()), high.float().min(max.float()));
        let [first, last] = [low, high].map(|end| dtype.round(Number::Float(end)).float());
        let steps_down = i64::from(last > high || (last == high && !inclusive));
        return (Number::Float(dtype.step(first, (first < low).into())), Number::Float(dtype.step(last, -steps_down)));
    }
    let to_int = |end, round: fn(f64) -> f64| if let Number::Float(end) = end { round(end) as i128 } else { end.int() };
    let last = if inclusive { to_int(high, f64::floor) } else { to_int(high, f64::ceil).saturating_sub(1) };
    (Number::Int(to_int(low, f64::ceil).max(min.int())), Number::Int(last.min(max.int())))
}
