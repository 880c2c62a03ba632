source: kernels.cu
vars: {BUG: [0, 1], n: 1..=5000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
  blocks: {dtype: i32, shape: [1], role: scratch}
launch: counted<BUG><<<ceil_div(n, 64), 64>>>(x, y, blocks, n)
reference: plain<<<1, 64>>>(x, y, n)
