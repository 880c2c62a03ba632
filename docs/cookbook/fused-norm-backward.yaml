# The two terms of the gradient cancel, which the default tolerance allows for.
source: fused-norm.cu
vars: {BUG: [0, 1], tokens: 1..=8, width: 1..=256}
args:
  h: {dtype: f32, shape: [tokens, width]}
  w: {dtype: f32, shape: [width]}
  dy: {dtype: f32, shape: [tokens, width]}
  dh: {dtype: f32, shape: [tokens, width], role: out}
launch: backward<BUG><<<tokens, 32>>>(h, w, dy, dh, width)
reference: plain_backward<<<tokens, 1>>>(h, w, dy, dh, width)
