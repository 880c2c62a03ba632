# Under `compute: bf16`, a softmax scale that is 12% off still fails.
source: attn-wrong-scale.cu
vars: {BUG: [0, 1], len: 1..=2048}
args:
  q: {dtype: bf16, shape: [64]}
  k: {dtype: bf16, shape: [len, 64]}
  v: {dtype: bf16, shape: [len, 64]}
  out: {dtype: bf16, shape: [64], role: out}
launch: kernel<BUG><<<1, 64>>>(out, q, k, v, len)
reference: reference<<<1, 64>>>(out, q, k, v, len)
tolerance: {compute: bf16}
