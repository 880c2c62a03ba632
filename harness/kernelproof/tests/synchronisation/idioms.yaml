source: idioms.cu
vars: {rows: 1..=64}
args:
  x: {dtype: i32, shape: [rows, 64], values: 0..=1000}
  work: {dtype: i32, shape: [6, 64], role: scratch}
  totals: {dtype: i32, shape: [4], role: out}
  any_large: {dtype: i32, shape: [1], role: inout, values: 0}
launch:
  - clear<<<6, 64>>>(work)
  - idioms<<<rows, 64>>>(x, work, totals, any_large)
reference: plain<<<1, 1>>>(x, totals, any_large, rows)
examples:
  many_blocks: {rows: 64}
skip_sanitizers: {racecheck: it takes a read that goes into a shuffle to race with a later write}
