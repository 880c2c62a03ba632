# Only the launch for large tensors leaves out the caller's stream.
source: streams.cu
vars:
  BUG: [0, 1]
  n: 1..=40000
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  y: {dtype: i32, shape: [n], role: out}
launch: {cpp: "run(16, BUG, x, y, y, n, stream)"}
reference: reference<<<1, 64>>>(x, y, n)
