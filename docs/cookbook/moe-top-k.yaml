# Ties leave many right answers, so a check stands in place of a reference. A masked expert has the logit -inf.
source: moe-top-k.cu
vars: {BUG: [0, 1], tokens: 1..=16, experts: 1..=64, k: "1..=min(experts, 8)"}
args:
  logits: {dtype: f32, shape: [tokens, experts], sentinel: -inf}
  chosen: {dtype: i32, shape: [tokens, k], role: out}
launch: top_k<BUG><<<tokens, 1>>>(logits, chosen, experts, k)
check: is_top_k<<<tokens, 1>>>(logits, chosen, experts, k)
