# Refused its opt-in to 256 KiB of shared memory, the launcher asks for that much anyway instead of falling back.
source: streams.cu
vars:
  BUG: [0, 1]
  n: 1..=100
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  scratch: {dtype: i32, shape: [n], role: scratch}
  y: {dtype: i32, shape: [n], role: out}
launch: {cpp: "run(14, BUG, x, scratch, y, n, stream)"}
reference: reference<<<1, 64>>>(x, y, n)
