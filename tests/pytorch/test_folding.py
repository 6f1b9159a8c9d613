"""Freezing gives PyTorch's discrete results, keeps a model's size, and folds what depends only on weights."""

import pytest
import torch
import torch.nn.functional as F
from conftest import calls, in_form
from torch import nn
from torch.export import export
from torch.nn.utils import parametrizations
from torch.testing import assert_close

CONSTANTS = {
    "arange": lambda w: torch.arange(0.1, 25.65, 0.1),
    "linspace": lambda w: torch.linspace(-1, 3, 256),
    "cumsum": lambda w: w.abs().cumsum(0),
    "exp": lambda w: w.exp(),
    "softmax": lambda w: w.softmax(0),
    "product": lambda w: w.view(16, 16).mm(w.view(16, 16)).flatten(),
    "quotient": lambda w: (w.half() * 100).div(0.1, rounding_mode="trunc").float(),
    "scaled_sum": lambda w: w.add(w.flip(0), alpha=0.3),
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_decides_as_it_did(optimized, module, name):
    """The input equals the constant, so the smallest error in folding changes a discrete result."""

    def decisions(m, x):
        made = lambda: CONSTANTS[name](m.w)  # noqa: E731
        return x == made(), (x - made()).floor(), (made() * 2**20).int(), torch.searchsorted(made().sort()[0], x)

    net = module(decisions, w=nn.Buffer(torch.randn(256)))
    x = CONSTANTS[name](net.w)
    assert_close(optimized(export(net, (x,)), "--freeze").module()(x), net(x), atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_a_cast_out_of_range_gives_what_pytorch_gives(optimized, module, dtype):
    values = torch.tensor([3e9, -3e9, 1e20, -1.5, 300.0, torch.inf, torch.nan, 7.5])
    net, x = module(lambda m, x: x + m.w.to(dtype), w=nn.Buffer(values)), torch.zeros(8, dtype=dtype)
    assert_close(optimized(export(net, (x,)), "--freeze").module()(x), net(x))


def stored_bytes(program):
    tensors = [*program.state_dict.values(), *program.constants.values()]
    return sum({t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}.values())


def nibbles(m, x):
    wide = torch.stack([m.packed & 15, m.packed >> 4], -1).flatten(1)
    return F.linear(x, (wide.float() - 8) * m.scale)


def tied(m, x):
    return F.linear(m.table((x[:, 0] > 0).long()) * 16, m.table.weight) / 16 + F.linear(x, m.table.weight * 2)


def loop(m, x):
    for step in range(12):
        x = x + m.a(x).sigmoid() * m.b(x).tanh() + m.a(x.tanh()) / (step + 2)
    return x


@pytest.mark.parametrize("form", ["default", "core"])
@pytest.mark.parametrize("function", [nibbles, tied, loop])
def test_a_frozen_model_keeps_its_size(optimized, module, function, form):
    members = {
        nibbles: {"packed": nn.Buffer(torch.randint(256, (512, 128)).byte()), "scale": nn.Buffer(torch.rand(512, 1))},
        tied: {"table": nn.Embedding(512, 256)},
        loop: {"a": nn.Linear(256, 256), "b": nn.Linear(256, 256)},
    }
    net, x = module(function, **members[function]), torch.randn(2, 256) / 9
    program = in_form(export(net, (x,)), form)
    result = optimized(program, "--freeze")
    assert_close(result.module()(x), net(x), atol=1e-3, rtol=1e-3)
    assert stored_bytes(result) <= stored_bytes(program) * 17 / 16 + 65536


@pytest.mark.parametrize("form", ["default", "core"])
@pytest.mark.parametrize(
    "wrap", [parametrizations.weight_norm, parametrizations.spectral_norm, nn.utils.weight_norm, nn.utils.spectral_norm]
)
def test_a_parametrised_weight_folds(optimized, wrap, form):
    net = nn.Sequential(wrap(nn.Conv1d(64, 128, 5)), wrap(nn.ConvTranspose1d(128, 64, 3)), wrap(nn.Linear(7, 9)))
    x = torch.randn(1, 64, 9)
    net(x)  # A spectral norm is estimated in training.
    net.eval()
    result = optimized(in_form(export(net, (x,)), form), "--freeze")
    assert_close(result.module()(x), net(x), atol=1e-4, rtol=1e-4)
    assert calls(result, "aten") - calls(result, "view") == 3


@pytest.mark.parametrize("form", ["default", "core"])
def test_an_einsum_of_weights_folds(optimized, module, form):
    def adapted(m, x):
        merged = m.base.weight + torch.einsum("or,ri->oi", m.up.weight, m.down.weight)
        return F.linear(x, merged / torch.linalg.norm(merged, dim=1, keepdim=True))

    net, x = (
        module(adapted, base=nn.Linear(256, 256), up=nn.Linear(4, 256), down=nn.Linear(256, 4)),
        torch.randn(2, 256),
    )
    result = optimized(in_form(export(net, (x,)), form), "--freeze")
    assert_close(result.module()(x), net(x))
    assert calls(result, "aten") == 1
