"""A CuPy RawKernel. BUG=1 launches it on a stream that does not wait for its input: expect `wrong-stream`."""

import os

import cupy as cp
import numpy as np

scale = cp.RawKernel(
    r"""
extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = factor * x[i];
}
""",
    "scale",
)

for device in [0, 1]:
    with cp.cuda.Device(device):
        side = cp.cuda.Stream(non_blocking=True)
        x = cp.arange(1000, dtype=cp.float32)
        y = cp.empty_like(x)
        if os.environ.get("BUG", "0") == "0":
            side.wait_event(cp.cuda.get_current_stream().record())
        with side:
            scale((4,), (256,), (x, y, cp.float32(2), cp.int32(1000)))
        side.synchronize()
        np.testing.assert_array_equal(y.get(), 2 * np.arange(1000, dtype=np.float32))
print("ok")
