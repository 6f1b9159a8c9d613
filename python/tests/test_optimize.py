import copy
import io
import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest
import torch
from models import Function, Lookups, Towers, assert_close, count, gradients, products
from torch import nn
from torch.export import Dim, export

import weft


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


@pytest.mark.parametrize("form", ["training", "functional", "core"])
@pytest.mark.parametrize("freeze", [False, True])
def test_batches_and_leaves_its_argument_alone(device, form, freeze):
    model = Towers().to(device)
    x = model.example()
    program = export(model, (x,))
    if form != "training":
        program = program.run_decompositions({} if form == "functional" else None)
    text, weights = str(program), copy.deepcopy(program.state_dict)

    fast = weft.optimize(program, freeze=freeze, verify=True)

    assert products(fast) == 2
    assert weft.report(fast).verdict == "verified"
    assert_close(fast.module()(x), model(x))
    assert_close(reloaded(fast).module()(x), model(x))
    assert str(program) == text
    assert_close(program.state_dict, weights, 0)


def test_an_optimisers_step_reaches_both(device):
    model = Towers().to(device)
    x = model.example()
    fast = weft.optimize(model, (x,), training=True).module()
    assert [(name, id(w)) for name, w in fast.named_parameters()] == [(n, id(w)) for n, w in model.named_parameters()]
    assert_close(gradients(fast, model, x), gradients(model, model, x))

    before = model(x)
    fast(x).sum().backward()
    torch.optim.SGD(fast.parameters(), lr=0.1).step()
    assert not torch.allclose(model(x), before)
    assert_close(fast(x), model(x))


def test_freezing_shares_what_it_does_not_fold(device):
    model = Function(lambda m, x: m.head(m.towers(x)), towers=Towers(), head=nn.Linear(48, 3)).to(device)
    fast = weft.optimize(model, model.towers.example(), freeze=True)
    assert fast.state_dict["head.weight"] is model.head.weight
    assert not any(name.startswith("towers.towers") for name in fast.state_dict)


def test_new_constants_lie_on_the_models_device(device):
    model, ids = Lookups().to(device), torch.randint(10, (5, 16), device=device)
    fast = weft.optimize(model, ids, freeze=True)
    assert count(fast, "embedding") == 1
    assert_close(fast.module()(ids), model(ids))


def test_dynamic_sizes_keep_their_range():
    model = Towers()
    program = export(model, (model.example(),), dynamic_shapes=({0: Dim("rows", min=2, max=64)},))
    fast = weft.optimize(program, freeze=True)
    assert products(fast) == 2
    for each in (fast, reloaded(fast), weft.optimize(reloaded(program)), fast.run_decompositions()):
        x = model.example(17)
        assert_close(each.module()(x), model(x))
        with pytest.raises((AssertionError, RuntimeError), match="64"):
            each.module()(model.example(65))


def test_keywords_constants_and_nested_results():
    def forward(m, input, scale, *, extra):
        return {"y": [m.towers(input) * scale, None], "z": (extra["a"] + 1, 3)}

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.towers = Towers()

    Model.forward = forward
    model = Model()
    args, kwargs = (model.towers.example(), 2), {"extra": {"a": torch.ones(2)}}
    fast = weft.optimize(export(model, args, kwargs), freeze=True)
    assert products(fast) == 2
    assert_close(reloaded(fast).module()(*args, **kwargs), model(*args, **kwargs))


def test_control_flow_and_sizes_that_depend_on_data():
    def forward(m, x):
        y = torch.cond(x.sum() > 0, lambda t: m.towers(t), lambda t: -m.towers(t * 2), (x,))
        with torch.no_grad():
            scale = m.towers(x).mean()
        return y[y[:, 0] > y[:, 0].mean()] * scale

    model = Function(forward, towers=Towers())
    x = model.towers.example()
    fast = weft.optimize(model, x, freeze=False)
    assert [products(part) for part in fast.graph_module.children()] == [2, 2, 2]
    for each in (x, -x):
        assert_close(fast.module()(each), model(each))
        assert_close(reloaded(fast).module()(each), model(each))
        assert_close(torch.export.unflatten(fast)(each), model(each))


def test_writes_to_buffers_and_inputs_become_in_place():
    def forward(m, x):
        m.cache[1] = x
        x.mul_(2)
        return m.cache.sum(0)

    model = Function(forward, cache=torch.zeros(4, 3))
    fast = weft.optimize(export(model, (torch.ones(3),)).run_decompositions({}))
    assert count(fast, "select_scatter") == 0
    x = torch.arange(3.0)
    assert_close(fast.module()(x), torch.arange(3.0))
    assert_close((x, model.cache[1]), (2 * torch.arange(3.0), torch.arange(3.0)))


def test_a_preserved_submodule_can_still_be_unflattened():
    model = Function(lambda m, x: m.towers(x + 1).relu(), towers=Towers())
    x = model.towers.example()
    fast = weft.optimize(export(model, (x,), preserve_module_call_signature=("towers",)), freeze=True)
    assert products(fast) == 2
    assert_close(torch.export.unflatten(fast).towers(x), model.towers(x))


def test_an_empty_batch():
    model = Towers()
    x = model.example(0)
    assert_close(weft.optimize(model, x, passes=["batch_linear"]).module()(x), model(x))


def test_what_is_frozen_in_inference_mode_still_runs_with_grad_mode_on():
    model = Towers()
    program, x = export(model, (model.example(),)), model.example().requires_grad_()
    with torch.inference_mode():
        fast = weft.optimize(program, freeze=True)
    assert_close(*(torch.autograd.grad(call(x).sum(), x) for call in (fast.module(), model)))


def test_a_sparse_weight_is_carried():
    model = Function(lambda m, x: torch.mm(m.mix, m.towers(x)), towers=Towers(), mix=torch.eye(6).flip(0).to_sparse())
    x = model.towers.example()
    fast = weft.optimize(model, x, freeze=True)
    assert products(fast) == 3
    assert_close(fast.module()(x), model(x))


def test_passes_and_config(tmp_path):
    model = Towers()
    program = export(model, (model.example(),))
    assert list(weft.report(weft.optimize(program, passes=["batch_linear"])).counters) == ["batch_linear"]
    config = {"pre_grad_fusion_options": {"batch_linear": {"min_fuse_set_size": 13}}}
    (path := tmp_path / "config.json").write_text(json.dumps(config), "utf-8-sig")
    for given in (config, path, str(path)):
        assert not weft.report(weft.optimize(program, passes=["batch_linear"], config=given)).counters
    assert not weft.optimize(program, config={"freezing": True}).state_dict
    with pytest.warns(UserWarning, match="has no effect") as notes:
        weft.optimize(program, config={"pre_grad_fusion_options": {"batch_linear": {"counter": 1}}})
    assert [note.category for note in notes].count(UserWarning) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "torch-cpy"}, 'did you mean "torch-cpu"'),
        ({"passes": ["batch_liner"]}, "batch_linear"),
        ({"config": {"freezng": True}}, "freezing"),
        ({"passes": []}, "empty"),
        ({"freeze": True, "training": True}, "cannot be frozen for training"),
    ],
)
def test_mistakes_raise_wefts_message(arguments, message):
    with pytest.raises(weft.Error, match=message):
        weft.optimize(nn.Linear(2, 2), torch.ones(2), **arguments)


def test_wrong_kinds_of_argument():
    with pytest.raises(TypeError, match="example inputs"):
        weft.optimize(nn.Linear(2, 2))
    with pytest.raises(TypeError, match="not str"):
        weft.optimize("model.pt2")


def test_weights_without_data():
    with torch.device("meta"):
        model = Towers()
    program = export(model, (model.example(),))
    assert products(weft.optimize(program)) == 2
    with pytest.raises(weft.Error, match="without data"):
        weft.optimize(program, freeze=True)


def test_the_report_and_the_picture_show_names_as_text():
    name = "<b>\x1b[31m"
    model = Function(lambda m, x: m.parts[name](x), parts=nn.ModuleDict({name: Towers()}))
    fast = weft.optimize(model, model.parts[name].example())
    report = weft.report(fast)
    assert (report.before["gemms"], report.after["gemms"]) == (24, 2)
    assert "GEMMs" in repr(report)
    assert "batch_linear" in repr(report.explanation)
    assert name in report.explanation
    assert "\x1b" not in f"{report.explanation!r} {report.explanation} {weft.picture(fast)!r}"
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
    assert weft.picture(fast).dot.startswith("digraph")
    with pytest.raises(weft.Error, match="has a report"):
        weft.report(export(nn.ReLU(), (torch.ones(1),)))


def long_verification():
    model = Towers()
    return export(model, (model.example(),)), {"verify": {"iterations": 1_000_000}}


def test_other_threads_run_meanwhile_and_ctrl_c_stops_the_work():
    program, config = long_verification()
    # A shell makes its background jobs ignore the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt():
        # This thread could not get here if the work held the GIL.
        while not any(thread.name.startswith("weft") for thread in threading.enumerate()):
            time.sleep(0.01)
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)

    for thread in threading.enumerate():
        if thread.name.startswith("weft"):
            thread.join()
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        weft.optimize(program, verify=True, config=config)
    for thread in threading.enumerate():
        if thread.name.startswith("weft"):
            thread.join(60)
            assert not thread.is_alive()


def test_the_command_needs_no_pytorch():
    script = "import sys, weft.__main__ as command; command.main(); print('torch' in sys.modules)"
    assert "False" in subprocess.check_output([sys.executable, "-c", script, "--version"], text=True)
