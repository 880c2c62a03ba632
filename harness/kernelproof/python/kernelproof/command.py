"""Finds the `kernelproof` command that was installed with this package, whether or not that is on the PATH."""

import functools
import importlib.metadata
import os

import pytest


@functools.cache
def find_command() -> str:
    for file in importlib.metadata.files("kernelproof") or []:
        if file.parts[-2:] == ("bin", "kernelproof") and os.access(str(file.locate()), os.X_OK):
            return os.path.normpath(str(file.locate()))
    raise pytest.UsageError("the kernelproof package has lost its command; install the wheel again")
