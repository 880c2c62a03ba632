//! Whether a benchmark has become slower, beyond doubt.

use super::verdict::Timing;
use super::{Concern, Review};
use crate::base::finding::{Finding, Kind};
use crate::case::recipe::{Conditions, Recipe};
use crate::engine::{Reported, Revisions, reported};
use crate::example::Example;
use crate::executor::PRIMARY;

/// The chance that the true median lies beyond one end of the interval.
const TAIL: f64 = 0.0005;
/// Where its code lies in memory can cost a kernel this many seconds.
const NOISE: f64 = 0.5e-6;

pub fn percent(text: &str) -> Result<f64, String> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..f64::INFINITY).contains(percent));
    percent.ok_or_else(|| "expected a percentage that is not negative, such as 2".into())
}

pub fn compare(revisions: &mut Revisions, threshold: f64, review: &mut Review) {
    let (case, info) = (revisions.new.case, revisions.new.info);
    for named in case.examples.iter().filter(|named| named.recipe.benchmark) {
        let recipe = Recipe { conditions: Conditions::default(), ..named.recipe.clone() };
        let example = Example::new(case, info, &recipe).map_err(anyhow::Error::from);
        let timing = match example.and_then(|example| revisions.time(&example)) {
            Ok(rounds) => Timing { example: named.name.clone(), ..judge(&rounds, threshold) },
            Err(error) => {
                let message = format!("did not time `{}`: {error:#}", named.name);
                // The old revision need not be able to run a benchmark that it did not have.
                match revisions.old.case.examples.iter().any(|old| old.recipe == named.recipe) {
                    true => review.raise(Concern::Uncompared, message),
                    false => review.notes.push(message),
                }
                continue;
            }
        };
        if timing.slower {
            let finding = reported(&revisions.new, Finding::new(Kind::Slower, timing.to_string()), PRIMARY, &recipe);
            let reported = Reported { example: Some(named.name.clone()), ..finding };
            review.concerns.push((Concern::Slower, timing.to_string(), vec![reported]));
        } else if timing.interval[1] > 1.0 + threshold / 100.0 {
            review.notes.push(format!("`{}` is too short or too noisy to rule out {threshold}% slower", named.name));
        }
        review.timings.push(timing);
    }
}

/// By the sign test, which assumes nothing of how times are distributed and is deaf to outliers.
fn judge(rounds: &[[f64; 2]], threshold: f64) -> Timing {
    let sorted = |of: fn(&[f64; 2]) -> f64| {
        let mut values = Vec::from_iter(rounds.iter().map(of));
        values.sort_by(f64::total_cmp);
        values
    };
    let (count, ratios) = (rounds.len(), sorted(|[old, new]| new.max(1e-9) / old.max(1e-9)));
    let (middle, outside) = (count / 2, outside(count));
    let (old_seconds, new_seconds) = (sorted(|round| round[0])[middle], sorted(|round| round[1])[middle]);
    let interval = [ratios[outside], ratios[count - 1 - outside]];
    let slower = interval[0] > 1.0 + threshold / 100.0 && (interval[0] - 1.0) * old_seconds > NOISE;
    Timing { rounds: count, old_seconds, new_seconds, ratio: ratios[middle], interval, slower, ..Timing::default() }
}

/// How many of `count` sorted values lie outside each end of the median's interval.
fn outside(count: usize) -> usize {
    let mut chance = 0.5f64.powi(count as i32);
    let (mut total, mut below) = (chance, 0);
    loop {
        chance *= (count - below) as f64 / (below + 1) as f64;
        total += chance;
        if total > TAIL {
            return below;
        }
        below += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::example::mix;

    /// With 3% of noise, a clock that drifts by a fifth, and one launch in twenty interrupted.
    fn rounds(seed: u64, seconds: f64, ratio: f64) -> Vec<[f64; 2]> {
        let time = |round: u64, side: u64| {
            let chance = mix(seed, 2 * round + side);
            let noise = if chance.is_multiple_of(20) { 3.0 } else { 1.0 + (chance >> 40) as f64 / 16.8e6 * 0.03 };
            seconds * noise * (1.0 + round as f64 / 500.0)
        };
        (0..100).map(|round| [time(round, 0), time(round, 1) * ratio]).collect()
    }

    #[test]
    fn the_interval_is_that_of_the_binomial_tables() {
        assert_eq!([20, 50, 100].map(outside), [2, 13, 33]);
    }

    #[test]
    fn only_a_slowdown_past_the_threshold_is_slower() {
        for seed in 0..200 {
            let verdicts = [0.9, 1.0, 1.015, 1.05].map(|ratio| judge(&rounds(seed, 1e-4, ratio), 2.0).slower);
            assert_eq!(verdicts, [false, false, false, true]);
        }
        assert!(!judge(&rounds(0, 1e-4, 1.05), 10.0).slower);
        assert!(!judge(&rounds(0, 3e-6, 1.05), 2.0).slower);
    }
}
