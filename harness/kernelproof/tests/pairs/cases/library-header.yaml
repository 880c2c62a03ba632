# The source includes the header of one of NVIDIA's libraries.
source: library-header.cu
vars:
  BUG: [0, 1]
  n: 1..=10_000
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {cpp: "run<BUG>(x, y, n, stream)"}
