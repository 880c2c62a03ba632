"""Usage: score.py EXPECTED REPORT. Exits 0 if the report finds each defect as a kind that EXPECTED names."""

import json
import sys
from pathlib import Path
from typing import Any


def is_caught(want: dict[str, Any], result: dict[str, Any]) -> bool:
    """`refused` marks a defect that must stop the build, and a case with no `kinds` has no defect."""
    if "refused" in want:
        return result["status"] == "error" and want["refused"] in result["reason"]
    if not want["kinds"]:
        return result["status"] == "passed"
    return result["status"] == "failed" and any(finding["kind"] in want["kinds"] for finding in result["findings"])


expected, report = (json.loads(Path(name).read_text()) for name in sys.argv[1:3])
results = {result["case"]: result for result in report["results"]}
missed = [case for case, want in expected.items() if case not in results or not is_caught(want, results[case])]
print(f"{len(expected) - len(missed)} of {len(expected)} caught", *missed, sep="\nmissed: ")
sys.exit(1 if missed else 0)
