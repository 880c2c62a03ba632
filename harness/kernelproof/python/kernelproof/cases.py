"""Collects case files as tests, each of which is one `kernelproof run`."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import _kernelproof
import pytest

from .command import find_command

TOP_LEVEL_KEY = re.compile(r"""^["']?(\w+)["']?\s*:""", re.MULTILINE)
# Other tools' files have one of these keys at times, and a case with a misspelt key still has two.
CASE_KEYS = {"source", "vars", "args", "launch", "reference"}


class Unsupported(Exception):
    """The virtual GPU cannot run a case."""


def is_case(path: Path) -> bool:
    keys = CASE_KEYS.intersection(TOP_LEVEL_KEY.findall(path.read_text("utf-8-sig", "replace")))
    return len(keys) >= (2 if "launch" in keys else 3)


def own_devices() -> dict[str, str]:
    """The environment without the virtual GPU that `exec` loads into each process, since a case starts its own."""
    ours = os.path.dirname(_kernelproof.__path__[0])
    python = [folder for folder in os.environ.get("PYTHONPATH", "").split(":") if folder != ours]
    # The user's own libraries come before the command.
    preloaded = os.environ.get("LD_PRELOAD", "").partition(os.environ["KERNELPROOF_EXEC_PROGRAM"])[0]
    return {"KERNELPROOF_PYTHON": sys.executable, **os.environ, "PYTHONPATH": ":".join(python), "LD_PRELOAD": preloaded}


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix in (".yaml", ".yml") and (parent.session.isinitpath(file_path) or is_case(file_path)):
        return CaseFile.from_parent(parent, path=file_path)
    return None


class CaseFile(pytest.File):  # type: ignore[misc, unused-ignore]
    def collect(self) -> Iterator[pytest.Item]:
        yield Case.from_parent(self, name=self.path.stem)


class Case(pytest.Item):  # type: ignore[misc, unused-ignore]
    def runtest(self) -> None:
        devices = ",".join(dict.fromkeys((self.config.option.kernelproof or "virtual").split(",")))
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            command = [find_command(), "run", f"--device={devices}", f"--json={report}", str(self.path)]
            ran = subprocess.run(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=own_devices(), check=False
            )
            results = json.loads(report.read_bytes())["results"] if report.exists() else []
        statuses, output = {result["status"] for result in results}, ran.stdout.decode(errors="replace").strip()
        if statuses == {"skipped"}:
            pytest.skip(results[0]["reason"])
        if "unsupported" in statuses and not statuses & {"failed", "error"}:
            raise Unsupported(output)
        if ran.returncode:
            pytest.fail(output, pytrace=False)
        self.add_report_section("call", "stdout", output)

    def reportinfo(self) -> tuple[Path, int, Any]:
        return self.path, 0, self.name
