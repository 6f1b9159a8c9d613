"""Effects of ATen's ops that their results do not show, from the schemas of the installed PyTorch and by example."""

import json
import re
import subprocess
import zipfile

import pytest
import torch
from conftest import OP_TABLE
from torch import nn
from torch.export import export
from torch.testing import assert_close


def all_schemas():
    schemas = (s for s in torch._C._jit_get_all_schemas() if s.name.split("::")[0] in ("aten", "prims"))
    return [s for s in schemas if torch._C._dispatch_has_kernel(f"{s.name}.{s.overload_name}".rstrip("."))]


def shown_effects(weft, module, tmp_path, schemas):
    """Returns the effects that weft assumes for each op, called with all its tensors.

    None for an op in weft's table.
    """
    torch.export.save(export(module(lambda m, x: x.sin()), (torch.randn(2),)), tmp_path / "in.pt2")
    with zipfile.ZipFile(tmp_path / "in.pt2") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    model = json.loads(files["in/models/model.json"])
    graph = model["graph_module"]["graph"]
    given = graph["nodes"][0]["inputs"][0]["arg"]
    for i, schema in enumerate(schemas):
        tensors = [a for a in schema.arguments if "Tensor" in str(a.type)]
        graph["tensor_values"][f"r{i}"] = graph["tensor_values"]["sin"]
        graph["nodes"].append(
            {
                "target": f"torch.ops.{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}",
                "inputs": [{"name": a.name, "arg": given, "kind": 2 if a.kwarg_only else 1} for a in tensors],
                "outputs": [{"as_tensor": {"name": f"r{i}"}}],
                "metadata": {},
            }
        )
    files["in/models/model.json"] = json.dumps(model)
    with zipfile.ZipFile(tmp_path / "all.pt2", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    found = dict(re.findall(r"(?m)^%r(\d+): .*? = unknown(<.*?>)?", weft("show", tmp_path / "all.pt2")))
    return [found[str(i)] or "writes, aliases" for i in range(len(schemas))]


def test_every_schema_that_writes_or_aliases_is_taken_to(weft, module, tmp_path):
    known = {op["name"]: op for op in OP_TABLE}
    carried, wrong = [], []
    for schema in all_schemas():
        name = f"{schema.name.replace('::', '.')}.{schema.overload_name}".rstrip(".")
        written = {a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write}
        # A dropout writes only in training, which weft's table tells from its arguments.
        if name not in known:
            carried += [schema] if any("Tensor" in str(a.type) for a in schema.arguments) else []
        elif "dropout_" not in name and not written <= {
            param["name"] for param in known[name]["params"] if param["written"]
        }:
            wrong.append(f"{schema} writes")
    assert len(carried) > 2000
    for schema, effects in zip(carried, shown_effects(weft, module, tmp_path, carried), strict=True):
        # The schema of `prims::as_strided` says that it writes, but the op only makes a view.
        if schema.is_mutable and "writes" not in effects and schema.name != "prims::as_strided":
            wrong.append(f"{schema} writes")
        if any(result.alias_info for result in schema.returns) and "aliases" not in effects:
            wrong.append(f"{schema} aliases")
        if re.search("::__(?!i)", schema.name) and not schema.is_mutable and "writes" in effects:
            wrong.append(f"{schema} does not write")
    assert not wrong, "\n".join(wrong)


def addressing(read):
    def function(m, x, y):
        base = x * 2
        row = base[1]
        updated = torch.slice_scatter(base, y, 0, 0, 1)
        return read(row) + 0, updated + 0

    return function


def resolving(lazy, copy):
    """`view_as_real` and a view of another dtype refuse a tensor with the conjugate or the negative bit."""
    return lambda m, x, y: copy(lazy(torch.view_as_complex(x.view(3, 2, 2) * 2))).view(torch.int32) + 1


COPIES = [torch.clone, lambda z: torch.cat([z]), lambda z: z * 1, lambda z: z.to(z.dtype, copy=True)]
CASES = [
    addressing(lambda row: torch.as_strided_copy(row, (4,), (1,), 0)),
    addressing(lambda row: torch.as_strided(row, (4,), (1,), 0)),
    *(resolving(lazy, copy) for lazy in (torch.conj, lambda z: z.mH.mT, lambda z: z.conj().imag) for copy in COPIES),
]


@pytest.mark.parametrize("function", CASES)
def test_an_op_sees_what_it_saw(optimized, module, function):
    inputs = (torch.randn(3, 4), torch.randn(1, 4))
    program = export(module(function), inputs)
    for flags in ((), ("--passes", "reinplace")):
        assert_close(optimized(program, *flags).module()(*inputs), program.module()(*inputs))


@pytest.mark.parametrize("flags", [(), ("--freeze",), ("--freeze", "--target", "cpu")])
def test_a_zero_coefficient_ignores_its_term(optimized, module, flags):
    def products(m, x, bias):
        ignored = [torch.addmm(layer.bias, x * i, layer.weight, alpha=0) for i, layer in enumerate(m.layers)]
        folded = torch.addmm(m.layers[0].bias, m.nan, m.nan, alpha=0) + x.nan_to_num()[0]
        return torch.stack(ignored), folded, torch.stack([bias.addmm(y, y, beta=0) for y in ignored])

    net = module(products, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(8)))
    net.nan = nn.Buffer(torch.full((4, 4), torch.nan))
    inputs = (net.nan.clone(), net.nan.clone())
    assert_close(optimized(export(net, inputs), *flags).module()(*inputs), net(*inputs))


@pytest.mark.skipif(torch.__version__ < "2.11", reason="an archive cannot hold a level of vmap before PyTorch 2.11")
def test_nothing_fuses_across_a_level_of_vmap(binary, module, tmp_path):
    def mapped(m, x):
        inside = torch.vmap(lambda row: sum(layer(row).tanh() for layer in m.layers[:6]))(x)
        return inside + sum(layer(x).tanh() for layer in m.layers[6:])

    net, x = module(mapped, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(12))), torch.randn(3, 4)
    torch.export.save(export(net, (x,), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),)), tmp_path / "in.pt2")
    subprocess.run([binary, "opt", tmp_path / "in.pt2", "-o", tmp_path / "out.pt2", "--freeze"], check=True)
    x = torch.randn(5, 4)
    assert_close(torch.export.load(tmp_path / "out.pt2").module()(x), net(x))
