"""What weft writes must load in PyTorch and compute what the original does."""

import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

DYNAMIC = torch.export.Dim.DYNAMIC


@torch.library.custom_op("weft_test::add_into", mutates_args=["target"])
def add_into(target: torch.Tensor, source: torch.Tensor, factors: list[float], label: str = "") -> None:
    target.add_(source * sum(factors))


def towers(m, x):
    """Gives the passes something to do beside the feature under test."""
    return sum(layer(x * i) for i, layer in enumerate(m.layers))


def data_dependent(m, x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    kept = x[x[:, 0] > -9]
    return towers(m, kept).sum(0), torch.zeros(count), x * (x.shape[0] / 2), x.new_ones(2 ** x.shape[0])


def regions(m, x):
    with torch.no_grad():
        quiet = towers(m, x)
    with torch.autocast("cpu", torch.bfloat16):
        # The towers are not summed, because `merge_sums` would round a sum of bf16 values less often than PyTorch does.
        low = torch.stack([layer(x * i) for i, layer in enumerate(m.layers)])
    return quiet, low, torch.cond(x.sum() > 0, lambda y: towers(m, y), lambda y: y.cos(), (x,))


def loop(m, x):
    from torch._higher_order_ops.while_loop import while_loop

    return while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (torch.tensor(0), towers(m, x)))


def mutation(m, x):
    x[0].mul_(2)
    y = towers(m, x)
    add_into(y, x, [1.0, 0.5], label="a")
    torch._foreach_add_([x, y], 1)
    return y, m.norm.train()(x), x


def arguments(m, x):
    y = towers(m, x)
    padded = F.pad(y, (1, 2), value=-float("inf"))
    grown = F.interpolate(y[None], scale_factor=2.0)
    return (
        padded,
        grown,
        y[:, torch.tensor([1, 0])],
        torch.einsum("ij,kj", y, y),
        *y.max(1),
        y * 1j,
        y.to(torch.float8_e5m2).float(),
    )


def literals(m, x):
    y = towers(m, x)
    return y, y, x, None, 3, x.shape[0], x.shape[0] // 2, {"half": y[: x.shape[0] // 2]}


def literal_and_scaled_size(m, x):
    grown = F.interpolate(towers(m, x).t()[None], scale_factor=1.5)
    return grown * torch.tensor([2.0]).exp(), F.adaptive_avg_pool2d(x, 1)


def odd_biases(m, x):
    x = x.expand(3, *x.shape)
    shapes = [(), (1,), (4,), (1, 4), (3, 1, 4), (1, 1, 1)]
    biases = [[layer.weight.flatten()[: torch.Size(s).numel()].view(s) for layer in m.layers] for s in shapes]
    apart = [F.linear(x * i, layer.weight, b[i]) for b in biases for i, layer in enumerate(m.layers)]
    shared = [F.linear(x, layer.weight, b[i]) for b in biases for i, layer in enumerate(m.layers)]
    return torch.stack(apart + shared)


def with_layers(module, function):
    net = module(function, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(6)), norm=nn.BatchNorm1d(4))
    net.layers[1].weight = net.layers[0].weight
    return net


def assert_same_behaviour(original, rewritten, rows):
    before, after = torch.export.load(original).module(), torch.export.load(rewritten).module()
    for count in rows:
        x = torch.randn(count, 4)
        given = x.clone()
        with torch.no_grad():
            for want, got in zip(tree_leaves(before(x)), tree_leaves(after(given)), strict=True):
                torch.testing.assert_close(got, want, check_stride=True, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(given, x)


@pytest.mark.parametrize("form", ["default", "functional", "core"])
@pytest.mark.parametrize(
    "function", [data_dependent, regions, loop, mutation, arguments, literals, literal_and_scaled_size, odd_biases]
)
def test_features_survive_every_route(weft, module, tmp_path, function, form):
    program = torch.export.export(
        with_layers(module, function), (torch.randn(6, 4),), dynamic_shapes=(({0: DYNAMIC},),)
    )
    if form != "default":
        program = program.run_decompositions({} if form == "functional" else None)
    source, text, result = tmp_path / "in.pt2", tmp_path / "text.weft", tmp_path / "out.pt2"
    torch.export.save(program, source)

    weft("opt", source, "-o", result, "--passes", "batch_linear_lhs,batch_linear,batch_linear_post_grad")
    assert_same_behaviour(source, result, [6, 8])
    weft("opt", source, "-o", text, "--freeze", "--target", "cpu")
    weft("opt", text, "-o", result, "--freeze")
    assert_same_behaviour(source, result, [6, 8])


def test_result_can_be_decomposed_and_saved_again(weft, module, tmp_path):
    net = with_layers(module, lambda m, x: towers(m, x.expand(2, *x.shape)))
    torch.export.save(
        torch.export.export(net, (torch.randn(6, 4),), dynamic_shapes=(({0: DYNAMIC},),)), tmp_path / "a.pt2"
    )
    assert "batch_linear 1" in weft("opt", tmp_path / "a.pt2", "-o", tmp_path / "b.pt2", "--freeze")
    torch.export.save(torch.export.load(tmp_path / "b.pt2").run_decompositions(), tmp_path / "c.pt2")
    weft("opt", tmp_path / "c.pt2", "-o", tmp_path / "d.pt2")
    assert_same_behaviour(tmp_path / "a.pt2", tmp_path / "d.pt2", [6, 9])


def test_tied_weights_stay_tied(weft, module, tmp_path):
    torch.export.save(torch.export.export(with_layers(module, towers), (torch.randn(6, 4),)), tmp_path / "a.pt2")
    weft("opt", tmp_path / "a.pt2", "-o", tmp_path / "b.weft")
    weft("opt", tmp_path / "b.weft", "-o", tmp_path / "c.pt2")
    state = torch.export.load(tmp_path / "c.pt2").state_dict
    assert (
        state["layers.0.weight"].data_ptr()
        == state["layers.1.weight"].data_ptr()
        != state["layers.2.weight"].data_ptr()
    )


def test_text_written_by_hand_becomes_an_archive(weft, tmp_path):
    (tmp_path / "m.weft").write_text("""weft 1
        symbol rows in [2, 100] hint 5
        input %"my input": f32[rows, 4]
        %if = aten.clamp(%"my input", max=0.5)
        %n = aten.sym_size.int(%if, 0)
        %self = aten.reshape(%if, [2, %n, 2])
        output %self
        mutate %"my input" = %if
        end""")
    weft("opt", tmp_path / "m.weft", "-o", tmp_path / "m.pt2")
    x = torch.randn(7, 4)
    wanted = x.clamp(max=0.5)
    assert torch.equal(torch.export.load(tmp_path / "m.pt2").module()(x), wanted.reshape(2, 7, 2))
    assert torch.equal(x, wanted)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_zip64_sizes_and_offsets_are_read(weft, module, tmp_path, monkeypatch, compression):
    model = module(lambda m, x: m.layer(x), layer=torch.nn.Linear(4, 4))
    torch.export.save(torch.export.export(model, (torch.randn(2, 4),)), tmp_path / "small.pt2")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 8)
    with zipfile.ZipFile(tmp_path / "small.pt2") as small, zipfile.ZipFile(tmp_path / "64.pt2", "w") as rewritten:
        for name in small.namelist():
            rewritten.writestr(name, small.read(name), compression)
    assert weft("run", tmp_path / "64.pt2") == weft("run", tmp_path / "small.pt2")
