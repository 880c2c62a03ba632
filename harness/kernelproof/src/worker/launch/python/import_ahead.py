"""Does the slow part of a launcher's start before the launcher's turn. `ahead.rs` plans it, and `serve.py` calls it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import os
import shutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def bytecode_folder(library: str, cache: str) -> str | None:
    """Where to keep the bytecode of a library that was installed with none, if `PYTHONDONTWRITEBYTECODE` is set.

    Many container images are made so, and each worker would then spend seconds on compiling PyTorch's source.
    """
    spec = PathFinder.find_spec(library)
    if not (sys.dont_write_bytecode and spec and spec.cached) or os.path.exists(spec.cached):
        return None
    # Python tells stale bytecode by a file's size and time, and an image may give every file the same time. So each set
    # of installed versions has a folder of its own.
    versions = [sys.version, *sorted(record.name for entry in sys.path for record in Path(entry).glob("*-info"))]
    folder = os.path.join(cache, hashlib.sha256(ascii(versions).encode()).hexdigest()[:16])
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        return folder
    return None


def import_library(library: str, cache: str) -> None:
    folder, settings = bytecode_folder(library, cache), (sys.dont_write_bytecode, sys.pycache_prefix)
    if folder is None:
        importlib.import_module(library)
        return
    sys.dont_write_bytecode, sys.pycache_prefix = False, folder
    try:
        importlib.import_module(library)
    except EOFError as error:
        # Python keeps a file of bytecode that a full disk has cut short.
        shutil.rmtree(folder, ignore_errors=True)
        raise ImportError(f"the bytecode in {folder} was damaged, and has been removed; run again") from error
    finally:
        sys.dont_write_bytecode, sys.pycache_prefix = settings


def import_libraries(libraries: list[str], cache: str) -> None:
    for library in libraries:
        import_library(library, cache)
    # Triton hashes its whole compiler before its first launch, which takes half a second, and remembers the result.
    # Versions keep that function in different modules. Whatever goes wrong in it, the first launch will meet again.
    for module in ("triton.runtime.cache", "triton.compiler.compiler"):
        with contextlib.suppress(Exception):
            sys.modules[module].triton_key()
