# The source calls a function that it does not define, on a path that is never taken.
source: unreached-symbol.cu
vars:
  BUG: [0, 1]
  n: 1..=10_000
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {cpp: "run<BUG>(x, y, n, stream)"}
