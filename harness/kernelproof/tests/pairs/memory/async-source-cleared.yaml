# The source of an asynchronous copy is overwritten before the wait, so the copy may read either value.
source: async-source-cleared.cu
vars:
  BUG: [0, 1]
  rows: 1..=8
assume: device.arch >= 80
args:
  queue: {dtype: i32, shape: [rows, 64], role: inout, values: 1..=1000}
  y: {dtype: i32, shape: [rows, 64], role: out}
launch: kernel<BUG><<<rows, 64>>>(queue, y)
reference: reference<<<rows, 64>>>(queue, y)
