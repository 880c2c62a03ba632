# The codes must be the reference's, except where a value lies midway between two.
source: fp8-per-token.cu
vars: {BUG: [0, 1], tokens: 1..=16, width: 1..=256}
args:
  x: {dtype: bf16, shape: [tokens, width]}
  q: {dtype: e4m3, shape: [tokens, width], role: out}
  scale: {dtype: f32, shape: [tokens], role: out}
launch: quantise<BUG><<<tokens, 32>>>(x, q, scale, width)
reference: plain<<<tokens, 1>>>(x, q, scale, width)
