//! Generates the contents of inputs: a fill for each tensor, and special values planted in it.

use std::collections::VecDeque;

use super::Constants;
use super::rng::Rng;
use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::case::recipe::{Fill, Positions, Recipe, TensorRecipe};
use crate::case::{Case, Values};
use crate::example::{Domain, Example, Tensor, ValueKind};

/// A longer sum of similar values builds up so much rounding error that a wrong result would pass.
pub const MAX_SUM_TERMS: u64 = 1 << 17;

/// The number of fills that [`set_fill`] tells apart.
const FILL_COUNT: usize = 12;

const TWO_31: f64 = 2_147_483_648.0;
const TWO_32: f64 = 2.0 * TWO_31;
/// The largest f32 that converts to an i32.
const MAX_I32: f64 = TWO_31 - 128.0;

/// At these values conversions saturate, narrower types end, or `exp` overflows. Each is tried with both signs.
const FLOAT_EDGES: [f64; 24] = [
    TWO_31, 3e9, 65520.0, 1e20, 89.0, 1.0, 0.5, TWO_32, 16777218.0, 65504.0, 256.0, 128.0, 127.5, 2.5, 1.5, 255.5,
    32768.0, MAX_I32, 104.0, 12.0, 45.0, 710.0, 9.3e18, 1e-20,
];
const INT_EDGES: [i128; 8] = [1 << 31, 1 << 24, 1 << 16, 1 << 15, 1 << 8, 1 << 7, 1 << 32, 1 << 53];

/// Lists the legal values that tend to break kernels, the likeliest first.
fn special_values(domain: &Domain, constants: &Constants) -> Vec<Number> {
    let dtype = domain.dtype;
    let both_signs = |values: &[f64]| Vec::from_iter(values.iter().flat_map(|x| [*x, -x]).map(Number::Float));
    let mut all = if domain.kind == ValueKind::Flow { both_signs(&FLOAT_EDGES[..2]) } else { Vec::new() };
    all.extend(domain.outliers());
    all.extend([domain.high, domain.low, Number::Int(0)]);
    if dtype.is_float() {
        all.extend(both_signs(&FLOAT_EDGES[..5]));
        if domain.low.float() < 0.0 {
            all.push(Number::Float(-0.0));
        }
        all.extend([both_signs(&[domain.min_magnitude()]), both_signs(&FLOAT_EDGES[5..])].concat());
        for threshold in constants.floats.iter().map(|value| dtype.round(Number::Float(*value)).float()) {
            all.extend([-1, 0, 1].map(|ulps| Number::Float(dtype.step(threshold, ulps))));
        }
        all.retain(|value| value.float() == 0.0 || !(0.0..domain.min_magnitude()).contains(&value.float().abs()));
    } else {
        all.extend([-1, 1, domain.high.int() - 1, domain.low.int() + 1].map(Number::Int));
        let edges = INT_EDGES.into_iter().chain(constants.ints.iter().map(|value| i128::from(*value)));
        all.extend(edges.flat_map(|edge| [edge - 1, edge, edge + 1, -edge, -edge - 1]).map(Number::Int));
    }
    let mut legal: Vec<Number> = Vec::new();
    for value in all.into_iter().filter(|value| domain.contains(*value)).map(|value| dtype.round(value)) {
        if !legal.contains(&value) {
            legal.push(value);
        }
    }
    legal
}

/// The elements of a tensor at which a special value is planted.
#[derive(Clone, Copy)]
pub enum Pattern {
    One,
    Several,
    Row,
    /// The start of a row, as a mask leaves it.
    Prefix,
    All,
    /// Two elements of one row, so that they tie for its maximum or minimum.
    Tie,
    /// The value and its negative, twice in one row, so that either may come first.
    Pair,
}

/// Contents that often break kernels. `arg` is a position among the case's args, and `None` means every input.
#[derive(Clone, Copy)]
pub enum ValueHazard {
    /// Plants entry `rank` of [`special_values`].
    Plant { arg: Option<usize>, pattern: Pattern, rank: usize },
    /// Applies [`set_fill`] with this `rank`.
    Fill { arg: Option<usize>, rank: usize },
    /// Gives inputs of one dtype the same elements.
    EqualInputs,
    /// Applies [`plant_dimension_ends`].
    DimensionEnds { arg: usize },
}

/// Lists the hazards of every input, the likeliest to find a bug first.
pub fn hazards(case: &Case) -> VecDeque<ValueHazard> {
    let values = |arg: usize| &case.args[arg].values;
    let can_vary = |&arg: &usize| {
        case.args[arg].role.is_input()
            && (!matches!(values(arg), Values::Constant(_)) || case.args[arg].sentinel.is_some())
    };
    let inputs: Vec<usize> = (0..case.args.len()).filter(can_vary).collect();
    let mut hazards = VecDeque::new();
    if inputs.is_empty() {
        return hazards;
    }
    for rank in 0..16 {
        let plant = |arg, pattern| ValueHazard::Plant { arg, pattern, rank };
        let patterns = &[Pattern::One, Pattern::Row, Pattern::Tie, Pattern::Prefix][..if rank < 6 { 4 } else { 1 }];
        for &arg in &inputs {
            if rank < 3 || matches!(values(arg), Values::Any | Values::Finite | Values::Flow) {
                hazards.extend(patterns.iter().map(|pattern| plant(Some(arg), *pattern)));
            }
        }
        // Zero is among the first six special values, so this also pairs 0 with -0.
        if rank < 6 {
            hazards.push_back(plant(None, Pattern::Pair));
        }
        if rank < FILL_COUNT {
            hazards.push_back(ValueHazard::Fill { arg: None, rank });
        }
        if rank < 4 && inputs.len() > 1 {
            hazards.extend(inputs.iter().map(|&arg| ValueHazard::Fill { arg: Some(arg), rank }));
        }
        for &arg in inputs.iter().filter(|&&arg| rank % 4 == 1 && !matches!(values(arg), Values::Normal)) {
            hazards.push_back(ValueHazard::DimensionEnds { arg });
        }
        if rank < 6 {
            hazards.push_back(plant(None, Pattern::All));
        }
    }
    hazards.insert(hazards.len() / 3, ValueHazard::EqualInputs);
    hazards
}

/// Returns one tensor of each arg that can vary. A list's member is chosen at random.
fn pick_inputs<'e>(example: &'e Example, rng: &mut Rng) -> Vec<&'e Tensor> {
    let usable: Vec<&Tensor> = example.tensors.iter().filter(|tensor| tensor.can_vary()).collect();
    usable.chunk_by(|a, b| a.arg == b.arg).map(|members| *rng.pick(members)).collect()
}

impl ValueHazard {
    pub fn apply(self, example: &Example, recipe: &mut Recipe, rng: &mut Rng, constants: &Constants) {
        let shared_seed = rng.seed();
        for tensor in pick_inputs(example, rng) {
            let is_chosen = |arg: Option<usize>| arg.is_none_or(|arg| arg == tensor.arg);
            let arg_name = &example.case.args[tensor.arg].name;
            match self {
                Self::Plant { arg, pattern, rank } if is_chosen(arg) => {
                    let specials = special_values(&tensor.elements.domain, constants);
                    plant(tensor, recipe.tensor(&tensor.name), pattern, specials[rank % specials.len()], rng);
                }
                Self::Fill { arg, rank } if is_chosen(arg) => set_fill(tensor, recipe.tensor(arg_name), rank, rng),
                Self::DimensionEnds { arg } if arg == tensor.arg => plant_dimension_ends(example, tensor, recipe, rng),
                Self::EqualInputs => recipe.tensor(arg_name).seed = Some(shared_seed),
                _ => {}
            }
        }
    }
}

/// Gives the inputs of a random example their fills and plants.
pub fn randomize(example: &Example, recipe: &mut Recipe, rng: &mut Rng, constants: &Constants) {
    let (shared_rank, shared_seed) = (rng.below(FILL_COUNT as u64) as usize, rng.seed());
    let (same_fill, same_seed) = (rng.one_in(4), rng.one_in(16));
    for tensor in pick_inputs(example, rng) {
        let arg = &example.case.args[tensor.arg].name;
        if same_fill || rng.one_in(3) {
            let rank = if same_fill { shared_rank } else { rng.below(FILL_COUNT as u64) as usize };
            set_fill(tensor, recipe.tensor(arg), rank, rng);
        }
        if same_seed {
            recipe.tensor(arg).seed = Some(shared_seed);
        }
        let domain = &tensor.elements.domain;
        if domain.kind != ValueKind::Normal && rng.one_in(8) {
            plant_dimension_ends(example, tensor, recipe, rng);
        }
        let plants = if rng.one_in(if domain.spans_dtype() { 2 } else { 4 }) { 1 + rng.below(3) } else { 0 };
        let specials = if plants > 0 { special_values(domain, constants) } else { Vec::new() };
        for _ in 0..plants {
            use Pattern::*;
            let patterns = [(4, One), (2, Several), (2, Row), (1, Prefix), (1, All), (2, Tie), (2, Pair)];
            let (pattern, rank) = (*rng.weighted(&patterns), rng.log_uniform(specials.len() as u64) - 1);
            plant(tensor, recipe.tensor(&tensor.name), pattern, specials[rank as usize], rng);
        }
    }
}

/// Plants values at and beside the sizes of the example's dimensions, where a coordinate or a length goes wrong.
fn plant_dimension_ends(example: &Example, tensor: &Tensor, recipe: &mut Recipe, rng: &mut Rng) {
    const COUNT: u64 = 24;
    let domain = &tensor.elements.domain;
    let shapes = example.tensors.iter().take(64).flat_map(|tensor| &tensor.shape);
    let ends: Vec<u64> = shapes.copied().chain([0, 1]).collect();
    let start = rng.below(tensor.len.saturating_sub(COUNT));
    for index in (start..tensor.len.min(start + COUNT)).filter(|_| domain.kind != ValueKind::Coords) {
        let value = Number::Float(*rng.pick(&ends) as f64 + rng.pick(&[-1.0, -1.0, 0.0, 0.0, -0.5, 1.0]));
        recipe.tensor(&tensor.name).plant.insert(Positions::one(index), domain.dtype.round(domain.nearest(value)));
    }
}

/// Gives a large example its contents. The inputs of long sums get sparse integers, which add exactly in any order, and
/// indices reach both ends of their range.
pub fn for_large(example: &Example, recipe: &mut Recipe, rng: &mut Rng) {
    let outputs = example.tensors.iter().filter(|tensor| tensor.role.is_output());
    let output_len = outputs.map(|tensor| tensor.len).max().unwrap_or(1).max(1);
    for tensor in pick_inputs(example, rng) {
        let domain = &tensor.elements.domain;
        if domain.dtype.is_float() && tensor.len / output_len > MAX_SUM_TERMS {
            recipe.tensor(&example.case.args[tensor.arg].name).fill = Some(Fill::Sparse);
            recipe.tensor(&tensor.name).plant.insert(Positions::one(tensor.len - 1), domain.nearest(Number::Int(4)));
        } else if !domain.dtype.is_float() && domain.kind == ValueKind::Range {
            let plant = &mut recipe.tensor(&tensor.name).plant;
            // A kernel may read only the start of a table, so the highest index is there too.
            let ends = [(1 % tensor.len, domain.low), (0, domain.high), (tensor.len - 1, domain.high)];
            plant.extend(ends.map(|(index, value)| (Positions::one(index), value)));
        }
    }
    let is_table =
        |tensor: &&Tensor| matches!(tensor.elements.domain.kind, ValueKind::Permutation | ValueKind::Distinct);
    let is_huge = example.tensors.iter().any(|tensor| tensor.bytes() >= 1 << 31);
    for table in example.tensors.iter().filter(is_table).filter(|_| is_huge) {
        recipe.tensor(&table.name).fill = Some(Fill::Descending);
    }
}

/// Sets every bit of the integer inputs that the kernel takes apart, unless they were given another fill.
pub fn set_all_bits(example: &Example, recipe: &mut Recipe, constants: &Constants) {
    for tensor in example.tensors.iter().filter(|tensor| constants.bit_field_args.contains(&tensor.arg)) {
        if tensor.role.is_input() && !tensor.dtype.is_float() && tensor.dtype != DType::Bool {
            recipe.tensor(&tensor.name).fill.get_or_insert(Fill::Bits);
        }
    }
}

/// Sets the fill, center and scale. The lower ranks, which crowd the values together, are the likelier to find a bug.
fn set_fill(tensor: &Tensor, recipe: &mut TensorRecipe, rank: usize, rng: &mut Rng) {
    let domain = &tensor.elements.domain;
    let is_float = domain.dtype.is_float();
    // A domain that spans its dtype is replaced by a range of random width, often within 1000, since that is where
    // most functions change their behaviour.
    let bound = |rng: &mut Rng| domain.high.float().min(*rng.pick(&[1000.0, f64::MAX])).powf(rng.unit()).max(4.0);
    let (low, high) = match domain.kind {
        ValueKind::Normal | ValueKind::Range => (domain.low.float(), domain.high.float()),
        _ => (-bound(rng).min(-domain.low.float()), bound(rng)),
    };
    let small_scale = ((high - low) / *rng.pick(&[64.0, 1024.0, 16384.0])).max(if is_float { 0.0 } else { 0.25 });
    let fill_max = if is_float { 4.0 } else { 8.0 };
    let (fill, center, scale) = match rank {
        // The first column is a batch index, so only the box of the other columns moves and grows.
        _ if domain.kind == ValueKind::Coords => (
            *rng.pick(&[Fill::Normal, Fill::Normal, Fill::Zero]),
            *rng.pick(&[0.0, 0.0, low, high]),
            *rng.pick(&[1.0, 2.0, 3.0]),
        ),
        0 => (Fill::Negative, high, small_scale),
        1 => (Fill::Positive, low, small_scale),
        2 => (Fill::Coarse, 0f64.clamp(low, high), 1.0),
        3 if is_float => (Fill::Normal, 0f64.clamp(low, high), *rng.pick(&[1e-2, 1e-3, 1e-4])),
        4 => (Fill::Negative, high.min(0.0), (high.min(0.0) - low) / fill_max),
        5 => (Fill::Positive, low.max(0.0), (high - low.max(0.0)) / fill_max),
        6 => (Fill::Edges, 0.0, 1.0),
        7 => (Fill::Spread, 0.0, 1.0),
        8 => (Fill::Sparse, 0.0, 1.0),
        9 => (Fill::Zero, low + (high - low) * rng.unit(), 1.0),
        10 if is_float => (Fill::Coarse, 0f64.clamp(low, high), *rng.pick(&[0.5, 0.25, 1.5])),
        _ if domain.kind == ValueKind::Range => (Fill::Normal, 0f64.clamp(low, high), 1.0),
        _ if is_float && domain.spans_dtype() => (Fill::Normal, 0.0, *rng.pick(&[4.0, 16.0, 64.0])),
        _ => (Fill::Uniform, 0.0, 1.0),
    };
    // Rounding to f32 keeps the stored recipe short.
    let shorten = |value: f64| [f64::from(value as f32), value].into_iter().find(|value| value.is_finite());
    recipe.fill = Some(fill);
    recipe.center = shorten(center).filter(|center| *center != 0.0);
    recipe.scale = shorten(scale).filter(|scale| *scale != 1.0);
}

fn plant(tensor: &Tensor, recipe: &mut TensorRecipe, pattern: Pattern, value: Number, rng: &mut Rng) {
    let (len, row) = (tensor.len, tensor.shape.last().copied().unwrap_or(1));
    let index_below = |rng: &mut Rng, count: u64| {
        let anywhere = rng.below(count);
        *rng.pick(&[0, count - 1, anywhere, anywhere])
    };
    let start = index_below(rng, len / row) * row;
    let mut in_row = |count| Vec::from_iter((0..count).map(|_| Positions::one(start + index_below(rng, row))));
    let places = match pattern {
        Pattern::One => in_row(1),
        Pattern::Tie => in_row(2),
        Pattern::Pair => in_row(4),
        Pattern::Several => (0..2 + rng.below(6)).map(|_| Positions::one(rng.below(len))).collect(),
        Pattern::Row => vec![Positions(start..start + row)],
        Pattern::Prefix => vec![Positions(start..start + 1 + index_below(rng, row.max(2) - 1))],
        Pattern::All => vec![Positions::ALL],
    };
    let domain = &tensor.elements.domain;
    let negated = if let Number::Int(value) = value { Number::Int(-value) } else { Number::Float(-value.float()) };
    let second = if matches!(pattern, Pattern::Pair) { domain.nearest(negated) } else { value };
    for (at, value) in places.into_iter().zip([value, second].into_iter().cycle()) {
        // Coordinates are planted one at a time, and never in the batch index.
        if domain.kind != ValueKind::Coords || (at.0.end - at.0.start == 1 && at.0.start % row != 0) {
            recipe.plant.shift_remove(&at);
            recipe.plant.insert(at, value);
        }
    }
}
