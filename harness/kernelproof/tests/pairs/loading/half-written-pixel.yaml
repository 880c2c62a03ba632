# A word of shared memory with one unwritten byte is divided by 256, which only shifts it by a whole byte.
source: half-written-pixel.cu
vars: {BUG: [0, 1], rows: 1..=8}
args:
  channels: {dtype: u8, shape: [rows, 128]}
  y: {dtype: u32, shape: [rows, 32], role: out}
launch: kernel<BUG><<<rows, 32>>>(channels, y)
