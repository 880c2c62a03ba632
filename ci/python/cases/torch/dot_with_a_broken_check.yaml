vars: {m: 1..=8, n: 1..=8}
args:
  a: {dtype: f32, shape: [m]}
  b: {dtype: f32, shape: [n]}
  out: {dtype: f32, shape: [], role: out}
launch: {python: "launchers.py:dot_with_a_broken_check(a, b)"}
reference: {python: "references.py:np.dot(a, b)"}
refuse: m != n
expect: crash
