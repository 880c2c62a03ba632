"""A load_inline extension. BUG=1 drops the device guard: expect `wrong-device` on cuda:1."""

import os

import torch
from torch.utils.cpp_extension import load_inline

BUG = os.environ.get("BUG") == "1"
SOURCE = r"""
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

__global__ void square_kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i];
}

at::Tensor square(const at::Tensor& x, bool bug) {
    c10::cuda::OptionalCUDAGuard guard;
    if (!bug) guard.set_device(x.device());
    at::Tensor y = at::empty_like(x);
    int n = x.numel();
    square_kernel<<<(n + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), n);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}
"""
BINDING = r"""
#include <torch/library.h>
at::Tensor square(const at::Tensor& x, bool bug);
TORCH_LIBRARY(user, m) { m.def("square(Tensor x, bool bug) -> Tensor"); }
TORCH_LIBRARY_IMPL(user, CUDA, m) { m.impl("square", square); }
"""
# Without <torch/extension.h>, which is slow to compile.
load_inline("square", BINDING, SOURCE, is_python_module=False, no_implicit_headers=True)

for device in ["cuda:0", "cuda:1"]:
    x = torch.randn(1000, device=device)
    torch.testing.assert_close(torch.ops.user.square(x, BUG), x * x)
print("ok")
