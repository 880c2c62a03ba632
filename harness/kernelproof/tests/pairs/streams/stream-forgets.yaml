# Nothing makes the caller's stream wait for a side stream, with 600 launches between the write and the read.
source: streams.cu
vars:
  BUG: [0, 1]
  n: 1..=100
args:
  x: {dtype: i32, shape: [n], values: -1000..=1000}
  scratch: {dtype: i32, shape: [n], role: scratch}
  y: {dtype: i32, shape: [n], role: out}
launch: {cpp: "run(0, BUG, x, scratch, y, n, stream)"}
reference: reference<<<1, 64>>>(x, y, n)
skip_sanitizers:
  racecheck: it has no shared memory, and the tool is slow at so many launches
  synccheck: it has no barrier, and the tool is slow at so many launches
