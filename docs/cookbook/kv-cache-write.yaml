# Several decoding steps write to one cache. Slots are distinct, or -1 for padding.
source: kv-cache-write.cu
vars: {BUG: [0, 1], steps: 1..=4, tokens: 1..=8, spare: 0..=16, pool: steps * tokens + spare, width: 1..=64}
args:
  key: {dtype: f16, shape: [steps, tokens, width]}
  slots: {dtype: i64, shape: [steps, tokens], values: {distinct: 0..pool}, sentinel: -1}
  cache: {dtype: f16, shape: [pool, width], role: inout}
launch:
  for: step in 0..steps
  run: store<BUG><<<tokens, 32>>>(key + step * tokens * width, slots + step * tokens, cache, width)
reference: plain<<<1, 1>>>(key, slots, cache, steps * tokens, width)
tolerance: exact
