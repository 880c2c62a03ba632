vars: {n: 1..=100_000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {python: "double_tensors.py:through_a_copy(x, y, true)"}
reference: {python: "double.py:reference(x)"}
expect: out-of-bounds
