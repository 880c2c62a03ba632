# Rows are dense, but the kernel takes their pitch to be their length.
source: dense-rows.cu
vars:
  BUG: [0, 1]
  rows: 1..=64
  cols: 1..=256
  part: 0..=cols
args:
  x: {dtype: f32, shape: [rows, cols], layout: any}
  y: {dtype: f32, shape: [rows, cols], role: out}
assume: x.stride(1) == 1
launch: kernel<BUG><<<rows, 64>>>(x, y, cols, part, x.stride(0))
