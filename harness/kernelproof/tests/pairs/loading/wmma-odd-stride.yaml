# The rows of a wmma tile are 40 bytes apart, where they must be a multiple of 16.
source: wmma-odd-stride.cu
vars: {BUG: [0, 1], count: 1..=4}
args:
  x: {dtype: f16, shape: [count, 16, 16], values: -4..=4}
  y: {dtype: f32, shape: [count, 16, 16], role: out}
launch: kernel<BUG><<<count, 32>>>(x, y)
