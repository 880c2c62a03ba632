# Logits that are a rounding apart have one f32 probability, so either id is right.
source: topk-near-tie.cu
vars: {BUG: [0, 1], tokens: 1..=1024, E: 1..=64, K: "1..=min(E, 8)"}
args:
  g: {dtype: f32, shape: [tokens, E], values: -30..=30}
  id: {dtype: i32, shape: [tokens, K], role: out}
launch: kernel<BUG><<<tokens, 1>>>(id, g, E, K)
reference: reference<<<tokens, 1>>>(id, g, E, K)
