"""Turns a graph that Dynamo has captured, whose nodes are Python calls, into a graph of ATen ops.

Each node is translated on its own. A node that ATen ops cannot stand for, such as a custom autograd function, a
checkpointed region or a Triton kernel, is carried as it is, and the nodes around it are still optimised.

Autocast becomes explicit casts. The translated graph switches autocast off, and on again for each carried node.
"""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.utils._pytree import tree_leaves

from weft._bridge.encoder import is_number
from weft._compile.recorder import Recorder, Unrecordable, value_of
from weft._native import Error

# The functions of these modules do nothing but call ATen ops.
_PURE_MODULES = {"_operator", "torch", "torch.functional", "torch.nn.functional", "torch._tensor"} | {
    f"torch._C.{name}" for name in ("_nn", "_linalg", "_special", "_fft")
}
_PURE_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag"}
_SOURCE_META = ("stack_trace", "nn_module_stack", "source_fn_stack", "custom")


def _name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def _tensors_in(value: object) -> list[Tensor]:
    return [x for x in tree_leaves(value) if isinstance(x, Tensor)]


def _examples(nodes: list[fx.Node]) -> list[Tensor]:
    return _tensors_in([node.meta.get("example_value") for node in nodes])


def _calls_without_grad(graph: fx.Graph) -> set[fx.Node]:
    """Returns the nodes that run while the grad mode is off."""
    nodes, is_on, inference_regions = set(), torch.is_grad_enabled(), []
    for node in graph.nodes:
        if node.target is torch._C._set_grad_enabled:
            is_on = node.args[0]
        elif _name_of(node) == "_enter_inference_mode":
            inference_regions.append(is_on)
            is_on = not node.args[0]
        elif _name_of(node) == "_exit_inference_mode":
            is_on = inference_regions.pop()
        elif not is_on:
            nodes.add(node)
    return nodes


def needs_gradients(graph: fx.Graph) -> bool:
    """Whether autograd records any call of Dynamo's graph."""
    # A view claims to require grad even if it was taken without grad mode.
    unrecorded = _calls_without_grad(graph)
    calls = [node for node in graph.nodes if node.op.startswith("call") and node not in unrecorded]
    return any(x.requires_grad for x in _examples(calls))


def check_readable(graph: fx.Graph) -> None:
    """Raises an error unless the example values that Dynamo has left on the nodes show what the graph computes."""
    for node in graph.nodes:
        name = _name_of(node)
        if node.op == "call_module":
            raise Error(f"Dynamo has not traced into the module {name}")
        if node.op.startswith("call") and "autocast" in name and node.target not in (_enter_autocast, _exit_autocast):
            raise Error(f"{name} changes autocast outside a `with` block")
        # Such an op also changes the example value that earlier nodes have.
        packet = getattr(torch.ops.aten, name.partition(".")[0], None) if "_" in name else None
        if isinstance(packet, OpOverloadPacket) and any(
            torch.Tag.inplace_view in getattr(packet, overload).tags for overload in packet.overloads()
        ):
            raise Error(f"{name} changes a tensor's metadata in place")
        for tensor in _examples([node]):
            if type(tensor) is not FakeTensor:
                raise Error(f"{node.name} is a tensor subclass, or lies inside a transform such as vmap")


def _only_calls_aten(node: fx.Node) -> bool:
    if node.op == "call_method":
        return bool(_examples([node.args[0]] if isinstance(node.args[0], fx.Node) else []))
    if node.target is getattr:
        return node.args[1] in _PURE_ATTRIBUTES
    is_op = isinstance(node.target, OpOverload | OpOverloadPacket)
    is_method = getattr(node.target, "__objclass__", None) is torch._C.TensorBase
    return is_op or is_method or getattr(node.target, "__module__", None) in _PURE_MODULES


def _agrees(value: object, example: object) -> bool:
    """Whether a recorded call has given what Dynamo saw it give."""
    if isinstance(example, list | tuple):
        return isinstance(value, list | tuple) and len(value) == len(example) and all(map(_agrees, value, example))
    if isinstance(example, Tensor):
        return isinstance(value, Tensor) and (value.dtype, value.dim()) == (example.dtype, example.dim())
    return is_number(value) or (value is None and example is None)


class Translator:
    def __init__(self, source: fx.Graph, fake_mode: FakeTensorMode) -> None:
        self.graph = fx.Graph(source.owning_module)
        self.recorder = Recorder(self.graph)
        self.carried: set[fx.Node] = set()
        self._source = source
        self._fake_mode = fake_mode
        self._cut_from_autograd = _calls_without_grad(source) if needs_gradients(source) else set()
        self._devices = sorted({x.device.type for x in _examples(list(source.nodes))} - {"meta"})
        # For each node of Dynamo's, a node, a number, or a sequence of those.
        self._translated: dict[fx.Node, Any] = {}
        # The autocast regions of Dynamo's graph that are open, innermost last.
        self._autocasts: list[torch.autocast] = []

    def translate(self) -> None:
        for node in self._source.find_nodes(op="placeholder", sort=True):
            self._translated[node] = self.recorder.define(
                self.graph.placeholder(node.name), node.meta.get("example_value")
            )
        try:
            with self._autocast_nodes(enabled=False):
                for node in self._source.nodes:
                    if node.op not in ("placeholder", "output"):
                        self._translated[node] = self._translate(node)
        finally:
            while self._autocasts:
                _exit_autocast(self._autocasts.pop())
        self.graph.output(self._map(self._source.output_node().args[0]))

    def _map(self, argument: Any) -> Any:
        return fx.map_arg(argument, self._translated.__getitem__)

    @contextlib.contextmanager
    def _autocast_nodes(self, *, enabled: bool) -> Iterator[None]:
        """Wraps the nodes that the body adds in a region that sets autocast, for the devices where it is now on."""
        devices = [x for x in self._devices if torch.amp.is_autocast_available(x) and torch.is_autocast_enabled(x)]
        settings = [(device, torch.get_autocast_dtype(device), enabled, None) for device in devices]
        regions = [self._add_carried(self.graph.call_function(_enter_autocast, each), None) for each in settings]
        yield
        for region in reversed(regions):
            self._add_carried(self.graph.call_function(_exit_autocast, (region,)), None)

    def _add_carried(self, node: fx.Node, value: object) -> fx.Node:
        self.carried.add(node)
        return self.recorder.define(node, value)

    def _translate(self, node: fx.Node) -> Any:
        example = node.meta.get("example_value")
        if node.target is _enter_autocast:
            return self._autocasts.append(_enter_autocast(*node.args))
        if node.target is _exit_autocast:
            return _exit_autocast(self._autocasts.pop())
        if node.target is operator.getitem and isinstance(items := self._map(node.args[0]), list | tuple):
            if isinstance(node.args[1], int | slice):
                return items[node.args[1]]
        if node.op != "get_attr" and self._can_record(node):
            last = self.recorder.last_node()
            try:
                return self._record(node)
            except Exception:
                # Dynamo has run the call already, so only the recording has failed, and the node can be carried.
                self.recorder.erase_after(last)

        operands = [x.meta.get("example_value") for x in node.all_input_nodes]
        if node.op == "call_function" and is_number(example) and all(map(is_number, operands)):
            return self.recorder.define(self.graph.node_copy(node, self._translated.__getitem__), example)
        is_computation = node.op != "get_attr" and _tensors_in([example, operands]) and not _takes_item(node)
        with self._autocast_nodes(enabled=True) if is_computation else contextlib.nullcontext():
            return self._add_carried(self.graph.node_copy(node, self._translated.__getitem__), example)

    def _can_record(self, node: fx.Node) -> bool:
        # A call that involves no tensor and gives no number can only exist to change global state.
        if not _examples([node, *node.all_input_nodes]) and not is_number(node.meta.get("example_value")):
            return False
        # Running the call again would make other symbols for the sizes that depend on data.
        if not _only_calls_aten(node) or node.meta.get("unbacked_bindings"):
            return False
        # weft does not know that the grad mode is off. It could replace such a call with its operand or with an equal
        # call, through which gradients do flow.
        return node not in self._cut_from_autograd or not any(x.requires_grad for x in _examples(node.all_input_nodes))

    def _record(self, node: fx.Node) -> Any:
        def call_method(receiver: object, /, *args: object, **kwargs: object) -> object:
            return getattr(receiver, node.target)(*args, **kwargs)

        last = self.recorder.last_node()
        meta = {key: node.meta[key] for key in _SOURCE_META if key in node.meta}
        with self._fake_mode, _autocast_cache_off():
            function = call_method if node.op == "call_method" else node.target
            result = self.recorder.record(function, self._map(node.args), self._map(node.kwargs), meta)
        # A call that dispatches nothing and returns no new value exists for another effect, as `requires_grad_` does.
        has_effect = result is None or (_name_of(node).endswith("_") and not _name_of(node).endswith("__"))
        is_silent = last is self.recorder.last_node()
        if (has_effect and is_silent) or not _agrees(value_of(result), node.meta.get("example_value")):
            raise Unrecordable
        return result


def _takes_item(node: fx.Node) -> bool:
    return node.target is operator.getitem and isinstance(node.args[0].meta.get("example_value"), list | tuple)


@contextlib.contextmanager
def _autocast_cache_off() -> Iterator[None]:
    """A cast that autocast takes from its cache would not be recorded."""
    was_on = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_on)
