"""A program is more than its graph: what users do with it after weft, and how they may have exported it before."""

import contextlib
import copy
import random
import subprocess
import zipfile

import pytest
import torch
from conftest import calls, in_form
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.export import export, unflatten
from torch.export.pt2_archive._package import load_pt2, package_pt2
from torch.testing import assert_close

MODES = [(), ("--freeze",), ("--training",)]


class Branches(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.register_buffer("shift", torch.randn(8), persistent=len(branches) % 2 == 0)

    def forward(self, x):
        return torch.stack([branch(x) for branch in self.branches]).mean(0) + self.shift * 2


class Twice(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(self.inner(x).tanh())


def tower():
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 8))


def towers(count=8):
    torch.manual_seed(0)
    return Branches([tower() for _ in range(count)]).eval()


def random_tree(dice, depth):
    if depth == 0:
        return dice.choice([tower, lambda: nn.Linear(8, 8), lambda: nn.BatchNorm1d(8), nn.Identity])()
    child = random_tree(dice, depth - 1)
    return dice.choice(
        [
            lambda: Branches([copy.deepcopy(child) for _ in range(3)]),
            lambda: Branches([child, *(nn.Linear(8, 8) for _ in range(6))]),
            lambda: nn.Sequential(child, random_tree(dice, depth - 1)),
            lambda: Twice(child),
        ]
    )()


@pytest.mark.parametrize("seed", range(8))
def test_any_tree_of_modules_can_be_unflattened(optimized, seed):
    torch.manual_seed(seed)
    net, x = nn.Sequential(random_tree(random.Random(seed), 2), towers(6)).eval(), torch.randn(3, 8)
    program = in_form(export(net, (x,)), ["default", "functional", "core"][seed % 3])
    for flags in MODES[:2]:
        result = optimized(program, *flags)
        assert len(result.graph.nodes) < len(program.graph.nodes)
        assert_close(unflatten(result)(x), net(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("flags", MODES[:2])
def test_a_preserved_module_can_still_be_swapped(optimized, flags):
    net, x = towers(14), torch.randn(3, 8)
    program = export(net, (x,), preserve_module_call_signature=("branches.6",))
    result = optimized(program, *flags)
    assert calls(result, "linear") < calls(program, "linear")
    modules = unflatten(result)
    assert_close(modules(x), net(x))
    net.branches[6] = nn.Tanh()
    modules.set_submodule("branches.6", nn.Tanh())
    assert_close(modules(x), net(x))


def tables(m, x):
    """A buffer follows the module to another dtype. A plain attribute and a factory do not, unless they are cast."""
    steps = torch.arange(8.0) / 8
    y = m.net(x * m.buffer.exp() + steps.type_as(m.buffer) + x.new_ones(8))
    return y, m.conv(x[None, :, :, None]) * 2 + 1, (m.plain * 2 + torch.arange(8.0)) * x.sum().gt(-99)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("flags", MODES)
def test_the_result_follows_a_change_of_dtype(optimized, module, flags, dtype):
    net = module(tables, net=towers(), plain=torch.randn(8), buffer=nn.Buffer(torch.randn(8)))
    net.conv = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3))
    x = torch.randn(3, 8)
    program = export(net.eval(), (x,))
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
        program.graph.erase_node(node)
    got = optimized(program, *flags).module().to(dtype)(x.to(dtype))
    tolerance = 1e-4 if dtype == torch.float64 else 0.1
    assert_close(got, net.to(dtype)(x.to(dtype)), atol=tolerance, rtol=tolerance)


def in_place_sums(m, x):
    return torch.stack([layer(x).add_(table) for layer, table in zip(m.layers, m.plain, strict=True)])


PROMOTIONS = {
    "softmax in f32": lambda m, x: m.layers[0](x.softmax(-1, dtype=torch.float32).type_as(x)),
    "cast back": lambda m, x: m.layers[0]((x * m.plain[0]).type_as(x)),
    "plain factors": lambda m, x: torch.stack([layer(x) * torch.tensor(i + 0.5) for i, layer in enumerate(m.layers)]),
    "in-place sums": in_place_sums,
    "fractions of integers": lambda m, x: (m.steps * 0.5, x * (m.steps / 4), x * (m.steps > 2)),
}


@pytest.mark.parametrize("name", PROMOTIONS)
def test_promotions_after_a_change_of_dtype_stay_as_they_were(optimized, module, name):
    net = module(PROMOTIONS[name], layers=nn.ModuleList(nn.Linear(8, 8) for _ in range(16)))
    net.plain, net.steps = [torch.randn(8) for _ in range(16)], nn.Buffer(torch.arange(8))
    x = torch.randn(3, 8)
    program = export(net, (x,))
    wanted = copy.deepcopy(net).bfloat16()(x.bfloat16())
    for flags in MODES:
        assert_close(optimized(program, *flags).module().bfloat16()(x.bfloat16()), wanted, atol=0.1, rtol=0.05)


def test_an_input_is_still_cast_to_the_dtype_of_the_weights(optimized, module):
    net, x = module(lambda m, x: m.layer(x.type_as(m.layer.weight)), layer=nn.Linear(4, 4)), torch.randn(3, 4)
    program = export(net, (x,))
    for flags in MODES:
        assert_close(optimized(program, *flags).module().double()(x), copy.deepcopy(net).double()(x))


def test_a_frozen_model_with_a_tied_embedding_can_be_copied(optimized, module):
    net, ids = module(lambda m, ids: m.table(ids) @ m.table.weight.T, table=nn.Embedding(9, 4)), torch.arange(3)
    assert_close(copy.deepcopy(optimized(export(net, (ids,)), "--freeze").module())(ids), net(ids))


def test_a_frozen_model_moves_to_another_device(optimized):
    result = optimized(export(towers(), (torch.randn(3, 8),)), "--freeze").module().to("meta")
    assert result(torch.randn(3, 8, device="meta")).is_meta


@pytest.mark.parametrize("strict", [False, True])
def test_checkpoints_keep_their_keys_and_order(optimized, module, tmp_path, strict):
    net = module(lambda m, x: m.z(m.a(x)), z=towers(6), spare=nn.BatchNorm1d(2), a=towers(7)).eval()
    net.z.branches[1][0].weight = net.a.branches[0][0].weight
    x = torch.randn(3, 8)
    result = optimized(export(net, (x,), strict=strict))
    program = torch.export.load(tmp_path / "in.pt2")
    assert list(result.state_dict) == list(program.state_dict)
    assert list(result.module().state_dict()) == list(program.module().state_dict())
    checkpoint = {name: value / 2 + 0.1 for name, value in program.module().state_dict().items()}
    before, after = program.module(), result.module()
    before.load_state_dict(checkpoint)
    after.load_state_dict(checkpoint)
    assert_close(after(x), before(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", ["default", "functional", "core"])
def test_the_dialect_stays(optimized, module, form):
    net = module(lambda m, x, bits: m.net(x * ((bits >> 1) ^ (bits << 2) | (bits & 3))), net=towers())
    program = in_form(export(net, (torch.randn(3, 8), torch.arange(8))), form)
    assert optimized(program).dialect == program.dialect


def test_an_update_stays_functional_if_that_is_asked_for(optimized, module, tmp_path):
    net = module(lambda m, x: m.cache[1].copy_(x).sum(), cache=nn.Buffer(torch.zeros(4, 8)))
    program = in_form(export(net, (torch.randn(8),)), "functional")
    assert optimized(program).dialect == "TRAINING"
    (tmp_path / "c.json").write_text('{"post_grad_fusion_options": {"reinplace": {"keep_dialect": true}}}')
    assert optimized(program, "--config", tmp_path / "c.json").dialect == "ATEN"


def test_returned_tensors_are_one_object_only_where_they_were(optimized, module):
    def views(m, x):
        y = x.sin()
        same = [y.view(2, 3), y[:], y.expand(2, 3), y.t().t(), y.detach(), torch.cat(y.split(1))]
        return y, y, *same, x.view(2, 3), x.reshape(2, 3), x[...], m.w.view(2, 3), m.w.view(2, 3), y.contiguous()

    def identities(program):
        module, x = program.module(), torch.randn(2, 3)
        with torch.no_grad():
            tensors = (x, module.w, *module(x))
        return [[a is b for b in tensors].index(True) for a in tensors]

    program = export(module(views, w=nn.Parameter(torch.randn(2, 3))), (torch.randn(2, 3),))
    for flags in MODES:
        assert identities(optimized(program, *flags)) == identities(program)


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
@pytest.mark.parametrize("form", ["default", "core"])
def test_an_export_under_another_default_dtype(optimized, weft, module, tmp_path, dtype, form):
    def defaults(m, x, n):
        made = [torch.zeros(8), torch.full((8,), 0.3), torch.arange(0, 4, 0.5), torch.where(n > 2, 1.0, 0.1)]
        return m.net(x), *made, n / 3, n * 0.1, n.sqrt(), torch.arange(8).sin(), 2.5**n, n.clamp(max=2.5), (n > 1) + 0.5

    with default_dtype(dtype):
        inputs = (torch.randn(3, 8), torch.arange(8))
        program = in_form(export(module(defaults, net=towers()), inputs), form)
        for flags in MODES[:2]:
            got = optimized(program, *flags, "--verify").module()(*inputs)
            assert_close(got, program.module()(*inputs), atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("flags", MODES[:2])
def test_an_export_inside_autocast(binary, tmp_path, flags):
    net, x = towers(), torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        torch.export.save(export(net, (x,)), tmp_path / "in.pt2")
        subprocess.run([binary, "opt", tmp_path / "in.pt2", "-o", tmp_path / "out.pt2", *flags], check=True)
        assert_close(torch.export.load(tmp_path / "out.pt2").module()(x), net(x))


@pytest.mark.parametrize("flags", MODES[:2])
def test_an_export_with_fake_weights_takes_real_ones_later(binary, tmp_path, flags):
    with FakeTensorMode():
        fake, example = towers(), torch.randn(3, 8)
    program = export(fake, (example,))
    program.example_inputs = None  # PyTorch cannot load fake ones.
    torch.export.save(program, tmp_path / "in.pt2")
    subprocess.run([binary, "opt", tmp_path / "in.pt2", "-o", tmp_path / "out.pt2", *flags], check=True)
    result, net, x = torch.export.load(tmp_path / "out.pt2"), towers(), torch.randn(3, 8)
    assert calls(result, "linear") < 16
    loaded = result.module()
    loaded.load_state_dict(net.state_dict(), assign=True)
    assert_close(loaded(x), net(x))


def test_a_model_keeps_its_name_in_a_package(weft, refusal, tmp_path):
    net, x = towers(), torch.randn(3, 8)
    program = export(net, (x,))
    package_pt2(str(tmp_path / "in.pt2"), exported_programs={"ranker.v2": program}, extra_files={"note": "kept"})
    weft("opt", tmp_path / "in.pt2", "-o", tmp_path / "text.weft", "--freeze")
    weft("opt", tmp_path / "text.weft", "-o", tmp_path / "out.pt2")
    package = load_pt2(str(tmp_path / "out.pt2"))
    assert_close(package.exported_programs["ranker.v2"].module()(x), net(x))
    assert package.extra_files == {"note": "kept"}

    package_pt2(str(tmp_path / "two.pt2"), exported_programs={"a": program, "b": program})
    assert 'the programs "a", "b"' in refusal("opt", tmp_path / "two.pt2", "-o", tmp_path / "out.pt2")


def test_a_package_with_compiled_code_is_refused(refusal, tmp_path):
    torch.export.save(export(towers(), (torch.randn(3, 8),)), tmp_path / "in.pt2")
    with zipfile.ZipFile(tmp_path / "in.pt2", "a") as package:
        package.writestr("in/data/aotinductor/model/kernels.wrapper.so", "compiled from the old graph")
    assert "compiled code" in refusal("opt", tmp_path / "in.pt2", "-o", tmp_path / "out.pt2")
    assert not (tmp_path / "out.pt2").exists()


def test_running_out_of_memory_is_an_error_at_any_point(binary, tmp_path):
    net = nn.Sequential(nn.Conv2d(512, 512, 3), nn.BatchNorm2d(512), *(nn.Tanh() for _ in range(300))).eval()
    torch.export.save(export(net, (torch.randn(1, 512, 3, 3),)), tmp_path / "in.pt2")
    outcomes = []
    for megabytes in range(32, 1000, 4):
        command = ["prlimit", f"--as={megabytes << 20}", binary, "opt", "in.pt2", "--freeze", "-o", "out.pt2"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        outcomes.append(done.returncode)
        if done.returncode == 0:
            break
        # Status 127 means that the limit was too low even to load the binary.
        assert done.returncode == 127 or (done.returncode == 1 and "memory" in done.stderr), done.stderr
        assert [path.name for path in tmp_path.iterdir()] == ["in.pt2"]
    assert 1 in outcomes
    assert calls(torch.export.load(tmp_path / "out.pt2"), "batch_norm") == 0
