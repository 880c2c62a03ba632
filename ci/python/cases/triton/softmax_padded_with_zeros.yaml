vars: {mistake: [zeros], rows: 1..=200, cols: 1..=1024}
args:
  x: {dtype: f32, shape: [rows, cols]}
  y: {dtype: f32, shape: [rows, cols], role: out}
launch: {python: "softmax.py:softmax(x, mistake)"}
reference: {python: "softmax.py:reference(x)"}
expect: mismatch
