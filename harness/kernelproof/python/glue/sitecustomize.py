"""Python imports this as it starts, since `kernelproof exec` puts this folder first on PYTHONPATH."""

import os
import sys
from importlib.machinery import PathFinder

import _kernelproof


def run_shadowed() -> None:
    """Runs the `sitecustomize` that Python would have found without this one, such as Debian's or coverage.py's."""
    folders = [os.path.realpath(folder) for folder in sys.path]
    here = os.path.realpath(os.path.dirname(__file__))
    later = [folder for folder in folders[folders.index(here) :] if folder != here]
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


_kernelproof.install()
run_shadowed()
