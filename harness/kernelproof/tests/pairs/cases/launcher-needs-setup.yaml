# Without the setup call the grid is 0 (after llm.c).
source: launcher-needs-setup.cu
vars:
  BUG: [0, 1]
  n: 1..=10_000
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch:
  - {cpp: "setup()"}
  - {cpp: "run<BUG>(x, y, n, stream)"}
