# The fence before a block counts itself as finished covers only that block, and not the one that reads its result.
source: last-block-narrow-fence.cu
vars:
  BUG: [0, 1]
  n: 2..=40
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  squares: {dtype: i32, shape: [n], role: scratch}
  finished: {dtype: u32, shape: [1], role: inout, values: 0}
  total: {dtype: i32, shape: [1], role: out}
launch: kernel<BUG><<<n, 1>>>(x, squares, finished, total)
reference: reference<<<1, 1>>>(x, total, n)
