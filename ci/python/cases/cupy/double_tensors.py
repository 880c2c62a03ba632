"""The same CuPy kernels on PyTorch's tensors."""

import cupy as cp
import numpy as np
import torch
from double import KERNELS


def on_tensors(x: torch.Tensor, y: torch.Tensor) -> None:
    """Launches on CuPy's current stream, which is not PyTorch's."""
    pointers = np.uint64(x.data_ptr()), np.uint64(y.data_ptr())
    KERNELS.get_function("twice")(((len(x) + 255) // 256,), (128,), (*pointers, np.int32(len(x))))


def through_a_copy(x: torch.Tensor, y: torch.Tensor, frees_early: bool) -> None:
    """Dropping the copy after the launch is correct, though the kernel may not have run yet. Before it, it is not."""
    copies = [x.clone()]
    pointers = np.uint64(copies[0].data_ptr()), np.uint64(y.data_ptr())
    if frees_early:
        copies.clear()
    with cp.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        KERNELS.get_function("twice")(((len(x) + 255) // 256,), (128,), (*pointers, np.int32(len(x))))
