source: cub.cu
vars:
  n: 1..=288
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  running: {dtype: i32, shape: [n], role: out}
  total: {dtype: f32, shape: [1], role: out}
  sorted: {dtype: i32, shape: [n], role: out}
  counts: {dtype: u32, shape: [64], role: out}
launch: block_primitives<<<1, 96>>>(x, n, running, total, sorted, counts)
reference: block_plain<<<1, n>>>(x, n, running, total, sorted, counts)
tolerance: exact
examples:
  ragged: {n: 250}
