//! Shrinks the elements of a failing example's inputs, until only the values that the bug needs are not zero.

use std::ops::Range;

use super::Shrinker;
use crate::base::dtype::DType;
use crate::base::number::Number;
use crate::case::recipe::{Fill, Positions, Recipe, TensorRecipe};
use crate::example::Example;

/// Tensors up to this size become literal `data`, so that their elements can be zeroed and simplified one by one.
const MAX_LITERAL_ELEMENTS: u64 = 2048;

impl Shrinker<'_, '_> {
    pub(super) fn shrink_elements(&mut self) {
        for list in self.best.case.args.iter().filter(|arg| arg.role.is_input() && arg.list.is_some()) {
            self.try_edit(|recipe| recipe.tensors.retain(|name, _| !name.starts_with(&format!("{}[", list.name))));
            self.try_fill(&list.name, Fill::Zero);
        }
        let inputs = self.best.tensors.iter().filter(|tensor| tensor.can_vary()).take(24);
        for name in &Vec::from_iter(inputs.map(|tensor| tensor.name.clone())) {
            self.remove_chunks(
                |shrinker| shrinker.entry(name).plant.len(),
                |shrinker, removed| shrinker.try_tensor_edit(name, |entry| drop(entry.plant.drain(removed))),
            );
            let entry = self.entry(name);
            let has_fill = |fill| entry.fill == Some(fill) && entry.center.is_none() && entry.data.is_none();
            if ![Fill::Zero, Fill::One].into_iter().any(|fill| has_fill(fill) || self.try_fill(name, fill)) {
                self.make_literal(name);
                let len = |shrinker: &Self| shrinker.nonzero_data(name).len();
                self.remove_chunks(len, |shrinker, chunk| shrinker.try_zeros(name, chunk));
            }
            self.shorten_plants(name);
            self.shrink_remaining_values(name);
        }
    }

    fn entry(&self, name: &str) -> TensorRecipe {
        self.best.recipe.of_tensor(name).cloned().unwrap_or_default()
    }

    /// Lists the elements of a tensor's `data`, by index, that are not zero (or the legal value nearest to zero).
    fn nonzero_data(&self, name: &str) -> Vec<(usize, Number)> {
        let zero = self.best.zero_of(name);
        self.entry(name).data.into_iter().flatten().enumerate().filter(|(_, value)| *value != zero).collect()
    }

    fn try_fill(&mut self, name: &str, fill: Fill) -> bool {
        self.try_tensor_edit(name, |entry| {
            (entry.fill, entry.center, entry.scale, entry.seed, entry.data) = (Some(fill), None, None, None, None)
        })
    }

    /// Tries to zero a chunk of the elements that [`Self::nonzero_data`] lists.
    fn try_zeros(&mut self, name: &str, chunk: Range<usize>) -> bool {
        self.try_data(name, &self.nonzero_data(name)[chunk], self.best.zero_of(name))
    }

    fn try_data(&mut self, name: &str, elements: &[(usize, Number)], value: Number) -> bool {
        let set = |data: &mut Vec<Number>| elements.iter().for_each(|(index, _)| data[*index] = value);
        self.try_tensor_edit(name, |entry| entry.data.iter_mut().for_each(set))
    }

    /// Tries to cut each planted range down to its last element, or else to its first.
    fn shorten_plants(&mut self, name: &str) {
        let len = self.best.tensor(name).map_or(0, |tensor| tensor.len);
        let plants = self.entry(name).plant.into_iter().enumerate();
        for (order, (range, value)) in plants.filter(|(_, (range, _))| range.0.end.min(len) > range.0.start + 1).take(4)
        {
            for index in [range.0.end.min(len) - 1, range.0.start] {
                let keep_one = |entry: &mut TensorRecipe| {
                    entry.plant.shift_remove(&range);
                    entry.plant.insert_before(order.min(entry.plant.len()), Positions::one(index), value);
                };
                if self.try_tensor_edit(name, keep_one) {
                    break;
                }
            }
        }
    }

    /// Replaces a small tensor's fill and plants by the elements that they give.
    fn make_literal(&mut self, name: &str) {
        let Some(tensor) = self.best.tensor(name) else { return };
        if tensor.len <= MAX_LITERAL_ELEMENTS && tensor.regions.is_empty() {
            let data = Some((0..tensor.len).map(|index| tensor.elements.number(index)).collect());
            let (mut recipe, TensorRecipe { layout, offset, .. }) = (self.best.recipe.clone(), self.entry(name));
            // This fill also says that the elements may have any bits.
            let fill = self.entry(name).fill.filter(|fill| *fill == Fill::Bits);
            *recipe.tensor(name) = TensorRecipe { fill, data, layout, offset, ..TensorRecipe::default() };
            self.adopt_equivalent(&recipe);
        }
    }

    /// Adopts another spelling of the best recipe. No element changes, so no run is needed.
    fn adopt_equivalent(&mut self, recipe: &Recipe) {
        if let Ok(example) = Example::new(self.best.case, self.best.device, recipe) {
            self.best = example;
        }
    }

    /// Shrinks each plant and each nonzero element by itself, if only a few are left.
    fn shrink_remaining_values(&mut self, name: &str) {
        let Some(dtype) = self.best.tensor(name).map(|tensor| tensor.dtype) else { return };
        let (plants, nonzero) = (self.entry(name).plant, self.nonzero_data(name));
        if plants.len() + nonzero.len() > 4 {
            return;
        }
        for (at, old) in plants {
            self.shrink_number(dtype, old, |shrinker, new| shrinker.try_tensor_edit(name, |e| e.plant[&at] = new));
        }
        for (index, old) in nonzero {
            self.shrink_number(dtype, old, |shrinker, new| shrinker.try_data(name, &[(index, old)], new));
        }
    }

    /// Brings a number to 1 or -1, or else to the least magnitude that still fails.
    fn shrink_number(&mut self, dtype: DType, value: Number, try_value: impl Fn(&mut Self, Number) -> bool) {
        let try_int = |shrinker: &mut Self, value: i64| try_value(shrinker, dtype.round(Number::Int(value.into())));
        let float = value.float();
        if float.abs() == 1.0 || float == 0.0 || try_int(self, 1) || (float < 0.0 && try_int(self, -1)) {
            return;
        }
        if !dtype.is_float() || float.abs() < 1e15 {
            // Integers read best, so the search is among integers if the nearest one fails too.
            let int = value.int().clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            if Number::Int(int.into()).same(value) || try_int(self, int) {
                self.bisect(int, try_int);
            }
        } else if !float.is_nan() {
            let power_of_two = |exponent: i64| dtype.round(Number::Float((exponent as f64).exp2().copysign(float)));
            let exponent = float.abs().log2().min(1023.0) as i64;
            self.bisect(exponent + 1, |shrinker, exponent| try_value(shrinker, power_of_two(exponent)));
        }
    }

    /// Writes the result as a person would: `data` that is mostly zeros as a few plants, and numbers in few digits.
    pub(super) fn make_readable(&mut self) {
        let mut recipe = self.best.recipe.clone();
        for (name, entry) in &mut recipe.tensors {
            let Some(tensor) = self.best.tensor(name) else { continue };
            let (domain, nonzero) = (tensor.elements.domain, self.nonzero_data(name));
            if domain.is_constant() && tensor.regions.is_empty() {
                (entry.fill, entry.center, entry.scale, entry.data, entry.plant) = Default::default();
            }
            let is_sparse = entry.data.as_ref().is_some_and(|data| nonzero.len() <= (data.len() / 2).max(1));
            if is_sparse && domain.is_unordered() {
                let plants = nonzero.into_iter().map(|(index, value)| (Positions::one(index as u64), value));
                entry.plant = plants.chain(entry.plant.drain(..)).collect();
                (entry.fill, entry.data) = (Some(Fill::Zero), None);
            }
            if tensor.len == 1 {
                entry.plant = entry.plant.pop().map(|(_, value)| (Positions::one(0), value)).into_iter().collect();
            }
            for value in entry.data.iter_mut().flatten().chain(entry.plant.values_mut()) {
                *value = tensor.dtype.shortest(*value);
            }
        }
        self.adopt_equivalent(&recipe);
    }
}
