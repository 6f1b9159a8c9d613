import io

import pytest
import torch
import torch.nn.functional as F
from models import Function, assert_close, count
from torch import nn

import weft
import weft.ops

expert_layer = torch.ops.weft.expert_layer.default
EXPERTS, HIDDEN, INNER = 5, 8, 4


def operands(device="cpu", tokens=7, dtype=torch.float32):
    """Some of the ids name no expert."""
    ids = (torch.arange(tokens * 2, device=device) * 3 % (EXPERTS + 2) - 1).view(tokens, 2)
    shapes = [(tokens, HIDDEN), (tokens, 2), (EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)]
    x, weights, gate_up, down = (torch.randn(shape, device=device, dtype=dtype) / 2 for shape in shapes)
    return x, ids, weights, gate_up, down


def one_by_one(x, ids, weights, gate_up, down, activation=F.silu):
    y = torch.zeros_like(x)
    for token, chosen in enumerate(ids.tolist()):
        for choice, expert in enumerate(chosen):
            if 0 <= expert < len(down):
                gate, up = (gate_up[expert] @ x[token]).chunk(2)
                y[token] += weights[token, choice] * (down[expert] @ (activation(gate) * up))
    return y


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("tokens", [0, 2, 7])
@pytest.mark.parametrize("name, activation", [("silu", F.silu), ("gelu", F.gelu)])
def test_results(device, dtype, tokens, name, activation):
    given = operands(device, tokens, dtype)
    assert_close(expert_layer(*given, name), one_by_one(*given, activation))


def test_operands_may_have_any_strides_and_narrow_ids(device):
    x, ids, *others = (each.mT.contiguous().mT for each in operands(device))
    got = expert_layer(x, ids.int(), *others, "silu")
    assert got.is_contiguous()
    assert_close(got, one_by_one(x, ids, *others))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_matrices_take_f32_weights(device, dtype):
    x, ids, weights, gate_up, down = operands(device, dtype=dtype)
    got = expert_layer(x, ids, weights.float(), gate_up, down, "silu")
    wanted = one_by_one(x.float(), ids, weights.float(), gate_up.float(), down.float())
    assert got.dtype == dtype
    torch.testing.assert_close(got.float(), wanted, rtol=0, atol=2 * torch.finfo(dtype).eps * wanted.abs().max())


@pytest.mark.parametrize("tokens", [2, 7])
def test_gradients(device, tokens):
    given = operands(device, tokens)
    leaves = [each.requires_grad_() for each in given if each.is_floating_point()]
    results = expert_layer(*given, "silu"), one_by_one(*given)
    assert_close(*(torch.autograd.grad(y.sin().sum(), leaves) for y in results))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_pytorchs_own_check(requires_grad):
    x, *others = operands()
    torch.library.opcheck(expert_layer, (x.requires_grad_(requires_grad), *others, "silu"))


def test_autocast_narrows_the_products():
    x, ids, weights, gate_up, down = operands()
    with torch.autocast("cpu"):
        got = expert_layer(x, ids, weights, gate_up.bfloat16(), down, "silu")
    wanted = one_by_one(x, ids, weights, gate_up, down)
    torch.testing.assert_close(got, wanted, rtol=0, atol=4 * torch.finfo(torch.bfloat16).eps * wanted.abs().max())


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_operands_that_do_not_fit_are_an_error(place):
    x, ids, weights, gate_up, down = (each.to(place) for each in operands())
    for arguments, message in [
        ((x, ids, weights, gate_up[:, 1:], down, "silu"), "gate_up"),
        ((x, ids[1:], weights, gate_up, down, "silu"), "ids"),
        ((x, ids.float(), weights, gate_up, down, "silu"), "ids"),
        ((x, ids, weights, gate_up, down.half(), "silu"), "one floating dtype"),
        ((x, ids, weights, gate_up, down, "none"), "no activation"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            expert_layer(*arguments)


def block(device, experts):
    def forward(m, x):
        weights, ids = m.router(x).softmax(-1).topk(2)
        return experts(x, ids, weights, m.gate_up, m.down)

    x, _, _, gate_up, down = operands(device)
    members = {"router": nn.Linear(HIDDEN, EXPERTS), "gate_up": nn.Parameter(gate_up), "down": nn.Parameter(down)}
    return Function(forward, **members).to(device), x


def as_op(*given):
    return expert_layer(*given, "silu")


@pytest.mark.parametrize("backend", ["inductor", "weft"])
def test_under_torch_compile(device, backend):
    model, x = block(device, as_op)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with torch.no_grad():
        for rows in (x, x[:3]):
            assert_close(compiled(rows), model(rows))


def test_an_export_keeps_the_op(device):
    model, x = block(device, as_op)
    program = torch.export.export(model, (x,), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),))
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    results = [torch.export.load(file), weft.optimize(program, custom_ops=True), weft.optimize(program)]
    assert [count(each, "expert_layer") for each in results] == [1, 1, 0]
    for call in (*(each.module() for each in results), weft.Executor(program)):
        assert_close(call(x[:5]).detach(), model(x[:5]).detach())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_cuda_graph_follows_the_ids():
    x, ids, *others = operands("cuda")
    as_op(x, ids, *others)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        got = as_op(x, ids, *others)
    ids.copy_(ids.flip(0))
    graph.replay()
    assert_close(got, one_by_one(x, ids, *others))
