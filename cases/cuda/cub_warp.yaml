source: cub.cu
vars:
  width: [8, 20]
  blocks: 1..=3
  threads: 32 / width * width
  groups: blocks * threads / width
args:
  x: {dtype: i32, shape: [groups, width], values: -1000..=1000}
  running: {dtype: i32, shape: [groups, width], role: out}
  total: {dtype: i32, shape: [groups], role: out}
  sorted: {dtype: i32, shape: [groups, width], role: out, if: width == 8}
launch: warp_primitives<width><<<blocks, threads>>>(x, running, total, sorted)
reference: warp_plain<<<groups, width>>>(x, running, total, sorted, width)
examples:
  shuffles: {width: 8, blocks: 2}
  shared_memory: {width: 20, blocks: 2}
