# A 16-bit block index is negative for every n over 2^21, which only the end of the range reaches.
source: range-end.cu
vars:
  BUG: [0, 1]
  n: 1..=16_000_000
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: kernel<BUG><<<ceil_div(n, 64), 64>>>(x, y, n)
reference: reference<<<64, 256>>>(x, y, n)
