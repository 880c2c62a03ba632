//! Tests of examples that need no device, and helpers that other modules' tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::case::Origin;

/// Loads a case with these variables and tensors, whose launcher is never called.
pub fn case(body: &str) -> Case {
    let text = format!("{body}\nlaunch: {{rust: unused}}\n");
    Case::from_origin(Origin { path: "/test.yaml".into(), text, pins: Vec::new() }).unwrap()
}

pub fn numbers(example: &Example, name: &str) -> Vec<Number> {
    let tensor = &example.tensors[example.named(name).unwrap()];
    (0..tensor.len).map(|index| tensor.dtype.decode(example.element(tensor, index, None).unwrap())).collect()
}

fn with_example<T>(case: &Case, recipe: &str, inspect: impl FnOnce(&Example) -> T) -> Result<T, Invalid> {
    Ok(inspect(&Example::new(case, &DeviceInfo::hopper(), &serde_yaml::from_str(recipe).unwrap())?))
}

/// Stored recipes must give the same elements for ever. If this fails, give the new distribution a new name.
#[test]
fn every_fill_is_frozen() {
    let mut hasher = blake3::Hasher::new();
    let kinds = ["normal", "any", "-3..=100", "flow", "coords", "sorted", "{offsets: 40}", "permutation"];
    for (dtype, values) in
        ["f64", "f32", "f16", "bf16", "i32", "u8"].into_iter().flat_map(|dtype| kinds.map(|values| (dtype, values)))
    {
        let case = case(&format!("args:\n  x: {{dtype: {dtype}, shape: [40, 5], values: {values}}}"));
        for fill in "normal uniform spread edges coarse sparse positive negative zero one".split(' ') {
            for more in ["", ", center: 2.5, scale: 0.75"] {
                let recipe = format!("{{seed: 7, tensors: {{x: {{fill: {fill}{more}}}}}}}");
                with_example(&case, &recipe, |example| {
                    _ = hasher.update(&example.contents(&example.tensors[0], 0..200, None).unwrap())
                })
                .unwrap();
            }
        }
    }
    assert_eq!(&hasher.finalize().to_hex()[..16], "0818082e09bea6a1");
}

#[test]
fn a_palette_gives_the_same_elements_as_the_plain_way() {
    let case = case("args:\n  x: {dtype: f16, shape: [5_000_000_000], values: any}");
    let recipe = "tensors: {x: {plant: {4_294_967_300: -inf, 4_294_967_290..4_294_967_295: 3}}}";
    with_example(&case, recipe, |example| {
        let (x, range) = (&example.tensors[0], 4_294_900_000..4_295_100_000);
        let bytes = example.contents(x, range.clone(), None).unwrap();
        let (write, mut paged) = (x.elements.clone().into_writer(None), vec![0; bytes.len()]);
        range.clone().step_by(2048).zip(paged.chunks_mut(4096)).for_each(|(start, page)| write(start, page));
        assert!(paged == *bytes);
        assert!(
            range.enumerate().all(|(position, index)| x.dtype.read(&bytes, position) == x.elements.at(index, None))
        );
        assert_eq!([4_294_967_300, 4_294_967_294].map(|index| x.elements.at(index, None)), [0xfc00, 0x4200]);
    })
    .unwrap();
}

#[test]
fn a_recipe_outside_the_case_is_refused() {
    let case = case("vars: {n: 1..=9}\nassume: n % 2 == 0\nargs:\n  x: {dtype: f32, shape: [n]}");
    for (recipe, cause) in [
        ("{n: 3}", "does not allow n=3"),
        ("{m: 2}", "unknown variable `m`"),
        ("{tensors: {y: {}}}", "unknown tensor `y`"),
        ("{tensors: {x: {plant: {0: nan}}}}", "cannot hold nan"),
        ("{tensors: {x: {plant: {2: 1}}}}", "none at 2"),
        ("{tensors: {x: {data: [1]}}}", "its `data` has 1"),
        ("{tensors: {x: {offset: 4}}}", "aligned to 16"),
        ("{tensors: {x: {layout: {step: [2]}}}}", "cannot have this layout"),
    ] {
        let error = with_example(&case, recipe, |_| ()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn structured_values_have_their_structure(n in 2..200i64, total in 0..500i64, seed in 0..1000u64) {
        let case = case("vars: {n: 2..200, total: 0..500}\nargs:
  sorted: {dtype: f32, shape: [2, n], values: {sorted: -1.0..1.0}}
  offsets: {dtype: i64, shape: [2, n], values: {offsets: total}}
  order: {dtype: i32, shape: [2, n], values: permutation}");
        let rows = with_example(&case, &format!("{{n: {n}, total: {total}, seed: {seed}}}"), |example| {
            ["sorted", "offsets", "order"].map(|name| numbers(example, name)[n as usize..].iter().map(|value| value.float()).collect::<Vec<_>>())
        });
        let [sorted, offsets, mut order] = rows.unwrap();
        prop_assert!(sorted.is_sorted() && sorted.iter().all(|value| (-1.0..1.0).contains(value)));
        prop_assert!(offsets.is_sorted() && offsets[0] == 0.0 && offsets.last() == Some(&(total as f64)));
        order.sort_by(f64::total_cmp);
        prop_assert_eq!(order, (0..n).map(|value| value as f64).collect::<Vec<_>>());
    }
}
