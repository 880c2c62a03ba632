# Only a shuffle stands between one lane's shared write and another's read, and a shuffle does not order memory.
source: shuffle-as-barrier.cu
vars:
  BUG: [0, 1]
  rows: 1..=8
args:
  x: {dtype: i32, shape: [rows, 32], values: -1000..=1000}
  y: {dtype: i32, shape: [rows, 32], role: out}
launch: kernel<BUG><<<rows, 32>>>(x, y)
reference: reference<<<rows, 32>>>(x, y)
