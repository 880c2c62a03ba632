"""Finds where the text of a kernel stands in the user's files, so that findings name that file and line.

CuPy is given only a string. That may be a literal, a template with some lines filled in, a file's contents, or an
`ElementwiseKernel`'s operation amid generated code. So each line of the string votes for the places that have such a
line, and the stretch that fits the winning place is marked with `#line`.
"""

from __future__ import annotations

import collections
import functools
import inspect
import re
import sys
import traceback
from pathlib import Path
from types import FrameType

from ..process import is_users

# Fewer matching characters than this, such as a few braces, are chance.
MIN_MATCH = 8


def key(line: str) -> str:
    """CuPy adds a semicolon to an operation."""
    return line.strip().rstrip(";")


@functools.cache
def lines_of(file: Path) -> dict[str, set[int]]:
    """The numbers of the lines that have each text, as a whole or between the quotes of a literal."""
    numbers = collections.defaultdict(set)
    for number, line in enumerate(file.read_text("utf-8", "replace").split("\n"), 1):
        for text in [line, *re.split("'''|\"\"\"", line), *re.split("['\"]", line)]:
            numbers[key(text)].add(number)
    return numbers


def users_files(caller: FrameType) -> list[Path]:
    """The callers' files, innermost first, the imported ones that are not installed, and CUDA files beside them."""
    stack = [(frame.f_globals.get("__name__"), frame.f_code.co_filename) for frame, _ in traceback.walk_stack(caller)]
    # A plain `getattr` would make a lazy module load.
    imported = [(name, str(inspect.getattr_static(module, "__file__", ""))) for name, module in [*sys.modules.items()]]
    named = stack + [(name, file) for name, file in imported if "-packages/" not in file]
    python = [Path(file) for name, file in named if file.endswith(".py") and is_users(str(name), file)]
    folders = dict.fromkeys(file.parent for file in python)
    cuda = [file for folder in folders for pattern in ("*.cu", "*/*.cu") for file in sorted(folder.glob(pattern))]
    return [file for file in dict.fromkeys(python + cuda) if file.is_file()]


def find(lines: list[str], caller: FrameType) -> tuple[Path, int, range] | None:
    """The file that fits best, the number there of `lines[0]`, and the indices of the stretch that fits."""
    votes = collections.defaultdict(list)
    keys = [key(line) for line in lines]
    for file in users_files(caller):
        for index, text in enumerate(keys):
            for number in lines_of(file).get(text, ()) if text else ():
                votes[file, number - index].append(index)

    def weight(indices: list[int] | range) -> int:
        return sum(len(keys[index]) for index in indices)

    if not votes:
        return None
    (file, first), matched = max(votes.items(), key=lambda vote: weight(vote[1]))
    stretch = range(matched[0], matched[-1] + 1)
    return (file, first, stretch) if weight(matched) >= max(MIN_MATCH, weight(stretch) / 3) else None


def with_source_lines(source: str, name: str, caller: FrameType | None) -> str:
    """`source` with `#line` directives. Lines that are not found, and all with no `caller`, are lines of `name`."""
    lines = source.split("\n")
    marks = {0: (1, name)}
    found = find(lines, caller) if caller and "#line" not in source else None
    if found:
        file, first, stretch = found
        # A directive cannot stand inside a macro's definition.
        starts = [0, *(index + 1 for index, line in enumerate(lines) if not line.endswith("\\"))]
        start = next((index for index in starts if index >= stretch.start), len(lines))
        stop = next((index for index in starts if index >= stretch.stop), len(lines))
        marks.update({start: (first + start, str(file.absolute())), stop: (stop + 1, name)})
    for index, (number, path) in sorted(marks.items(), reverse=True):
        quoted = re.sub(r'["\\]', r"\\\g<0>", path).replace("\n", r"\n")
        lines.insert(index, f'#line {number} "{quoted}"')
    return "\n".join(lines)
