//! Makes a failing example as small and simple as it can be, so that what is left explains the bug.

mod elements;
mod variables;

use std::ops::Range;

use proptest::num::i64::BinarySearch;
use proptest::strategy::ValueTree;

use crate::case::recipe::{Conditions, Recipe, TensorRecipe};
use crate::example::Example;

/// Each attempt to remove a chunk costs a run, so nothing is cut into more chunks than this.
const MAX_CHUNKS: usize = 16;

/// Returns the smallest failing example found, and the number of steps that led to it.
/// `fails` says whether an example has the same bug, or returns `None` when the budget is spent.
pub fn shrink<'c>(start: Example<'c>, fails: &mut dyn FnMut(&Example) -> Option<bool>) -> (Example<'c>, usize) {
    let mut shrinker = Shrinker { best: start, fails, steps: 0, tried: Vec::new(), out_of_budget: false };
    loop {
        let steps_before = shrinker.steps;
        shrinker.shrink_conditions_and_layouts();
        // Bisection is last, since on a large example it may use up the budget.
        shrinker.shrink_variables(false);
        shrinker.shrink_elements();
        shrinker.shrink_variables(true);
        if shrinker.steps == steps_before || shrinker.out_of_budget {
            shrinker.make_readable();
            return (shrinker.best, shrinker.steps);
        }
    }
}

/// Each method whose name starts with `try_` returns whether it found a new `best`.
struct Shrinker<'c, 'f> {
    /// The smallest failing example so far.
    best: Example<'c>,
    fails: &'f mut dyn FnMut(&Example) -> Option<bool>,
    steps: usize,
    tried: Vec<Recipe>,
    out_of_budget: bool,
}

impl Shrinker<'_, '_> {
    /// Adopts `recipe` if it is legal, new, and fails.
    fn try_recipe(&mut self, mut recipe: Recipe) -> bool {
        // A member's empty entry stays, because it overrides the entry of its list.
        recipe.tensors.retain(|name, entry| *entry != TensorRecipe::default() || name.ends_with(']'));
        if self.out_of_budget || recipe == self.best.recipe || self.tried.contains(&recipe) {
            return false;
        }
        let Ok(example) = Example::new(self.best.case, self.best.device, &recipe) else { return false };
        self.tried.push(recipe);
        let verdict = (self.fails)(&example);
        self.out_of_budget = verdict.is_none();
        if verdict == Some(true) {
            (self.best, self.steps) = (example, self.steps + 1);
        }
        verdict == Some(true)
    }

    fn try_edit(&mut self, edit: impl FnOnce(&mut Recipe)) -> bool {
        let mut recipe = self.best.recipe.clone();
        edit(&mut recipe);
        self.try_recipe(recipe)
    }

    fn try_tensor_edit(&mut self, name: &str, edit: impl FnOnce(&mut TensorRecipe)) -> bool {
        self.try_edit(|recipe| edit(recipe.tensor(name)))
    }

    /// Searches between `start` and 0 for the least magnitude that `try_value` accepts.
    fn bisect(&mut self, start: i64, mut try_value: impl FnMut(&mut Self, i64) -> bool) {
        let mut search = BinarySearch::new(start);
        let mut has_next = search.simplify();
        while has_next && !self.out_of_budget {
            has_next = if try_value(self, search.current()) { search.simplify() } else { search.complicate() };
        }
    }

    /// Delta debugging: asks `try_remove` to remove all of `len` items, then each half, each quarter and so on.
    fn remove_chunks(&mut self, len: impl Fn(&Self) -> usize, try_remove: impl Fn(&mut Self, Range<usize>) -> bool) {
        let mut width = len(self);
        while width > 0 && len(self) / width <= MAX_CHUNKS {
            let mut start = 0;
            while start < len(self) && !self.out_of_budget {
                if !try_remove(self, start..(start + width).min(len(self))) {
                    start += width;
                }
            }
            width = if width == 1 { 0 } else { width.div_ceil(2) };
        }
    }

    /// Resets the call's conditions, and then layouts, offsets and aliasing: of all tensors, or else of each in turn.
    fn shrink_conditions_and_layouts(&mut self) {
        self.try_edit(|recipe| recipe.conditions = Conditions::default());
        self.try_edit(|recipe| recipe.conditions.visible.clear());
        let resets: [fn(&mut TensorRecipe); 7] = [
            |entry| (entry.layout, entry.offset, entry.alias) = Default::default(),
            |entry| entry.layout = Default::default(),
            |entry| entry.offset = None,
            |entry| entry.layout.order.clear(),
            |entry| entry.layout.step.clear(),
            |entry| entry.layout.pad.clear(),
            |entry| entry.layout.broadcast.clear(),
        ];
        for reset in resets {
            if !self.try_edit(|recipe| recipe.tensors.values_mut().for_each(reset)) {
                for name in Vec::from_iter(self.best.recipe.tensors.keys().cloned()) {
                    self.try_tensor_edit(&name, reset);
                }
            }
        }
    }
}
