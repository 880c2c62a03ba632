# Valid PTX with a .v2 register, its .x/.y selectors and mov.v2.
source: ptx-vector-register.ptx
args:
  x: {dtype: u32, shape: [1]}
  y: {dtype: u32, shape: [1], role: out}
launch: kernel<<<1, 1>>>(x, y)
reference: reference<<<1, 1>>>(x, y)
