source: kernels.cu
vars: {BUG: [0, 1], n: 1..=5000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
  has_negative: {dtype: i32, shape: ["ceil_div(n, 64)"], role: scratch}
launch: tiled<BUG><<<ceil_div(n, 64), 64>>>(x, y, has_negative, n)
reference: plain<<<1, 64>>>(x, y, n)
