//! Builds examples that are aimed at a change. Random examples would miss the one size at which a change acts, but the
//! changed code names that size.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::case::{Case, Choices};
use crate::example::{Example, mix, vars};
use crate::expr::{Value, Vars};

/// Each changed number costs several examples, so only this many are used.
const MAX_NUMBERS: usize = 16;
/// If there are several variables, this many more examples set all of them at once.
const COMBINATIONS: u64 = 96;
/// These are how PTX, C++ and Python test for equality, and for order. Numbers on such lines come first.
const COMPARISONS: [&[&str]; 2] = [&["setp.eq", "setp.ne", "==", "!="], &["setp.", "<", ">"]];

/// Lists the integers in a case's variables, assumptions and launches.
pub fn literals(case: &Case) -> Vec<i64> {
    let vars = case.vars.iter().flat_map(|var| var.formulas().into_iter().chain(&var.assumptions));
    let launches = case.launch.launches().iter();
    let launches = launches.flat_map(|launch| launch.geometry().chain(&launch.condition).chain(&launch.call.params));
    let call = case.launch.calls().iter().flat_map(|call| &call.params);
    vars.chain(launches).chain(call).chain(&case.refuse).flat_map(|formula| formula.expr.int_literals()).collect()
}

/// Lists the integers that one version uses more often than the other, starting with those in comparisons.
pub fn changed_numbers(cases: [&Case; 2], code: [&str; 2]) -> Vec<i64> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)[ (]-?(\d+)\b").expect("a valid pattern"));
    // For each rank of line and each number, this counts the first version's uses less the second's.
    let mut uses: BTreeMap<(usize, i64), i64> = BTreeMap::new();
    for ((case, code), sign) in cases.into_iter().zip(code).zip([1, -1]) {
        for line in code.lines().filter(|line| !line.starts_with('.')) {
            let rank = COMPARISONS.iter().position(|tokens| tokens.iter().any(|token| line.contains(token)));
            let rank = rank.unwrap_or(COMPARISONS.len());
            let numbers = NUMBER.captures_iter(line).filter_map(|number| number[1].parse().ok());
            numbers.for_each(|number| *uses.entry((rank, number)).or_default() += sign);
        }
        literals(case).into_iter().for_each(|number| *uses.entry((0, number)).or_default() += sign);
    }
    let mut seen = BTreeSet::new();
    uses.retain(|(rank, number), uses| *uses != 0 && (*rank < COMPARISONS.len() || *number <= 1 << 16));
    uses.into_keys().map(|(_, number)| number).filter(|number| seen.insert(*number)).take(MAX_NUMBERS).collect()
}

/// Returns variants of `base` whose integer variables are at and around `numbers`.
pub fn examples<'c>(base: &Example<'c>, numbers: &[i64]) -> Vec<Example<'c>> {
    let is_range = |name: &&String| base.case.var(name).is_some_and(|var| matches!(var.choices, Choices::Range(_)));
    let is_integer = |name: &&String| base.vars[*name].members().iter().all(|value| matches!(value, Value::Int(_)));
    let names = Vec::from_iter(base.recipe.vars.keys().filter(is_range).filter(is_integer));
    let request = |value: &dyn Fn(usize) -> i64| -> Vars {
        let mut requested = base.recipe.vars.clone();
        requested
            .extend(names.iter().enumerate().map(|(position, name)| ((*name).clone(), Value::Int(value(position)))));
        requested
    };
    let mut requests = Vec::new();
    for by in [0, 1, -1] {
        for (number, aimed) in numbers.iter().flat_map(|number| (0..names.len()).map(move |aimed| (number, aimed))) {
            // With the others at 1, a product of sizes is the number too.
            for others in [1, 3] {
                requests.push(request(&|position| if position == aimed { number.saturating_add(by) } else { others }));
            }
        }
    }
    for combination in (0..COMBINATIONS).filter(|_| names.len() > 1 && !numbers.is_empty()) {
        requests.push(request(&|position| {
            let hash = mix(mix(base.recipe.seed, combination), position as u64) as usize;
            // The first numbers are the likeliest, and an index needs a size one greater.
            let among = 1 + (hash >> 32) % numbers.len();
            numbers[(hash >> 8) % among].saturating_add(i64::from(hash.is_multiple_of(4)))
        }));
    }
    let mut seen = BTreeSet::new();
    let legal = requests.iter().filter_map(|requested| vars::nearest(base.case, base.device, requested).ok());
    let distinct = legal.filter(|vars| seen.insert(vars::describe(vars)));
    let seeded = distinct.zip((0..).map(|position| mix(base.recipe.seed, position)));
    seeded.filter_map(|(vars, seed)| Example::from_seed(base.case, base.device, vars, seed).ok()).collect()
}
