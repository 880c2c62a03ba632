# Atomics decide the order within a group, and the end of `order` is never written.
source: moe-align.cu
vars: {BUG: [0, 1], tokens: 1..=64, experts: 1..=32, tile: [4, 16]}
args:
  expert: {dtype: i32, shape: [tokens], values: 0..experts}
  used: {dtype: i32, shape: [1], role: out}
  order: {dtype: i32, shape: [tokens + experts * tile], role: out, unspecified: "i[0] >= used[0]"}
launch: align<BUG><<<1, 32>>>(expert, order, used, tokens, experts, tile)
check: is_aligned<<<1, 32>>>(expert, order, used, tokens, tile)
