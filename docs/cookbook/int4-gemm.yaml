# The shape of `w` counts 4-bit elements, and each takes all 16 values.
source: int4-gemm.cu
vars: {BUG: [0, 1], m: 1..=8, n: 1..=32, words: 1..=16, k: 8 * words}
args:
  x: {dtype: f16, shape: [m, k]}
  w: {dtype: u4, shape: [n, k]}
  scale: {dtype: f16, shape: [n], values: 0.01..=1.0}
  y: {dtype: f16, shape: [m, n], role: out}
launch: gemm<BUG><<<m, n>>>(x, w, scale, y, k)
reference: plain<<<m, n>>>(x, w, scale, y, k)
