vars: {n: 1..=100_000}
args:
  x: {dtype: f32, shape: [n]}
  out: {dtype: f32, shape: [], role: out}
launch: {python: "total.py:operators.total_short(x)"}
reference: {python: "total.py:reference(x)"}
expect: out-of-bounds
