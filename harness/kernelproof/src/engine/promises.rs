//! Runs examples that have passed again, in the circumstances that a launcher promises to cope with.

use super::Device;
use super::run::{Halt, Run};
use crate::base::check::Check;
use crate::case::Promise;
use crate::case::recipe::{Conditions, Recipe};
use crate::draw::cost;
use crate::example::Example;
use crate::worker::protocol::{Outcome, Wants};

/// Of one example's tensors, so many are misplaced in turn, and of its allocations so many fail.
const MOST_MISPLACED: usize = 32;
const MOST_ALLOCATIONS: u64 = 256;

/// Of the examples that passed, those worth running again.
pub fn cheapest(passed: &[Example]) -> Vec<Recipe> {
    let usable = || passed.iter().filter(|example| !example.must_refuse && example.size() > 0);
    let most = (4 * usable().map(cost).min().unwrap_or(0)).max(5000);
    usable().filter(|example| cost(example) <= most).map(|example| example.recipe.clone()).collect()
}

impl<'c> Run<'c> {
    /// To take a stream is to promise that the work is ordered on it. This is a race, so it wants the GPU to itself.
    pub fn late_inputs(&mut self, recipes: &[Recipe]) -> Result<(), Halt> {
        let count = if self.case.launch.takes_stream() { 8 * self.settings.profile.effort() } else { 0 };
        let late = Conditions { late: true, ..Conditions::default() };
        recipes.iter().take(count).try_for_each(|recipe| self.under(recipe, late.clone()).map(drop))
    }

    /// Those that the case states.
    pub fn promises(&mut self, recipes: &[Recipe]) -> Result<(), Halt> {
        let (case, effort) = (self.case, self.settings.profile.effort());
        if case.promises.contains(&Promise::DeviceGuard) {
            let pair = |current_device, data_device, visible: &[usize]| Conditions {
                current_device,
                data_device,
                visible: visible.into(),
                ..Conditions::default()
            };
            let arrangements =
                [pair(0, 1, &[]), pair(1, 0, &[]), pair(1, 1, &[]), pair(0, 1, &[1, 0]), pair(0, 0, &[1])];
            // Some paths are taken only on certain values, as on overflow, so the likeliest arrangement gets many examples.
            for (position, recipe) in recipes.iter().take(60 * effort).enumerate() {
                let others = if position < 3 {
                    &arrangements[1..]
                } else {
                    std::slice::from_ref(&arrangements[1 + position % 2])
                };
                [&arrangements[0]]
                    .into_iter()
                    .chain(others)
                    .try_for_each(|conditions| self.under(recipe, conditions.clone()).map(drop))?;
            }
        }
        if case.promises.contains(&Promise::RefusesMixedDevices) {
            for recipe in recipes.iter().take(4 * effort) {
                let example = Example::new(case, self.info, recipe)?;
                let names: Vec<&String> = example
                    .tensors
                    .iter()
                    .filter(|tensor| tensor.len > 0 && tensor.alias.is_none())
                    .map(|tensor| &tensor.name)
                    .collect();
                let spread = names.iter().step_by(names.len().div_ceil(MOST_MISPLACED).max(1)).chain(names.last());
                for name in spread.filter(|_| names.len() > 1) {
                    self.under(recipe, Conditions { misplaced: Some((*name).clone()), ..Conditions::default() })?;
                }
            }
        }
        if case.promises.contains(&Promise::HandlesOom) {
            recipes.iter().take(6 * effort).try_for_each(|recipe| self.starve(recipe))?;
        }
        self.account();
        Ok(())
    }

    fn under(&mut self, recipe: &Recipe, conditions: Conditions) -> Result<Option<Outcome>, Halt> {
        let example = Example::new(self.case, self.info, &Recipe { conditions, ..recipe.clone() })?;
        let environment = self.lab.environment_for(&example);
        let outcome = self.lab.run(&example, &environment, Wants::default())?;
        self.judge(&example, &environment, Wants::default(), None, outcome)
    }

    /// Fails each allocation in turn. The last run has none left to fail, and shows that the launcher has recovered.
    fn starve(&mut self, recipe: &Recipe) -> Result<(), Halt> {
        for failing in 0..MOST_ALLOCATIONS {
            let outcome = self.under(recipe, Conditions { fail_allocation: Some(failing), ..Conditions::default() })?;
            if outcome.is_none_or(|outcome| outcome.allocations <= failing) {
                return Ok(());
            }
        }
        self.tally.not_checked(format!("handles-oom: allocations after the first {MOST_ALLOCATIONS}"));
        Ok(())
    }

    /// Says which promises went untested, and which were tested on other devices than this one.
    fn account(&mut self) {
        let alone = matches!(self.lab.device, Device::Gpu { peer: None, .. });
        for promise in &self.case.promises {
            let (check, elsewhere) = match promise {
                Promise::Deterministic => (Check::Deterministic, false),
                Promise::DeviceGuard => (Check::DeviceGuard, alone),
                Promise::RefusesMixedDevices => (Check::RefusesMixedDevices, alone),
                Promise::HandlesOom => (Check::HandlesOom, self.lab.device.uuid().is_some()),
            };
            match (self.tally.checks.contains(&check), elsewhere) {
                (false, _) => self.tally.not_checked(format!("{check}: no example could show it")),
                (true, true) => {
                    self.tally.not_checked(format!("{check} on hardware: it was tested on virtual devices"))
                }
                (true, false) => {}
            }
        }
        if self.case.gradient.is_some() && !self.tally.checks.contains(&Check::Gradient) {
            self.tally.not_checked("gradient: no small example had a smooth point".into());
        }
    }
}
