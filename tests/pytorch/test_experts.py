"""Eager PyTorch judges `fuse_experts`, on the kinds of expert layer that transformers exports."""

import pytest
import torch
import torch.nn.functional as F
from conftest import in_form
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

EXPERTS, CHOICES, WIDTH = 6, 2, 16


def gated(both):
    gate, up = both.chunk(2, -1)
    return F.silu(gate) * up


def total(terms, x):
    return terms.view(x.shape[0], CHOICES, WIDTH).sum(1).to(x.dtype)


def token_of_each_pair(x):
    return torch.arange(x.shape[0])[:, None].expand(-1, CHOICES).flatten()


def gathered_mlp(m, rows, ids):
    middle = gated(m.gate_up[ids].bmm(rows[..., None]).squeeze(-1))
    return m.down[ids].bmm(middle[..., None]).squeeze(-1)


def gathered(m, x, ids, weights):
    return total(gathered_mlp(m, x[token_of_each_pair(x)], ids.flatten()) * weights.reshape(-1, 1), x)


def gathered_and_clamped(m, x, ids, weights):
    results = gathered_mlp(m, x.repeat_interleave(CHOICES, 0), ids.flatten().clamp(0, EXPERTS - 1))
    return total(results * weights.reshape(-1, 1), x)


def gathered_and_masked(m, x, ids, weights):
    terms = gathered_mlp(m, x[token_of_each_pair(x)], ids.flatten().clamp(0, EXPERTS - 1)) * weights.reshape(-1, 1)
    return total(terms.masked_fill_((ids.flatten() >= EXPERTS)[:, None], 0), x)


def group_ends(ids):
    return ids.float().histc(EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)


def inverse(order):
    places = torch.empty_like(order)
    places[order] = torch.arange(order.shape[0])
    return places


def sorted_mlp(m, rows, ends):
    return torch._grouped_mm(gated(torch._grouped_mm(rows, m.gate_up.mT, ends)), m.down.mT, ends)


def sorted_twice(m, x, ids, weights):
    order = ids.flatten().argsort()
    results = sorted_mlp(m, x[token_of_each_pair(x)][order], group_ends(ids.flatten()[order]))
    return total((results * weights.reshape(-1, 1)[order])[order.argsort()], x)


def sorted_and_clamped(m, x, ids, weights):
    clamped = ids.flatten().clamp(0, EXPERTS - 1)
    order = clamped.argsort()
    terms = sorted_mlp(m, x[token_of_each_pair(x)[order]], group_ends(clamped[order])) * weights.flatten()[order, None]
    return total(terms.masked_fill_((ids.flatten() >= EXPERTS)[order, None], 0)[inverse(order)], x)


def sorted_and_masked(m, x, ids, weights):
    keys, order = ids.flatten().sort()
    ends, is_absent = group_ends(keys), (keys >= EXPERTS)[:, None]
    keys.clamp_(max=EXPERTS - 1)
    results = sorted_mlp(m, x[order // CHOICES].masked_fill_(is_absent, 0), ends).masked_fill(is_absent, 0)
    return total((results * weights.flatten()[order, None])[inverse(order)], x)


GATHERED = [gathered, gathered_and_clamped, gathered_and_masked]
SORTED = [sorted_twice, sorted_and_clamped, sorted_and_masked]


@pytest.fixture
def layer(module):
    def make(function, dtype):
        shapes = {"gate_up": (EXPERTS, 2 * WIDTH, WIDTH), "down": (EXPERTS, WIDTH, WIDTH)}
        return module(function, **{name: nn.Parameter(torch.randn(s, dtype=dtype) / 4) for name, s in shapes.items()})

    return make


@pytest.fixture
def fused(weft, tmp_path):
    """Optimises a program for weft's GPU executor, saves it as out.weft, and returns the ops that it calls."""

    def run(program):
        torch.export.save(program, tmp_path / "in.pt2")
        weft("opt", tmp_path / "in.pt2", "--target", "cuda", "-o", tmp_path / "out.weft")
        lines = weft("show", tmp_path / "out.weft").splitlines()
        return [line.partition(" = ")[2].partition("(")[0] for line in lines if " = " in line]

    return run


@pytest.fixture
def arguments(tmp_path):
    """Returns the command that runs out.weft on the inputs, and writes out.safetensors."""

    def make(*inputs):
        save_file({f"inputs_{i}": x for i, x in enumerate(inputs)}, tmp_path / "in.safetensors")
        return "run", tmp_path / "out.weft", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors"

    return make


def assert_rounded(got, wanted):
    """Each of a layer's few steps may round its result."""
    assert_close(got, wanted, rtol=0, atol=4 * torch.finfo(wanted.dtype).eps * wanted.abs().max().item())


def routed(spelling):
    def forward(m, x, scores):
        weights, ids = scores.softmax(-1).topk(CHOICES)
        weights /= weights.sum(-1, keepdim=True)
        return spelling(m, x, ids, weights)

    return forward


def tokens(count, dtype, scores=EXPERTS):
    return torch.randn(count, WIDTH, dtype=dtype), torch.randn(count, scores)


@pytest.mark.parametrize("form", ["default", "functional", "core"])
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    "spelling, dtype", [(each, torch.bfloat16) for each in GATHERED + SORTED] + [(gathered_and_clamped, torch.float32)]
)
def test_a_layer_becomes_one_op(weft, layer, fused, arguments, tmp_path, spelling, dtype, is_dynamic, form):
    net = layer(routed(spelling), dtype)
    sizes = (({0: Dim("tokens", min=2)},) * 2,) if is_dynamic else None
    ops = fused(in_form(export(net, tokens(5, dtype), dynamic_shapes=sizes), form))
    # Only the router's softmax, topk, sum and division are left, and at most a copy of a result with symbolic sizes.
    assert [op for op in ops[4:] if op != "aten.clone"] == ["weft.expert_layer"]
    inputs = tokens(9 if is_dynamic else 5, dtype)
    weft(*arguments(*inputs))
    assert_rounded(load_file(tmp_path / "out.safetensors")["output_0"], net(*inputs))


def with_ids(*ids):
    return torch.randn(3, WIDTH).bfloat16(), torch.tensor([*ids, 0, 5, 3, 3]).view(3, 2), torch.rand(3, 2)


@pytest.mark.parametrize(
    "spelling, ids",
    [(gathered, (-1, -6))]
    + [(each, (-2, 6)) for each in (gathered_and_clamped, gathered_and_masked, sorted_and_clamped)],
)
def test_ids_that_name_no_expert_do_what_they_did(weft, layer, fused, arguments, tmp_path, spelling, ids):
    net, inputs = layer(spelling, torch.bfloat16), with_ids(*ids)
    assert "weft.expert_layer" in fused(export(net, with_ids(1, 2)))
    weft(*arguments(*inputs))
    assert_rounded(load_file(tmp_path / "out.safetensors")["output_0"], net(*inputs))


def test_sorted_ids_beyond_the_experts_add_nothing(weft, layer, fused, arguments, tmp_path):
    net, inputs = layer(routed(sorted_and_masked), torch.bfloat16), tokens(9, torch.bfloat16, 2 * EXPERTS)
    assert fused(export(net, inputs))[4:] == ["weft.expert_layer"]
    weft(*arguments(*inputs))
    assert_rounded(load_file(tmp_path / "out.safetensors")["output_0"], net(*inputs))


@pytest.mark.parametrize("bad", [6, -7])
def test_an_index_out_of_range_still_fails(refusal, layer, fused, arguments, bad):
    assert "weft.expert_layer" in fused(export(layer(gathered, torch.bfloat16), with_ids(1, 2)))
    assert f"the index {bad} is out of range" in refusal(*arguments(*with_ids(bad, 0)))


def test_sorted_ids_that_may_be_negative_stay(layer, fused):
    assert "weft.expert_layer" not in fused(export(layer(sorted_and_masked, torch.bfloat16), with_ids(1, 2)))


@pytest.mark.parametrize(
    "dtype, count, is_dynamic",
    [(torch.bfloat16, 5, True), (torch.float32, 3, False), (torch.float32, 5, False), (torch.float16, 5, True)],
)
def test_an_archive_holds_the_layer_as_aten_ops(layer, optimized, dtype, count, is_dynamic):
    net, inputs = layer(routed(gathered_and_masked), dtype), tokens(count, dtype, EXPERTS + 2)
    sizes = (({0: Dim("tokens", min=2)},) * 2,) if is_dynamic else None
    lowered = optimized(export(net, inputs, dynamic_shapes=sizes), "--target", "cuda")
    assert any("ne.Tensor" in str(node.target) for node in lowered.graph.nodes)
    inputs = tokens(count + 4 * is_dynamic, dtype, EXPERTS + 2)
    for program in (lowered, export(lowered.module(), inputs), lowered.run_decompositions()):
        assert_rounded(program.module()(*inputs), net(*inputs))


@pytest.mark.parametrize("dtype, count", [(torch.bfloat16, 5), (torch.float32, 3)])
def test_sorted_and_gathered_lowerings_are_fused_again(layer, optimized, fused, dtype, count):
    lowered = optimized(export(layer(routed(gathered), dtype), tokens(count, dtype)), "--target", "cuda")
    assert fused(lowered)[4:] == ["weft.expert_layer"]
