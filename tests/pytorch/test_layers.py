"""Eager PyTorch judges the passes that choose a faster call for one layer."""

import pytest
import torch
import torch.nn.functional as F
from conftest import calls
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close


def decoder(m, x):
    """An RMS norm and grouped-query attention, spelled out as in Llama."""
    batch, length, _ = x.shape
    x = m.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
    q, k, v = (layer(x).view(batch, length, -1, 8).transpose(1, 2) for layer in (m.q, m.k, m.v))
    k, v = (each[:, :, None].expand(batch, 2, 2, length, 8).reshape(batch, 4, length, 8) for each in (k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).view(batch, length, 32)


@pytest.mark.parametrize("flags", [[], ["--freeze"], ["--training"]])
def test_a_decoder_is_recomposed(optimized, module, flags):
    layers = {"q": nn.Linear(32, 32), "k": nn.Linear(32, 16), "v": nn.Linear(32, 16)}
    net = module(decoder, scale=nn.Parameter(torch.randn(32)), **layers)
    program = export(net, (torch.randn(2, 16, 32),), dynamic_shapes=(({0: Dim("batch", min=2, max=64)},),))
    result = optimized(program, *flags)
    assert (calls(result, "rms_norm"), calls(result, "rsqrt"), calls(result, "expand")) == (1, 0, 0)
    for batch in (2, 5):
        x = torch.randn(batch, 16, 32, requires_grad=True)
        got, wanted = result.module()(x), net(x)
        assert_close(got, wanted, check_stride=True)
        assert_close(torch.autograd.grad(got.square().sum(), x), torch.autograd.grad(wanted.square().sum(), x))
    assert result.module().bfloat16()(x.bfloat16()).dtype == torch.bfloat16


@pytest.mark.parametrize("target, strides", [("torch-cpu", (1, 256)), ("inductor-cpu", (128, 1))])
def test_a_folded_weight_is_stored_for_its_target(optimized, target, strides):
    net, x = nn.Sequential(nn.Linear(128, 256), nn.BatchNorm1d(256)).eval(), torch.randn(2, 128)
    result = optimized(export(net, (x,)), "--freeze", "--target", target)
    assert [t.stride() for t in [*result.state_dict.values(), *result.constants.values()] if t.dim() == 2] == [strides]
    assert_close(result.module()(x), net(x), check_stride=True)
    assert_close(result.module().double()(x.double()), net.double()(x.double()), atol=1e-5, rtol=0)


def test_a_gpu_keeps_the_repeated_heads(optimized, module):
    layers = {"q": nn.Linear(32, 32), "k": nn.Linear(32, 16), "v": nn.Linear(32, 16)}
    program = export(module(decoder, scale=nn.Parameter(torch.randn(32)), **layers), (torch.randn(2, 16, 32),))
    result = optimized(program, "--target", "torch-cuda")
    assert calls(result, "rms_norm") == 1
    assert not any(node.kwargs.get("enable_gqa") for node in result.graph.nodes)
    assert any(node.kwargs.get("enable_gqa") for node in optimized(program).graph.nodes)
