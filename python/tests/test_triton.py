import operator

import pytest
import torch
import torch._inductor.config
from models import assert_close, count
from torch import fx
from torch._higher_order_ops.triton_kernel_wrap import triton_kernel_wrapper_functional, triton_kernel_wrapper_mutation
from torch._subclasses import FakeTensorMode

import weft

aten = torch.ops.aten


def kernel(source, first, second):
    """Stands for a Triton kernel, which needs a GPU. It shifts, so an output that overlaps `source` would show."""
    for i in range(1, len(source)):
        first[i] += source[i - 1]
        second[i] *= source[i - 1]


class Interpreter(fx.Interpreter):
    def call_function(self, target, args, kwargs):
        if target not in (triton_kernel_wrapper_functional, triton_kernel_wrapper_mutation):
            return super().call_function(target, args, kwargs)
        cloned = kwargs.get("tensors_to_clone", [])
        tensors = {name: x.clone() if name in cloned else x for name, x in kwargs["kwargs"].items()}
        kernel(**tensors)
        return {name: tensors[name] for name in cloned}


def call_graph(source, first, second, returned=()):
    """Returns a graph such as Inductor's passes see, which calls the kernel on `x`, `sin` or `cos`."""
    graph = fx.Graph()
    nodes = {"x": graph.placeholder("x")}
    nodes |= {name: graph.call_function(getattr(aten, name).default, (nodes["x"],)) for name in ("sin", "cos")}
    launch = {"kernel_idx": 0, "constant_args_idx": 0, "grid": [(1, 1, 1)], "tma_descriptor_metadata": {}}
    tensors = {"source": nodes[source], "first": nodes[first], "second": nodes[second]}
    call = graph.call_function(
        triton_kernel_wrapper_functional, kwargs={**launch, "kwargs": tensors, "tensors_to_clone": ["first", "second"]}
    )
    results = [graph.call_function(operator.getitem, (call, name)) for name in ("first", "second")]
    graph.output((*results, *(nodes[name] for name in returned)))
    with FakeTensorMode():
        for node in (*nodes.values(), *results):
            node.meta["val"] = torch.empty(5)
    call.meta["val"] = {"first": results[0].meta["val"], "second": results[1].meta["val"]}
    return fx.GraphModule({}, graph)


@pytest.mark.parametrize(
    ("arguments", "clones"),
    [
        (("x", "sin", "cos"), 0),
        (("x", "sin", "cos", ["cos"]), 1),
        (("sin", "sin", "cos"), 1),
        (("sin", "x", "cos"), 1),
        (("x", "sin", "cos", ["sin", "cos"]), 2),
    ],
)
def test_a_clone_goes_only_if_nothing_sees_the_write(arguments, clones, log):
    module, x = call_graph(*arguments), torch.randn(5)
    wanted, given = Interpreter(module).run(x), x.clone()

    with torch._inductor.config.patch(post_grad_custom_post_pass=weft.InductorPass()):
        torch._inductor.config.post_grad_custom_post_pass(module.graph)
    module.graph.eliminate_dead_code()

    assert log("WARNING") == []
    assert count(module, "clone") + 2 * count(module, "triton_kernel_wrapper_functional") == clones
    assert_close(Interpreter(module).run(given), wanted)
    assert_close(given, x, 0)


def test_an_earlier_pass_keeps_the_graph_functional():
    module = call_graph("x", "sin", "cos")
    with torch._inductor.config.patch(post_grad_custom_pre_pass=weft.InductorPass()):
        torch._inductor.config.post_grad_custom_pre_pass(module.graph)
    assert count(module, "triton_kernel_wrapper_functional") == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("route", ["backend", "pass"])
def test_a_real_kernel(route, log):
    from triton_kernels import accumulate

    def function(x):
        first, second = x.sin(), x.cos()
        kept = second.clone()
        accumulate[(1,)](x, first, second, SIZE=8)
        return first, second, kept

    x = torch.randn(8, device="cuda")
    arguments = (
        {"backend": "weft"} if route == "backend" else {"options": {"post_grad_custom_post_pass": weft.InductorPass()}}
    )
    with torch.compiler.config.patch(force_disable_caches=True):
        assert_close(torch.compile(function, fullgraph=True, **arguments)(x), function(x))
    assert log("WARNING") == []
    assert route == "backend" or "reinplace" in log("INFO")[0]
