# Packed int4 weights with the default `values`. The bug shows only if the upper nibbles are set.
source: packed-nibbles.cu
vars: {BUG: [0, 1], n: 1..=10_000}
args:
  w: {dtype: u32, shape: [n]}
  y: {dtype: f32, shape: [n, 8], role: out}
launch: kernel<BUG><<<ceil_div(n * 8, 256), 256>>>(y, w, n)
reference: kernel<0><<<ceil_div(n * 8, 256), 256>>>(y, w, n)
