"""Restates the joins and splits of a graph that trains, so that its backward pass launches fewer kernels."""

import itertools
import operator
from typing import Any

import torch
from torch import fx

from weft._compile.prologue import joins_of

aten = torch.ops.aten

# The position of the axis among the arguments of each op that gives pieces.
_SPLITS = {aten.unbind.int: 1, aten.split.Tensor: 2, aten.split_with_sizes.default: 2}
# The gradient of a piece that is taken alone is as large as the whole tensor.
_MOST_PIECES_TAKEN_ALONE = 8


def make_gradients_contiguous(graph: fx.Graph, weights: set[fx.Node], *, replays: bool) -> None:
    """Makes each joined weight's gradient a contiguous piece of one tensor. `replays` means under CUDA graphs.

    Autograd keeps such a piece as the weight's `.grad`, whereas it copies any other with a kernel of its own.
    """
    for join in joins_of(weights, graph):
        values = {x: x.meta["example_value"] for x in join.all_input_nodes}
        are_dense = all(x.numel() and x.is_contiguous() for x in values.values())
        if not are_dense or not any(x.requires_grad for x in values.values()):
            continue
        axis = _axis_of(join, 1) % join.meta["val"].dim()
        if not axis:
            _flatten_gradient(join)
            continue
        kinds = {node: (x.shape, x.dtype) for node, x in values.items()}
        runs = [list(run) for _, run in itertools.groupby(join.args[0], kinds.get)]
        # A run may take a kernel in each direction, which only a CUDA graph launches for free.
        if replays or 2 * len(runs) < len(join.args[0]):
            _join_stacks(join, runs, axis)


def _join_stacks(join: fx.Node, runs: list[list[fx.Node]], axis: int) -> None:
    """Makes a join along a later axis read each run of like weights from a stack along the first axis."""
    pieces = []
    for run in runs:
        with join.graph.inserting_before(join):
            stack = join.graph.call_function(aten.stack.default, (run,))
            like = run[0].meta["example_value"]
            stack.meta["val"] = like.new_empty(len(run), *like.shape)
            piece = join.graph.call_function(aten.movedim.int, (stack, 0, axis))
            if join.target is aten.cat.default:
                piece = join.graph.call_function(aten.flatten.using_ints, (piece, axis, axis + 1))
        pieces.append(piece)
        _flatten_gradient(stack)
    with join.graph.inserting_before(join):
        whole = join.graph.call_function(aten.cat.default, (pieces, axis))
    join.target, join.args, join.kwargs = aten.contiguous.default, (whole,), {}


def _flatten_gradient(node: fx.Node) -> None:
    """Sends the node's value through a flat view, whose gradient has to be contiguous."""
    users, like = list(node.users), node.meta["val"]
    with node.graph.inserting_before(node.next):
        flat = node.graph.call_function(aten.reshape.default, (node, [-1]))
        restored = node.graph.call_function(aten.view.default, (flat, list(like.shape)))
    for user in users:
        user.replace_input_with(node, restored)


def take_few_pieces_alone(graph: fx.Graph) -> None:
    """Replaces each split of which few pieces are read. Its backward would fill every other piece's gradient with 0."""
    for split in [node for node in graph.nodes if node.target in _SPLITS and "val" in node.meta]:
        pieces, axis = split.meta["val"], _axis_of(split, _SPLITS[split.target])
        is_few = sum(bool(user.users) for user in split.users) <= min(_MOST_PIECES_TAKEN_ALONE, len(pieces) // 2)
        if not is_few or not all(map(_takes_one_piece, split.users)):
            continue
        if split.target is aten.unbind.int:
            calls: list[tuple[Any, ...]] = [(aten.select.int, index) for index in range(len(pieces))]
        elif all(isinstance(piece.shape[axis], int) for piece in pieces):
            ends = itertools.accumulate((piece.shape[axis] for piece in pieces), initial=0)
            calls = [(aten.slice.Tensor, *bounds) for bounds in itertools.pairwise(ends)]
        else:
            continue
        for user in list(split.users):
            if user.users:
                user.target, *place = calls[user.args[1]]
                user.args = (split.args[0], axis, *place)
            else:
                graph.erase_node(user)
        graph.erase_node(split)


def _takes_one_piece(node: fx.Node) -> bool:
    return node.target is operator.getitem and isinstance(node.args[1], int)


def _axis_of(node: fx.Node, position: int) -> Any:
    return node.args[position] if len(node.args) > position else node.kwargs.get("dim", 0)
