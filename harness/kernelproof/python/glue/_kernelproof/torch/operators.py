"""Runs one of ATen's CUDA operators on the CPU, in its place in the current stream."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch

from .. import driver
from . import cpu, unwritten
from .cpu import Arguments
from .mirror import CPU, Mirror, leaves, map_tensors, tensors_in, write
from .unwritten import Outcome

runtime = ctypes.CDLL("libcudart.so.12")  # Every version is the same library here.
# These are in place, but do not read `self`. Knowing that only saves time.
OVERWRITING = {"copy_", "fill_", "zero_", "normal_", "uniform_", "random_", "bernoulli_", "exponential_"}
# These change their running statistics, though their schemas do not say so.
UPDATING_STATISTICS = {"native_batch_norm", "batch_norm_update_stats"}
INDEXING = {"index", "_index_put_impl_"}
# These arguments may be on the CPU whatever their shape, as any input with no dimensions may.
HOST_ARGUMENTS = {"indices": INDEXING, "targets": {"_ctc_loss", "_ctc_loss_backward"}}


class Operator:
    """An overload such as `aten::add.Tensor`, with what its schema says."""

    def __init__(self, name: str) -> None:
        self.name, _, overload = name.partition(".")
        self.title = f"aten::{self.name}"
        self.op = getattr(getattr(torch.ops.aten, self.name), overload or "default")
        schema = self.op._schema.arguments
        self.names = [each.name for each in schema]
        self.changed = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        self.unread = {each.name for each in schema if each.is_out} | ({"self"} if self.name in OVERWRITING else set())
        takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        self.needs_tensors = [] if takes_numbers else [each.name for each in schema if str(each.type) == "Tensor"]
        self.is_random = torch.Tag.nondeterministic_seeded in self.op.tags
        self.tells_host = bool({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(self.op.tags))

    def __call__(self, *positional: Any, **named: Any) -> Any:
        arguments = {**dict(zip(self.names, positional)), **named}
        self.restore_tensors(arguments)
        on_device = {name: [t for t in tensors_in(value) if t.is_cuda] for name, value in arguments.items()}
        changed = [tensor for name in self.changed_by(arguments) for tensor in on_device.get(name, [])]
        device = self.device_of(arguments)
        stream = torch._C._cuda_getCurrentRawStream(device.index)
        # PyTorch checks after each of its own launches, and so raises the error of an earlier one that did not.
        driver.check(runtime.cudaGetLastError())

        mirror = Mirror(tensor for tensors in on_device.values() for tensor in tensors)
        inputs = [(name, tensor) for name in on_device if name not in self.unread for tensor in on_device[name]]
        with driver.Operation(device.index, stream, self.title) as operation:
            partly_written = [(name, tensor) for name, tensor in inputs if mirror.read(operation, tensor)]
        seed = cpu.draw_seed(arguments.get("generator"), device) if self.is_random else None

        def run(fill: int | None) -> Outcome:
            copies = mirror.copies(fill)
            given = {name: map_tensors(value, lambda t: copies.get(id(t), t)) for name, value in arguments.items()}
            result = cpu.call(self.op, given, seed)
            outputs = [copies[id(tensor)] for tensor in changed] + leaves(result)
            return Outcome(result, copies, list({id(output): output for output in outputs}.values()))

        try:
            outcome = unwritten.follow(self.name, run) if partly_written else run(None)
        except cpu.Unsupported as error:
            message = f"PyTorch's operator `{self.op.name()}` cannot run on the virtual GPU: {error}"
            driver.report("unsupported", message)
            raise NotImplementedError(message) from None
        enter_in_ledger(self.title)
        if outcome.uses_unwritten:
            described = " or ".join(dict.fromkeys(describe(name, tensor) for name, tensor in partly_written))
            driver.report("uninitialized", f"{self.title} uses elements of {described} that were never written")

        result = self.store(outcome, changed, device, stream)
        if self.waits(arguments):
            torch.cuda.current_stream(device).synchronize()
        return result

    def changed_by(self, arguments: Arguments) -> list[str]:
        if self.name in UPDATING_STATISTICS and arguments.get("training", True):
            return [*self.changed, "running_mean", "running_var"]
        return self.changed

    def restore_tensors(self, arguments: Arguments) -> None:
        """The dispatcher gives Python a number for a tensor that wraps one, and most operators do not take it back."""
        for name in self.needs_tensors:
            if isinstance(number := arguments.get(name), (int, float, complex)):
                dtype = torch.result_type(tensors_in([*arguments.values()])[0], number)
                exact = torch.float64 if isinstance(number, float) else None
                arguments[name] = torch.tensor(number, dtype=exact, device=CPU).to(dtype)

    def device_of(self, arguments: Arguments) -> torch.device:
        """Raises as CUDA's implementation would, if the tensors are not on one device."""
        tensors = [(name, tensor) for name, value in arguments.items() for tensor in tensors_in(value)]
        device = next((tensor.device for _, tensor in tensors if tensor.is_cuda), arguments.get("device"))
        if device is None or device.type != "cuda":  # Only a generator can have brought the dispatcher here.
            raise RuntimeError("Expected a 'cpu' device type for generator but found 'cuda'")
        if device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        for name, tensor in tensors:
            is_scalar = tensor.dim() == 0 and name not in self.changed
            may_be_on_host = is_scalar or self.name in HOST_ARGUMENTS.get(name, ())
            if tensor.device != device and not (tensor.is_cpu and may_be_on_host):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two devices, "
                    f"{device} and {tensor.device}! (when checking argument {name} of {self.title})"
                )
        return device

    def waits(self, arguments: Arguments) -> bool:
        """Whether CUDA's implementation makes the host wait for the stream, to learn a value or a size."""
        if self.name not in INDEXING:
            return self.tells_host
        is_masked_fill = "values" in arguments and arguments["values"].is_cpu
        indices = tensors_in(arguments["indices"])
        return any(index.is_cpu or (index.dtype == torch.bool and not is_masked_fill) for index in indices)

    def store(self, outcome: Outcome, changed: list[torch.Tensor], device: torch.device, stream: int) -> Any:
        """Copies what the operator changed or made to the device, and gives its result."""
        pairs = {id(outcome.copies[id(tensor)]): (tensor, outcome.copies[id(tensor)]) for tensor in changed}
        for tensor, copy in pairs.values():
            if (tensor.shape, tensor.stride()) != (copy.shape, copy.stride()):  # An `out=` that was resized.
                tensor.resize_(copy.shape).as_strided_(copy.shape, copy.stride())

        def to_device(value: torch.Tensor) -> torch.Tensor:
            if not unwritten.is_strided(value) or value.is_quantized:
                return value.to(device)
            if id(value) not in pairs:
                tensor = torch.empty_like(value, device=device)
                is_alike = tensor.stride() == value.stride() and not value.is_conj() and not value.is_neg()
                pairs[id(value)] = tensor, value if is_alike else torch.empty_like(tensor, device=CPU).copy_(value)
            return pairs[id(value)][0]

        result = map_tensors(outcome.result, to_device)
        with driver.Operation(device.index, stream, self.title) as operation:
            for key, (tensor, copy) in pairs.items():
                write(operation, tensor, copy, outcome.unwritten.get(key))
        return result


def describe(name: str, tensor: torch.Tensor) -> str:
    return f"`{name}` ({str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)} on {tensor.device})"


@functools.cache
def enter_in_ledger(title: str) -> None:
    driver.stand_in("PyTorch", title)
