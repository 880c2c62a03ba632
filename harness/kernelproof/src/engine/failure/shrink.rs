//! The one loop that shrinks an example. What counts as the same failure is the caller's to say.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::example::Example;
use crate::executor::Abilities;
use crate::generate;
use crate::worker::Scale;

/// Shrinking ends when any of these is spent.
pub struct Budget {
    pub runs: usize,
    pub instructions: u64,
    /// `None` where instructions are counted, so that a seed gives the same smallest example on every machine.
    pub time: Option<Duration>,
}

impl Budget {
    pub fn usual(abilities: &Abilities) -> Budget {
        let time = (!abilities.counts_instructions).then_some(Duration::from_secs(15));
        Budget { runs: 600, instructions: 100_000_000, time }
    }
}

/// What became of one candidate.
pub struct Attempt<T> {
    /// What shows that it fails in the same way, if it does.
    pub evidence: Option<T>,
    pub instructions: u64,
}

pub struct Shrunk<'c, T> {
    pub example: Example<'c>,
    /// The evidence of `example`. `None` if no smaller one failed.
    pub evidence: Option<T>,
    pub steps: usize,
    /// Whether every candidate was tried within the budget.
    pub is_minimal: bool,
}

pub fn shrink<'c, T>(
    start: Example<'c>,
    budget: Budget,
    mut attempt: impl FnMut(&Example) -> Result<Attempt<T>>,
) -> Result<Shrunk<'c, T>> {
    let (started, mut runs, mut instructions) = (Instant::now(), 0, 0);
    let (mut last, mut error, mut is_minimal) = (None, None, true);
    let (example, steps) = generate::shrink(start, &mut |candidate| {
        runs += 1;
        if runs > budget.runs
            || instructions > budget.instructions
            || budget.time.is_some_and(|time| started.elapsed() > time)
        {
            is_minimal = false;
            return None;
        }
        let Attempt { evidence, instructions: spent } = attempt(candidate).map_err(|cause| error = Some(cause)).ok()?;
        // Filling and comparing cost the simulator time too. A huge example is touched only in places.
        let filled = if Scale::of(candidate, true) == Scale::Host { candidate.size() } else { 1 << 22 };
        instructions += spent + if budget.time.is_none() { filled / 8 } else { 0 };
        Some(evidence.map(|evidence| last = Some(evidence)).is_some())
    });
    error.map_or(Ok(Shrunk { example, evidence: last, steps, is_minimal }), Err)
}
