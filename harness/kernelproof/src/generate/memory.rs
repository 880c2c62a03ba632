//! Generates the placement of tensors in memory: strides, the least alignment that the case promises, and aliasing.

use super::rng::Rng;
use crate::case::recipe::{Layout, Recipe};
use crate::case::{Layouts, Role};
use crate::example::{Example, Tensor};

/// About this many members of a long list get a placement of their own, which keeps the recipe short.
const VARIED_MEMBERS: u64 = 8;

pub fn randomize(example: &Example, recipe: &mut Recipe, rng: &mut Rng) {
    let (strided, misaligned, aliased) = (!rng.one_in(4), rng.one_in(2), rng.one_in(3));
    let member_odds = example.tensors.len() as u64 / (VARIED_MEMBERS * example.case.args.len().max(1) as u64);
    for tensor in &example.tensors {
        if tensor.len == 0 || (tensor.member.is_some() && !rng.one_in(member_odds + 1)) {
            continue;
        }
        if strided && example.case.args[tensor.arg].layouts == Layouts::Any && !rng.one_in(4) {
            recipe.tensor(&tensor.name).layout = random_layout(tensor, rng);
        }
        if misaligned && tensor.align < 256 && !rng.one_in(3) {
            let multiple = if rng.one_in(2) { 1 } else { rng.below(256 / tensor.align) };
            recipe.tensor(&tensor.name).offset = Some(multiple * tensor.align).filter(|offset| *offset > 0);
        }
    }
    let mut aliased_inputs = Vec::new();
    for output in example.tensors.iter().filter(|_| aliased) {
        let Some(input) = example.alias_of(output).filter(|input| !aliased_inputs.contains(input)) else { continue };
        aliased_inputs.push(input);
        for tensor in [&example.tensors[input], output] {
            let entry = recipe.tensor(&tensor.name);
            (entry.layout, entry.offset, entry.alias) = (Layout::default(), None, tensor.role == Role::Out);
        }
    }
}

/// Returns a layout other than the contiguous one, unless the tensor is a scalar.
fn random_layout(tensor: &Tensor, rng: &mut Rng) -> Layout {
    let rank = tensor.declared_dims().0.len();
    let mut layout = Layout::default();
    while rank > 0 && layout == Layout::default() {
        let dim = rng.below(rank as u64) as usize;
        if rank > 1 && rng.one_in(2) {
            layout.order = (0..rank).collect();
            rng.shuffle(&mut layout.order);
        }
        if rng.one_in(3) {
            layout.step = (0..rank).map(|other| if other == dim { 2 + rng.below(2) } else { 1 }).collect();
        }
        if rank > 1 && rng.one_in(2) {
            layout.pad = (0..rank).map(|_| *rng.pick(&[0, 1, 1, 2, 3, 4])).collect();
        }
        if tensor.role == Role::In && tensor.elements.domain.is_unordered() && rng.one_in(6) {
            layout.broadcast = vec![rng.below(rank as u64) as usize];
        }
    }
    layout
}
