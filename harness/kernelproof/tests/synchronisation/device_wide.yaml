source: device_wide.cu
vars: {n: 2_000..=40_000}
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  y: {dtype: i32, shape: [3, n], role: out}
  totals: {dtype: i32, shape: [2], role: out}
  pairs: {dtype: i64, shape: [n, 2], role: inout, values: -1000..=1000}
launch: {cpp: "device_wide(x, y, totals, pairs, n)"}
reference: {cpp: "on_host(x, y, totals, pairs, n)"}
examples:
  one_tile: {n: 2_000}
  many_tiles: {n: 40_000}
