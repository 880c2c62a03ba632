"""PyTorch's own operators on the virtual GPU, beside the same on the CPU. Run under `kernelproof exec -- pytest`."""

import copy

import pytest
import torch
from _kernelproof.driver import checkpoint
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def nothing_else_is_found():
    yield
    rest = checkpoint("the rest")
    assert rest["findings"] + rest["unsupported"] == []


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.convolve, self.batch_norm = nn.Embedding(9, 8), nn.Conv1d(4, 4, 1, groups=4), nn.BatchNorm1d(4)
        self.recur, self.rms_norm = nn.LSTM(8, 8), nn.RMSNorm(8)
        self.attend = nn.TransformerEncoderLayer(8, 2, 8, dropout=0)

    def forward(self, tokens):
        x = self.recur(self.batch_norm(self.convolve(self.embed(tokens))))[0]
        return functional.cross_entropy(self.attend(self.rms_norm(x)).flatten(0, 1), tokens.flatten())


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_training_gives_what_the_cpu_gives(options):
    torch.manual_seed(0)
    torch.backends.cudnn.enabled = True
    on_cpu, tokens = Model().double(), torch.randint(8, (3, 4))
    on_gpu = copy.deepcopy(on_cpu).to("cuda:1")
    for model, device in [(on_cpu, "cpu"), (on_gpu, "cuda:1")]:
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        for _ in range(2):
            optimizer.zero_grad()
            model(tokens.to(device)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
    assert_close(on_gpu.state_dict(), on_cpu.state_dict(), check_device=False)


def test_autocast_chooses_the_dtypes_of_a_gpu():
    layer, scaler = nn.Linear(8, 8).cuda(), torch.amp.GradScaler(init_scale=4)
    optimizer, before = torch.optim.SGD(layer.parameters(), lr=1), layer.weight.clone()
    with torch.autocast("cuda"), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        x = layer(torch.randn(1, 2, 4, 8, device="cuda"))
        x = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        probabilities = x.softmax(-1)
    assert (x.dtype, probabilities.dtype) == (torch.float16, torch.float32)
    scaler.scale(probabilities[..., 0].sum()).backward()
    scaler.step(optimizer)
    assert_close(layer.weight, before - layer.weight.grad)


def test_the_cuda_generator_alone_decides_random_numbers():
    def draw():
        return functional.dropout(torch.randn(64, device="cuda"))

    torch.manual_seed(1)
    on_cpu, state = torch.get_rng_state(), torch.cuda.get_rng_state()
    first, second = draw(), draw()
    torch.cuda.set_rng_state(state)
    assert torch.equal(draw(), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), on_cpu)
    torch.manual_seed(2)
    assert not torch.equal(draw(), first)


def test_views_alias_and_overlaps_are_refused():
    def edit(x):
        x[1:, ::2].mul_(x[0, 1::2])
        x.t()[0] = x[0, :3] % 5
        x[2] = torch.arange(4, dtype=torch.int8)
        return x

    x = torch.arange(12.0).view(3, 4)
    assert_close(edit(x.t().cuda().t().clone()).cpu(), edit(x.clone()))
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="single memory location"):
        x[1:].add_(x[:-1])


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
def test_operators_refuse_mixed_devices(other):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda") + torch.ones(2, device=other)


def test_memory_is_counted_and_can_run_out():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.empty(1000, device="cuda")
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4000)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        torch.empty(2**42, device="cuda")


def test_an_operator_that_only_a_gpu_has_is_unsupported_by_name():
    with pytest.raises(NotImplementedError):
        torch.batch_norm_stats(torch.ones(2, 2, device="cuda"), 1e-5)
    (unsupported,) = checkpoint("unsupported")["unsupported"]
    assert "aten::batch_norm_stats" in unsupported
