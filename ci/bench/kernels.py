"""Times the bundled kernels beside their peers on GPU 0, after checking that both compute the same.

    cargo build --release -p kernelproof-kernels --example from_python
    python ci/bench/kernels.py target/release/examples/libfrom_python.so

It needs PyTorch, CuPy, and NVRTC on the library search path. A time is the sum of the durations of a call's kernels,
fills and copies as PyTorch's profiler records them, so neither side pays for Python or for gaps between launches.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import cupy
import torch
from torch import Tensor

CALLS = 10
ROUNDS = 3


class Foreign(ctypes.Structure):
    """A tensor or a list of tensors, as kernels/examples/from_python.rs takes it."""

    _fields_ = (("address", ctypes.c_uint64), ("length", ctypes.c_size_t))


def tensor(x: Tensor) -> Foreign:
    return Foreign(x.data_ptr(), x.numel())


def tensors(xs: Sequence[Tensor]) -> Foreign:
    members = (Foreign * len(xs))(*map(tensor, xs))
    result = Foreign(ctypes.addressof(members), len(xs))
    result.members = members  # keeps the array alive
    return result


def microseconds(call: Callable[[], object]) -> float:
    """The device time of one call: the median over ROUNDS of the mean over CALLS."""

    def one_round() -> float:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(CALLS):
                call()
            torch.cuda.synchronize()
        on_device = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
        return float(sum(event.time_range.elapsed_us() for event in on_device)) / CALLS

    call()
    torch.cuda.synchronize()
    return statistics.median(one_round() for _ in range(ROUNDS))


def compare(name: str, ours: Callable[[], object], peer: Callable[[], object], floor: float | None = None) -> None:
    """Prints a row; `floor` is the time in which a plain copy moves as many bytes."""
    our_time, peer_time = microseconds(ours), microseconds(peer)
    share = f"{floor / our_time:.0%} (peer {floor / peer_time:.0%})" if floor else ""
    print(f"| {name} | {our_time:.0f} | {peer_time:.0f} | {peer_time / our_time:.2f} | {share} |", flush=True)


def gpt2(dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """Random tensors of the 148 sizes of GPT-2's parameters."""
    d = 768
    layer = [d, d, 3 * d * d, 3 * d, d * d, d, d, d, 4 * d * d, 4 * d, 4 * d * d, d]
    return [torch.randn(size, dtype=dtype) for size in [50257 * d, 1024 * d, *layer * 12, d, d]]


def clones(xs: Sequence[Tensor]) -> list[Tensor]:
    return [x.clone() for x in xs]


def copy_time(xs: Sequence[Tensor]) -> float:
    """Of a device-to-device copy that reads and writes as many bytes as `xs` holds."""
    source = torch.cat(list(xs))
    target = torch.empty_like(source)
    return microseconds(lambda: target.copy_(source))


def unscale(name: str, launcher: Callable[..., object], dtype: torch.dtype) -> None:
    x, flag = gpt2(dtype), torch.zeros(1, dtype=torch.int32)
    expected, peer_flag, factor = clones(x), torch.zeros(1), torch.full((1,), 0.999)
    arguments = (ctypes.c_float(0.999), tensors(x), tensor(flag))

    def ours() -> None:
        launcher(*arguments)

    def peer() -> None:
        torch._amp_foreach_non_finite_check_and_unscale_(expected, peer_flag, factor)

    ours()
    peer()
    torch.testing.assert_close(x, expected)
    compare(name, ours, peer, copy_time(x))


def l2norm(library: ctypes.CDLL) -> None:
    x, flag = gpt2(), torch.zeros(1, dtype=torch.int32)
    norm, each = torch.empty(1), torch.empty(len(x))
    arguments = (tensors(x), tensor(norm), tensor(each), tensor(flag))
    library.l2norm(*arguments)
    torch.testing.assert_close(each, torch.stack(torch._foreach_norm(x)), rtol=1e-5, atol=0)
    compare("l2norm f32", lambda: library.l2norm(*arguments), lambda: torch._foreach_norm(x), copy_time(x) / 2)


def adamw(library: ctypes.CDLL) -> None:
    g, state = gpt2(), [gpt2(), gpt2(), [v.square() for v in gpt2()]]
    p, m, v = expected = [clones(xs) for xs in state]
    steps = [torch.ones(()) for _ in g]
    arguments = (ctypes.c_float(0.01), *map(tensors, [g, *state]))
    options = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}

    def peer() -> None:
        torch._fused_adamw_(p, g, m, v, [], steps, amsgrad=False, maximize=False, **options)

    library.adamw(*arguments)
    peer()
    torch.testing.assert_close(state, expected, rtol=1e-4, atol=1e-5)
    compare("AdamW f32", lambda: library.adamw(*arguments), peer, copy_time(g) * 7 / 2)


def multi_tensor(library: ctypes.CDLL) -> None:
    unscale("unscale f32", library.unscale_f32, torch.float32)
    unscale("unscale f16", library.unscale_f16, torch.float16)
    l2norm(library)
    adamw(library)


def smooth_flow(n: int, h: int, w: int, amplitude: float) -> Tensor:
    """Waves a few hundred pixels long, which differ from image to image."""
    image, y, x = torch.meshgrid(torch.arange(n), torch.arange(h), torch.arange(w), indexing="ij")
    return amplitude * torch.stack([torch.sin(x / 97 + y / 131 + image), torch.cos(x / 149 - y / 83 + image)], dim=1)


def splat_one(library: ctypes.CDLL, channels: int, amplitude: int) -> None:
    n, c, h, w = shape = (4, channels, 1080, 1920)
    image, flow = torch.randn(shape), smooth_flow(n, h, w, amplitude)
    output, expected = torch.empty(shape), torch.empty(shape)
    source = Path(__file__).with_name("kernels_plain_splat.cu").read_text(encoding="utf-8")
    plain = cupy.RawKernel(source, "plain_splat", options=(f"-DN={n}", f"-DC={c}", f"-DH={h}", f"-DW={w}"))

    def ours() -> None:
        library.splat((ctypes.c_size_t * 4)(*shape), tensor(image), tensor(flow), tensor(output))

    def peer() -> None:
        expected.zero_()
        plain((-(-image.numel() // 512),), (512,), (image.data_ptr(), flow.data_ptr(), expected.data_ptr()))

    ours()
    peer()
    torch.testing.assert_close(output, expected)
    compare(f"splat {n}x{c}x{h}x{w}, flow up to {amplitude} pixels", ours, peer)


def splat(library: ctypes.CDLL) -> None:
    for channels, amplitude in itertools.product((3, 64), (5, 20)):
        splat_one(library, channels, amplitude)


def surface_voxels(count: int) -> Tensor:
    """Rows of (batch, x, y, z) on a sphere one voxel thick, in random order."""
    grid = torch.cartesian_prod(*[torch.arange(-100, 101)] * 3)
    shell = grid[(grid.float().norm(dim=1) - 90).abs() < 0.5][:count]
    assert len(shell) == count
    return torch.nn.functional.pad(shell[torch.randperm(count)], (1, 0)).int()


def neighbour_pairs(voxels: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each offset of a 3x3x3 window, the input rows and their output rows."""
    keys = (voxels[:, 1:].long() * torch.tensor([1, 1 << 10, 1 << 20])).sum(dim=1)
    ordered, order = keys.sort()
    pairs = []
    for z, y, x in itertools.product((-1, 0, 1), repeat=3):
        wanted = keys + x + y * (1 << 10) + z * (1 << 20)
        place = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
        rows = (ordered[place] == wanted).nonzero()[:, 0]
        pairs.append((order[place[rows]], rows))
    return pairs


def sparse_one(library: ctypes.CDLL, voxels: Tensor, channels: int) -> None:
    library.kernel_map.restype = ctypes.c_void_p
    kernel_map, pairs = ctypes.c_void_p(library.kernel_map(tensor(voxels))), neighbour_pairs(voxels)
    x, weights = torch.randn(len(voxels), channels), torch.randn(27, channels, channels)
    y, expected = torch.empty_like(x), torch.empty_like(x)

    def ours() -> None:
        library.convolve(kernel_map, channels, tensor(weights), tensor(x), tensor(y))

    def peer() -> None:
        expected.zero_()
        for (sources, rows), matrix in zip(pairs, weights, strict=True):
            expected.index_add_(0, rows, x.index_select(0, sources) @ matrix)

    ours()
    peer()
    torch.testing.assert_close(y, expected, rtol=1e-4, atol=1e-3)
    neighbours = sum(len(rows) for _, rows in pairs) / len(voxels)
    compare(f"sparse 3x3x3, {len(voxels)} voxels, {neighbours:.1f} neighbours each, {channels} channels", ours, peer)
    library.free_map(kernel_map)


def sparse(library: ctypes.CDLL) -> None:
    voxels = surface_voxels(100_000)
    for channels in (32, 64):
        sparse_one(library, voxels, channels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path, help="the built example `from_python`")
    library = ctypes.CDLL(str(parser.parse_args().library.resolve()))
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print("| work | ours, us | peer, us | peer / ours | share of a copy's bandwidth |\n|---|---|---|---|---|")
    for family in (multi_tensor, splat, sparse):
        family(library)


if __name__ == "__main__":
    main()
