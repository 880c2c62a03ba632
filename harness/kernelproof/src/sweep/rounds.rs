//! Adds up the rounds of each job into one result.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;

use crate::base::coverage;
use crate::engine::CaseResult;
use crate::ledger::Status;
use crate::report::Plan;

/// By case and target.
#[derive(Default)]
pub struct Totals(HashMap<(String, String), CaseResult>);

impl Totals {
    pub fn add(&mut self, mut result: CaseResult) {
        result.migrate();
        let key = (result.case.clone(), result.target());
        let total = match self.0.remove(&key) {
            Some(earlier) => sum(earlier, result),
            None => result,
        };
        self.0.insert(key, total);
    }

    /// In the plan's order, whatever the order in which they came.
    pub fn in_order(self, plan: &Plan) -> Vec<CaseResult> {
        let targets: IndexSet<&String> = plan.parts.iter().flat_map(|part| &part.targets).collect();
        let mut all = Vec::from_iter(self.0);
        all.sort_by_cached_key(|(key, _)| (plan.cases.get_index_of(&key.0), targets.get_index_of(&key.1), key.clone()));
        all.into_iter().map(|(_, result)| result).collect()
    }
}

impl FromIterator<CaseResult> for Totals {
    fn from_iter<I: IntoIterator<Item = CaseResult>>(results: I) -> Totals {
        let mut totals = Totals::default();
        results.into_iter().for_each(|result| totals.add(result));
        totals
    }
}

/// The worse round speaks for both, and of equals the earlier. An error does not hide another round's findings.
fn sum(a: CaseResult, b: CaseResult) -> CaseResult {
    let rank = |result: &CaseResult| {
        let order = [Status::Error, Status::Unsupported, Status::Failed, Status::Passed, Status::Skipped];
        (order.iter().position(|status| *status == result.status), result.round)
    };
    let (mut total, other) = if rank(&a) <= rank(&b) { (a, b) } else { (b, a) };
    if other.status == Status::Skipped {
        return total;
    }
    if total.findings.is_empty() && !other.findings.is_empty() {
        (total.findings, total.seed, total.round) = (other.findings, other.seed, other.round);
    }
    total.rounds += other.rounds;
    total.examples += other.examples;
    total.seconds += other.seconds;
    total.error_share = total.error_share.max(other.error_share);
    total.largest = other.largest.into_iter().chain(total.largest).max_by_key(|largest| largest.elements);
    total.largest_compared =
        other.largest_compared.into_iter().chain(total.largest_compared).max_by_key(|largest| largest.elements);
    total.compiler = total.compiler.or(other.compiler);
    total.images = Vec::from_iter(BTreeSet::from_iter(total.images.into_iter().chain(other.images)));
    total.warnings = IndexSet::<_>::from_iter(total.warnings.into_iter().chain(other.warnings)).into_iter().collect();
    total.ledger.absorb(other.ledger);
    total.list_checks();
    coverage::add(&mut total.coverage, &other.coverage);
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_failing_round_speaks_in_any_order() {
        let round = |round, status| CaseResult {
            round,
            seed: round as u64,
            status,
            rounds: 1,
            examples: 5,
            ..CaseResult::default()
        };
        let rounds = [round(0, Status::Passed), round(1, Status::Failed), round(2, Status::Failed)];
        for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0], [2, 0, 1]] {
            let total = Totals::from_iter(order.map(|position| rounds[position].clone())).in_order(&Plan::default());
            assert_eq!(total, [CaseResult { rounds: 3, examples: 15, ..rounds[1].clone() }]);
        }
    }
}
