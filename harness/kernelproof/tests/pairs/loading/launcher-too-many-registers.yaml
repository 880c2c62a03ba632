# A launcher sizes its blocks by the device's limit, which a kernel with many registers cannot reach.
source: launcher-too-many-registers.cu
vars: {BUG: [0, 1], cols: 1..=100}
args:
  x: {dtype: i32, shape: [96, cols], role: inout}
launch: {cpp: "reverse(x, cols, BUG)"}
