//! Chooses recipes: the known hazards first, and at random after. Then shrinks the one that fails.

mod boundaries;
mod constants;
mod goals;
mod memory;
mod range_ends;
mod reshape;
mod rng;
mod shrink;
mod sizes;
#[cfg(test)]
mod tests;
mod values;

use std::collections::VecDeque;

pub use boundaries::Boundaries;
pub use constants::Constants;
pub use goals::Goal;
pub use shrink::shrink;

use crate::base::device::DeviceInfo;
use crate::case::Case;
use crate::case::recipe::Recipe;
use crate::example::{Example, vars};
use crate::expr::{Invalid, Vars};
use rng::Rng;
use sizes::{SizeHazard, Sizes};
use values::ValueHazard;

/// The boundary search draws so many ordinary examples to find one that the launcher accepts.
const MAX_REFUSED_STARTS: usize = 64;
/// After this many illegal choices in a row, the case is taken to allow nothing.
const MAX_DISCARDS: usize = 300;

/// So many layouts are tried for an example, before it stays contiguous.
const MAX_LAYOUTS: usize = 16;

/// Roughly how much work an example is, in elements.
pub fn cost(example: &Example) -> u64 {
    example.size().saturating_add(example.threads() / 8).saturating_add(8 * example.tensors.len() as u64)
}

pub struct Generator<'c> {
    case: &'c Case,
    device: &'c DeviceInfo,
    seed: u64,
    rng: Rng,
    sizes: Sizes<'c>,
    constants: Constants,
    size_hazards: Vec<SizeHazard>,
    /// How many of those have been tried with ordinary values.
    size_hazards_tried: usize,
    value_hazards: VecDeque<ValueHazard>,
    /// Recipes that reached new branches.
    kept: Vec<Recipe>,
    generated: usize,
    /// The greatest cost that random examples aim for.
    pub ceiling: u64,
}

impl<'c> Generator<'c> {
    pub fn new(case: &'c Case, device: &'c DeviceInfo, seed: u64, constants: Constants) -> Generator<'c> {
        let (mut rng, sizes) = (Rng::new(seed), Sizes::new(case, device));
        let (size_hazards, value_hazards) = (sizes.hazards(&constants, &mut rng), values::hazards(case));
        Generator {
            case,
            device,
            seed,
            rng,
            sizes,
            constants,
            size_hazards,
            size_hazards_tried: 0,
            value_hazards,
            kept: Vec::new(),
            generated: 0,
            ceiling: 1 << 19,
        }
    }

    /// Small, with every size different and more than one, and ordinary values.
    pub fn ordinary(&mut self) -> Result<Example<'c>, Invalid> {
        // A case may be legal only at smaller sizes than those.
        let small = |generator: &mut Self| generator.sizes.random(&mut generator.rng, &generator.constants, 200, true);
        self.retry(|generator| generator.sizes.ordinary(&mut generator.rng)).or_else(|_| self.retry(small))
    }

    pub fn next(&mut self) -> Result<Example<'c>, Invalid> {
        self.generated += 1;
        if self.generated == 1 {
            return self.ordinary();
        }
        let turn = self.generated % 5;
        self.retry(|generator| {
            let Generator { rng, sizes, constants, .. } = generator;
            if let (0 | 2, Some(hazard)) = (turn, generator.size_hazards.get(generator.size_hazards_tried)) {
                generator.size_hazards_tried += 1;
                let example = sizes.at_hazard(hazard, rng, constants, generator.ceiling)?;
                let crowded = hazard.is_crowded.then_some(ValueHazard::Fill { arg: None, rank: 1 });
                return generator.with_values(example, crowded, false);
            }
            if let (1 | 3, Some(_)) = (turn, generator.value_hazards.front()) {
                let target = *rng.pick(&[64, 200, 600]);
                let example = sizes.random(rng, constants, target, true)?;
                let hazard = generator.value_hazards.pop_front();
                return generator.with_values(example, hazard, false);
            }
            if !generator.kept.is_empty() && rng.one_in(4) {
                return generator.vary();
            }
            let target = *rng.weighted(&[(35, 150), (35, 1500), (22, 10_000), (7, 70_000), (1, 1 << 19)]);
            let (target, nonempty) = (target.min(generator.ceiling), !rng.one_in(8));
            let example = match rng.below(6) {
                0 | 1 => sizes.near_budget(rng, constants, (2 * target).min(generator.ceiling))?,
                // Many bugs need a size and a value or a layout together.
                2 => {
                    let hazard = rng.pick(&generator.size_hazards);
                    sizes.at_hazard(hazard, rng, constants, generator.ceiling / 16)?
                }
                _ => sizes.random(rng, constants, target, nonempty)?,
            };
            let example = if rng.one_in(3) { sizes.tie_two_sizes(example, rng, target) } else { example };
            generator.with_values(example, None, true)
        })
    }

    /// Makes later examples vary this one.
    pub fn keep(&mut self, example: &Example) {
        if cost(example) <= self.ceiling / 4 {
            self.kept.push(example.recipe.clone());
        }
    }

    /// The examples at the ends of the ranges, at the limits of the device, and at those of 32-bit arithmetic.
    pub fn boundaries(&mut self, fits: &dyn Fn(&Example) -> bool) -> Result<Boundaries<'c>, Invalid> {
        // From an example that must be refused, the search would find only others that must.
        let mut fresh = Generator::new(self.case, self.device, self.seed, Constants::default());
        let mut ordinary = fresh.ordinary()?;
        for _ in 0..MAX_REFUSED_STARTS {
            if ordinary.must_refuse {
                ordinary = fresh.ordinary()?;
            }
        }
        let mut found = boundaries::search(&self.sizes, &ordinary, &mut self.rng, fits);
        let mut with_extremes = Vec::new();
        for example in &mut found.examples {
            let is_upper_end_of_size = |(goal, _): &(Goal, u64)| {
                matches!(goal, Goal::RangeEnd { var, is_upper: true, .. } if self.sizes.names().contains(&var.as_str()))
                    && goal.is_met_by(example)
            };
            if (1 << 12..=1 << 20).contains(&cost(example)) && found.goals.iter().any(is_upper_end_of_size) {
                with_extremes.extend(
                    [true, false]
                        .into_iter()
                        .filter_map(|is_greatest| range_ends::with_extreme_last(example, is_greatest)),
                );
            }
            let mut recipe = example.recipe.clone();
            values::for_large(example, &mut recipe, &mut self.rng);
            values::set_all_bits(example, &mut recipe, &self.constants);
            if let Ok(filled) = Example::with_vars(self.case, self.device, &recipe, example.vars.clone()) {
                *example = filled;
            }
        }
        found.examples.extend(with_extremes.into_iter().take(8));
        found.examples.sort_by_key(cost);
        Ok(found)
    }

    /// Calls `generate` until it gives a legal example.
    fn retry(
        &mut self,
        mut generate: impl FnMut(&mut Self) -> Result<Example<'c>, Invalid>,
    ) -> Result<Example<'c>, Invalid> {
        let mut reason = String::new();
        for _ in 0..MAX_DISCARDS {
            match generate(self) {
                Err(Invalid::Outside(why)) => reason = why,
                other => return other,
            }
        }
        Err(Invalid::Case(format!("{reason} (and no other of {MAX_DISCARDS} attempts gave an example)")))
    }

    /// Gives an example its values and layouts.
    fn with_values(
        &mut self,
        bare: Example<'c>,
        hazard: Option<ValueHazard>,
        at_random: bool,
    ) -> Result<Example<'c>, Invalid> {
        let mut recipe = bare.recipe.clone();
        match hazard {
            Some(hazard) => hazard.apply(&bare, &mut recipe, &mut self.rng, &self.constants),
            None if bare.size() > values::MAX_SUM_TERMS => values::for_large(&bare, &mut recipe, &mut self.rng),
            None if at_random => values::randomize(&bare, &mut recipe, &mut self.rng, &self.constants),
            None => {}
        }
        values::set_all_bits(&bare, &mut recipe, &self.constants);
        // The case's assumptions may rule out most layouts, and the values are worth keeping.
        for _ in 0..if self.case.layout_assumptions.is_empty() { 1 } else { MAX_LAYOUTS } {
            let mut placed = recipe.clone();
            memory::randomize(&bare, &mut placed, &mut self.rng);
            if placed.tensors.is_empty() {
                return Ok(bare);
            }
            match Example::with_vars(self.case, self.device, &placed, bare.vars.clone()) {
                Err(Invalid::Outside(_)) if !self.case.layout_assumptions.is_empty() => {}
                other => return other,
            }
        }
        Example::with_vars(self.case, self.device, &recipe, bare.vars)
    }

    /// A kept example with one variable chosen again, or with other values.
    fn vary(&mut self) -> Result<Example<'c>, Invalid> {
        let kept = Example::new(self.case, self.device, self.rng.pick(&self.kept))?;
        if self.rng.one_in(2) || kept.recipe.vars.is_empty() {
            return self.with_values(kept, None, true);
        }
        let other = self.sizes.random(&mut self.rng, &self.constants, cost(&kept), true)?;
        let mut wanted: Vars = kept.recipe.vars.clone();
        let changed = self.rng.below(wanted.len() as u64) as usize;
        wanted[changed] = other.recipe.vars[changed].clone();
        let recipe = reshape::reshape(&kept, vars::nearest(self.case, self.device, &wanted)?, reshape::Keep::Head)?;
        let varied = Example::new(self.case, self.device, &recipe)?;
        Ok(if cost(&varied) <= self.ceiling { varied } else { other })
    }
}
