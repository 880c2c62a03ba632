source: ../kernels/saxpy.cu
vars:                            # generated for each example, in order
  T: [f16, f32]                  # one of
  n: 0..=100_000                 # all that is legal; the harness decides how often to go large
  alpha: -4.0..=4.0
  blocks: ceil_div(n, 256)       # derived
args:
  x: {dtype: T, shape: [n]}
  y: {dtype: T, shape: [n], role: inout}
launch:
  - if: n > 0
    run: saxpy<T><<<blocks, 256>>>(alpha, x, y, n)
reference: saxpy_plain<T><<<64, 256>>>(alpha, x, y, n)
