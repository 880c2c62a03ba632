# Two tables of 40,000 bytes each are in constant memory, which holds 64 KiB.
source: constant-over-64k.cu
defines: {ENTRIES: entries}
vars: {BUG: [0, 1], n: 1..=64, entries: 8000 + 2000 * BUG}
args:
  x: {dtype: i32, shape: [n], values: 0..=3}
  y: {dtype: i32, shape: [n], role: out}
launch: kernel<<<1, n>>>(x, y)
reference: reference<<<1, n>>>(x, y)
