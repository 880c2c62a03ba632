# Valid PTX (ptxas takes it for sm_90) whose .target is below sm_50.
source: ptx-old-target.ptx
args:
  x: {dtype: u32, shape: [1]}
  y: {dtype: u32, shape: [1], role: out}
launch: kernel<<<1, 1>>>(x, y)
reference: reference<<<1, 1>>>(x, y)
