# A dependent launch triggers the next before it has waited, so the next can overtake the kernel before both.
source: streams.cu
vars:
  BUG: [0, 1]
  n: 1..=100
assume: device.arch >= 90
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  scratch: {dtype: i32, shape: [n], role: scratch}
  y: {dtype: i32, shape: [n], role: out}
launch: {cpp: "run(13, BUG, x, scratch, y, n, stream)"}
reference: reference<<<1, 64>>>(x, y, n)
