# A 16-bit token id is wrong only if the vocabulary is large and its best token lies far into it.
source: vocab16.cu
vars: {BUG: [0, 1], B: 1..=256, V: 1..=152_064}
args:
  logits: {dtype: f32, shape: [B, V], values: -20..=20}
  out: {dtype: i32, shape: [B], role: out}
launch: kernel<BUG><<<B, 256>>>(out, logits, V)
reference: kernel<0><<<B, 256>>>(out, logits, V)
