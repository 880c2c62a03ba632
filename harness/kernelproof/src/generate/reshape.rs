//! Carries a recipe's planted and literal values over to other sizes.

use crate::case::recipe::{Positions, Recipe, TensorRecipe};
use crate::example::{Example, Tensor};
use crate::expr::{Invalid, Vars};

/// Which end of each dimension is kept when the dimension gets shorter.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    Head,
    Tail,
}

/// Returns the recipe of `old` with `vars` as its variables. Plants that are cut off move to the nearest element.
pub fn reshape(old: &Example, vars: Vars, keep: Keep) -> Result<Recipe, Invalid> {
    let bare = Recipe { tensors: Default::default(), ..old.recipe.clone() };
    let new = Example::with_vars(old.case, old.device, &bare, vars)?;
    let mut recipe = new.recipe.clone();
    for (name, entry) in &old.recipe.tensors {
        if let (Some(before), Some(after)) = (old.tensor(name), new.tensor(name)) {
            recipe.tensors.insert(name.clone(), reshape_entry(entry.clone(), before, after, keep));
        } else if old.is_list(name) {
            recipe.tensors.insert(name.clone(), entry.clone());
        }
    }
    Ok(recipe)
}

fn reshape_entry(mut entry: TensorRecipe, before: &Tensor, after: &Tensor, keep: Keep) -> TensorRecipe {
    entry.offset = entry.offset.map(|offset| offset.next_multiple_of(after.align) % 256);
    let (data, plants) = (entry.data.take(), std::mem::take(&mut entry.plant));
    if after.len == 0 || before.len == 0 {
        return entry;
    }
    let map_index = |from: &Tensor, to: &Tensor, index: u64| {
        let dims = from.coordinates(index.min(from.len - 1)).into_iter().zip(from.shape.iter().zip(&to.shape));
        dims.fold(0, |index, (coordinate, (old, new))| {
            let shifted = if keep == Keep::Tail { (coordinate + new).saturating_sub(*old) } else { coordinate };
            index * new + shifted.min(new - 1)
        })
    };
    let domain = after.elements.domain;
    let legal = |value| if after.regions.is_empty() { domain.dtype.round(domain.nearest(value)) } else { value };
    entry.data = data.map(|data| (0..after.len).map(|at| legal(data[map_index(after, before, at) as usize])).collect());
    for (at, value) in plants {
        let [first, last] = [at.0.start, at.0.end - 1].map(|index| map_index(before, after, index));
        let at = if at == Positions::ALL { at } else { Positions(first.min(last)..first.max(last) + 1) };
        entry.plant.insert(at, legal(value));
    }
    entry
}
