"""A Triton kernel. BUG=1 loads the tail with no mask: expect `out-of-bounds`, though the results would be right."""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr, BUG: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    a = tl.load(x + at) if BUG else tl.load(x + at, mask=inside)
    tl.store(out + at, a + tl.load(y + at, mask=inside), mask=inside)


for device in ["cuda:0", "cuda:1"]:
    x, y = torch.randn(2, 1000, device=device).unbind()
    x, out = x.clone(), torch.empty_like(x)
    with torch.cuda.device(device):
        add_kernel[(triton.cdiv(1000, 256),)](x, y, out, 1000, BLOCK=256, BUG=int(os.environ.get("BUG", "0")))
    torch.testing.assert_close(out, x + y)
print("ok")
