# Every access is atomic, so nothing races. But a relaxed count orders nothing, and the last block can read old values.
source: relaxed-message.cu
vars:
  BUG: [0, 1]
  n: 2..=40
assume: device.arch >= 70
args:
  x: {dtype: i32, shape: [n], values: 1..=1000}
  posted: {dtype: i32, shape: [n], role: inout, values: 0}
  count: {dtype: u32, shape: [1], role: inout, values: 0}
  y: {dtype: i32, shape: [n], role: out}
launch: kernel<BUG><<<n, 1>>>(x, posted, count, y)
reference: reference<<<1, 1>>>(x, posted, count, y, n)
