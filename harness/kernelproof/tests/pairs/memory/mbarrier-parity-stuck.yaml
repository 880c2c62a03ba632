# A wait names the parity of an mbarrier's last phase, so it does not wait for the copies of the present one.
source: mbarrier-parity-stuck.cu
vars: {BUG: [0, 1]}
assume: device.arch >= 80
args:
  x: {dtype: i32, shape: [3, 64], values: -1000..=1000}
  sums: {dtype: i32, shape: [64], role: out}
launch: kernel<BUG><<<1, 64>>>(x, sums)
reference: reference<<<1, 64>>>(x, sums)
skip_sanitizers: {synccheck: it reports a missing wait at an mbarrier that asynchronous copies arrive at}
