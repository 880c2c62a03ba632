"""`pytest --kernelproof`. Every pytest loads this file, so it imports the rest only when the flag is given."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator

import pytest

FLAG = "--kernelproof"
# `kernelproof exec` sets this for all the processes under it.
SESSION_VARIABLE = "KERNELPROOF_SESSION"
# These collect nothing, and under `exec` would end with the status for "no kernel ran".
LISTING_OPTIONS = ("help", "version", "markers")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("kernelproof").addoption(
        FLAG,
        nargs="?",
        const="",
        metavar="LIST",
        help="run on virtual GPUs with every check on, and collect case files. "
        "LIST has a device for each CUDA ordinal (default: virtual:sm_90,virtual:sm_90)",
    )


# As the outermost wrapper, this runs before pytest captures the output, and before any conftest.py is imported.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    options = early_config.known_args_namespace
    if FLAG in args:
        # Only `=` gives the list. argparse would take the path in `--kernelproof tests/` for it.
        args[:] = [f"{FLAG}=" if word == FLAG else word for word in args]
        parsed = parser.parse_known_args(args)
        options.kernelproof, options.file_or_dir = parsed.kernelproof, parsed.file_or_dir
    runs_tests = not any(getattr(options, name, None) for name in LISTING_OPTIONS)
    if options.kernelproof is not None and runs_tests and SESSION_VARIABLE not in os.environ:
        restart_under_exec(options.kernelproof)
    yield


def restart_under_exec(devices: str) -> None:
    """Replaces this process with the same command line under `kernelproof exec`."""
    from .command import find_command

    with open("/proc/self/cmdline", "rb") as file:
        arguments = [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
    command, flags = find_command(), [f"--device={devices}"] if devices else []
    sys.stdout.flush()
    sys.stderr.flush()
    os.execv(command, [command, "exec", *flags, "--", sys.executable, *arguments])


def pytest_configure(config: pytest.Config) -> None:
    if config.option.kernelproof is None or SESSION_VARIABLE not in os.environ:
        return
    if "_kernelproof" not in sys.modules:
        raise pytest.UsageError(
            f"{FLAG} needs the PYTHONPATH that `kernelproof exec` sets, so Python's -E or -I is out"
        )
    from . import cases, verdicts

    config.pluginmanager.register(verdicts.Verdicts(config), "kernelproof-verdicts")
    config.pluginmanager.register(cases, "kernelproof-cases")
