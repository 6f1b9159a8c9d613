"""`weft run` takes the inputs that PyTorch takes."""

import pytest
import torch
from conftest import in_form
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close


@pytest.fixture
def run(weft, tmp_path):
    def results(program, x):
        torch.export.save(program, tmp_path / "m.pt2")
        save_file({program.graph_signature.user_inputs[0]: x}, tmp_path / "x.safetensors")
        weft("run", tmp_path / "m.pt2", "--inputs", tmp_path / "x.safetensors", "-o", tmp_path / "y.safetensors")
        return [y.clone() for y in load_file(tmp_path / "y.safetensors").values()]

    return results


@pytest.mark.parametrize("rows", [0, 1, 9])
@pytest.mark.parametrize("dim", [Dim.DYNAMIC, Dim.AUTO, Dim("rows")])
def test_any_number_of_rows(run, dim, rows):
    net, x = nn.Sequential(nn.Linear(8, 4), nn.LayerNorm(4), nn.Softmax(-1)), torch.randn(rows, 8)
    assert_close(run(export(net, (torch.randn(4, 8),), dynamic_shapes=({0: dim},)), x), [net(x)])


@pytest.mark.parametrize("form", ["default", "core"])
def test_chunks_of_a_dynamic_axis(run, module, form):
    net = module(lambda m, x: [piece * 2 for piece in (*x.chunk(2), *x.chunk(3))])
    program = in_form(export(net, (torch.randn(12, 2),), dynamic_shapes=(({0: Dim.DYNAMIC},),)), form)
    for rows in (12, 17):
        x = torch.randn(rows, 2)
        assert_close(run(program, x), net(x))


def test_float_arithmetic_on_a_dynamic_size(run, module):
    net = module(
        lambda m, x: [x * x.shape[0] ** -0.5, x / (x.shape[0] / 3), x.new_ones(torch.sym_int(x.shape[0] * 1.5))]
    )
    x = torch.randn(7, 2)
    assert_close(run(export(net, (torch.randn(12, 2),), dynamic_shapes=(({0: Dim.DYNAMIC},),)), x), net(x))


def test_an_effect_token_is_no_input(run, module):
    def noisy(m, x):
        torch.ops.aten._print("here")
        return x + 1

    x = torch.randn(3)
    program = in_form(export(module(noisy), (x,)), "functional")
    assert program.graph_signature.input_tokens
    assert_close(run(program, x), [x + 1])


def test_a_size_out_of_range_is_reported_with_the_range(refusal, tmp_path):
    program = export(nn.Linear(8, 4), (torch.randn(4, 8),), dynamic_shapes=({0: Dim("rows", min=3, max=6)},))
    torch.export.save(program, tmp_path / "m.pt2")
    for rows in (2, 7):
        save_file({"input": torch.randn(rows, 8)}, tmp_path / "x.safetensors")
        assert "[3, 6]" in refusal("run", tmp_path / "m.pt2", "--inputs", tmp_path / "x.safetensors")


def experts(m, x):
    """An expert layer as transformers writes it: the rows are sorted by expert, multiplied in groups and put back."""
    weights, ids = (x @ m.router).float().softmax(-1).topk(2)
    sorted_ids, order = ids.flatten().sort(stable=True)
    offsets = torch.histc(sorted_ids.float(), 4, 0, 3).cumsum(0, dtype=torch.int32)
    gate, up = torch._grouped_mm(x[order // 2], m.gate_up.mT, offsets).chunk(2, -1)
    y = torch._grouped_mm(nn.functional.silu(gate) * up, m.down.mT, offsets) * weights.flatten()[order, None]
    back = torch.empty_like(order)
    back[order] = torch.arange(len(order))
    return y[back].view(len(x), 2, -1).sum(1)


def test_an_expert_layer_routes_at_run_time(run, module, optimized):
    shapes = {"gate_up": (4, 32, 16), "down": (4, 16, 16)}
    weights = {name: nn.Parameter(torch.randn(shape).bfloat16() / 4) for name, shape in shapes.items()}
    # The router copies four features, so that rounding cannot change which experts are chosen.
    net = module(experts, router=nn.Parameter(torch.eye(16, 4).bfloat16()), **weights)
    program = export(net, (torch.randn(9, 16).bfloat16(),))
    for frozen in (program, optimized(program, "--freeze", "--verify")):
        x = torch.randn(9, 16).bfloat16()
        x[:, :4] = torch.stack([torch.randperm(4) for _ in x])
        wanted = net(x).detach()
        assert_close(frozen.module()(x), wanted)
        assert_close(run(frozen, x), [wanted], rtol=0, atol=0.02 * wanted.abs().max())


def test_the_other_forms_of_grouped_mm(run, module):
    def forms(m, x):
        offsets, cube = m.ends.int(), torch.stack([x, -x])
        pairs = [(cube, x, offsets), (x, x, offsets), (cube, cube)]
        return [torch._grouped_mm(*each) for each in pairs]

    net, x = module(forms, ends=torch.tensor([8, 16])), torch.randint(-3, 4, (16, 16)).bfloat16()
    assert_close(run(export(net, (x,)), x), net(x), rtol=0, atol=0)


@pytest.mark.parametrize("bins", [2, 7, 41, 60, 128])
def test_histc_puts_the_edges_of_bins_where_pytorch_does(run, module, bins):
    net = module(lambda m, x: [torch.histc(x, bins, 0, bins - 1), torch.histc(x / bins, bins, -0.3, 2.1)])
    x = torch.cat([torch.arange(bins).float(), torch.linspace(0, bins - 1, bins + 1)])
    assert_close(run(export(net, (x,)), x), net(x), rtol=0, atol=0)
