vars: {kernel: [twice_past_the_end], n: 1..=100_000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {python: "double.py:on_arrays(kernel, x)"}
reference: {python: "double.py:reference(x)"}
expect: out-of-bounds
