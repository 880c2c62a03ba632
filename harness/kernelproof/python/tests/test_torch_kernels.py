"""An extension's kernels among PyTorch's operators. Run under `kernelproof exec -- pytest`."""

import inspect
import pickle

import pytest
import torch
from _kernelproof.driver import checkpoint
from torch.utils.cpp_extension import load_inline

KERNELS = r"""
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>

__global__ void twice_kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}

at::Tensor twice(const at::Tensor& input, int64_t extra, bool guarded, int64_t threads) {
    c10::cuda::OptionalCUDAGuard guard;
    if (guarded) guard.set_device(input.device());
    at::Tensor x = input.contiguous(), y = at::empty_like(x);
    int n = x.numel() + extra;
    twice_kernel<<<(n + threads - 1) / threads, threads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}
"""
BINDING = r"""
#include <torch/library.h>
at::Tensor twice(const at::Tensor&, int64_t, bool, int64_t);
TORCH_LIBRARY(checked, m) { m.def("twice(Tensor x, int extra=0, bool guarded=True, int threads=32) -> Tensor"); }
TORCH_LIBRARY_IMPL(checked, CUDA, m) { m.impl("twice", twice); }
"""


@pytest.fixture(scope="module")
def twice():
    load_inline("checked_twice", BINDING, KERNELS, is_python_module=False, no_implicit_headers=True)
    backward = lambda context, gradient: (torch.ops.checked.twice(gradient), None, None, None)
    torch.library.register_autograd("checked::twice", backward)
    return torch.ops.checked.twice


@pytest.fixture(autouse=True)
def nothing_else_is_found():
    yield
    rest = checkpoint("the rest")
    assert rest["findings"] + rest["unsupported"] == []


def found(kind):
    findings = checkpoint(kind)["findings"]
    assert findings and all(kind in finding for finding in findings), findings
    return "\n".join(findings)


def empty(*shape, **options):
    return torch.empty(*shape, device="cuda", **options)


def ones(*shape):
    return torch.ones(*shape, device="cuda")


def rows(*indices):
    return torch.tensor(indices, device="cuda")


def with_rows(*indices):
    x = empty(3, 4)
    x[rows(*indices)] = 1.0
    return x


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_an_operator_runs_forward_and_backward(twice, device):
    x = torch.randn(7, 9, device=device, requires_grad=True)
    twice(x.t()).square().sum().backward()
    torch.testing.assert_close(x.grad.cpu(), 8 * x.detach().cpu())
    assert checkpoint("counted")["launches"] == 2


def test_an_overrun_by_one_element_is_found_and_the_device_recovers(twice):
    with pytest.raises(RuntimeError, match="CUDA error"):
        line = inspect.currentframe().f_lineno + 1
        twice(ones(33), extra=1).sum()
    assert f"test_torch_kernels.py:{line}" in found("out-of-bounds")
    assert twice(ones(33)).sum().item() == 66


def test_a_launch_error_that_the_extension_ignores_is_raised_by_the_next_operator(twice):
    with pytest.raises(RuntimeError, match="CUDA error"):
        twice(ones(2, 2).t(), threads=2048).sum()
    found("launch")


def test_a_missing_device_guard_is_found_even_after_a_copy_between_the_devices(twice):
    twice(ones(4).to("cuda:1"), guarded=False)
    found("wrong-device")


@pytest.mark.parametrize(
    "make",
    [
        lambda: empty(4),
        lambda: empty(4).clone(),
        lambda: empty(2, 3).t().contiguous(),
        lambda: torch.cat([ones(2), empty(1)]),
        lambda: ones(4).copy_(empty(1)),
        lambda: empty(4, dtype=torch.bfloat16).float(),
        lambda: empty(4).to("cuda:1"),
        lambda: with_rows(0, 2),
        lambda: with_rows(0, 2)[rows(0, 1)],
        lambda: empty(4).masked_fill_(rows(1, 1, 0, 1).bool(), 0),
        lambda: torch.where(rows(1, 0).bool(), ones(2), empty(2)),
    ],
)
def test_a_kernel_that_reads_unwritten_elements_is_found(twice, make):
    x = make()
    assert checkpoint("moving them is legal")["findings"] == []
    twice(x)
    assert "twice_kernel" in found("uninitialized")


@pytest.mark.parametrize(
    "make",
    [
        lambda: with_rows(0, 1, 2),
        lambda: with_rows(0, 2)[rows(2, 0)],
        lambda: with_rows(0, 2).half().t().contiguous().float()[:, ::2],
        lambda: empty(4).masked_fill_(ones(4).bool(), 1),
        lambda: empty(4).scatter_(0, rows(3, 1, 0, 2), ones(4)),
        lambda: torch.where(ones(2).bool(), ones(2), empty(2)),
        lambda: torch.addmm(empty(2, 2), ones(2, 1), ones(1, 2), beta=0),
        lambda: torch.ones_like(empty(4)),
        lambda: torch.abs(ones(4), out=empty(0)),
        lambda: torch.cat([ones(2).bool(), empty(2, dtype=torch.bool)]).flip(0)[2:].float(),
        lambda: pickle.loads(pickle.dumps(with_rows(1)))[1],
    ],
)
def test_legal_uses_of_empty_tensors_are_clean(twice, make):
    assert twice(make()).eq(2).all()


@pytest.mark.parametrize(
    "use",
    [
        torch.sum,
        torch.max,
        torch.relu,
        torch.nonzero,
        lambda y: y[-1].item(),
        lambda y: y > 0,
        lambda y: torch.equal(y, ones(8)),
        lambda y: ones(8)[y.view(torch.int32)[-1:]],
    ],
)
def test_an_operator_that_computes_on_what_a_kernel_left_unwritten_is_found(twice, use):
    use(twice(ones(8), extra=-1))
    assert "never written" in found("uninitialized")


@pytest.mark.parametrize("left_out", [None, "wait for the input", "wait for the output", "record_stream"])
def test_a_side_stream_needs_its_waits_and_record_stream(twice, left_out):
    main, side, x = torch.cuda.current_stream(), torch.cuda.Stream(), ones(8)
    ones(8)  # Freeing a tensor must not count as a wait.
    if left_out != "wait for the input":
        side.wait_stream(main)
    with torch.cuda.stream(side):
        y = twice(x)
    if left_out != "record_stream":
        x.record_stream(side)
    del x
    if left_out != "wait for the output":
        main.wait_stream(side)
    total = y.sum()
    if left_out:
        assert any("wrong-stream" in finding for finding in checkpoint(left_out)["findings"])
    else:
        assert total.item() == 16


def test_a_copy_to_pinned_memory_arrives_only_with_a_wait(twice):
    host = torch.zeros(8).pin_memory()
    host.copy_(twice(torch.ones(8).pin_memory().to("cuda", non_blocking=True)), non_blocking=True)
    before = host.sum().item()
    torch.cuda.synchronize()
    assert (before, host.sum().item()) == (0, 16)
