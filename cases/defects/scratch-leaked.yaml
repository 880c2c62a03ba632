# Scratch memory is never freed, so some later allocation will fail.
source: scale.cu
vars:
  defect: [scratch_leaked]
  count: 0..=8
  len: {each: count, in: 0..=10_000}
  X: {each: count, in: [f16, f32]}
  factor: [0.5, 1.0]
args:
  x: {list: count, dtype: X, shape: [len], values: any}
  y: {list: count, dtype: f32, shape: [len], role: out}
  found_inf: {dtype: i32, shape: [1], role: inout, values: 0}
launch: {rust: scale_with_defect}
reference: {rust: scale}
expect: leak
