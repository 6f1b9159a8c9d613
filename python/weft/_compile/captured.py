"""The two kinds of graph that `torch.compile` has: Dynamo's, before autograd, and Inductor's, after it."""

import collections
import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.source import ConstantSource
from torch._inductor.decomposition import select_decomp_table
from torch._ops import OpOverload
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.utils._pytree import tree_leaves

from weft._bridge import triton
from weft._bridge.program import Program
from weft._bridge.schema import is_plain, is_subgraph
from weft._compile.recorder import Recorder
from weft._compile.translator import Translator, check_readable, needs_gradients


class Captured:
    """A graph whose weights are among its placeholders, and whose nodes have fake values under `key`."""

    def __init__(self, graph: fx.Graph, key: str) -> None:
        self.graph = graph
        self._values = {node: node.meta.get(key) for node in graph.find_nodes(op="placeholder", sort=True)}
        self._kinds = {node: _kind_of(node, value) for node, value in self._values.items()}
        values = tree_leaves([node.meta.get(key) for node in graph.nodes])
        self.fake_mode: Any = next((x.fake_mode for x in values if hasattr(x, "fake_mode")), None)

    def weights(self) -> list[fx.Node]:
        return [node for node, kind in self._kinds.items() if kind != InputKind.USER_INPUT]

    def real_weights(self, inputs: Sequence[Any]) -> dict[fx.Node, Tensor]:
        """Picks the weights from the graph's real inputs."""
        given = dict(zip(self._values, inputs, strict=True))
        return {node: given[node] for node in self.weights()}

    def keep_only_weights(self, real: dict[fx.Node, Tensor]) -> None:
        """Gives these weights their real values, and makes user inputs of all the others."""
        self._values |= real
        self._kinds = {node: kind if node in real else InputKind.USER_INPUT for node, kind in self._kinds.items()}

    def has_overlapping_inputs(self) -> bool:
        """Whether a user input shares its storage with another input. weft itself recognises tied weights."""
        storages = {node: x.untyped_storage()._cdata for node, x in self._values.items() if is_plain(x)}
        counts = collections.Counter(storages.values())
        return any(counts[each] > 1 and self._kinds[node] == InputKind.USER_INPUT for node, each in storages.items())

    def needs_gradients(self) -> bool:
        return False

    def carries(self, node: fx.Node) -> bool:
        """Whether a node of the program must stay as it is."""
        raise NotImplementedError

    def as_program(self) -> Program:
        """Returns the graph in ATen ops."""
        return self._program_of(self.graph, {})

    def prepared(self, result: Program) -> Program:
        """Returns a rewritten program in the form that the next stage expects."""
        return result

    def _program_of(self, graph: fx.Graph, literals: dict[str, Tensor]) -> Program:
        """Describes `graph`, which has a placeholder for each of this graph's and for each literal.

        A weight gets the name of its placeholder in this graph, by which `replace_calls` finds it again.
        """
        program = Program(graph, [], [], {}, literals)
        own = iter(zip(self._kinds.items(), self._values.values(), strict=True))
        for node in graph.find_nodes(op="placeholder", sort=True):
            if node.name in literals:
                program.inputs.append(InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), node.name))
                continue
            (old, kind), value = next(own)
            program.inputs.append(InputSpec(kind, TensorArgument(node.name), old.name, persistent=True))
            if kind != InputKind.USER_INPUT:
                program.state[old.name] = value
        outputs = graph.output_node().args[0]
        count = len(outputs) if isinstance(outputs, list | tuple) else 1
        program.outputs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(""), None)] * count
        return program

    def replace_calls(self, result: Program) -> None:
        """Gives the graph the calls of `result`. The placeholders stay, since PyTorch's guards hang on them."""
        graph, output = self.graph, self.graph.output_node()
        old_calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
        placeholders = {node.name: node for node in self._values}
        specs, tensors = iter(result.inputs), result.state | result.constants
        nodes: dict[fx.Node, fx.Node] = {}
        with graph.inserting_before(output):
            for node in result.graph.nodes:
                if node.op == "output":
                    old, results = output.args[0], fx.map_arg(node.args[0], nodes.__getitem__)
                    output.args = (type(old)(results) if isinstance(old, list | tuple) else results[0],)
                elif node.op != "placeholder":
                    nodes[node] = graph.node_copy(node, nodes.__getitem__)
                elif (name := next(specs).target) in placeholders:
                    nodes[node] = placeholders[name]
                else:
                    nodes[node] = self._add_constant(f"_weft_{name}", tensors[name].detach())
                    nodes[node].meta["val"] = node.meta["val"]
        for node in reversed(old_calls):
            graph.erase_node(node)
        triton.keep_alive(graph)
        graph.owning_module.recompile()

    def _add_constant(self, name: str, tensor: Tensor) -> fx.Node:
        module = self.graph.owning_module
        while hasattr(module, name):
            name += "_"
        module.register_buffer(name, tensor)
        return self.graph.get_attr(name)


def _kind_of(node: fx.Node, value: Any) -> InputKind:
    if not is_plain(value) or not isinstance(value.untyped_storage().nbytes(), int):
        return InputKind.USER_INPUT
    if isinstance(value, torch.nn.Parameter):
        return InputKind.PARAMETER
    source = getattr(node, "_dynamo_source", None)
    return InputKind.BUFFER if source and "._buffers[" in str(source.name) else InputKind.USER_INPUT


class DynamoGraph(Captured):
    def __init__(self, graph: fx.Graph, *, takes_buffers: bool) -> None:
        """`takes_buffers` says whether new constants may become buffers of the module.

        A pass inside Inductor must not add buffers, because Inductor may have collected them before it runs the pass.
        """
        super().__init__(graph, "example_value")
        self._takes_buffers = takes_buffers
        self._carried: set[fx.Node] = set()

    def needs_gradients(self) -> bool:
        return needs_gradients(self.graph)

    def carries(self, node: fx.Node) -> bool:
        return node in self._carried

    def as_program(self) -> Program:
        check_readable(self.graph)
        translator = Translator(self.graph, self.fake_mode)
        translator.translate()
        self._carried = translator.carried
        return self._program_of(translator.graph, translator.recorder.literals)

    def _add_constant(self, name: str, tensor: Tensor) -> fx.Node:
        if not self._takes_buffers:
            settings = {"dtype": tensor.dtype, "device": tensor.device}
            values = self.graph.call_function(torch.tensor, (tensor.flatten().tolist(),), settings)
            return self.graph.call_method("view", (values, tensor.shape))
        node = super()._add_constant(name, tensor)
        # AOTAutograd wants a source for each buffer. A constant one says that there is nothing to guard.
        getattr(self.graph.owning_module, "_param_name_to_source", {})[node.target] = ConstantSource(node.target)
        return node


class InductorGraph(Captured):
    def __init__(self, graph: fx.Graph, *, reinplaces_kernels: bool) -> None:
        super().__init__(graph, "val")
        self._reinplaces_kernels = reinplaces_kernels

    def carries(self, node: fx.Node) -> bool:
        # Inductor runs its passes on each subgraph separately.
        has_subgraphs = any(map(is_subgraph, node.all_input_nodes))
        return has_subgraphs or (triton.is_call(node) and not self._reinplaces_kernels)

    def prepared(self, result: Program) -> Program:
        """Breaks ops down into those that Inductor lowers, with fake values that share storage as the real ones do."""
        recorder, specs = Recorder(fx.Graph(), select_decomp_table()), iter(result.inputs)
        values = {node.name: value for node, value in self._values.items()}
        nodes: dict[fx.Node, Any] = {}
        for node in result.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), nodes.__getitem__)
            if node.target is operator.getitem and isinstance(args[0], list | tuple):
                nodes[node] = args[0][args[1]]
            elif _can_run_again(node):
                with self.fake_mode:
                    nodes[node] = recorder.record(node.target, args, kwargs, node.meta)
            else:
                value = node.meta.get("val")
                value = values.get(next(specs).target, value) if node.op == "placeholder" else value
                nodes[node] = recorder.define(recorder.graph.node_copy(node, nodes.__getitem__), value)
        return dataclasses.replace(result, graph=recorder.graph)


def _can_run_again(node: fx.Node) -> bool:
    # Running an op again would make other symbols for the sizes that depend on data.
    has_tensors = any(isinstance(x, Tensor) for x in tree_leaves(node.meta.get("val")))
    return isinstance(node.target, OpOverload) and has_tensors and not node.meta.get("unbacked_bindings")
