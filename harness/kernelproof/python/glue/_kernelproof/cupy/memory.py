"""Replaces CuPy's memory pool, whose rounding and reuse would hide overruns and reads of unwritten memory.

Each array gets an allocation of its exact size. The pool hands a freed block to the next array on the stream that
allocated it, without waiting for anything. So here a free is ordered on that stream too, and is no wait.
"""

from __future__ import annotations

from ctypes import c_uint64
from typing import Any

import cupy
from cupy.cuda import runtime

from .. import driver

ERROR_MEMORY_ALLOCATION = 2


class Allocator:
    def __init__(self) -> None:
        # The stream of each allocation, which is kept alive for its free.
        self.streams: dict[int, Any] = {}
        # Arrays are still freed while Python shuts down, when this module's names are gone.
        self.release = driver.library["kernelproofFree"]
        self.release.argtypes, self.release.restype = [c_uint64] * 4, None

    def allocate(self, size: int, device: int) -> int:
        try:
            address: int = runtime.malloc(size)
        except runtime.CUDARuntimeError as error:
            if error.status == ERROR_MEMORY_ALLOCATION:
                raise cupy.cuda.memory.OutOfMemoryError(size, -1) from None
            raise
        self.streams[address] = cupy.cuda.get_current_stream()
        return address

    def free(self, address: int, device: int) -> None:
        stream = self.streams.pop(address)
        self.release(address, 0, device, stream.ptr)


def install() -> None:
    allocator = Allocator()
    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocator.allocate, allocator.free).malloc)
