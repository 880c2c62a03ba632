# One warp comes to a barrier that the other skips, and a macro puts both barriers on one source line.
source: barrier-skipped-in-macro.cu
vars: {BUG: [0, 1], runs: 2..=19, n: 32 * runs}
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  y: {dtype: i32, shape: [n], role: out}
launch: kernel<BUG><<<1, 64>>>(x, y, n)
reference: reference<<<runs, 32>>>(x, y)
