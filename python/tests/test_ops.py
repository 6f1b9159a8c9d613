import io

import pytest
import torch
import torch.nn.functional as F
from models import Function, Towers, assert_close, count, gradients, products
from torch import nn

import weft
import weft.ops

SHAPES = [((5,), 8, 3), ((2, 3), 4, 7), ((), 6, 2)]


def linears(device, dtype=torch.float32):
    def make(*sizes):
        return torch.randn(sizes, device=device, dtype=dtype, requires_grad=True)

    biases = [make(n) if i else None for i, (_, _, n) in enumerate(SHAPES)]
    return [make(*rows, k) for rows, k, _ in SHAPES], [make(n, k) for _, k, n in SHAPES], biases


def cases(device, dtype=torch.float32):
    """Returns each op with its arguments, and what it must give."""
    x, w, b = linears(device, dtype)
    y = [F.linear(*member) for member in zip(x, w, b, strict=True)]
    rows = [x[0], x[0] * 2, x[0].flip(0)]
    rows = [row.detach().requires_grad_() for row in rows]
    scale = torch.randn(8, device=device, dtype=dtype, requires_grad=True)
    norms = [F.layer_norm(row, [8], weight) for row, weight in zip(rows, [scale, None, scale], strict=True)]
    ops = torch.ops.weft
    return [
        (ops.grouped_linear.default, (x, w, b), y),
        (ops.grouped_linear.fused, (x, w, b, ["tanh", "none", "gelu"]), [y[0].tanh(), y[1], F.gelu(y[2])]),
        (
            ops.grouped_layer_norm.default,
            (rows, [scale, None, scale], [None] * 3, [8], 1e-5, [], 1),
            [torch.cat(norms, 1)],
        ),
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("case", range(3))
def test_results_and_gradients(device, dtype, case):
    op, arguments, wanted = cases(device, dtype)[case]
    leaves = list({x: None for tensors in arguments[:3] for x in tensors if x is not None})
    got = op(*arguments)
    assert_close(got, wanted)
    assert_close(*(torch.autograd.grad(sum(y.sin().sum() for y in ys), leaves) for ys in (got, wanted)))


@pytest.mark.parametrize("case", range(3))
def test_pytorchs_own_check(case):
    op, arguments, _ = cases("cpu")[case]
    torch.library.opcheck(op, arguments)


def test_other_derivatives_and_autocast_agree_with_linear():
    def grouped(x, w):
        return torch.ops.weft.grouped_linear([x], [w], [None])[0]

    def observe(linear):
        torch.manual_seed(0)
        x, w, z = torch.randn(2, 3), torch.randn(3, 3), torch.randn(3, 3, dtype=torch.cfloat, requires_grad=True)
        with torch.autocast("cpu"):
            narrow = linear(x, w)
        tangent = torch.func.jvp(linear, (x, w), (x, w))
        return (
            narrow,
            tangent,
            torch.func.grad(lambda x: linear(x, w).sum())(x),
            torch.autograd.grad(linear(z, z).abs().sum(), z),
        )

    assert_close(observe(grouped), observe(F.linear))


def test_members_that_do_not_fit_are_an_error():
    with pytest.raises(RuntimeError, match="3"):
        torch.ops.weft.grouped_linear([torch.ones(2, 3)], [torch.ones(4, 5)], [None])


def ragged(device):
    widths = range(3, 51)
    layers = nn.ModuleList(nn.Linear(width, width + 1) for width in widths)

    def forward(m, x):
        parts = zip(m.layers, x.split(list(widths), 1), strict=True)
        return torch.cat([layer(part).relu() if i % 8 else layer(part) for i, (layer, part) in enumerate(parts)], 1)

    return Function(forward, layers=layers).to(device), torch.randn(4, sum(widths), device=device)


def test_custom_ops_are_opt_in_and_serve_mixed_shapes(device):
    model, x = ragged(device)
    assert count(weft.optimize(model, x), "grouped_linear") == 0
    fast = weft.optimize(model, x, training=True, custom_ops=True)
    assert (count(fast, "grouped_linear"), products(fast)) == (1, 0)
    assert_close(gradients(fast.module(), model, x), gradients(model, model, x))

    torch.export.save(weft.optimize(model, x, freeze=True, custom_ops=True), file := io.BytesIO())
    file.seek(0)
    refrozen = weft.refreeze(torch.export.load(file), model.state_dict())
    assert count(refrozen, "grouped_linear") == 1
    assert_close(refrozen.module()(x), model(x))


def test_members_of_one_shape_still_become_one_bmm(device):
    model = Towers().to(device)
    fast = weft.optimize(model, model.example(), freeze=True, custom_ops=True)
    assert (count(fast, "grouped_linear"), products(fast)) == (0, 2)


def test_a_few_large_products_are_not_worth_a_custom_op():
    model = Function(lambda m, x: F.silu(m.gate(x)) * m.up(x * 2), gate=nn.Linear(512, 1024), up=nn.Linear(512, 1024))
    assert count(weft.optimize(model, torch.ones(8, 512), custom_ops=True), "grouped_linear") == 0


def test_under_inductor(device, log):
    model, x = ragged(device)
    compiled = torch.compile(model, backend="weft", options={"custom_ops": True, "passes": ["group_linear"]})
    with torch.no_grad():
        assert_close(compiled(x), model(x))
    assert "group_linear" in log("INFO")[0]
