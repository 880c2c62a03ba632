//! Searches the case's own expressions for the examples at which something crosses a limit. Chance does not hit them.

use super::goals::{Goal, largest_tensor};
use super::rng::Rng;
use super::sizes::{Sizes, plain, ranges_behind};
use super::{cost, range_ends};
use crate::example::{Example, vars};
use crate::expr::{Expr, Operator, Value, Vars};

/// The powers of two at which an offset no longer fits 32 bits, and whether it counts bytes. The first that can be
/// reached stands for those after it.
const OVERFLOWS: [(u32, bool); 4] = [(32, false), (31, false), (32, true), (31, true)];

/// The search starts from so many choices of the variables that are not sizes, since a dtype or a mode may move a limit.
const STARTS: usize = 3;

#[derive(Default)]
pub struct Boundaries<'c> {
    /// Cheapest first.
    pub examples: Vec<Example<'c>>,
    /// What the case owes, each with the bytes that its example needs.
    pub goals: Vec<(Goal, u64)>,
    /// The parts of ranges for which no example was found, in words.
    pub unreached: Vec<String>,
}

type Metric<'a> = &'a dyn Fn(&Example) -> u64;

/// Which variables grow, each only when those before it can grow no more. Those of one group grow together.
type Order<'a> = Vec<Vec<&'a str>>;

struct Search<'s, 'c> {
    sizes: &'s Sizes<'c>,
    start: Vars,
    seed: u64,
    fits: &'s dyn Fn(&Example) -> bool,
    found: Boundaries<'c>,
}

/// Leaves out the examples that do not fit the device. Their goals are still owed, so that the ledger lists them.
pub fn search<'c>(
    sizes: &Sizes<'c>,
    ordinary: &Example,
    rng: &mut Rng,
    fits: &dyn Fn(&Example) -> bool,
) -> Boundaries<'c> {
    let mut search = Search { sizes, start: Vars::new(), seed: rng.seed(), fits, found: Boundaries::default() };
    let ends;
    (ends, search.found.unreached) = range_ends::search(sizes, ordinary);
    for (goal, example) in ends {
        search.found.goals.push((goal, example.bytes()));
        search.add(example);
    }
    let mut starts = Vec::new();
    for _ in 0..4 * STARTS {
        let is_size = |name: &str| sizes.names().contains(&name);
        let chosen =
            vars::choose(sizes.case, sizes.device, |var, _, legal| (!is_size(&var.name)).then(|| plain(rng, legal)));
        let Ok(mut start) = chosen else { continue };
        start.retain(|name, _| !is_size(name));
        let choices: Vec<Value> = start.values().filter(|value| !matches!(value, Value::Float(_))).cloned().collect();
        if starts.len() < STARTS && !starts.contains(&choices) {
            search.start = start;
            search.device_limits();
            search.thresholds();
            if starts.is_empty() {
                search.large_sizes();
            }
            search.overflows(starts.is_empty());
            starts.push(choices);
        }
    }
    search.found
}

fn orders<'a>(names: &[&'a str]) -> Vec<Order<'a>> {
    let led_by = |first: usize| names.iter().cycle().skip(first).take(names.len()).map(|name| vec![*name]).collect();
    (0..names.len()).map(led_by).collect()
}

impl<'c> Search<'_, 'c> {
    fn add(&mut self, example: Example<'c>) {
        if (self.fits)(&example) && self.found.examples.iter().all(|known| known.vars != example.vars) {
            self.found.examples.push(example);
        }
    }

    /// Either side of each limit on a launch's geometry.
    fn device_limits(&mut self) {
        let (case, device) = (self.sizes.case, self.sizes.device);
        for launch in case.launch.launches() {
            let names = ranges_behind(
                case,
                [&launch.grid, &launch.block].into_iter().chain(&launch.shared).chain(&launch.condition),
            );
            let limits =
                [device.max_grid, device.max_block, [device.max_threads, device.max_shared, device.max_shared_optin]];
            for (which, limit) in limits.into_iter().flatten().enumerate() {
                let steps = |example: &Example| {
                    let own = example.launch.iter().filter(|step| step.place == launch.call.place);
                    own.map(|step| step.bounded(device)[which.min(7)].1.max(0) as u64).max().unwrap_or(0)
                };
                for order in orders(&names) {
                    if let Some((below, above)) = self.cross(&order, &steps, limit as u64) {
                        self.add(above);
                        below.filter(|below| cost(below) < 1 << 20).into_iter().for_each(|below| self.add(below));
                    }
                }
            }
        }
    }

    /// Either side of each comparison by which the case chooses a launch, or the value of a derived variable.
    fn thresholds(&mut self) {
        let case = self.sizes.case;
        let derived = case.vars.iter().filter(|var| !var.is_generated()).flat_map(|var| var.formulas());
        let launches = case.launch.launches().iter().flat_map(|launch| {
            [&launch.grid, &launch.block].into_iter().chain(&launch.shared).chain(&launch.condition)
        });
        let Ok(least) = self.sizes.example(&self.start, self.seed) else { return };
        for formula in derived.chain(launches) {
            let mut comparisons = Vec::new();
            formula.expr.walk(&mut |part| {
                if matches!(part, Expr::Binary(Operator::Lt | Operator::Le | Operator::Gt | Operator::Ge, ..)) {
                    comparisons.push(part);
                }
            });
            let mut names = ranges_behind(case, [formula].into_iter());
            names.retain(|name| self.sizes.names().contains(name));
            for (comparison, order) in
                comparisons.iter().flat_map(|own| orders(&names).into_iter().map(move |order| (own, order)))
            {
                let holds = |example: &Example| example.scope().eval(comparison).ok();
                let has_turned = |example: &Example| u64::from(holds(example) != holds(&least));
                let sides = self
                    .cross(&order, &has_turned, 0)
                    .into_iter()
                    .flat_map(|(below, above)| below.into_iter().chain([above]));
                Vec::from_iter(sides).into_iter().for_each(|side| self.add(side));
            }
        }
    }

    /// Each size alone past 16 bits, and a tensor past 2^20 elements and past 2^24, where f32 stops counting.
    fn large_sizes(&mut self) {
        for name in self.sizes.names() {
            let value = |example: &Example| {
                example.vars[*name].members().first().and_then(|value| value.int().ok()).unwrap_or(0).max(0) as u64
            };
            let order = vec![
                vec![*name],
                ranges_behind(self.sizes.case, self.sizes.case.var(name).into_iter().flat_map(|var| var.formulas())),
            ];
            self.cross(&order, &value, (1 << 16) + 2).into_iter().for_each(|(_, above)| self.add(above));
        }
        let largest = |example: &Example| example.tensors.iter().map(|tensor| tensor.len).max().unwrap_or(0);
        let names = ranges_behind(self.sizes.case, self.sizes.case.args.iter().flat_map(|arg| &arg.shape));
        for limit in [(1 << 20) + 4099, (1 << 24) + 4099] {
            self.cross(&vec![names.clone()], &largest, limit).into_iter().for_each(|(_, above)| self.add(above));
        }
    }

    /// Each tensor past 2^31 or 2^32. With `thorough`, by way of each dimension in turn; otherwise only if no example
    /// overflows yet.
    fn overflows(&mut self, thorough: bool) {
        for arg in &self.sizes.case.args {
            let orders = orders(&ranges_behind(self.sizes.case, arg.shape.iter()));
            for order in orders.iter().take(if thorough { 3 } else { 1 }) {
                let overflows = OVERFLOWS.into_iter().any(|(power, in_bytes)| {
                    let size = |example: &Example| largest_tensor(example, &arg.name, in_bytes);
                    // A little past the limit, so that the offset of a whole row passes it too.
                    let past = self.cross(order, &size, (1 << power) + (1 << power) / 64).map(|(_, above)| above);
                    let Some(example) = past.or_else(|| self.greatest(order).filter(|most| size(most) > 1 << power))
                    else {
                        return false;
                    };
                    let goal = Goal::Huge { arg: arg.name.clone(), power, in_bytes, is_refused: example.must_refuse };
                    let grows_alike =
                        |known: &Example| !thorough || known.vars[order[0][0]] == example.vars[order[0][0]];
                    let is_known = self.found.examples.iter().any(|known| goal.is_met_by(known) && grows_alike(known));
                    if self.found.goals.iter().all(|(known, _)| *known != goal) {
                        self.found.goals.push((goal, example.bytes()));
                    }
                    let fits = (self.fits)(&example);
                    if !is_known {
                        self.add(example);
                    }
                    fits
                });
                let len = |example: &Example| largest_tensor(example, &arg.name, false);
                let known = self.found.examples.iter().map(len).max().unwrap_or(0);
                let is_far_larger = |most: &Example| thorough && !overflows && len(most) > (2 * known).max(1 << 25);
                self.greatest(order).filter(is_far_larger).into_iter().for_each(|most| self.add(most));
            }
        }
    }

    /// Sets the variables of `group`. Of a list, only the first member grows.
    fn set(&self, wanted: &mut Vars, group: &[&str], value: i64) {
        for (position, name) in group.iter().enumerate() {
            let value = Value::Int(value.saturating_add(position as i64));
            let is_list = self.sizes.case.var(name).is_some_and(|var| var.each.is_some());
            wanted.insert((*name).to_owned(), if is_list { Value::List([value].into()) } else { value });
        }
    }

    fn greatest(&self, order: &[Vec<&str>]) -> Option<Example<'c>> {
        let mut wanted = self.start.clone();
        order.iter().for_each(|group| self.set(&mut wanted, group, i64::MAX));
        self.sizes.example(&wanted, self.seed).ok()
    }

    /// The examples just below and just above the point where `metric` passes `limit`.
    fn cross(&self, order: &Order, metric: Metric, limit: u64) -> Option<(Option<Example<'c>>, Example<'c>)> {
        if self.greatest(order).is_some_and(|most| metric(&most) <= limit) {
            return None;
        }
        let mut wanted = self.start.clone();
        for group in order {
            let mut at = |value| {
                self.set(&mut wanted, group, value);
                self.sizes.example(&wanted, self.seed).ok()
            };
            // An illegal example counts as too large: it mostly is, by overflow or by an assumption on its size.
            let (mut below, mut above) = (0, i64::MAX);
            let has_crossing = at(above).is_none_or(|most| metric(&most) > limit);
            while has_crossing && above - below > 1 {
                let middle = if above / 4 > below + 1 {
                    1 << (below + 1).ilog2().midpoint(above.ilog2())
                } else {
                    below.midpoint(above)
                };
                *(if at(middle).is_none_or(|example| metric(&example) > limit) { &mut above } else { &mut below }) =
                    middle;
            }
            match at(above) {
                Some(example) if metric(&example) > limit => return Some((at(below), example)),
                Some(_) => {}
                None => drop(at(below)),
            }
        }
        None
    }
}
