//! The seeded random numbers behind generated examples.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

pub struct Rng(TestRunner);

impl Rng {
    pub fn new(seed: u64) -> Rng {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, blake3::hash(&seed.to_le_bytes()).as_bytes());
        Rng(TestRunner::new_with_rng(Config { failure_persistence: None, ..Config::default() }, rng))
    }

    pub fn sample<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.0).expect("no strategy here rejects a value").current()
    }

    /// Returns a number in `0..end`, or 0 if that range is empty.
    pub fn below(&mut self, end: u64) -> u64 {
        self.sample(0..end.max(1))
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn unit(&mut self) -> f64 {
        self.sample(0.0..1.0)
    }

    /// Returns a number from 1 to `max`, with each power of two equally likely.
    pub fn log_uniform(&mut self, max: u64) -> u64 {
        ((max as f64 + 1.0).powf(self.unit()) as u64).clamp(1, max.max(1))
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    pub fn weighted<'a, T>(&mut self, items: &'a [(u64, T)]) -> &'a T {
        let mut remaining = self.below(items.iter().map(|(weight, _)| weight).sum());
        for (weight, item) in items {
            let Some(rest) = remaining.checked_sub(*weight) else { return item };
            remaining = rest;
        }
        &items[0].1
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last as u64 + 1) as usize));
    }

    /// Returns a seed that is short enough to read in a stored recipe.
    pub fn seed(&mut self) -> u64 {
        self.below(1 << 20)
    }
}
