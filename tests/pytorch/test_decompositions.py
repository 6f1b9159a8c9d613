"""PyTorch judges the values, strides and gradients of decompositions, at the kinks of functions and far from them."""

import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import BINARY

EDGES = [0.0, 3.0, -3.0, 6.0, 20.0, -20.0, 800.0, -800.0, 1.0, -1.0, 0.25, 21.0]
MASK = torch.ones(4, 4, dtype=torch.bool).triu(1)


def activations(_, x, w):
    plain = F.gelu, F.silu, F.mish, F.softplus, F.elu, F.leaky_relu, F.relu6, F.hardsigmoid, F.hardswish, F.glu
    return [
        *(function(x) for function in plain),
        F.gelu(x, approximate="tanh"),
        F.softplus(x, 2, 6),
        F.prelu(x, w[0]),
        x.clamp_min(0),
        x.clamp_max(3),
        2 - x,
    ]


def norms(_, x, w):
    return [
        x.softmax(1),
        x.log_softmax(0),
        F.layer_norm(x, [4], w[0], w[1]),
        F.rms_norm(x, [4, 4], w),
        F.group_norm(x, 2, w[2], w[3]),
        F.instance_norm(x),
        # For any other input, an archive records strides that eager PyTorch does not give.
        F.batch_norm(x.contiguous(), w[0].detach(), w[1].detach().abs() + 1, w[2], w[3]),
        x.mean((0, 2)),
    ]


def products(_, x, w):
    x = x.sin()
    return [
        F.linear(x, w, w[0]),
        torch.baddbmm(w, x, x.mT, beta=2, alpha=0.5),
        torch.addcmul(x, w, x, value=3),
        torch.einsum("bij,kj->kbi", x, w),
        torch.stack(x.unbind(1), 2),
        F.scaled_dot_product_attention(x, x.cos(), x, MASK),
        F.scaled_dot_product_attention(x, x.cos(), x, is_causal=True),
    ]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
@pytest.mark.parametrize("function", [activations, norms, products])
def test_a_legalized_program_agrees_with_the_original(function, dtype, module, tmp_path):
    model = module(function)
    x = torch.tensor(EDGES).repeat(4)[torch.randperm(48)].reshape(4, 4, 3).permute(2, 0, 1)
    inputs = tuple(each.to(dtype).requires_grad_() for each in (x, torch.randn(4, 4)))
    torch.export.save(torch.export.export(model, inputs), tmp_path / "in.pt2")
    flags = ["--training", "--target", "small", "--passes", "legalize", "-o", tmp_path / "out.pt2"]
    subprocess.run([Path(BINARY).with_name("weft_small_target"), "opt", tmp_path / "in.pt2", *flags], check=True)
    legalized = torch.export.load(tmp_path / "out.pt2").module()

    tolerance = 1e-7 if dtype == torch.float64 else 2e-2
    for i, (wanted, got) in enumerate(zip(model(*inputs), legalized(*inputs), strict=True)):
        weights = torch.randn_like(wanted)
        both = [(y, *torch.autograd.grad(y, inputs, weights, True, materialize_grads=True)) for y in (got, wanted)]
        torch.testing.assert_close(*both, rtol=tolerance, atol=tolerance, msg=lambda text, i=i: f"output {i}: {text}")
        assert got.stride() == wanted.stride(), i
