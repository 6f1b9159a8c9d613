"""Records the ATen ops that a call dispatches, by running the call on fake tensors."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._sympy import functions

aten = torch.ops.aten

# These ops only ask about a tensor, and their answers are known from the fake tensor.
_QUERIES = {"device", "layout", "dim", "size", "stride", "numel", "storage_offset", "is_contiguous"}
_ARITHMETIC: dict[type, Callable[[Any, Any], object]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    functions.FloorDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: torch.sym_max,
    functions.Min: torch.sym_min,
}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Unrecordable(Exception):
    """The call does something that a list of ATen ops would not repeat."""


def value_of(argument: Any) -> Any:
    """Replaces each node in an argument with its fake value."""
    return fx.map_arg(argument, lambda node: node.meta["val"])


class Recorder(TorchDispatchMode):
    """Adds nodes to a graph. Every node gets its fake value in `meta["val"]`.

    Autograd is switched off while a call runs, so that ops such as `linear` arrive whole. Autocast's casts arrive as
    ops of their own. With `decompositions`, ops are instead broken down as Inductor expects them.
    """

    def __init__(self, graph: fx.Graph, decompositions: Mapping[OpOverload, Callable[..., Any]] | None = None) -> None:
        super().__init__()
        self.graph = graph
        # The real tensors that calls have made from literals, by the names of their placeholders.
        self.literals: dict[str, Tensor] = {}
        self._decompositions = decompositions
        # How to get each size: from a node, or as a dimension of a node.
        self._sizes: dict[sympy.Expr, fx.Node | tuple[fx.Node, int, torch.SymInt]] = {}
        # The values that the current call may use, by identity. Holding a value keeps its identity unique.
        self._known: dict[int, tuple[object, fx.Node]] = {}
        self._meta: dict[str, Any] = {}
        self._grad_mode = False

    def define(self, node: fx.Node, value: object) -> fx.Node:
        """Gives the node its value, and notes the sizes that later nodes can get from it."""
        node.meta["val"] = value
        self._remember(node)
        if isinstance(value, torch.SymInt):
            self._sizes.setdefault(value.node.expr, node)
        for dim, size in enumerate(value.shape if isinstance(value, Tensor) else ()):
            if isinstance(size, torch.SymInt):
                self._sizes.setdefault(size.node.expr, (node, dim, size))
        return node

    def record(self, function: Callable[..., Any], args: Any, kwargs: Any, meta: dict[str, Any]) -> Any:
        """Runs a call whose arguments hold nodes, and returns its result with a node for each tensor and symbolic size.

        The new nodes get a copy of `meta`.
        """
        self._known, self._meta, self._grad_mode = {}, meta, torch.is_grad_enabled()
        fx.map_arg((args, kwargs), self._remember)
        with torch._C._AutoDispatchBelowAutograd(), self:
            result = function(*value_of(args), **value_of(kwargs))
        return self.nodes_for(result)

    def last_node(self) -> fx.Node | None:
        return next(iter(reversed(self.graph.nodes)), None)

    def erase_after(self, last: fx.Node | None) -> None:
        erased = set()
        while (node := self.last_node()) is not last:
            self.graph.erase_node(node)
            erased.add(node)
        if erased:
            self._sizes = {
                size: x for size, x in self._sizes.items() if (x[0] if type(x) is tuple else x) not in erased
            }

    def nodes_for(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(self.nodes_for(item) for item in value)
        if isinstance(value, torch.SymInt):
            return self._size(value.node.expr)
        if not isinstance(value, (Tensor, *_SYMBOLIC)):
            return value
        if _identity(value) not in self._known:
            raise Unrecordable("a value has no node")
        return self._known[_identity(value)][1]

    def _remember(self, node: fx.Node) -> None:
        self._known[_identity(node.meta["val"])] = node.meta["val"], node

    def _add(self, target: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], value: object) -> fx.Node:
        node = self.graph.call_function(target, args, kwargs)
        node.meta = dict(self._meta)
        return self.define(node, value)

    def _size(self, expr: sympy.Expr) -> fx.Node | int:
        if expr.is_Integer:
            return int(expr)
        source = self._sizes.get(expr)
        if isinstance(source, fx.Node):
            return source
        if source:
            node = self._add(aten.sym_size.int, source[:2], {}, source[2])
        elif expr.func in _ARITHMETIC or (expr.is_Pow and expr.exp.is_Integer and expr.exp > 0):
            function = operator.mul if expr.is_Pow else _ARITHMETIC[expr.func]
            terms = [expr.base] * int(expr.exp) if expr.is_Pow else expr.args
            node = functools.reduce(
                lambda a, b: self._add(function, (a, b), {}, function(*value_of((a, b)))), map(self._size, terms)
            )
        else:
            raise Unrecordable(f"no node computes the size {expr}")
        self._sizes[expr] = node
        return node

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("aten", "prim") and op._opname.removeprefix("sym_") in _QUERIES:
            return op(*args, **kwargs)
        if torch.is_grad_enabled() != self._grad_mode:
            raise Unrecordable("the call changes the grad mode")
        if self._decompositions is not None:
            with self:
                result = self._decompositions.get(op, op.decompose)(*args, **kwargs)
            if result is not NotImplemented:
                return result
        if op is aten.lift_fresh.default and not isinstance(args[0], FakeTensor):
            op = aten.lift_fresh_copy.default
            with self.graph.inserting_before(None):
                literal = self.define(self.graph.placeholder("literal"), args[0])
            self.literals[literal.name] = args[0]

        operands, keywords = self.nodes_for(tuple(args)), {key: self.nodes_for(x) for key, x in kwargs.items()}
        # A composite op chooses its kernels, and with them its strides, by the device that the fake tensors stand for.
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")
        result = (op.decompose if is_composite else op)(*args, **kwargs)
        node = self._add(op, operands, keywords, result)
        for index, item in enumerate(result if isinstance(result, list | tuple) else ()):
            if item is not None:
                self._add(operator.getitem, (node, index), {}, item)
        return result


def _identity(value: object) -> int:
    # A symbolic number gets a new Python object each time that it passes through C++.
    return id(value.node if isinstance(value, _SYMBOLIC) else value)
