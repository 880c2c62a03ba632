# Both twins round P to bf16 and sum in f32, which passes with no `tolerance`.
source: attn-rounded-p.cu
vars: {BUG: [0, 1], len: 1..=2048}
args:
  q: {dtype: bf16, shape: [64]}
  k: {dtype: bf16, shape: [len, 64]}
  v: {dtype: bf16, shape: [len, 64]}
  out: {dtype: bf16, shape: [64], role: out}
launch: kernel<BUG><<<1, 64>>>(out, q, k, v, len)
reference: reference<<<1, 64>>>(out, q, k, v, len)
