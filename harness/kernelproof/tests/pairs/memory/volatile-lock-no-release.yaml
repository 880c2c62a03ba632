# A lock around volatile data is released with no fence, so the next holder can read a stale total.
source: volatile-lock-no-release.cu
vars:
  BUG: [0, 1]
  n: 2..=16
args:
  x: {dtype: i32, shape: [n]}
  lock: {dtype: i32, shape: [1], role: scratch}
  total: {dtype: i32, shape: [1], role: out}
launch:
  - clear<<<1, 1>>>(lock, total)
  - kernel<BUG><<<n, 1>>>(x, lock, total)
reference: reference<<<1, 1>>>(x, total, n)
