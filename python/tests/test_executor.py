import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import Function, Towers, assert_close, randomise
from torch.export import Dim, export

import weft

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("freeze", [False, True])
def test_runs_any_size_and_sees_live_weights(device, freeze):
    model = Towers().to(device)
    program = export(model, (model.example(),), dynamic_shapes=({0: Dim("rows", max=64)},))
    executor = weft.Executor(program, freeze=freeze)
    assert executor.report.after["gemms"] == 2
    inputs = [model.example(rows) for rows in (3, 9, 3, 3)]
    assert_close([executor(x) for x in inputs], [model(x) for x in inputs])
    before, after = model(inputs[0]), randomise(model)(inputs[0])
    assert_close(executor(inputs[0]), before if freeze else after)


def test_follows_weights_that_move():
    model = Towers()
    x = model.example()
    executor = weft.Executor(model, x)
    assert_close(randomise(model.share_memory())(x), executor(x))
    model.towers[0][3].bias.data = torch.ones(4)
    assert_close(executor(x), model(x))


def test_autograd_notices_its_writes_and_objects_stay_one():
    def forward(m, x, y):
        torch.ops.aten._print("A call without a result is skipped.")
        y.add_(1)
        return x, (z := x + y), z

    x, y = torch.ones(2), torch.ones(2)
    executor, loss = weft.Executor(Function(forward), (x, y.clone())), (torch.ones(2, requires_grad=True) * y).sum()
    same, first, second = executor(x, y)
    assert (same is x, first is second) == (True, True)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_works_on_the_callers_memory(device):
    def forward(m, x):
        m.total.add_(x)
        x.mul_(2)
        return x[1:], m.total + 1

    model = Function(forward, total=torch.zeros(4)).to(device)
    executor, x = weft.Executor(model, torch.ones(4, device=device)), torch.ones(9, device=device)[1:5]
    executor(x)
    view, total = executor(x)
    assert view.data_ptr() == x[1:].data_ptr()
    assert_close((x, model.total, total), tuple(torch.full((4,), n, device=device) for n in (4.0, 3.0, 4.0)))


def test_results_outlive_all_else(device):
    model = Function(lambda m, x: (m.weight.t(), x.t(), x + 1), weight=torch.randn(3, 2)).to(device)
    x = torch.randn(2, 3, device=device)
    wanted = copy.deepcopy(model(x))
    results = weft.Executor(model, x)(x)
    del model, x
    gc.collect()
    litter = [torch.zeros(6, device=device) for _ in range(100)]
    assert_close(results, wanted)
    assert litter


def test_keywords_constants_and_nested_results():
    model = Function(lambda m, x, n, *, pair: {"sum": x * n + pair[0] - pair[1], "n": n})
    x, pair = torch.randn(3), [torch.randn(3), torch.randn(3)]
    executor = weft.Executor(export(model, (x, 2), {"pair": pair}))
    assert_close(executor(x, 2, pair=pair), model(x, 2, pair=pair))
    with pytest.raises(weft.Error, match="must be 2"):
        executor(x, 3, pair=pair)
    with pytest.raises(TypeError, match="pair"):
        executor(x, 2)


def test_wrong_inputs_and_missing_kernels_are_named():
    model = Towers()
    executor = weft.Executor(model, model.example())
    with pytest.raises(weft.Error, match="7"):
        executor(model.example(7))
    with pytest.raises(weft.Error, match="f64"):
        executor(model.example().double())
    with pytest.raises(weft.Error, match="meta"):
        executor(model.example().to("meta"))
    with pytest.raises(TypeError, match="tensor"):
        executor(3)
    with pytest.raises(weft.Error, match="digamma|polygamma"):
        weft.Executor(Function(lambda m, x: torch.polygamma(2, x)), torch.ones(2))


def test_from_several_threads(device):
    model = Towers().to(device)
    inputs = [model.example() for _ in range(64)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(weft.Executor(model, inputs[0]), inputs))
    assert_close(results, [model(x) for x in inputs])


@needs_gpu
def test_queues_on_the_callers_stream():
    model = Towers().to("cuda", torch.bfloat16)
    x, stream = model.example(), torch.cuda.Stream()
    executor, wanted = weft.Executor(model, x), model(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            late = torch.zeros_like(x)
            torch.cuda._sleep(50_000_000)
            got = executor(late.copy_(x))
            assert_close(got, wanted, 1e-1)


@needs_gpu
def test_can_be_captured():
    model = Towers().cuda()
    x = model.example()
    executor = weft.Executor(model, x, freeze=True)
    executor(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = executor(x)
    executor(model.example())
    x.copy_(model.example())
    graph.replay()
    assert_close(y, model(x))
