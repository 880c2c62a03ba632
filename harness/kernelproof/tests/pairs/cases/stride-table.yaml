# The strides are an array on the device (after candle's `info`).
source: stride-table.cu
vars:
  BUG: [0, 1]
  rows: 1..=64
  cols: 1..=64
args:
  a: {dtype: f32, shape: [rows, cols], layout: any}
  b: {dtype: f32, shape: [rows, cols], layout: any}
  y: {dtype: f32, shape: [rows, cols], role: out}
launch: kernel<BUG><<<ceil_div(rows * cols, 256), 256>>>([a.stride(0), a.stride(1), b.stride(0), b.stride(1)], a, b, y, rows, cols)
