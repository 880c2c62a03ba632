# The residual is updated in place, and real ones have outliers in the thousands.
source: fused-norm.cu
vars: {BUG: [0, 1], tokens: 1..=8, width: 1..=256}
args:
  x: {dtype: f16, shape: [tokens, width]}
  residual: {dtype: f16, shape: [tokens, width], role: inout, values: -4000.0..=4000.0}
  w: {dtype: f16, shape: [width]}
  y: {dtype: f16, shape: [tokens, width], role: out}
launch: forward<BUG><<<tokens, 32>>>(x, residual, w, y, width)
reference: plain_forward<<<tokens, 1>>>(x, residual, w, y, width)
