//! The examples that the harness draws.

use anyhow::{Result, ensure};

use super::drawn::{EXAMPLES, INSTRUCTIONS, Waiting};
use super::run::{Halt, Run};
use crate::case::Promise;
use crate::compile::Target;
use crate::draw::{Constants, Drawer, cost};
use crate::example::{Example, vars};
use crate::worker::Scale;
use crate::worker::protocol::Wants;

/// In the `ci` profile on a real GPU: the elements of boundary examples, past which only the largest is still run.
const BOUNDARY_ELEMENTS: u64 = 1 << 33;

impl<'c> Run<'c> {
    pub fn wants(&self) -> Wants {
        Wants { second_run: self.case.promises.contains(&Promise::Deterministic), ..Wants::default() }
    }

    /// A case whose conditions rule out every launch is a mistake, and its outputs being unwritten no finding.
    pub fn require_a_launch(&self) -> Result<()> {
        let mut drawer = Drawer::new(self.case, self.info, self.seed, Constants::default());
        for _ in 0..EXAMPLES {
            if self.case.launch.launches().is_empty() || !drawer.next()?.launch.is_empty() {
                return Ok(());
            }
        }
        let named =
            self.case.examples.iter().filter_map(|named| Example::new(self.case, self.info, &named.recipe).ok());
        let launches =
            drawer.boundaries(&|_| true).examples.into_iter().chain(named).any(|example| !example.launch.is_empty());
        ensure!(launches, "{}: no example launched a kernel", self.case.launch.launches()[0].call.place);
        Ok(())
    }

    /// A drawer that knows the constants in the kernels under test.
    pub fn drawer(&mut self) -> Result<Drawer<'c>> {
        let example = Drawer::new(self.case, self.info, self.seed, Constants::default()).ordinary()?;
        let program = self
            .lab
            .builder
            .program(&example, Target::new(self.info, self.lab.home().is_virtual()))?
            .unwrap_or_default();
        let ptx = program.ptx.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
        let symbols: Vec<&str> = example
            .launch
            .iter()
            .filter_map(|step| program.kernels.get(&step.callee))
            .map(|kernel| kernel.symbol.as_str())
            .collect();
        Ok(Drawer::new(self.case, self.info, self.seed, Constants::mine(self.case, ptx.as_deref(), &symbols)))
    }

    /// Whether the device, and the host, have room for an example and for its reference's copy.
    pub fn fits(&self, example: &Example) -> bool {
        let is_virtual = self.lab.home().is_virtual();
        let copies = if is_virtual { 1 } else { 2 + u64::from(self.case.reference.is_none()) };
        Scale::of(example, is_virtual) != Scale::Impossible
            && example.bytes().saturating_mul(copies) <= self.info.memory / 10 * 9
    }

    pub fn generated(&mut self) -> Result<(), Halt> {
        if self.case.reference.is_none() {
            self.tally.not_checked("values: the case has no reference".into());
        }
        let mut drawer = self.drawer()?;
        let boundaries = drawer.boundaries(&|example| self.fits(example));
        boundaries.unreached.into_iter().for_each(|note| self.tally.not_checked(note));
        let mut boundaries = boundaries.examples;
        if let Some(total) = self.settings.examples.filter(|total| total / 4 < boundaries.len()) {
            boundaries.truncate(total / 4);
            self.tally.not_checked("some of the largest examples: --examples leaves no room for them".into());
        }
        let mut waiting = Waiting::new();
        self.drawn(&mut drawer, &mut waiting, self.settings.examples.map(|total| total - boundaries.len()))?;
        let before = self.tally.examples;
        let wanted = boundaries.len();
        self.at_boundaries(boundaries)?;
        if self.settings.examples.is_some() {
            self.drawn(&mut drawer, &mut waiting, Some(wanted - (self.tally.examples - before)))?;
        }
        Ok(())
    }

    /// Cheapest first, while the budget lasts. An example that the device must refuse, or that runs in part, costs little.
    fn at_boundaries(&mut self, examples: Vec<Example<'c>>) -> Result<(), Halt> {
        let home = self.lab.home();
        let (mut instructions, mut elements, mut rate) = (0, 0, 1);
        let last = examples.len().saturating_sub(1);
        for (position, example) in examples.into_iter().enumerate() {
            let effort = if self.settings.is_past_deadline() { 1 } else { self.settings.profile.effort() as u64 };
            let is_refused = example.launch.iter().any(|step| step.refusal(self.info).is_some());
            let is_whole = Scale::of(&example, true) == Scale::Host;
            let affordable = match home.is_virtual() {
                true => !is_whole || instructions + rate * cost(&example) / 32 <= 2 * INSTRUCTIONS * effort,
                false => position == last || elements + example.size() <= BOUNDARY_ELEMENTS * effort,
            };
            if !affordable && !is_refused {
                self.tally.not_checked(format!(
                    "examples beyond this profile's budget: the first was {}",
                    vars::describe(&example.recipe.vars)
                ));
                continue;
            }
            let outcome = self.lab.run(&example, &home, Wants::default())?;
            (instructions, elements) = (instructions + outcome.instructions, elements + example.size());
            rate = if is_whole { 32 * outcome.instructions / cost(&example).max(1) } else { rate }.min(64);
            let verdict = self.judge(&example, &home, Wants::default(), None, outcome);
            self.counted(verdict)?;
        }
        Ok(())
    }
}
