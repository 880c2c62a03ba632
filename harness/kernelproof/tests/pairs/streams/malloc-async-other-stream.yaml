# Memory from cudaMallocAsync on one stream is used on another, which does not wait for the allocation.
source: streams.cu
vars:
  BUG: [0, 1]
  n: 1..=100
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  scratch: {dtype: i32, shape: [n], role: scratch}
  y: {dtype: i32, shape: [n], role: out}
launch: {cpp: "run(2, BUG, x, scratch, y, n, stream)"}
reference: reference<<<1, 64>>>(x, y, n)
