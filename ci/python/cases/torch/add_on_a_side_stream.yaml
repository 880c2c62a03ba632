vars: {n: 1..=100_000}
args:
  x: {dtype: f32, shape: [n]}
  y: {dtype: f32, shape: [n], role: out}
launch: {python: "launchers.py:add_on_a_side_stream(x)"}
reference: {python: "references.py:np.add(x, x)"}
