# A lock around volatile data is taken with no fence, so the data may be read before the lock is held.
source: volatile-lock-no-acquire.cu
vars:
  BUG: [0, 1]
  rows: 2..=8
args:
  x: {dtype: i32, shape: [rows, 64], values: -1000..=1000}
  lock: {dtype: i32, shape: [1], role: inout, values: 0}
  totals: {dtype: i32, shape: [64], role: inout, values: -1000..=1000}
launch: kernel<BUG><<<rows, 64>>>(x, lock, totals)
reference: reference<<<1, 64>>>(x, totals, rows)
