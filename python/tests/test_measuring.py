import time

import pytest
import torch
from models import Function, Towers, assert_close, products
from torch import nn
from torch.export import Dim, export

import weft


def test_compare_accepts_programs_modules_and_executors(device):
    model = Towers().to(device)
    x = model.example()
    program = export(model, (x,))
    for before, after in ((program, weft.optimize(program, freeze=True)), (model, weft.Executor(program))):
        comparison = weft.compare(before, after, (x,), seconds=0)
        assert comparison
        assert comparison.speedup == comparison.before_seconds / comparison.after_seconds
        assert "match" in repr(comparison)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda x: x * 2.01, "output is off by 5.0e-03"),
        (lambda x: x * float("nan"), "off by inf"),
        (lambda x: (x * 2).double(), "float64"),
        (lambda x: (x * 2, x), "only one model has output[1]"),
        (lambda x: x.mul_(2), "input[0]"),
    ],
)
def test_compare_names_what_differs(after, message):
    comparison = weft.compare(lambda x: x * 2, after, torch.ones(3), seconds=0)
    assert not comparison
    assert message in comparison.difference
    assert message in repr(comparison)


@pytest.mark.parametrize(
    ("before", "after", "matches"),
    [
        (lambda x: {"a": x, "b": -x}, lambda x: {"b": x, "a": -x}, False),
        (lambda x: {"a": x, "b": -x}, lambda x: {"b": -x, "a": x}, True),
        (lambda x: x.masked_fill(x > 1, -1e9), lambda x: (x * 5).masked_fill(x > 1, -1e9), False),
        (lambda x: x.long() + 2**60, lambda x: x.long() + 2**60 + 1, False),
        (lambda x: (0.1 + 0.2, object()), lambda x: (0.3, object()), True),
        (nn.BatchNorm1d(1, momentum=0.1), nn.BatchNorm1d(1, momentum=0.2), False),
    ],
)
def test_compare_looks_where_a_fault_could_hide(before, after, matches):
    assert weft.compare(before, after, torch.arange(3.0)[:, None], seconds=0).matches == matches


def test_compare_restores_what_a_model_rebinds():
    def forward(m, x):
        m.steps = m.steps + 1
        m.plain += 1
        return x * m.steps + m.plain

    model = Function(forward, steps=torch.zeros(()))
    model.plain = torch.zeros(())
    assert weft.compare(model, model.forward, torch.ones(2), seconds=0)
    assert (model.steps, model.plain) == (0, 0)


def test_compare_disturbs_nothing():
    model, x = nn.Sequential(nn.ReLU(inplace=True), nn.BatchNorm1d(4), nn.Dropout()), torch.randn(8, 4)
    fast = weft.optimize(model, x.clone())
    given, generator = x.clone(), torch.get_rng_state()
    assert weft.compare(model, fast, given, seconds=0)
    assert_close((given, model[1].running_mean, torch.get_rng_state()), (x, torch.zeros(4), generator), 0)


@pytest.mark.parametrize("training", [False, True])
def test_measuring_times_the_rivals_and_keeps_the_fastest(training):
    model = Towers()
    program = export(model, (model.example(),), dynamic_shapes=({0: Dim("rows")},))
    x = model.example(4)
    fast = weft.optimize(program, (x,), measure=True, training=training)
    seconds = weft.report(fast).seconds
    assert "original" in seconds
    assert len(seconds) > 1
    assert list(seconds.values()) == sorted(seconds.values())
    assert_close(fast.module()(x), model(x))
    assert all(weight.grad is None for weight in model.parameters())


def test_the_original_is_kept_where_the_estimate_is_wrong(monkeypatch):
    """A clock that counts only batched products stands for a machine on which those are slow."""
    model = Function(lambda m, x: m.towers(x), towers=Towers())

    class Clock(torch.overrides.TorchFunctionMode):
        now = 0.0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            Clock.now += 1.0 if "bmm" in str(function) else 1e-3
            return function(*args, **kwargs or {})

    program = export(model, (model.towers.example(),))
    monkeypatch.setattr(time, "perf_counter", lambda: Clock.now)
    with Clock():
        kept = weft.optimize(program, measure=True)
    assert next(iter(weft.report(kept).seconds)) == "original"
    assert products(kept) == 24
