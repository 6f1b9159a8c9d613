import copy
import logging.handlers
import subprocess
import sys

import pytest
import torch
import torch.utils.checkpoint
from models import Function, Lookups, Towers, assert_close, count, gradients, products, randomise
from torch import nn

import weft
from weft._compile import backend


class Compiled:
    """The model under weft and eager PyTorch, which unlike Inductor takes no time to compile. It keeps the graphs."""

    def __init__(self, model, dynamic=None, **options):
        self.graphs = []
        self.call = torch.compile(
            model, backend=self.compile, dynamic=dynamic, options={"compiler": "eager", **options}
        )

    def compile(self, module, inputs, options):
        self.graphs.append(module.graph)
        return backend(module, inputs, options=options)

    def __call__(self, *inputs):
        return self.call(*inputs)

    def products(self):
        return [products(graph) for graph in self.graphs]


@pytest.fixture(autouse=True)
def nothing_goes_on_unchanged(request, caplog):
    yield
    if "unchanged" not in request.node.name:
        assert [x.getMessage() for x in caplog.get_records("call") if x.name == "weft" and x.levelname != "INFO"] == []


def test_the_back_end_is_found_without_an_import():
    script = """
import sys, torch
assert "weft" not in sys.modules
compiled = torch.compile(lambda x: x + 1, backend="weft", options={"compiler": "eager"})
print(compiled(torch.ones(1)).item(), "weft" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["2.0", "True"]


def towers_and_lookups(device):
    return Function(lambda m, x, ids: m.towers(x) + m.lookups(ids).mean(), towers=Towers(), lookups=Lookups()).to(
        device
    )


def test_inductor_trains_on_dynamic_sizes(device, log):
    model = towers_and_lookups(device)
    compiled = torch.compile(model, backend="weft", dynamic=True)
    for rows, stance in ((6, "default"), (9, "fail_on_recompile")):
        inputs = model.towers.example(rows), torch.randint(10, (rows, 16), device=device)
        with torch.compiler.set_stance(stance):
            assert_close(gradients(compiled, model, *inputs), gradients(model, model, *inputs), 1e-3)
    report = log("INFO")[-1]
    assert f"inductor-{device}" in report
    assert "batch_linear" in report


@pytest.fixture
def handed_on(monkeypatch):
    """Collects the graphs that Inductor would get, and runs them through AOTAutograd alone."""
    graphs = []

    def inductor(module, inputs, options):
        graphs.append(module.graph)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    monkeypatch.setattr(torch._inductor, "compile", inductor)
    return graphs


def train_with_a_twin(model, x, **options):
    """Checks steps with a hook and accumulated gradients. The model keeps the gradients of one more backward pass."""
    model, x = model.double(), x.double()
    twin, compiled = copy.deepcopy(model), torch.compile(model, backend="weft", options=options)
    for call, owner in ((compiled, model), (twin, twin)):
        next(owner.parameters()).register_hook(lambda gradient: gradient * 3)
        for step in range(5):
            call(x).sin().mean().backward()
            if step % 2:
                torch.optim.SGD(owner.parameters(), lr=0.1).step()
                owner.zero_grad()
    assert_close(*([(w, w.grad) for w in owner.parameters()] for owner in (model, twin)), 1e-7)


def lie_in_a_row(first, second):
    return second.data_ptr() == first.data_ptr() + first.nbytes


@pytest.mark.parametrize(
    ("towers", "mode", "takes_stacks"),
    [(8, "default", True), (8, "reduce-overhead", False), (12, "reduce-overhead", True)],
)
def test_inductor_gets_stacks_of_live_weights_as_inputs(handed_on, towers, mode, takes_stacks):
    model = Towers(towers)
    train_with_a_twin(model, model.example(), mode=mode, target="inductor-cuda")
    (graph,) = handed_on
    assert (len(graph.find_nodes(op="placeholder")) <= 7) == takes_stacks
    assert lie_in_a_row(*(tower[0].weight.grad for tower in model.towers[1:3]))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize(
    ("join", "axis", "last"), [(torch.cat, 1, 7), (torch.cat, -1, 3), (torch.stack, 1, 3), (torch.stack, -1, 3)]
)
def test_gradients_of_weights_joined_along_a_later_axis_are_not_copied(handed_on, mode, join, axis, last):
    def forward(m, x):
        return m.towers(x) @ join(list(m.parts), axis).flatten(1).cos()

    parts = nn.ParameterList(torch.randn(48, width) for width in [3] * 6 + [last])
    model = Function(forward, towers=Towers(), parts=parts)
    train_with_a_twin(model, model.towers.example(), mode=mode)
    assert lie_in_a_row(parts[0].grad, parts[1].grad)


def test_weights_of_other_layouts_are_joined_as_they_are(handed_on):
    def forward(m, x):
        joined = (
            torch.cat([*list(m.filters), m.plain], 1),
            torch.stack(list(m.filters)),
            torch.cat([m.plain, m.empty], 1),
        )
        return m.towers(x) + sum(each.cos().mean() for each in joined)

    filters = nn.ParameterList(torch.randn(2, 3, 4, 5) for _ in range(6)).to(memory_format=torch.channels_last)
    plain, empty = nn.Parameter(torch.randn(2, 3, 4, 5)), nn.Parameter(torch.zeros(0), requires_grad=False)
    model = Function(forward, towers=Towers(), filters=filters, plain=plain, empty=empty)
    train_with_a_twin(model, model.towers.example())


@pytest.mark.parametrize(
    "split", [lambda y: y.unbind(-1), lambda y: y.split(5, 1), lambda y: y.split([1, 2, 3, 4, 18, 20], dim=1)]
)
def test_a_split_of_which_little_is_read_is_taken_apart(handed_on, split):
    def forward(m, x):
        pieces = split(m.towers(x).tanh().cumsum(1))
        return pieces[2].cos().sum() * pieces[-1]

    model = Function(forward, towers=Towers())
    train_with_a_twin(model, model.towers.example())
    (total,) = handed_on[0].find_nodes(op="call_function", target=torch.ops.aten.cumsum.default)
    assert len(total.users) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("towers", [8, 12])
def test_cuda_graphs_train(towers):
    model = Towers(towers).cuda()
    twin, x = copy.deepcopy(model), model.example()
    for call, owner in ((torch.compile(model, backend="weft", mode="reduce-overhead"), model), (twin, twin)):
        for _ in range(5):
            owner.zero_grad()
            call(x).sin().mean().backward()
            torch.optim.SGD(owner.parameters(), lr=0.1).step()
    assert_close(model.state_dict(), twin.state_dict(), 1e-3)
    assert lie_in_a_row(*(tower[0].weight.grad for tower in model.towers[1:3]))


def test_a_stack_of_statistics_stays_after_their_update(handed_on):
    def forward(m, x):
        y = m.towers(x)
        return sum(norm(y) for norm in m.norms), torch.stack([norm.running_mean for norm in m.norms]) * 2

    model = Function(forward, towers=Towers(), norms=nn.ModuleList(nn.BatchNorm1d(48) for _ in range(6)))
    twin, x = copy.deepcopy(model), model.towers.example()
    assert_close(torch.compile(model, backend="weft")(x), twin(x), 1e-3)


def test_inductor_runs_a_frozen_graph(device, log):
    model, ids = Lookups().to(device), torch.randint(10, (5, 16), device=device)
    mode = "reduce-overhead" if device == "cuda" else "default"
    compiled = torch.compile(model, backend="weft", options={"freeze": True, "mode": mode})
    with torch.no_grad():
        for _ in range(4):
            assert_close(compiled(ids), model(ids))
    assert "constant_fold" in log("INFO")[0]


def test_parameters_stay_live(device):
    model = Towers().to(device)
    compiled, x = Compiled(model), model.example()
    with torch.no_grad():
        assert_close(compiled(x), model(x))
        randomise(model)
        assert_close(compiled(x), model(x))
    assert_close(gradients(compiled, model, x), gradients(model, model, x))
    assert compiled.products() == [2, 2]


def test_freezing_does_not_mix_up_two_models():
    first, second = Towers(), Towers()
    compiled, x = Compiled(lambda model, x: model(x), freeze=True), first.example()
    with torch.no_grad():
        for model in (first, second, first):
            assert_close(compiled(model, x), model(x))
    assert [count(graph, "stack") for graph in compiled.graphs] == [0, 0]


def test_a_frozen_graph_never_has_stale_weights():
    def forward(m, x):
        m.steps.add_(1)
        torch._dynamo.graph_break()
        return m.towers(x) + m.steps * 2 + m.mix.T.sum()

    model = Function(forward, towers=Towers(), steps=torch.zeros(()), mix=nn.Parameter(torch.ones(2, 2)))
    twin, x = copy.deepcopy(model), model.towers.example()
    compiled = Compiled(model, freeze=True)
    with torch.no_grad():
        for step in range(12):
            if step == 6:
                model.load_state_dict(randomise(twin).state_dict())
            assert_close(compiled(x), twin(x))
    # The second graph is compiled again once the buffer is seen to change, and once for the checkpoint.
    assert len(compiled.graphs) == 4
    assert count(compiled.graphs[-1], "stack") == 0


def test_a_view_taken_without_grad_mode_passes_no_gradient():
    def function(x):
        with torch.no_grad():
            view = x.reshape(-1, 8)
        return view * x

    x = torch.ones(4, 8, requires_grad=True)
    assert_close(*(torch.autograd.grad(call(x).sum(), x) for call in (Compiled(function), function)))


def test_a_second_size_makes_the_graph_dynamic():
    def forward(m, x):
        rows = x.shape[0]
        return m.towers(x).view(rows * 4, -1)[: rows // 2 + 1].T * rows

    model = Function(forward, towers=Towers())
    compiled = Compiled(model)
    for rows in (6, 7, 20):
        x = model.towers.example(rows)
        assert_close(gradients(compiled, model, x), gradients(model, model, x), 1e-3)
    assert compiled.products() == [2, 2]


def test_graph_breaks():
    def forward(m, x):
        y = m.first(x)
        return m.second(torch.cat([y, y], 1) if y.sum().item() > -1e9 else x)

    model = Function(forward, first=Towers(), second=Towers())
    compiled, x = Compiled(model), model.first.example()
    assert_close(gradients(compiled, model, x), gradients(model, model, x))
    assert compiled.products() == [2, 2]


@pytest.mark.parametrize("where", ["outside", "inside"])
def test_autocast(device, where):
    def forward(m, x):
        with torch.autocast(device, torch.bfloat16, enabled=where == "inside" or torch.is_autocast_enabled(device)):
            y = m.first(x)
            with torch.autocast(device, enabled=False):
                exact = m.second(x)
            return y, exact, torch.utils.checkpoint.checkpoint(m.head, x, use_reentrant=False)

    model = Function(forward, first=Towers(), second=Towers(), head=nn.Linear(96, 2)).to(device)
    compiled, x = Compiled(model), model.first.example()
    with torch.autocast(device, torch.bfloat16, enabled=where == "outside"):
        got, wanted = compiled(x), model(x)
    assert [y.dtype for y in got] == [torch.bfloat16, torch.float32, torch.bfloat16]
    assert_close(got[1], wanted[1])
    assert_close(got, wanted, 5e-2)
    assert compiled.products() == [4]


def test_autocast_under_inductor(device):
    model = Towers().to(device)
    x = model.example()
    with torch.autocast(device, torch.bfloat16):
        got, wanted = torch.compile(model, backend="weft")(x), model(x)
    assert_close(got, wanted, 5e-2)
    found, expected = (torch.autograd.grad(y.float().sum(), model.towers[5][3].weight) for y in (got, wanted))
    assert_close(found, expected, 1e-1)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def test_custom_gradients_and_regions_without_any_survive():
    def forward(m, x):
        y = Reversed.apply(m.first(x))
        with torch.no_grad():
            target = (m.first(x) * 1).clone()
        return m.second(torch.cat([y, y * target.mean() + y.detach()], 1))

    model = Function(forward, first=Towers(), second=Towers())
    compiled, x = Compiled(model), model.first.example()
    assert_close(gradients(compiled, model, x), gradients(model, model, x), 1e-3)
    assert compiled.products() == [2 + 24 + 2]


def test_buffers_inputs_and_literals():
    def forward(m, x):
        x[:, [0, 2]] = 0.5
        return m.norm(m.towers(x)) + torch.tensor([1.0] * 48)

    model = Function(forward, towers=Towers(), norm=nn.BatchNorm1d(48))
    twin, x = copy.deepcopy(model), model.towers.example()
    compiled, given = Compiled(model), x.clone()
    assert_close(compiled(given), twin(x), 1e-3)
    assert_close((given, model.state_dict()), (x, twin.state_dict()))
    assert compiled.products() == [2]


def test_inputs_that_overlap():
    def function(a, b):
        before = b.sin()
        a.add_(1)
        return before + b.sin()

    base, twin = torch.zeros(4), torch.zeros(4)
    assert_close(Compiled(function)(base[:3], base[1:]), function(twin[:3], twin[1:]))


def test_sizes_that_depend_on_data():
    def forward(m, x):
        y = m.towers(x)
        return y[y[:, 0] > 0].sum(0) * x.max().item()

    model = Function(forward, towers=Towers())
    compiled, x = Compiled(model), model.towers.example()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        assert_close(compiled(x), model(x))
    assert compiled.products() == [2]


def test_an_unreadable_graph_goes_on_unchanged(log):
    model = Function(lambda m, x: torch.vmap(torch.dot)(m.towers(x), m.towers(x)), towers=Towers())
    compiled, x = Compiled(model), model.towers.example()
    assert_close(compiled(x), model(x))
    (reason,) = log("WARNING")
    assert "unchanged" in reason
    assert "vmap" in reason


@pytest.mark.parametrize(
    ("options", "message"),
    [({"frezee": True}, "'frezee' is no option"), ({"compiler": "tvm"}, "tvm"), ({"target": "gpu"}, "no target")],
)
def test_wrong_options_are_errors(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="weft", options=options)(torch.ones(1))


@pytest.mark.parametrize("hook", ["pre_grad_custom_pass", "post_grad_custom_post_pass"])
def test_as_a_pass_of_inductors(device, hook, log):
    model = towers_and_lookups(device)
    inputs = model.towers.example(), torch.randint(10, (6, 16), device=device)
    with torch.compiler.config.patch(force_disable_caches=True):
        compiled = torch.compile(model, options={hook: weft.InductorPass()})
        assert_close(gradients(compiled, model, *inputs), gradients(model, model, *inputs), 1e-3)
    assert "batch_linear" in log("INFO")[0]


def test_the_cache_key_follows_the_settings():
    keys = [
        weft.InductorPass(**each).uuid()
        for each in ({}, {}, {"passes": ["reinplace"]}, {"config": {"max_rewrites": 1}})
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


def train_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    logging.getLogger("weft").setLevel(logging.INFO)
    logging.getLogger("weft").addHandler(log := logging.handlers.BufferingHandler(100))
    torch.manual_seed(0)
    # The wide layers fill a bucket, so PyTorch cuts the graph there, and hands each piece to the back end.
    middle = nn.Sequential(nn.Flatten(), nn.Linear(64, 3000), nn.Linear(3000, 96))
    model = nn.Sequential(Lookups(), middle, Towers())
    twin, inputs = copy.deepcopy(model), torch.randint(10, (2, 5, 16))
    compiled = torch.compile(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1), backend="weft")
    for _ in range(3):
        model.zero_grad()
        compiled(inputs[rank]).square().mean().backward()
    twin(inputs.flatten(0, 1)).square().mean().backward()
    assert_close([w.grad for w in model.parameters()], [w.grad for w in twin.parameters()])
    assert [record.levelname for record in log.buffer] == ["INFO", "INFO"]
    assert "batch_linear" in log.buffer[1].getMessage()
    torch.distributed.destroy_process_group()


def test_two_ranks_get_the_mean_of_their_gradients(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_rank, (tmp_path,), nprocs=2)
