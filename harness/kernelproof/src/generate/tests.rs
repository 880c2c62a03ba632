use super::*;
use crate::base::number::Number;
use crate::example::tests::{case, numbers};

const CASE: &str = "\
vars:
  T: [f16, f32]
  heads: 1..=64
  groups: 1..=heads
  n: 0..=100_000
  rate: 0.0..1.0
assume: [heads % groups == 0, n % 8 == 0]
args:
  x: {dtype: T, shape: [heads, n], values: 0.5..3.0, layout: any, align: 2}
  ids: {dtype: i32, shape: [n], values: 0..heads}
  plain: {dtype: f32, shape: [groups]}";

#[test]
fn drawn_examples_stay_inside_the_case_and_survive_being_stored() {
    let (case, device) = (case(CASE), DeviceInfo::hopper());
    let mut generator = Generator::new(&case, &device, 1, Constants::default());
    generator.ceiling = 3000;
    let mut seen = [false; 4];
    for _ in 0..400 {
        let example = generator.next().unwrap();
        let [heads, groups, n] = ["heads", "groups", "n"].map(|name| example.vars[name].int().unwrap());
        assert!(heads % groups == 0 && n % 8 == 0 && (example.vars["rate"].float().unwrap() as f32) < 1.0);
        let within = |name, low: f64, high: f64| {
            numbers(&example, name).iter().all(|value| (low..high).contains(&value.float()))
        };
        assert!(
            within("x", 0.5, 3.0) && within("ids", 0.0, heads as f64) && within("plain", -4.0, 4.001),
            "{:?}",
            example.recipe
        );

        let stored = serde_yaml::from_str(&serde_yaml::to_string(&example.recipe).unwrap()).unwrap();
        assert_eq!(numbers(&Example::new(&case, &device, &stored).unwrap(), "x"), numbers(&example, "x"));
        let x = &example.tensors[0];
        let now = [n == 0, n == 1024, !x.is_contiguous(), !x.offset.is_multiple_of(16)];
        seen = std::array::from_fn(|hazard| seen[hazard] || now[hazard]);
    }
    assert_eq!(seen, [true; 4]);
}

#[test]
fn boundaries_are_found_through_the_expressions() {
    let case = case(
        "vars: {rows: 1..=9000, heads: 1..=64, width: 64 * heads}\nargs:\n  x: {dtype: u8, shape: [rows, width, 128]}",
    );
    let device = DeviceInfo::hopper();
    let sizes = |fits: &dyn Fn(&Example) -> bool| {
        let found = Generator::new(&case, &device, 1, Constants::default()).boundaries(fits).unwrap();
        let unreached =
            found.goals.iter().filter(|(goal, _)| !found.examples.iter().any(|example| goal.is_met_by(example)));
        (
            Vec::from_iter(found.examples.iter().map(Example::size)),
            Vec::from_iter(unreached.map(|(goal, _)| goal.to_string())),
        )
    };
    let (all, unreached) = sizes(&|_| true);
    assert!(
        all.iter().any(|size| (1 << 32..9 << 29).contains(size))
            && all.iter().any(|size| (1 << 24..1 << 25).contains(size)),
        "{all:?}"
    );
    assert_eq!(unreached, [""; 0]);

    let (small, unreached) = sizes(&|example| example.bytes() < 3 << 30);
    assert!(
        small.iter().any(|size| *size > 1 << 31) && unreached[0].starts_with("`x` past 2^32 elements"),
        "{unreached:?}"
    );
}

#[test]
fn both_ends_of_every_range_are_reached_with_the_other_sizes_small() {
    let case = case(
        "vars: {heads: 1..=64, groups: 1..=heads, n: 0..=3_000_001, k: 2..=500, rate: 0.25..=0.75}
assume: [n % 8 == 0, k <= n + 2]
args: {x: {dtype: f32, shape: [heads, groups, n + k]}}",
    );
    let device = DeviceInfo::hopper();
    let found = Generator::new(&case, &device, 1, Constants::default()).boundaries(&|_| true).unwrap();
    let cheapest = |name: &str, value: f64| {
        let at_end = |(goal, _): &&(Goal, u64)| matches!(goal, Goal::RangeEnd { var, value: end, .. } if var == name && end.float() == Ok(value));
        let (goal, _) = found.goals.iter().find(at_end).unwrap_or_else(|| panic!("{name}={value}: {:?}", found.goals));
        found.examples.iter().find(|example| goal.is_met_by(example)).unwrap().size()
    };
    assert!(cheapest("n", 3e6) < 3_000_100 && cheapest("n", 0.0) < 100);
    assert!(cheapest("groups", 64.0) < 64 * 64 * 12 && cheapest("groups", 1.0) < 100);
    assert!(cheapest("k", 500.0) < 1100 && cheapest("k", 2.0) < 100);
    assert!(cheapest("rate", 0.25) > 0 && cheapest("rate", 0.75) > 0);
}

#[test]
fn an_end_that_assumptions_hide_is_found_or_listed() {
    let ends = |text: &str| {
        let (case, device) = (case(&format!("{text}\nargs: {{x: {{dtype: f32, shape: [n]}}}}")), DeviceInfo::hopper());
        let found = Generator::new(&case, &device, 1, Constants::default()).boundaries(&|_| true).unwrap();
        Vec::from_iter(found.goals.iter().map(|(goal, _)| goal.to_string()).chain(found.unreached)).join("\n")
    };
    for (text, end) in [
        ("vars: {n: 1..=50_000}\nassume: n % 100 == 24", "the upper end of `n` (49924)"),
        ("vars: {m: 1..=9000, n: 1..=27_000}\nassume: n == 3 * m", "the upper end of `n` (27000)"),
        ("vars: {n: 1..=9973, m: 2..=50}\nassume: n % m == 0", "values of `n` above 9972"),
        ("vars: {n: 1..=99, m: 1..=9}\nrefuse: n + m > 0", "a launch at the upper end of `n`"),
        ("vars: {n: 1..=99, m: [0, 1, 2, 3]}\nrefuse: m < 3", "\nthe upper end of `n` (99)"),
        ("vars: {n: 1..=50_000}\nassume: n < 7000", "values of `n` above 6999"),
        ("vars: {n: 1..=9, a: 0.0..=40.0}\nassume: a < 2.0", "values of `a` above 1.999"),
    ] {
        assert!(ends(text).contains(end), "{text}\n{}", ends(text));
    }
}

#[test]
fn shrinking_isolates_one_element_of_a_fill() {
    let (case, device) = (
        case("vars: {rows: 1..=99, cols: 1..=99}\nargs:\n  x: {dtype: f32, shape: [rows, cols], layout: any}"),
        DeviceInfo::hopper(),
    );
    let recipe = serde_yaml::from_str("{rows: 31, cols: 47, tensors: {x: {layout: {order: [1, 0]}}}}").unwrap();
    let mut fails = |example: &Example| Some(numbers(example, "x").iter().any(|value| value.float() > 2.9));
    let (smallest, _) = shrink(Example::new(&case, &device, &recipe).unwrap(), &mut fails);
    assert_eq!(numbers(&smallest, "x"), [Number::Float(3.0)]);
    assert_eq!(smallest.notable(true), ["x[0,0] = 3"]);
}

#[test]
fn a_size_may_range_below_zero() {
    let case = case("vars: {n: 1..=5000, pad: -8..=8}\nargs:\n  x: {dtype: f32, shape: [n + 8 + pad]}");
    let device = DeviceInfo::hopper();
    let mut generator = Generator::new(&case, &device, 1, Constants::default());
    let pads: Vec<_> = (0..400).map(|_| generator.next().unwrap().vars["pad"].int().unwrap()).collect();
    assert_eq!((pads.iter().min(), pads.iter().max()), (Some(&-8), Some(&8)));
}

#[test]
fn an_end_that_must_be_refused_is_also_run_where_it_is_accepted() {
    let case = case(
        "vars: {n: 1..=900, m: 1..=900}\nrefuse: m != n\nargs: {x: {dtype: f32, shape: [n]}, y: {dtype: f32, shape: [m]}}",
    );
    let device = DeviceInfo::hopper();
    let found = Generator::new(&case, &device, 1, Constants::default()).boundaries(&|_| true).unwrap();
    let (goal, _) = found.goals.iter().find(|(goal, _)| goal.to_string() == "the upper end of `n` (900)").unwrap();
    let sizes = Vec::from_iter(found.examples.iter().filter(|example| goal.is_met_by(example)).map(Example::size));
    assert!(!sizes.is_empty() && sizes.iter().all(|size| *size == 1800), "{sizes:?}");
}
