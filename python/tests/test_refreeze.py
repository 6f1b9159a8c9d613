import copy
import subprocess
import sys

import pytest
import torch
from models import Function, Towers, assert_close, products, randomise
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim, export

import weft


def model_with_a_constant():
    model = Function(lambda m, x, n: m.head(m.towers(x) * (m.scale + 1)) * n, towers=Towers(), head=nn.Linear(48, 3))
    model.register_buffer("scale", torch.randn(48), persistent=False)
    return model


def exported(model):
    return export(model, (model.towers.example(), 2), dynamic_shapes=(({0: Dim("rows", max=64)}, None),))


def command(*arguments):
    subprocess.run([sys.executable, "-m", "weft", *map(str, arguments)], check=True, capture_output=True)


def test_a_new_checkpoint_reaches_every_weight(device):
    model = model_with_a_constant().to(device)
    frozen = weft.optimize(exported(model), freeze=True)
    trained, x = randomise(copy.deepcopy(model)), model.towers.example(9)

    refrozen = weft.refreeze(frozen, {name: x.cpu() for name, x in trained.state_dict().items()})

    assert products(refrozen) == 3
    assert_close(refrozen.module()(x, 2), trained(x, 2))
    assert_close(frozen.module()(x, 2), model(x, 2))
    again, wanted = weft.refreeze(refrozen, model.state_dict()), model(x, 2)
    randomise(model)
    assert_close(again.module()(x, 2), wanted)


def test_the_command_refreezes_what_python_froze_and_the_reverse(tmp_path):
    model = model_with_a_constant()
    trained, x = randomise(copy.deepcopy(model)), model.towers.example(9)
    program = exported(model)
    program.graph_module.meta["custom"] = {"owner": "me"}

    torch.export.save(weft.optimize(program, freeze=True), tmp_path / "frozen.pt2")
    save_file(trained.state_dict(), tmp_path / "new.safetensors")
    command("opt", tmp_path / "frozen.pt2", "--weights", tmp_path / "new.safetensors", "-o", tmp_path / "out.pt2")
    assert_close(torch.export.load(tmp_path / "out.pt2").module()(x, 2), trained(x, 2))

    torch.export.save(program, tmp_path / "plain.pt2")
    command("opt", tmp_path / "plain.pt2", "--freeze", "-o", tmp_path / "out.pt2")
    refrozen = weft.refreeze(torch.export.load(tmp_path / "out.pt2"), trained.state_dict())
    assert_close(refrozen.module()(x, 2), trained(x, 2))
    assert refrozen.graph_module.meta["custom"]["owner"] == "me"
    assert program.graph_module.meta["custom"] == {"owner": "me"}


def test_a_large_buffer_that_no_checkpoint_holds_is_not_stored_twice():
    model, x = Function(lambda m, x: m.head(x @ (m.basis * 2)), head=nn.Linear(256, 2)), torch.randn(3, 256)
    model.register_buffer("basis", torch.randn(256, 256), persistent=False)
    frozen = weft.optimize(model, x, freeze=True)
    assert len(frozen.graph_module.meta["custom"]["weft.recipe"]) < model.basis.nbytes / 16
    with pytest.raises(weft.Error, match='"basis".*add it to the checkpoint'):
        weft.refreeze(frozen, model.state_dict())
    assert_close(weft.refreeze(frozen, {**model.state_dict(), "basis": model.basis}).module()(x), model(x), 1e-3)


def test_mistakes_are_named():
    model = Towers()
    program = export(model, (model.example(),))
    frozen, checkpoint = weft.optimize(program, freeze=True), model.state_dict()
    with pytest.raises(weft.Error, match="no recipe"):
        weft.refreeze(weft.optimize(program), checkpoint)
    with pytest.raises(weft.Error, match="towers.3.0.bias"):
        weft.refreeze(frozen, {name: x for name, x in checkpoint.items() if name != "towers.3.0.bias"})
    with pytest.raises(weft.Error, match="towers.3.0.bias"):
        weft.refreeze(frozen, {**checkpoint, "towers.3.0.bias": torch.zeros(3)})
    with pytest.raises(weft.Error, match="'epoch'"):
        weft.refreeze(frozen, {**checkpoint, "epoch": 3})
