source: launcher.cu
vars: {BUG: [0, 1], n: 1..=5000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {cpp: "staged<BUG>(x, y, n)"}
reference: plain<<<1, 64>>>(x, y, n)
