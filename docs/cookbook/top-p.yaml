# The random numbers are an input, so both ends of their range are tried. Any token of the nucleus is right.
source: top-p.cu
vars: {BUG: [0, 1], batch: 1..=4, vocabulary: 1..=32, p: 0.05..=1.0}
args:
  weights: {dtype: f32, shape: [batch, vocabulary], values: 1e-6..=1.0}
  u: {dtype: f32, shape: [batch], values: 0.0..=1.0}
  token: {dtype: i32, shape: [batch], role: out}
launch: sample<BUG><<<batch, 1>>>(weights, u, token, vocabulary, p)
check: is_in_nucleus<<<batch, 1>>>(weights, token, vocabulary, p)
