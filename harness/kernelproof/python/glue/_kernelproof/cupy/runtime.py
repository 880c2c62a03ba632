"""Sends CuPy's calls of the CUDA runtime to the virtual GPU's `libcudart`.

CuPy links NVIDIA's runtime statically into one extension module, so the dynamic loader has no say in those calls. But
the module keeps its symbol table. So the first instruction of each `cuda*` function in it, in this process's memory
only, becomes a jump to our function of that name. All of CuPy's own wrappers then work as they are.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator

from cupy_backends.cuda.api import runtime

from .. import driver

SHT_SYMTAB, STT_FUNC = 2, 2
ENTRY_POINT = "PyInit_runtime"


def functions_in(path: str) -> Iterator[tuple[str, int]]:
    """The name and linked address of each function that a 64-bit ELF file defines, exported or not."""
    with open(path, "rb") as file:
        image = file.read()
    table, entry_bytes, count = struct.unpack_from("<Q10xHH", image, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + index * entry_bytes) for index in range(count)]
    for kind, start, size, strings_section in sections:
        if kind == SHT_SYMTAB:
            strings = sections[strings_section][1]
            for name, info, section, address in struct.iter_unpack("<IBxHQ8x", image[start : start + size]):
                if info & 0xF == STT_FUNC and section:
                    yield image[strings + name : image.index(0, strings + name)].decode(), address


def write_jumps(jumps: dict[int, int]) -> None:
    """Makes the code at each key jump to its value. NVIDIA aligns functions to 16 bytes, so a jump's 13 always fit."""
    libc = ctypes.CDLL(None, use_errno=True)
    start = min(jumps) // mmap.PAGESIZE * mmap.PAGESIZE

    def protect(access: int) -> None:
        if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(max(jumps) + 16 - start), access):
            raise OSError(ctypes.get_errno(), f"cannot redirect CuPy's runtime: {os.strerror(ctypes.get_errno())}")

    protect(mmap.PROT_READ | mmap.PROT_WRITE)
    for source, target in jumps.items():
        # movabs r11, target; jmp r11. No argument is passed in r11.
        code = b"\x49\xbb" + struct.pack("<Q", target) + b"\x41\xff\xe3"
        ctypes.memmove(source, code, len(code))
    protect(mmap.PROT_READ | mmap.PROT_EXEC)


def address_of(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def install() -> None:
    linked = dict(functions_in(runtime.__file__))
    if "cudaMalloc" not in linked or os.uname().machine != "x86_64":
        driver.report("unsupported", "this build of CuPy; use the x86-64 wheel from PyPI, such as cupy-cuda13x")
        return
    base = address_of(ctypes.CDLL(runtime.__file__), ENTRY_POINT) - linked[ENTRY_POINT]
    # This call needs no driver, so NVIDIA's runtime can still answer it.
    ours = ctypes.CDLL(f"libcudart.so.{runtime.runtimeGetVersion() // 1000}")
    names = [name for name in linked if name.startswith("cuda") and hasattr(ours, name)]
    write_jumps({base + linked[name]: address_of(ours, name) for name in names})
