"""Builds an FX graph from what weft wrote."""

import operator
from collections.abc import Sequence
from json import loads
from typing import Any

import sympy
import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode
from torch.utils._sympy import functions as sympy_functions

from weft._bridge import triton
from weft._bridge.schema import (
    CARRIED,
    DTYPES,
    LAYOUTS,
    LIST_KINDS,
    MEMORY_FORMATS,
    ORIGIN_KEY,
    POSITIONAL,
    Json,
    Origin,
    attribute,
    function_named,
    is_subgraph,
    name_in,
    operands_of,
    tag_of,
)

# The keys of `meta` that a new node takes from a node that it replaces.
_INHERITED_META = ("custom", "seq_nr", "source_fn_stack")


def device_from(json: Json) -> torch.device:
    return torch.device(json["type"], json["index"])


class TypeDecoder:
    """Makes the fake values of all graphs of one program, in the fake mode of the original."""

    def __init__(self, origin: Origin, fake_mode: FakeTensorMode) -> None:
        self._origin = origin
        self._fake_mode = fake_mode

    def size(self, json: Json, kind: str = "as_sym_int") -> Any:
        """Reads a number of any kind, which may be symbolic."""
        tag, content = tag_of(json)
        if tag != "as_expr":
            return float(content) if tag == "as_float" else content
        text, hint = content["expr_str"], content.get("hint")
        if text not in self._origin.numbers:
            expr = sympy.sympify(
                text, locals={name: getattr(sympy_functions, name) for name in sympy_functions.__all__}
            )
            shapes = self._fake_mode.shape_env
            create = shapes.create_symintnode if kind == "as_sym_int" else shapes.create_symfloatnode
            self._origin.numbers[text] = (
                shapes.create_symboolnode(expr)
                if kind == "as_sym_bool"
                else create(expr, hint=hint and tag_of(hint)[1])
            )
        return self._origin.numbers[text]

    def value(self, argument: Json, graph: Json) -> object:
        """Returns the fake value of the value that `argument` refers to in `graph`."""
        (tag, content), name = tag_of(argument), str(name_in(argument))
        if tag == "as_custom_obj":
            return self._origin.objects[content["as_object"]]
        entry = graph[f"{tag.removeprefix('as_')}_values"][name]
        if tag != "as_tensor":
            return self.size(entry, tag)
        old_entry, old_value = self._origin.tensors.get(name, ({}, None))
        if {**entry, "requires_grad": old_entry.get("requires_grad")} == old_entry:
            return old_value
        sizes, strides = ([self.size(size) for size in entry[key]] for key in ("sizes", "strides"))
        with self._fake_mode:
            value = torch.empty_strided(
                sizes, strides, dtype=DTYPES[entry["dtype"]], device=device_from(entry["device"])
            )
            if entry["storage_offset"] != {"as_int": 0}:
                offset = self.size(entry["storage_offset"])
                storage = value.new_empty(
                    offset + 1 + sum(torch.sym_max(n - 1, 0) * s for n, s in zip(sizes, strides, strict=True))
                )
                value = storage.as_strided(sizes, strides, offset)
        return value


class GraphDecoder:
    """Adds the nodes of one graph to `self.graph`, after the caller has added a node for each input to `self.nodes`."""

    def __init__(self, json: Json, origin: Origin, types: TypeDecoder) -> None:
        self.graph = fx.Graph()
        self.nodes: dict[str, fx.Node] = {}
        # What the `get_attr` nodes refer to.
        self.attributes: dict[str, object] = {}
        self._json = json
        self._origin = origin
        self._types = types

    def add_input(self, argument: Json, name: str) -> fx.Node:
        node = self.graph.placeholder(name)
        node.name = name  # FX would rename a builtin such as `input`, but the caller's keywords depend on the name.
        if name_in(argument):
            self._define(argument, node)
        else:
            node.meta["val"] = self._argument(argument)
        return node

    def decode(self) -> list[Any]:
        """Adds all the calls, and returns the outputs."""
        for node in self._json["nodes"]:
            self._add_call(node)
        return [self._argument(output) for output in self._json["outputs"]]

    def _define(self, argument: Json, node: fx.Node) -> None:
        self.nodes[str(name_in(argument))] = node
        node.meta["val"] = self._types.value(argument, self._json)

    def _argument(self, argument: Json) -> Any:
        tag, content = tag_of(argument)
        match tag:
            case "as_tensor" | "as_custom_obj":
                return self.nodes[content["name"]]
            case "as_int" | "as_bool" | "as_string":
                return content
            case "as_none":
                return None
            case "as_float":
                return float(content)
            case "as_name":
                return self.nodes[content]
            case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
                return self._argument(content)
            case "as_scalar_type":
                return DTYPES[content]
            case "as_device":
                return device_from(content)
            case "as_memory_format":
                return MEMORY_FORMATS[content]
            case "as_layout":
                return LAYOUTS[content]
            case "as_complex":
                return complex(float(content["real"]), float(content["imag"]))
            case "as_operator":
                return function_named(content)
            case "as_object":
                return self._origin.objects[content]
            case "as_string_to_argument":
                return [self._argument(item) for item in content.values()]
            case "as_graph":
                return self._attribute(content["name"], self._subgraph(content["graph"]))
        return [self._argument({LIST_KINDS[tag][0]: item}) for item in content]

    def _attribute(self, name: str, value: object) -> fx.Node:
        while self.attributes.setdefault(name, value) is not value:
            name += "_"
        return self.graph.create_node("get_attr", name)

    def _subgraph(self, json: Json) -> fx.GraphModule:
        inner = GraphDecoder(json, self._origin, self._types)
        for argument in json["inputs"]:
            inner.add_input(argument, name_in(argument) or f"literal_{len(inner.graph.nodes)}")
        outputs = inner.decode()
        inner.graph.output(outputs[0] if json["is_single_tensor_return"] else tuple(outputs))
        return fx.GraphModule(inner.attributes, inner.graph)

    def _copy(self, node: fx.Node, operands: Sequence[object] = ()) -> fx.Node:
        """Adds a copy of a carried node."""
        if node.op == "get_attr":
            return self._attribute(node.target, attribute(node.graph.owning_module, node.target))
        new = dict(zip(operands_of(node), operands, strict=True))
        return self.graph.node_copy(node, lambda old: self._copy(old) if is_subgraph(old) else new[old])

    def _call(self, json: Json, name: str | None) -> fx.Node:
        target = function_named(json["target"])
        inputs = [(each["name"], each.get("kind"), self._argument(each["arg"])) for each in json["inputs"]]
        if not isinstance(target, OpOverload):
            args = [value for _, kind, value in inputs if kind == POSITIONAL]
            kwargs = {key: value for key, kind, value in inputs if kind != POSITIONAL}
            return self.graph.create_node("call_function", target, tuple(args), kwargs, name)
        # PyTorch's own passes expect every argument by position that can be.
        args, kwargs = [], {key: value for key, _, value in inputs}
        positional = [parameter for parameter in target._schema.arguments if not parameter.kwarg_only]
        while positional and positional[-1].name not in kwargs and positional[-1].has_default_value():
            positional.pop()
        for parameter in positional:
            args.append(kwargs.pop(parameter.name, parameter.default_value))
        return self.graph.create_node("call_function", target, tuple(args), kwargs, name)

    def _add_call(self, json: Json) -> None:
        outputs = json["outputs"]
        is_list = len(outputs) == 1 and "as_tensors" in outputs[0]
        items = [{"as_tensor": item} for item in outputs[0]["as_tensors"]] if is_list else outputs
        is_single = len(items) == 1 and not is_list and json.get("is_hop_single_tensor_return") is not False
        index = json["metadata"].get(ORIGIN_KEY)
        origin = self._origin.nodes[int(index)] if index and self._origin.nodes else None

        held: dict[Any, fx.Node | None] = dict.fromkeys(range(len(items)))
        if json["target"] == triton.OP:
            node, held = triton.build(
                self.graph, {each["name"]: self._argument(each["arg"]) for each in json["inputs"]}
            )
        elif json["target"].startswith(CARRIED):
            origin, operands = (self._argument(each["arg"]) for each in json["inputs"])
            node = self._copy(origin, operands)
        else:
            node = self._call(json, name_in(items[0]) if is_single else json.get("name"))

        node.meta = _meta_of(json["metadata"], origin, node)
        for operand in node.all_input_nodes:
            if operand.op == "get_attr" and not operand.meta:  # `unflatten` asks every node for its module.
                operand.meta = _meta_of(json["metadata"], None, operand)
        if is_single and name_in(items[0]):
            self._define(items[0], node)
            return
        values = {}
        for item, (key, holder) in zip(items, held.items(), strict=True):
            if holder is not None:
                self.nodes[str(name_in(item))] = holder
            elif name := name_in(item):
                getter = self.graph.create_node("call_function", operator.getitem, (node, key), name=name)
                getter.meta = _meta_of(json["metadata"], origin, getter)
                self._define(item, getter)
                values[key] = getter.meta["val"]
            else:
                values[key] = None
        is_dictionary = json["target"] == triton.OP
        node.meta["val"] = (values if is_dictionary else (list if is_list else tuple)(values.values())) or None


def _meta_of(metadata: dict[str, str], origin: fx.Node | None, node: fx.Node) -> dict[str, Any]:
    """Returns the `meta` of a new node, which has the place in the source that weft gives it."""
    old = origin.meta if origin else {}
    if origin and node.target == origin.target:
        meta = {key: value for key, value in old.items() if key not in ("tensor_meta", "example_value")}
    else:
        meta = {key: old[key] for key in _INHERITED_META if key in old}
    if "torch_fn" in metadata:
        meta["torch_fn"] = tuple(metadata["torch_fn"].split(";"))
    if "custom" in metadata and not origin:
        meta["custom"] = loads(metadata["custom"])
    if "stack_trace" in metadata:
        meta["stack_trace"] = metadata["stack_trace"]
    if "nn_module_stack" in metadata:
        old_stack = old.get("nn_module_stack") or {}
        frames = (frame.split(",", 1) for frame in metadata["nn_module_stack"].split(";") if "," in frame)
        meta["nn_module_stack"] = {key: old_stack.get(key) or tuple(rest.rsplit(",", 1)) for key, rest in frames}
    return meta
