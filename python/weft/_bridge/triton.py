"""Translates the functional call of a user's Triton kernel, so that `reinplace` can drop its clones.

PyTorch's `triton_kernel_wrapper_functional` clones the tensors that the kernel writes, and returns a dictionary of the
clones. In weft the call is the op `weft.triton_kernel`, which python/bindings/context.cpp defines.
"""

from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.triton_kernel_wrap import triton_kernel_wrapper_functional, triton_kernel_wrapper_mutation
from torch.fx.experimental.symbolic_shapes import statically_known_true

OP = "torch.ops.weft.triton_kernel.default"
_MOST_OUTPUTS = 8


def is_call(node: fx.Node) -> bool:
    return node.target is triton_kernel_wrapper_functional


def keep_alive(graph: fx.Graph) -> None:
    """Keeps FX from removing the calls that write in place, which it takes for dead code since they have no result.

    A copy of the graph loses this protection, so only a pass at the end of Inductor's pipeline may make such calls.
    """
    for node in graph.find_nodes(op="call_function", target=triton_kernel_wrapper_mutation):
        node.is_impure = lambda *_, **__: True


def _written(node: fx.Node) -> list[fx.Node]:
    return [node.kwargs["kwargs"][name] for name in node.kwargs["tensors_to_clone"]]


def is_readable(node: fx.Node) -> bool:
    """Whether the node calls a kernel, and `aten.clone` would keep the layout of each tensor that the kernel writes."""
    if not is_call(node) or not 0 < len(_written(node)) <= _MOST_OUTPUTS:
        return False
    return all(_is_laid_out_as_its_clone(operand.meta["val"]) for operand in _written(node))


def _is_laid_out_as_its_clone(tensor: torch.Tensor) -> bool:
    pairs = zip((0, *tensor.clone().stride()), (tensor.storage_offset(), *tensor.stride()), strict=True)
    return all(statically_known_true(clones == own) for clones, own in pairs)


def _without_outputs(node: fx.Node) -> dict[str, Any]:
    """Returns the call's arguments, with None for each tensor that the kernel writes."""
    arguments = {**node.kwargs["kwargs"], **dict.fromkeys(node.kwargs["tensors_to_clone"])}
    return {**{key: value for key, value in node.kwargs.items() if key != "tensors_to_clone"}, "kwargs": arguments}


def inputs_of(node: fx.Node) -> list[fx.Node]:
    """Returns the tensors that the kernel only reads, and the sizes in its arguments and its grid."""
    found: dict[fx.Node, None] = {}
    fx.map_arg(_without_outputs(node), found.setdefault)
    return list(found)


def outputs_of(node: fx.Node) -> dict[str, object]:
    """Returns the arguments of weft's op that say what the kernel writes."""
    outputs = {f"out{index}": operand for index, operand in enumerate(_written(node))}
    return {"cloned": list(outputs), **outputs}


def build(graph: fx.Graph, arguments: dict[str, Any]) -> tuple[fx.Node, dict[str, fx.Node | None]]:
    """Adds the call that weft's op stands for, and returns it with the node that holds each written tensor afterwards.

    If all the clones are still needed, the call stays functional, and None stands for the item of its result.
    """
    original = arguments["launch"]
    names = original.kwargs["tensors_to_clone"]
    inputs = dict(zip(inputs_of(original), arguments["inputs"], strict=True))
    call = dict(fx.map_arg(_without_outputs(original), inputs.__getitem__))
    written = {name: arguments[f"out{index}"] for index, name in enumerate(names)}
    if len(arguments["cloned"]) == len(names):
        call |= {"kwargs": {**call["kwargs"], **written}, "tensors_to_clone": names}
        return graph.call_function(triton_kernel_wrapper_functional, kwargs=call), dict.fromkeys(names)
    for index, name in enumerate(names):
        if f"out{index}" in arguments["cloned"]:
            source, written[name] = written[name], graph.call_function(torch.ops.aten.clone.default, (written[name],))
            written[name].meta["val"] = source.meta["val"]
    call["kwargs"] = {**call["kwargs"], **written}
    return graph.call_function(triton_kernel_wrapper_mutation, kwargs=call), written
