"""Makes CuPy, as installed from PyPI, run on the virtual GPU."""

from . import compiler, memory, precompiled, runtime


def install() -> None:
    runtime.install()
    compiler.install()
    memory.install()
    precompiled.install()
