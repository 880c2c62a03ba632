"""CuPy kernels on CuPy's arrays."""

import contextlib
from pathlib import Path

import cupy as cp
import numpy as np

SOURCE = Path(__file__).with_name("double.cu")
# CuPy compiles a temporary copy, so `#line` says where the text came from.
KERNELS = cp.RawModule(code=f'#line 1 "{SOURCE}"\n{SOURCE.read_text()}', options=("-lineinfo",))
KEPT: list[cp.ndarray] = []


def on_arrays(kernel: str, x: cp.ndarray) -> cp.ndarray:
    y = cp.empty_like(x)
    KERNELS.get_function(kernel)(((x.size + 255) // 256,), (128,), (x, y, np.int32(x.size)))
    return y


def keeping_promises(x: cp.ndarray, mistake: str) -> cp.ndarray:
    with contextlib.nullcontext() if mistake == "unguarded" else x.device:
        if mistake == "leaks":
            KEPT.append(cp.empty_like(x))
        try:
            return on_arrays("twice", x)
        except MemoryError:
            if mistake == "hides_oom":
                return x
            raise


def reference(x: np.ndarray) -> np.ndarray:
    return 2 * x
