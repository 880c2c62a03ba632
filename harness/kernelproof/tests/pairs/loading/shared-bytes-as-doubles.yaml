# A shared buffer of bytes holds doubles, but has no alignment and follows a shared flag.
source: shared-bytes-as-doubles.cu
vars: {BUG: [0, 1], rows: 1..=8}
args:
  x: {dtype: f64, shape: [rows, 32]}
  y: {dtype: f64, shape: [rows, 32], role: out}
launch: kernel<BUG><<<rows, 32>>>(x, y)
reference: reference<<<rows, 32>>>(x, y)
