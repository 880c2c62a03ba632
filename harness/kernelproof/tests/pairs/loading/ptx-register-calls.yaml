# Valid PTX with arguments in registers, an indexed array and constant expressions.
source: ptx-register-calls.ptx
args:
  x: {dtype: u32, shape: [1]}
  y: {dtype: u32, shape: [1], role: out}
launch: kernel<<<1, 1>>>(x, y)
reference: reference<<<1, 1>>>(x, y)
