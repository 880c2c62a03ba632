"""Times a benchmark by one call. The virtual GPU counts instructions, so more calls would only repeat the answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def time_once(function: Callable[[], Any]) -> float:
    """The milliseconds that a function's work takes on PyTorch's current stream, which Triton uses too."""
    import torch

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    function()
    end.record()
    torch.cuda.synchronize()
    # Callers divide by the time, and work that ran on the CPU takes none.
    return max(start.elapsed_time(end), 1e-6)
