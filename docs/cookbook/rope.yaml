# Rows are dense, at any pitch. Each rotated pair is a complex number.
source: rope.cu
vars: {BUG: [0, 1], tokens: 1..=16, pairs: 1..=32}
assume: x.stride(1) == 1
args:
  x: {dtype: bf16, shape: [tokens, 2 * pairs], layout: any}
  position: {dtype: i32, shape: [tokens], values: 0..8192}
  y: {dtype: c64, shape: [tokens, pairs], role: out}
launch: rope<BUG><<<tokens, pairs>>>(x, x.stride(0), position, y)
reference: plain<<<tokens, pairs>>>(x, x.stride(0), position, y)
