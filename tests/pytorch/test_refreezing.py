"""A frozen model that is given a new checkpoint must equal the original model with that checkpoint loaded."""

import json
import math

import pytest
import torch
from conftest import Function, calls, in_form
from safetensors.torch import save_file, save_model
from torch import nn
from torch.testing import assert_close


def conv_bn():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1, bias=False), nn.BatchNorm2d(4)]
    return nn.Sequential(*layers), torch.randn(2, 3, 6, 6)


def channels_last():
    net, x = conv_bn()
    return net.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)


def equal_towers():
    towers = nn.ModuleList(
        nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 4)) for _ in range(8)
    )
    for tower in towers:
        tower.load_state_dict(towers[0].state_dict())
    return Function(lambda m, x: torch.cat([t(x) for t in m.towers], -1), {"towers": towers}), torch.randn(2, 8)


def fresh_lora():
    layers = {"base": nn.Linear(16, 16), "a": nn.Linear(16, 2, bias=False), "b": nn.Linear(2, 16, bias=False)}
    nn.init.zeros_(layers["b"].weight)
    return Function(lambda m, x: m.base(x) + m.b(m.a(x)) * 0.5, layers), torch.randn(2, 16)


def tied():
    net = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 10, bias=False))
    net[3].weight = net[0].weight
    return net, torch.arange(4)


def written_buffers():
    def forward(m, x):
        m.total.add_(m.norm(m.layer(x)).sum(0))
        m.steps.add_(1)
        return m.total * m.steps

    net = Function(forward, {"layer": nn.Linear(8, 8), "norm": nn.BatchNorm1d(8)})
    net.register_buffer("total", torch.zeros(8))
    net.register_buffer("steps", torch.ones(8), persistent=False)
    return net, torch.randn(2, 8)


def outside_the_checkpoint():
    def forward(m, x):
        y = x @ (m.layer.weight * m.mask + m.table) + m.layer.bias * torch.tensor([1.0, 2.0] * 8)
        return y @ m.rotation.t() + m.positions[3:5]

    net = Function(forward, {"layer": nn.Linear(16, 16), "table": torch.randn(16, 16)})
    for name in ("mask", "rotation", "positions"):
        net.register_buffer(name, torch.randn(16, 16), persistent=False)
    return net, torch.randn(2, 16)


def retrain(net):
    with torch.no_grad():
        for name, tensor in net.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(*((0.5, 1.5) if "running_var" in name else (-1, 1)))


def save_checkpoint(net, path, change=lambda state: state):
    save_file({name: t.contiguous().clone() for name, t in change(net.state_dict()).items()}, path)
    return path


def freeze(optimized, build, *flags, form="default"):
    torch.manual_seed(0)
    net, x = build()
    return net, x, optimized(in_form(torch.export.export(net.eval(), (x,)), form), "--freeze", *flags)


def assert_same_calls(program, net, x):
    module = program.module()
    with torch.no_grad():
        for _ in range(2):
            assert_close(module(x), net(x), atol=1e-4, rtol=1e-4)


MODELS = [conv_bn, channels_last, equal_towers, fresh_lora, tied, written_buffers, outside_the_checkpoint]


@pytest.mark.parametrize("route", ["direct", "resaved", "reoptimised"])
@pytest.mark.parametrize("build", MODELS)
def test_a_new_checkpoint(build, route, optimized, weft, tmp_path):
    net, x, frozen = freeze(optimized, build, form="functional" if route == "resaved" else "default")
    assert set(net.state_dict()) - set(frozen.state_dict), "nothing was folded"
    path = tmp_path / "out.pt2"
    if route == "resaved":
        torch.export.save(frozen, path)
    if route == "reoptimised":
        weft("opt", path, "-o", tmp_path / "out.weft", "--freeze")
        weft("opt", tmp_path / "out.weft", "-o", path)
    retrain(net)
    weft("opt", path, "--weights", save_checkpoint(net, tmp_path / "new.safetensors"), "-o", path, "--verify")
    refrozen = torch.export.load(path)
    assert_same_calls(refrozen, net, x)
    assert calls(refrozen, "batch_norm") == 0
    if route != "reoptimised":
        assert [node.target for node in refrozen.graph.nodes if node.op == "call_function"] == [
            node.target for node in frozen.graph.nodes if node.op == "call_function"
        ]


def test_a_fold_that_the_new_values_forbid(optimized, weft, tmp_path):
    def build():
        return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).half(), torch.randn(2, 4).half() / 1000

    net, x, frozen = freeze(optimized, build)
    assert calls(frozen, "batch_norm") == 0
    nn.init.constant_(net[0].weight, 300)
    nn.init.constant_(net[1].weight, 300)
    weft("opt", tmp_path / "out.pt2", "--weights", save_checkpoint(net, tmp_path / "w"), "-o", tmp_path / "new.pt2")
    assert_close(torch.export.load(tmp_path / "new.pt2").module()(x), net(x))


def test_checkpoints_as_users_have_them(optimized, weft, refusal, tmp_path):
    net, x, _ = freeze(optimized, tied)
    retrain(net)
    path = tmp_path / "new.safetensors"
    command = ("opt", tmp_path / "out.pt2", "-o", tmp_path / "new.pt2", "--weights")

    save_model(net, path)  # Stores the tied weight once.
    weft(*command, path)
    assert_same_calls(torch.export.load(tmp_path / "new.pt2"), net, x)

    retrain(net)
    save_checkpoint(net, path, lambda state: {n: t for n, t in state.items() if "num_batches_tracked" not in n})
    weft(*command, path)
    assert_same_calls(torch.export.load(tmp_path / "new.pt2"), net, x)

    retrain(net)
    torch.export.save(torch.export.export(net, (x,)), tmp_path / "trained.pt2")
    weft(*command, tmp_path / "trained.pt2")
    assert_same_calls(torch.export.load(tmp_path / "new.pt2"), net, x)

    save_checkpoint(net, path, lambda state: {"module." + n: t for n, t in state.items()})
    assert 'remove the prefix "module."' in refusal(*command, path)
    save_checkpoint(net, path, lambda state: state | {"1.bias": state["1.bias"].bfloat16()})
    assert '"1.bias" is bf16[8] in the checkpoint, but f32[8] in the model' in refusal(*command, path)
    save_checkpoint(net, path, lambda state: state | {"3.weight": state["3.weight"] + 1})
    assert "different values" in refusal(*command, path)
    torch.save(net.state_dict(), tmp_path / "model.bin")
    assert "safetensors.torch.save_model" in refusal(*command, tmp_path / "model.bin")


def test_a_live_model_just_gets_the_weights(weft, tmp_path):
    net, x = equal_towers()
    torch.export.save(torch.export.export(net, (x,)), tmp_path / "in.pt2")
    retrain(net)
    weft("opt", tmp_path / "in.pt2", "--weights", save_checkpoint(net, tmp_path / "w"), "-o", tmp_path / "out.pt2")
    program = torch.export.load(tmp_path / "out.pt2")
    assert_close(dict(program.state_dict), dict(net.state_dict()), atol=0, rtol=0)
    assert_same_calls(program, net, x)
    assert "custom" not in program.graph_module.meta


def test_a_dynamic_size_and_a_branch(weft, optimized, tmp_path):
    def forward(m, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (m.norm(m.layer(x)),))

    net = Function(forward, {"layer": nn.Linear(4, 4), "norm": nn.BatchNorm1d(4)}).eval()
    shapes, x = torch.export.ShapesCollection(), torch.randn(3, 4)
    shapes[x] = {0: torch.export.Dim("rows", min=2, max=64)}
    optimized(torch.export.export(net, (x,), dynamic_shapes=shapes), "--freeze")
    retrain(net)
    weft("opt", tmp_path / "out.pt2", "--weights", save_checkpoint(net, tmp_path / "w"), "-o", tmp_path / "new.pt2")
    module, x = torch.export.load(tmp_path / "new.pt2").module(), torch.rand(7, 4)
    assert_close(module(x), net.norm(net.layer(x)).sin())
    assert_close(module(-x), net.norm(net.layer(-x)).cos())


@pytest.mark.parametrize("custom", [{"z": 2**70, "a": [math.inf, '"weft.recipe": "']}, "not a dictionary"])
def test_custom_metadata_is_kept(custom, optimized, weft, tmp_path):
    net, x = conv_bn()
    program = torch.export.export(net.eval(), (x,))
    program.graph_module.meta["custom"] = custom
    frozen = optimized(program, "--freeze")
    if isinstance(custom, dict):
        custom = custom | {"added": "after freezing"}
        frozen.graph_module.meta["custom"]["added"] = "after freezing"
        torch.export.save(frozen, tmp_path / "out.pt2", extra_files={"note": "kept"})
    retrain(net)
    weft("opt", tmp_path / "out.pt2", "--weights", save_checkpoint(net, tmp_path / "w"), "-o", tmp_path / "new.pt2")
    extra = {"note": ""}
    refrozen = torch.export.load(tmp_path / "new.pt2", extra_files=extra)
    assert_same_calls(refrozen, net, x)
    kept = refrozen.graph_module.meta["custom"]
    if isinstance(custom, dict):
        assert kept.pop("weft.recipe")
        assert extra == {"note": "kept"}
    assert json.dumps(kept) == json.dumps(custom)


def test_the_recipe_is_small_and_can_be_left_out(optimized, weft, refusal, tmp_path):
    def build():
        layers = (layer for _ in range(8) for layer in (nn.Linear(128, 128), nn.BatchNorm1d(128)))
        return nn.Sequential(*layers), torch.randn(2, 128)

    net, _, frozen = freeze(optimized, build)
    assert len(frozen.graph_module.meta["custom"]["weft.recipe"]) < (tmp_path / "in.pt2").stat().st_size / 100
    assert "recipe" not in weft("show", tmp_path / "out.pt2")

    (tmp_path / "config.json").write_text('{"keep_recipe": false}')
    torch.export.save(freeze(optimized, build, "--config", tmp_path / "config.json")[2], tmp_path / "out.pt2")
    weights = save_checkpoint(net, tmp_path / "w")
    assert "without a recipe" in refusal("opt", tmp_path / "out.pt2", "--weights", weights, "-o", tmp_path / "new.pt2")
