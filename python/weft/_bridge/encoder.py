"""Writes an FX graph of ATen ops in the notation of an archive."""

import json
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import sympy
import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload

from weft._bridge import triton
from weft._bridge.schema import (
    CARRIED,
    DTYPE_CODES,
    KEYWORD,
    LAYOUT_CODES,
    LIST_KINDS,
    MEMORY_FORMAT_CODES,
    ORIGIN_KEY,
    POSITIONAL,
    Json,
    Origin,
    attribute,
    function_named,
    is_plain,
    is_subgraph,
    operands_of,
    tag_of,
)

_NUMBER_TAGS = {
    torch.SymInt: "sym_int", int: "sym_int", torch.SymBool: "sym_bool", bool: "sym_bool",
    torch.SymFloat: "sym_float", float: "sym_float",
}  # fmt: skip


class NoNotation(Exception):
    """An archive has no way to write the call, so the node is carried."""


def is_number(value: object) -> bool:
    return type(value) in _NUMBER_TAGS


def _device_json(device: torch.device) -> Json:
    return {"type": device.type, "index": device.index}


def _real_json(value: float) -> Json:
    return value if math.isfinite(value) else "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _op_name(op: OpOverload | HigherOrderOperator) -> str:
    return f"torch.ops.{op}" if isinstance(op, OpOverload) else f"torch.ops.higher_order.{op.name()}"


def literal_json(value: object) -> Json:
    match value:
        case None:
            return {"as_none": True}
        case bool():
            return {"as_bool": value}
        case int() if -(2**63) <= value < 2**63:
            return {"as_int": value}
        case float():
            return {"as_float": _real_json(value)}
        case str():
            return {"as_string": value}
        case torch.dtype():
            return {"as_scalar_type": DTYPE_CODES[value]}
        case torch.device():
            return {"as_device": _device_json(value)}
        case torch.memory_format():
            return {"as_memory_format": MEMORY_FORMAT_CODES[value]}
        case torch.layout() if value in LAYOUT_CODES:
            return {"as_layout": LAYOUT_CODES[value]}
        case complex():
            return {"as_complex": {"real": _real_json(value.real), "imag": _real_json(value.imag)}}
        case OpOverload() | HigherOrderOperator():
            return {"as_operator": _op_name(value)}
    raise NoNotation


class TypeEncoder:
    """Writes the types of all graphs of one program, and collects the ranges of their symbols."""

    def __init__(self, origin: Origin) -> None:
        self.ranges: dict[str, Json] = {}
        self._origin = origin
        self._texts: dict[sympy.Expr, str] = {}

    def size(self, size: Any) -> Json:
        """Writes a number of any kind, which may be symbolic."""
        if not isinstance(size, torch.SymInt | torch.SymBool | torch.SymFloat):
            return {f"as_{type(size).__name__}": size if isinstance(size, int) else _real_json(size)}
        expr, is_integer = size.node.expr, isinstance(size, torch.SymInt)
        if is_integer and expr.is_Integer:
            return {"as_int": int(expr)}
        if expr not in self._texts:
            self._texts[expr] = sympy.srepr(expr)
            self._origin.numbers[self._texts[expr]] = size
            for symbol in expr.free_symbols:
                if bounds := size.node.shape_env.var_to_range.get(symbol):
                    low, high = (int(end) if end.is_Integer else None for end in (bounds.lower, bounds.upper))
                    self.ranges[symbol.name] = {"min_val": low, "max_val": high}
        hint = size.node.hint if is_integer else None
        return {"as_expr": {"expr_str": self._texts[expr], "hint": None if hint is None else {"as_int": int(hint)}}}

    def tensor(self, tensor: torch.Tensor) -> Json:
        return {
            "dtype": DTYPE_CODES[tensor.dtype],
            "sizes": [self.size(size) for size in tensor.shape],
            "strides": [self.size(stride) for stride in tensor.stride()],
            "storage_offset": self.size(tensor.storage_offset()),
            "device": _device_json(tensor.device),
            "layout": LAYOUT_CODES[torch.strided],
            "requires_grad": tensor.requires_grad,
        }


class GraphEncoder:
    """Writes one graph, whose nodes have their fake values in `meta["val"]`. `carries` picks nodes to carry."""

    def __init__(self, origin: Origin, types: TypeEncoder, carries: Callable[[fx.Node], bool]) -> None:
        self._origin = origin
        self._types = types
        self._carries = carries
        self._tables: dict[str, dict[str, Json]] = defaultdict(dict)
        # The argument that refers to each node.
        self.references: dict[fx.Node, Json] = {}
        # For each node that has several results in weft, the argument that refers to each of its items.
        self._items: dict[fx.Node, dict[Any, Json]] = {}

    def encode(self, graph: fx.Graph) -> Json:
        inputs, nodes, outputs = [], [], []
        is_single = False
        for node in graph.nodes:
            if node.op == "placeholder":
                value = node.meta.get("val")
                is_literal = not node.users and isinstance(value, int | float | str | None)
                self.references[node] = literal_json(value) if is_literal else self._define(node.name, value)
                inputs.append(self.references[node])
            elif node.op == "output":
                is_single = not isinstance(node.args[0], list | tuple)
                outputs = [self._argument(value) for value in (node.args if is_single else node.args[0])]
            elif node.target is operator.getitem and node.args[0] in self._items:
                self.references[node] = self._items[node.args[0]][node.args[1]]
            elif not is_subgraph(node):
                nodes.append(self._node(node))
        tables = {"tensor_values": self._tables["tensor_values"], **self._tables}
        return {"inputs": inputs, "outputs": outputs, "nodes": nodes, "is_single_tensor_return": is_single, **tables}

    def _define(self, name: str, value: object) -> Json:
        """Records the type of a new value, and returns the argument that refers to the value."""
        if is_plain(value):
            kind, entry, reference = "tensor", self._types.tensor(value), {"name": name}
            self._origin.tensors[name] = entry, value
        elif kind := _NUMBER_TAGS.get(type(value), ""):
            entry, reference = self._types.size(value), {"as_name": name}
        else:
            kind = "custom_obj"
            entry = reference = {"name": name, **self._object(value)}
        self._tables[f"{kind}_values"][name] = entry
        return {f"as_{kind}": reference}

    def _object(self, value: object) -> Json:
        self._origin.objects.append(value)
        return {"as_object": len(self._origin.objects) - 1}

    def _argument(self, value: Any) -> Json:
        match value:
            case fx.Node() if value in self.references:
                return self.references[value]
            case fx.Node():
                return self._subgraph(value)
            case list() | tuple():
                return self._list(value)
        return literal_json(value)

    def _list(self, values: Iterable[object]) -> Json:
        items = [self._argument(value) for value in values]
        tags = {tag_of(item)[0] for item in items}
        for kind, (bare, others) in LIST_KINDS.items():
            if tags <= {bare, *others}:
                return {kind: [item.get(bare, item) for item in items]}
        raise NoNotation

    def _subgraph(self, node: fx.Node) -> Json:
        module = attribute(node.graph.owning_module, node.target) if node.op == "get_attr" else None
        if not isinstance(module, fx.GraphModule):
            raise NoNotation
        graph = GraphEncoder(self._origin, self._types, self._carries).encode(module.graph)
        return {"as_graph": {"name": node.target, "graph": graph}}

    def _call(self, node: fx.Node) -> tuple[str, list[tuple[str, int, Json]]]:
        """Returns the node's target and its arguments, each with its name and kind."""
        target = node.target
        values = [operand.meta.get("val") for operand in operands_of(node)]
        if node.op != "call_function" or self._carries(node):
            raise NoNotation
        if not all(is_plain(value) or is_number(value) for value in values):
            raise NoNotation
        if triton.is_readable(node):
            return triton.OP, [
                ("launch", KEYWORD, self._object(node)),
                ("inputs", KEYWORD, self._operand_list(triton.inputs_of(node))),
                *((name, KEYWORD, self._argument(value)) for name, value in triton.outputs_of(node).items()),
            ]
        if isinstance(target, OpOverload):
            name, parameters = _op_name(target), [parameter.name for parameter in target._schema.arguments]
        elif isinstance(target, HigherOrderOperator):
            name, parameters = _op_name(target), [""] * len(node.args)
        elif all(map(is_number, values)) and hasattr(target, "__name__"):
            name, parameters = f"{target.__module__}.{target.__name__}", [""] * len(node.args)
            if function_named(name) is not target:
                raise NoNotation
        else:
            raise NoNotation
        positional = zip(parameters, node.args, strict=False)
        return name, [
            *((parameter, POSITIONAL, self._argument(value)) for parameter, value in positional),
            *((parameter, KEYWORD, self._argument(value)) for parameter, value in node.kwargs.items()),
        ]

    def _operand_list(self, operands: list[fx.Node]) -> Json:
        """Returns a dictionary, which unlike a list may hold values of any mix of types. It is read in key order."""
        return {"as_string_to_argument": {f"{i:08}": self.references[operand] for i, operand in enumerate(operands)}}

    def _outputs(self, node: fx.Node, is_triton: bool) -> list[Json]:
        value = node.meta.get("val")
        if value is None and not node.users:
            return []
        keys = node.kwargs["tensors_to_clone"] if is_triton else range(len(value)) if _is_unpacked(node) else None
        if keys is None:
            self.references[node] = self._define(node.name, value)
            return [self.references[node]]
        names = {user.args[1]: user.name for user in node.users}
        items = self._items[node] = {
            key: {"as_none": True}
            if value[key] is None
            else self._define(names.get(key, f"{node.name}_unused_{key}"), value[key])
            for key in keys
        }
        if _returns_list(node.target) and all("as_tensor" in item for item in items.values()):
            return [{"as_tensors": [item["as_tensor"] for item in items.values()]}]
        return list(items.values())

    def _node(self, node: fx.Node) -> Json:
        try:
            target, inputs = self._call(node)
        except NoNotation:
            target = CARRIED + getattr(node.target, "__name__", str(node.target))
            inputs = [("node", POSITIONAL, self._object(node)), ("", POSITIONAL, self._operand_list(operands_of(node)))]
        outputs = self._outputs(node, target == triton.OP)
        metadata = {ORIGIN_KEY: str(len(self._origin.nodes)), **_metadata_of(node.meta)}
        self._origin.nodes.append(node)
        return {
            "target": target,
            "name": node.name,
            "inputs": [{"name": name, "kind": kind, "arg": argument} for name, kind, argument in inputs],
            "outputs": outputs,
            "metadata": metadata,
            "is_hop_single_tensor_return": None if isinstance(node.target, OpOverload) else node in self.references,
        }


def _metadata_of(meta: dict[str, Any]) -> dict[str, str]:
    """Returns the annotations that weft reads, and those that a recipe must hold, since it outlives the `Origin`."""
    metadata = {}
    if trace := meta.get("stack_trace"):
        metadata["stack_trace"] = trace
    if stack := meta.get("nn_module_stack"):
        frames = (f"{key},{path},{getattr(kind, '__name__', kind)}" for key, (path, kind) in stack.items())
        metadata["nn_module_stack"] = ";".join(frames)
    if function := meta.get("torch_fn"):
        metadata["torch_fn"] = ";".join(function)
    if custom := meta.get("custom"):
        metadata["custom"] = json.dumps(custom, default=repr, skipkeys=True)
    return metadata


def _returns_list(target: object) -> bool:
    return isinstance(target, OpOverload) and len(target._schema.returns) == 1


def _is_unpacked(node: fx.Node) -> bool:
    """Whether the node returns a flat sequence that is only ever indexed. Any other sequence crosses as one object."""
    value = node.meta.get("val")
    return (
        isinstance(value, list | tuple)
        and all(item is None or is_plain(item) or is_number(item) for item in value)
        and all(user.target is operator.getitem and user.args[1] in range(len(value)) for user in node.users)
    )
