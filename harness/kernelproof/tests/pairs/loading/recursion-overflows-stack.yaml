# A recursion goes hundreds of calls deep, on the 1 KiB of stack that a thread has by default.
source: recursion-overflows-stack.cu
vars: {BUG: [0, 1], n: 200..=400}
args:
  x: {dtype: u32, shape: [n]}
  y: {dtype: u32, shape: [1], role: out}
launch: kernel<BUG><<<1, 1>>>(x, y, n)
reference: reference<<<1, 1>>>(x, y, n)
