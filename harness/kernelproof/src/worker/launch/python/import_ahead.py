"""Does the slow part of a launcher's start before the launcher's turn. `ahead.rs` plans it, and `serve.py` calls it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def import_with_bytecode(library: str, cache: str) -> None:
    """Imports a library. Its bytecode is kept under `cache`, if the installation has none and may write none.

    Many container images are made so, and each worker would then spend seconds on compiling PyTorch's source.
    """
    spec, settings = PathFinder.find_spec(library), (sys.dont_write_bytecode, sys.pycache_prefix)
    if not (sys.dont_write_bytecode and spec and spec.origin and spec.cached) or os.path.exists(spec.cached):
        importlib.import_module(library)
        return
    # Python tells stale bytecode by a file's size and time, and an image may give every file the same time. So each set
    # of installed versions has a folder of its own.
    packages = sorted(record.name for record in Path(spec.origin).parent.parent.glob("*-info"))
    sys.dont_write_bytecode = False
    sys.pycache_prefix = os.path.join(cache, hashlib.sha256(ascii(packages).encode()).hexdigest()[:16])
    try:
        importlib.import_module(library)
    finally:
        sys.dont_write_bytecode, sys.pycache_prefix = settings


def import_libraries(libraries: list[str], cache: str) -> None:
    for library in libraries:
        import_with_bytecode(library, cache)
    # Triton hashes its whole compiler before its first launch, which takes half a second, and remembers the result.
    for module in ("triton.runtime.cache", "triton.compiler.compiler"):
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules[module].triton_key()
