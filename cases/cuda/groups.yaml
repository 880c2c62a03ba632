source: groups.cu
vars:
  blocks: 1..=3
assume: device.arch >= 70
args:
  x: {dtype: i32, shape: [blocks, 128], values: -1000..=1000}
  y: {dtype: i32, shape: [blocks, 128, 6], role: out}
launch: groups<<<blocks, 128>>>(x, y)
reference: groups_plain<<<blocks, 128>>>(x, y)
skip_sanitizers:
  racecheck: it reports races inside the library's own code for tiles of several warps
examples:
  two_blocks: {blocks: 2}
