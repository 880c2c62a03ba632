"""Has CuPy compile to PTX with line information, and tells the driver which kernels are CuPy's own."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
from types import FrameType
from typing import Any

from cupy.cuda import compiler

from .. import driver
from .source_lines import with_source_lines

KERNEL_NAME = re.compile(r"__global__\s+(?:void\s+|__launch_bounds__\s*\([^)]*\)\s*)+(\w+)")
# How CuPy names the kernels that its compiled modules launch. Those leave no Python frame to go by.
OWN_NAME = re.compile(r"_?cupyx?_|_tensordot_core|_nanvar_core|_exists_nan|(arg)?partition(_merge)?_kernel$")
# These parts of CuPy compile or call the user's kernels.
ON_USERS_BEHALF = ("cupyx.jit", "cupyx.profiler", "cupy._functional.vectorize")


def is_own(names: list[str], caller: FrameType) -> bool:
    module = str(caller.f_globals.get("__name__"))
    is_from_cupy = module.startswith(("cupy.", "cupyx.")) and not module.startswith(ON_USERS_BEHALF)
    return is_from_cupy or (bool(names) and all(map(OWN_NAME.match, names)))


def require_nvrtc() -> None:
    """CuPy's wheel leaves NVRTC and the headers to a toolkit. That of `exec` installs what a build asks it for."""
    try:
        compiler._get_nvrtc_version()
    except (OSError, RuntimeError):
        subprocess.run(["nvcc", "-E", "-x", "cu", "-include", "nvrtc.h", "-o", os.devnull, os.devnull], check=False)


def install() -> None:
    compile_module, compile_using_nvcc = compiler._compile_module_with_cache, compiler.compile_using_nvcc

    def compile_and_load(source: str, options: tuple[str, ...] = (), **rest: Any) -> Any:
        names, caller = KERNEL_NAME.findall(source), sys._getframe(1)
        own = is_own(names, caller)
        source = with_source_lines(source, f"<{names[0] if names else 'CuPy kernel'}>", None if own else caller)
        # The macro is part of the key in CuPy's disk cache, so a real GPU is never given what is compiled here.
        options = (*options, "-lineinfo", "-DKERNELPROOF_VIRTUAL_GPU")
        # The kernels of a module that is loaded as library work are library work whenever they are launched.
        with driver.library_work() if own else contextlib.nullcontext():
            return compile_module(source, options, **rest)

    def compile_to_ptx(*arguments: Any, **options: Any) -> Any:
        return compile_using_nvcc(*arguments, **{**options, "code_type": "ptx", "separate_compilation": False})

    require_nvrtc()
    compiler._use_ptx = True
    compiler._compile_module_with_cache = compile_and_load
    compiler.compile_using_nvcc = compile_to_ptx
