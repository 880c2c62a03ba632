source: libraries.cu
vars: {blocks: 1..=7}
assume: device.arch >= 70
args:
  x: {dtype: i32, shape: [blocks, 128], values: -1000..=1000}
  y: {dtype: i32, shape: [9, blocks, 128], role: out}
  posted: {dtype: i32, shape: [3, blocks, 128], role: scratch}
launch: {cpp: "libraries(x, y, posted, blocks)"}
reference: plain<<<blocks, 128>>>(x, y)
examples:
  seven_blocks: {blocks: 7}
skip_sanitizers:
  racecheck: it reports races inside the library's own code for tiles of several warps
  synccheck: it reports a missing wait inside libcu++'s producer_commit
