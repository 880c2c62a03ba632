# The destination of an asynchronous copy is written while the copy is under way.
source: async-fill-after-issue.cu
vars:
  BUG: [0, 1]
  n: 1..=64
assume: device.arch >= 80
args:
  x: {dtype: i32, shape: [n], values: 0..=1000}
  y: {dtype: i32, shape: [64], role: out}
launch: kernel<BUG><<<1, 64>>>(x, y, n)
reference: reference<<<1, 64>>>(x, y, n)
