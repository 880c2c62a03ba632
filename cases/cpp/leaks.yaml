# It never frees its workspace.
source: launchers.cu
vars:
  n: 1..=2000
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {cpp: "leaks(x, y, n, stream)"}
reference: plain<<<1, 64>>>(x, y, n)
tolerance: exact
expect: leak
