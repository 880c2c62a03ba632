"""PyTorch's own operators. A case can also name one directly, as in `launchers.py:torch.cumsum(x, 1)`."""

import torch


def add(x: torch.Tensor, y: torch.Tensor, alpha: float, out: torch.Tensor) -> None:
    torch.add(x, y, alpha=alpha, out=out)


def layer_norm(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias, 1e-5)


def sort(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, indices = torch.sort(x, dim=1, stable=True)
    return values, indices


def add_on_a_side_stream(x: torch.Tensor) -> torch.Tensor:
    """The copy is freed while another stream may still read it, which `record_stream` makes legal."""
    caller, side = torch.cuda.current_stream(), torch.cuda.Stream()
    copy, out = x.clone(), torch.empty_like(x)
    side.wait_stream(caller)
    with torch.cuda.stream(side):
        torch.add(copy, x, out=out)
    copy.record_stream(side)
    del copy
    caller.wait_stream(side)
    return out


def dot_with_a_broken_check(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Making the message raises an `IndexError`, which is no refusal."""
    if a.shape != b.shape:
        raise ValueError(f"the lengths differ: {a.shape[1]} and {b.shape[1]}")
    return torch.dot(a, b)


def index_add(table: torch.Tensor, index: torch.Tensor, rows: torch.Tensor) -> None:
    table.index_add_(0, index, rows)
