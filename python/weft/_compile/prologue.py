"""Keeps the stacks of live weights out of the graph that Inductor compiles.

A batched model stacks hundreds of weights in each call. Inductor takes long to compile a kernel with that many
arguments, and its wrappers spend microseconds of Python on each input and on each input's gradient. ATen's own `stack`
does the same work in C++. So such joins run first, in eager PyTorch, and Inductor gets their results as inputs.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode

Compiler = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]

_JOINS = (torch.ops.aten.stack.default, torch.ops.aten.cat.default)
# For fewer weights, the further call costs more than the inputs that it saves.
_FEWEST_WEIGHTS = 5
# A CUDA graph replays its own joins for free, and must copy in the results of others. Only handling the gradients of
# this many weights in all costs it more.
_FEWEST_WEIGHTS_OF_A_REPLAY = 64


def joins_of(weights: set[fx.Node], graph: fx.Graph) -> list[fx.Node]:
    """Returns the joins that read nothing but these weights, and whose results the graph keeps to itself."""

    def is_movable(node: fx.Node) -> bool:
        return weights.issuperset(node.all_input_nodes) and node.meta["val"].is_contiguous() and _is_only_read(node)

    return [node for node in graph.nodes if node.target in _JOINS and is_movable(node)]


def _is_only_read(join: fx.Node) -> bool:
    """Whether only ATen ops read the result and its views. An input must not be written or returned."""
    views = [join]
    while views:
        for user in views.pop().users:
            schema = getattr(user.target, "_schema", None)
            if user.target is not operator.getitem and (schema is None or schema.is_mutable):
                return False
            if user.target is operator.getitem or user.target.is_view:
                views.append(user)
    return True


def compile_without_joins(
    module: fx.GraphModule, inputs: list[Any], weights: set[fx.Node], compiler: Compiler, *, trains: bool, replays: bool
) -> Callable[..., Any]:
    """Returns a function that does what `module` does.

    `weights` are placeholders that the module never writes. `trains` says whether autograd records any of its calls,
    and `replays` whether the compiler makes CUDA graphs.
    """
    joins = [node for node in joins_of(weights, module.graph) if len(node.all_input_nodes) >= _FEWEST_WEIGHTS]
    gradients = sum(len(node.all_input_nodes) for node in joins) if trains else 0
    if not joins or (replays and gradients < _FEWEST_WEIGHTS_OF_A_REPLAY):
        return compiler(module, inputs)
    given = dict(zip(module.graph.find_nodes(op="placeholder", sort=True), inputs, strict=True))
    moved = set(joins)
    passed_on = [node for node in given if not node.users or not moved.issuperset(node.users)]

    prologue = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in (*given, *joins):
        copies[node] = prologue.node_copy(node, copies.__getitem__)
    prologue.output([copies[node] for node in (*passed_on, *joins)])
    join_weights = fx.GraphModule(module, prologue).forward
    join_weights = join_weights if trains else torch.no_grad()(join_weights)

    examples = [given[node] for node in passed_on]
    with detect_fake_mode(inputs):
        for node in joins:
            like = node.meta["val"]
            needs_gradient = trains and any(given[x].requires_grad for x in node.all_input_nodes)
            example = torch.empty(like.shape, dtype=like.dtype, device=like.device)
            examples.append(example.requires_grad_(needs_gradient))
    compiled = compiler(_with_inputs(module, passed_on, joins), examples)
    return lambda *arguments: compiled(*join_weights(*arguments))


def _with_inputs(module: fx.GraphModule, placeholders: list[fx.Node], joins: list[fx.Node]) -> fx.GraphModule:
    """Returns a copy of the module that takes these placeholders and the joins. Dynamo still needs its own."""
    graph, copies = fx.Graph(), {}
    for node in (*placeholders, *joins):
        copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta) if node.op == "placeholder" else {}
        copies[node]._dynamo_source = getattr(node, "_dynamo_source", None)
    for node in module.graph.nodes:
        if node.op != "placeholder" and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    result = fx.GraphModule(module, graph)
    result.meta.update(module.meta)
    for name in ("_param_name_to_source", "_source_to_user_stacks"):
        if hasattr(module, name):
            setattr(result, name, getattr(module, name))
    return result
