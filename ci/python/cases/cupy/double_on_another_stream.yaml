vars: {n: 1..=100_000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {python: "double_tensors.py:on_tensors(x, y)"}
reference: {python: "double.py:reference(x)"}
expect: wrong-stream
