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
