"""Finds which of an operator's results depend on memory that nothing wrote.

The operator runs several times, each with another value in the unwritten bytes of its inputs. A byte of a result is
then one of three kinds, with no rule needed for each operator:

- The same in every run. It is written: `where`, `beta=0` and a gather of written rows give only such bytes.
- Always the value that was filled in. It was moved or left alone, as by `cat` or `x[i] = v`, and stays unwritten.
- Anything else. It was computed from unwritten memory, which is a finding, as it is in a kernel.

The method misses a result that happens to be the same for all the values tried.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from .mirror import bytes_of

# As floats of any width these are NaN, zero, a large positive and a negative number. The first is what the device
# gives. It is -1 as an integer, which operators refuse as a count before the third could exhaust the memory.
FILLS = (0xFF, 0x00, 0x7B, 0xC6)
# These move elements, but may convert them on the way.
CONVERTING = {"copy_", "cat", "_chunk_cat", "where"}
# These use every element, but can give one answer for all the fills.
COMPARING = {"eq", "eq_", "ne", "ne_", "equal", "isin", "isinf", "isposinf", "isneginf", "argmax", "argmin"}


@dataclass
class Outcome:
    """One run of an operator on the CPU."""

    result: Any
    # The CPU tensors that it was given, by the `id` of the CUDA ones.
    copies: dict[int, torch.Tensor]
    # The tensors that it changed or made, and the numbers that it returned.
    outputs: list[Any]
    # The bytes of outputs that stay unwritten, by the `id` of the output.
    unwritten: dict[int, torch.Tensor] = field(default_factory=dict)
    uses_unwritten: bool = False


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Runs must differ only by their fill, but threads that scatter to the same index race."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def is_strided(output: Any) -> bool:
    return isinstance(output, torch.Tensor) and output.layout == torch.strided and not output.is_nested


def summary(outcome: Outcome) -> list[str]:
    """What the host learns from a run: the shapes, and the numbers."""
    shown = (output for output in outcome.outputs if is_strided(output) or not isinstance(output, torch.Tensor))
    return [repr(output.shape if is_strided(output) else output) for output in shown]


def follow(name: str, run: Callable[[int], Outcome]) -> Outcome:
    """Runs the operator `name`, some of whose inputs are unwritten, and marks the outcome."""
    outcomes: list[Outcome] = []
    errors = []
    with one_thread():
        for fill in FILLS:
            try:
                outcomes.append(run(fill))
            except (RuntimeError, IndexError, ValueError) as error:
                errors.append(error)
            if len(errors) > 1:
                raise errors[0]  # The values are not the cause.
            if outcomes and (errors or summary(outcomes[-1]) != summary(outcomes[0]) or name in COMPARING):
                outcomes[0].uses_unwritten = True
                return outcomes[0]

    outcome = outcomes[0]
    for versions in zip(*(each.outputs for each in outcomes)):
        if not is_strided(versions[0]) or not versions[0].numel():
            continue
        first, *others = runs = [bytes_of(version) for version in versions]
        varies = torch.stack([first != other for other in others]).any(0)
        if name in CONVERTING:
            moved = varies.any(-1, keepdim=True).expand_as(varies)
        else:
            mask = 1 if versions[0].dtype == torch.bool else 0xFF
            moved = torch.stack([values == fill & mask for values, fill in zip(runs, FILLS)]).all(0)
        outcome.uses_unwritten |= bool((varies & ~moved).any())
        outcome.unwritten[id(versions[0])] = moved
    if outcome.uses_unwritten:
        outcome.unwritten.clear()  # One finding is enough, so the results count as written.
    return outcome
