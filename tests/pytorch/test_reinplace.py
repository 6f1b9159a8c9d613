"""Programs that weft has made in-place, against eager PyTorch on the functional originals."""

import json
import os
import random
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

COPIES = r"\w+_scatter|copy|where|index_put|index_copy|_foreach_\w*[^_]|auto_functionalized\w*"


@torch.library.custom_op("weft_test::flip_into", mutates_args=["dst"])
def flip_into(src: Tensor, dst: Tensor, scale: float = 2.0) -> None:
    for i in range(len(dst)):
        dst[i] = src[-1 - i] * scale


@torch.library.custom_op("weft_test::bump", mutates_args=["parts", "extra"])
def bump(parts: list[Tensor], extra: Tensor | None, by: Tensor) -> Tensor:
    for part in [*parts, *([] if extra is None else [extra])]:
        part.add_(by.sum())
    return by + 1


bump.register_fake(lambda parts, extra, by: by + 1)


def observe(program, inputs, buffers):
    """What a caller sees in two calls with grad mode off, and one in which the last input requires grad."""
    module, seen = program.module(), []
    state = [module.get_buffer(name) for name in buffers]
    for grad in (False, False, True):
        given = [x.clone() for x in inputs]
        given[-1].requires_grad_(grad)
        try:
            with torch.set_grad_enabled(grad):
                outputs = tree_leaves(module(*given))
        except RuntimeError:
            assert grad
            return seen
        storages = [x.untyped_storage().data_ptr() for x in outputs + given + state]
        seen.append([[storages.index(each) for each in storages], [x.detach().clone() for x in outputs + given]])
        seen.append([[stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1] for x in outputs])
        seen.append([x.detach().clone() for x in state])
    return seen


@pytest.fixture
def reinplace(weft, tmp_path):
    """Checks the contract, and returns the names of the copies that are left and of the write-backs."""

    def run(model, inputs, *flags, core=False):
        exported = torch.export.export(model, tuple(x.clone() for x in inputs))
        torch.export.save(exported.run_decompositions(None if core else {}), tmp_path / "in.pt2")
        weft("opt", tmp_path / "in.pt2", "-o", tmp_path / "out.pt2", *flags)
        before, after = (torch.export.load(tmp_path / name) for name in ("in.pt2", "out.pt2"))
        signature = (after if "--freeze" in flags else before).graph_signature
        buffers = [name for name in before.graph_signature.buffers if name in signature.buffers]
        wanted = observe(before, inputs, buffers)
        torch.testing.assert_close(observe(after, inputs, buffers)[: len(wanted)], wanted, equal_nan=True)
        names = [node.target.__name__.split(".")[0] for node in after.graph.nodes if node.op == "call_function"]
        written_back = [spec.target for spec in after.graph_signature.output_specs if "MUTATION" in spec.kind.name]
        return [name for name in names if re.fullmatch(COPIES, name)] + written_back

    return run


def statements(lines):
    def function(m, x, y, v):
        names = {"x": x, "y": y, "v": v, "s": m.state, "t": x.sin(), "out": [], "i": torch.tensor([2, 0])}
        for line in lines:
            exec(line, globals(), names)
        return [*names["out"], names["t"].cos()]

    return function


def model_of(module, lines):
    model = module(statements(lines))
    model.register_buffer("state", torch.randn(4, 4))
    return model, [torch.randn(4, 4), torch.randn(4, 4), torch.randn(4)]


WRITES = """
s[1:3, 2] = v[:2]; x[:, 1] = 2.0; s[0, 1] += 1; t.diagonal().zero_(); x.view(-1)[2:6] = v; s[1][i] = v[:2]
s.unbind(0)[2].add_(1); x.t()[i] = v; s[2:].index_copy_(1, i, y[:2, :2]); t[1:] = t[:-1].clone(); s[:, 0] = s[:, 1]
s.index_add_(0, i, y[:2]); x.scatter_(1, i[None], v[None]); x.mul_(2).add_(v)
torch._foreach_add_([x[0], x[1]], [v, y[3]], alpha=2); torch._foreach_lerp_([x, s], [y, t], 0.3)
flip_into(v, s[1]); flip_into(x[3], x[0]); out.append(bump([s[:2], s[2:].t(), t], None, v)); flip_into(y, t, 0.5)
"""
HAZARDS = """
out.append(x); out.append(s[1].clone()); out.append(t[2:]); t = t.index_put((i,), t[1:3]); old = t; out.append(s * 2)
t = t.select_scatter(t[1], 1, 2); out.append(x.diagonal_scatter(v)); x.copy_(t.t()); t = t.t(); s.copy_(y)
x.masked_fill_(y > 0, 3); t = t.slice_scatter(s[:2], end=2); x.copy_(x.sin().t())
a, b = t.chunk(2); out.append(t.index_copy(0, i, y[:2]).sin()); x.copy_(x.t().clone()); out.append(t.flip(0)[0])
torch._foreach_mul_([x, y], [y.clone(), x.clone()]); flip_into(t.clone(), t)
out.append(t.as_strided((2, 2), (5, 1), 1) + 1)
"""


def lines_of(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


@pytest.mark.parametrize("core", [False, True])
@pytest.mark.parametrize("line", lines_of(WRITES))
def test_a_write_leaves_no_copy_of_its_target(reinplace, module, line, core):
    assert reinplace(*model_of(module, [line]), core=core) == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEFT_PROGRAMS", 30))))
def test_random_programs_keep_the_contract(reinplace, module, seed):
    pool = [line for line in lines_of(WRITES + HAZARDS) if "view(-1)" not in line]
    lines = random.Random(seed).choices(pool, k=7) + ["out.append(locals().get('old', v) + locals().get('b', v)[0])"]
    flags = [["--passes", "reinplace"], [], ["--freeze"]][seed % 3]
    reinplace(*model_of(module, lines), *flags, core=seed % 2 == 1)


@pytest.mark.parametrize("last", ["s.add_(1)", "s.copy_(s.t().index_put((i,), v * 2).sin())"])
def test_a_write_after_one_that_makes_the_buffer_require_grad(reinplace, module, last):
    reinplace(*model_of(module, ["s.t()[i] = v", last]))


def test_the_older_form_of_a_custom_call(reinplace, module, tmp_path):
    with torch._export.config.patch(enable_auto_functionalized_v2_for_export=False):
        assert reinplace(*model_of(module, ["flip_into(y[0, :, None], s)"])) == []
        ambiguous = model_of(module, ["flip_into(v, s[1])", "out.append(bump([x, t], None, v))"])
        assert reinplace(*ambiguous).count("auto_functionalized") == 2
        option = {"written_arguments": "weft_test.flip_into(dst), weft_test.bump(parts, extra)"}
        (tmp_path / "config.json").write_text(json.dumps({"post_grad_fusion_options": {"reinplace": option}}))
        assert reinplace(*ambiguous, "--config", tmp_path / "config.json") == []


def test_a_cache_that_attention_reads(reinplace, module):
    def step(m, position, query):
        cache = m.cache
        for layer in range(2):
            cache[layer, 0].index_copy_(2, position, query.sin())
            cache[layer, 1][:, :, position] = query.cos()
            query = F.scaled_dot_product_attention(query, cache[layer, 0], cache[layer, 1])
        return query

    model = module(step)
    model.register_buffer("cache", torch.randn(2, 2, 1, 2, 16, 4))
    assert reinplace(model, [torch.tensor([3]), torch.randn(1, 2, 1, 4)]) == []


RANK = """
import subprocess, sys, torch, torch.distributed as dist
rank, folder, weft = int(sys.argv[1]), sys.argv[2], sys.argv[3]
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
ops, group = torch.ops._c10d_functional, dist.group.WORLD.group_name

class Model(torch.nn.Module):
    def forward(self, x, y):
        total = ops.wait_tensor(ops.all_reduce(x.sin(), "sum", group))
        x.copy_(ops.wait_tensor(ops.all_reduce(x, "max", group)))
        strided = ops.wait_tensor(ops.all_reduce(y.cos().t(), "sum", group))
        both = [ops.wait_tensor(each) for each in ops.all_reduce_coalesced([total * 2, y], "sum", group)]
        return total, strided.sum(0), *both

def inputs():
    torch.manual_seed(rank)
    return torch.randn(4, 4), torch.randn(4, 4)

paths = [f"{folder}/{name}{rank}.pt2" for name in ("in", "out")]
torch.export.save(torch.export.export(Model(), inputs()).run_decompositions({}), paths[0])
subprocess.run([weft, "opt", paths[0], "-o", paths[1]], check=True)
programs = [torch.export.load(path) for path in paths]
results = []
for program in programs:
    given = inputs()
    results.append((program.module()(*given), given))
torch.testing.assert_close(*results)
assert not torch.allclose(results[1][0][0], inputs()[0].sin()), "the other rank added nothing"
print(*(node.target.__name__ for node in programs[1].graph.nodes if "all_reduce" in str(node.target)))
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.skipif(not torch.distributed.is_gloo_available(), reason="PyTorch has no gloo")
def test_collectives_on_two_ranks(tmp_path, binary):
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, str(rank), tmp_path, binary],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        printed = [rank.communicate(timeout=120)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    wanted = "all_reduce_.default all_reduce_.default all_reduce.default all_reduce_coalesced_.default"
    assert [text.splitlines()[-1] for text in printed] == [wanted] * 2
