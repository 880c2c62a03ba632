# __ldg reads what the same kernel wrote. Neither a fence nor a barrier covers the read-only cache.
source: ldg-of-own-scratch.cu
vars:
  BUG: [0, 1]
  rows: 1..=8
args:
  x: {dtype: i32, shape: [rows, 64], values: -1000..=1000}
  scratch: {dtype: i32, shape: [rows, 64], role: scratch}
  y: {dtype: i32, shape: [rows, 64], role: out}
launch: kernel<BUG><<<rows, 64>>>(x, scratch, y)
reference: reference<<<rows, 64>>>(x, y)
