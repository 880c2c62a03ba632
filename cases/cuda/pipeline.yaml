source: pipeline.cu
vars:
  blocks: 1..=2
  tiles: 1..=6
assume: device.arch >= 70
args:
  x: {dtype: i32, shape: [blocks, tiles, 64], values: -1000..=1000}
  sums: {dtype: i32, shape: [blocks, 64], role: out}
  greatest: {dtype: i32, shape: [1], role: inout}
launch: staged<<<blocks, 64>>>(x, tiles, sums, greatest)
reference: staged_plain<<<1, 1>>>(x, tiles, sums, greatest, blocks)
skip_sanitizers:
  synccheck: it reports a missing wait inside libcu++'s producer_commit
examples:
  five_tiles: {blocks: 2, tiles: 5}
