"""Takes a graph to weft and back together with its signature and its weights."""

import contextlib
import copy
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensorMode
from torch.export import ModuleCallEntry, ModuleCallSignature
from torch.export.graph_signature import ConstantArgument, InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.utils._pytree import tree_leaves, treespec_dumps

from weft import _native
from weft._bridge import triton
from weft._bridge.decoder import GraphDecoder, TypeDecoder
from weft._bridge.encoder import GraphEncoder, TypeEncoder, literal_json
from weft._bridge.schema import PROGRAM_FILE, Json, Origin, is_plain, name_in, tag_of
from weft._bridge.weights import CONSTANTS, STATE, Weights

# The kinds of input and output that weft knows, by their tags in an archive. Any other kind is passed off as a user
# input or a user output, and gets its own kind back afterwards.
_WEIGHTS = {"parameter": InputKind.PARAMETER, "buffer": InputKind.BUFFER, "tensor_constant": InputKind.CONSTANT_TENSOR}
_MUTATIONS = {
    "parameter_mutation": OutputKind.PARAMETER_MUTATION,
    "buffer_mutation": OutputKind.BUFFER_MUTATION,
    "user_input_mutation": OutputKind.USER_INPUT_MUTATION,
}
_TAGS: dict[object, str] = {kind: tag for tag, kind in (_WEIGHTS | _MUTATIONS).items()}

# The key of the recipe in `graph_module.meta["custom"]`.
RECIPE_KEY = "weft.recipe"

# PyTorch expects a graph's inputs in this order.
_INPUT_ORDER = [InputKind.TOKEN, *_WEIGHTS.values(), InputKind.CUSTOM_OBJ, InputKind.USER_INPUT]


@dataclass
class Program:
    """The parts of an `ExportedProgram` that weft reads or changes. A graph of `torch.compile` is described so too."""

    graph: fx.Graph
    inputs: list[InputSpec]
    outputs: list[OutputSpec]
    state: dict[str, Any]
    constants: dict[str, Any]
    # Whether no op in the graph writes.
    is_functional: bool = False
    calls: list[ModuleCallEntry] = field(default_factory=list)
    # What `get_attr` nodes refer to, for a graph that belongs to no module yet.
    attributes: dict[str, object] = field(default_factory=dict)
    guards: list[str] = field(default_factory=list)
    # What a frozen program needs in order to be frozen again.
    recipe: str | None = None


class Bridge:
    """Gives weft a program as `self.graph`, and turns a rewritten graph back into a program.

    `carries` picks the nodes that must stay as they are, although weft could read them.
    """

    def __init__(self, program: Program, weights: Weights, carries: Callable[[fx.Node], bool] = triton.is_call) -> None:
        self.weights = weights
        self._program = program
        self._origin = Origin()
        self._lent = {name: x for name, x in (program.state | program.constants).items() if is_plain(x)}
        self._kept = self._lent
        self.graph, self.warnings = _native.Graph.read(self._files(carries))

    @property
    def is_self_contained(self) -> bool:
        """Whether weft has the whole program, with no part of it left behind in Python."""
        return not self._origin.objects and len(self._lent) == len(self._program.state) + len(self._program.constants)

    def forget_origin(self) -> None:
        """Prepares to restore a graph that was rebuilt from a recipe, and so has other nodes and other weights."""
        self._origin.nodes.clear()
        self._kept = {}
        # A later change to the checkpoint would otherwise reach the weights that were not folded, and only those.
        self.weights.stop_sharing()

    def _is_weight(self, spec: InputSpec) -> bool:
        return spec.kind in _TAGS and spec.target in self._lent

    def _files(self, carries: Callable[[fx.Node], bool]) -> dict[str, _native.Memory]:
        program, types = self._program, TypeEncoder(self._origin)
        encoder = GraphEncoder(self._origin, types, carries)
        graph = encoder.encode(program.graph)
        files: dict[str, _native.Memory] = {}
        for folder, tensors in ((STATE, program.state), (CONSTANTS, program.constants)):
            files |= self.weights.files(folder, {name: x for name, x in tensors.items() if name in self._lent}, types)

        references = {node.name: reference for node, reference in encoder.references.items()}
        calls = [
            {"fqn": call.fqn, "signature": call.signature and _signature_json(call.signature, references)}
            for call in program.calls
        ]
        metadata = {} if program.recipe is None else {"custom": json.dumps({RECIPE_KEY: program.recipe})}
        signature = {
            "input_specs": list(map(self._input_json, program.inputs, graph["inputs"])),
            "output_specs": list(map(self._output_json, program.outputs, graph["outputs"])),
        }
        content = {
            "graph_module": {"graph": graph, "signature": signature, "module_call_graph": calls, "metadata": metadata},
            "guards_code": program.guards,
            "opset_version": {"aten": 10},
            "torch_version": torch.__version__,
            "range_constraints": types.ranges,
            "schema_version": {"major": 8, "minor": 15},
            "verifiers": ["ATEN" if program.is_functional else "TRAINING"],
        }
        return {**files, PROGRAM_FILE: _native.Memory(json.dumps(content, check_circular=False).encode())}

    def _input_json(self, spec: InputSpec, argument: Json) -> Json:
        if spec.kind == InputKind.TOKEN:
            return {"token": {"arg": argument["as_tensor"]}}
        if not name_in(argument):
            return {"constant_input": {"name": spec.arg.name, "value": argument}}
        if not self._is_weight(spec):
            return {"user_input": {"arg": argument}}
        tag = _TAGS[spec.kind]
        persistence = {"persistent": spec.persistent} if spec.kind == InputKind.BUFFER else {}
        return {tag: {"arg": argument["as_tensor"], f"{tag}_name": spec.target, **persistence}}

    def _is_mutation(self, spec: OutputSpec) -> bool:
        return spec.kind == OutputKind.USER_INPUT_MUTATION or (spec.kind in _TAGS and spec.target in self._lent)

    def _output_json(self, spec: OutputSpec, argument: Json) -> Json:
        if spec.kind == OutputKind.TOKEN:
            return {"token": {"arg": argument["as_tensor"]}}
        if not self._is_mutation(spec):
            return {"user_output": {"arg": argument}}
        tag = _TAGS[spec.kind]
        return {tag: {"arg": argument["as_tensor"], tag.replace("_mutation", "_name"): spec.target}}

    def restore(self, graph: _native.Graph, *, keeps_fused_ops: bool = False) -> Program:
        """Returns `graph` as a program, which shares every weight that weft has not replaced with the original."""
        files = graph.write(keeps_fused_ops)
        content = json.loads(bytes(files[PROGRAM_FILE]))
        module, old = content["graph_module"], self._program
        values = tree_leaves([node.meta.get("val") for node in old.graph.nodes if node.op == "placeholder"])
        fake_mode = next((x.fake_mode for x in values if hasattr(x, "fake_mode")), None)
        types = TypeDecoder(self._origin, fake_mode or detect_fake_mode() or FakeTensorMode())
        decoder = GraphDecoder(module["graph"], self._origin, types)

        inputs = self._restore_inputs(module, decoder)
        results = decoder.decode()
        decoder.graph.output(tuple(results))
        calls = copy.deepcopy(old.calls)
        for call, written in zip(calls, module["module_call_graph"], strict=True):
            for side in ("inputs", "outputs") if call.signature else ():
                for argument, reference in zip(getattr(call.signature, side), written["signature"][side], strict=True):
                    if name := name_in(reference):
                        argument.name = decoder.nodes[name].name
        return Program(
            decoder.graph,
            inputs,
            self._restore_outputs(module["signature"]["output_specs"], results, decoder),
            self._merged(old.state, self.weights.read(STATE, files, self._kept)),
            self._merged(old.constants, self.weights.read(CONSTANTS, files, self._kept)),
            content["verifiers"] == ["ATEN"],
            calls,
            decoder.attributes,
            old.guards,
            json.loads(module.get("metadata", {}).get("custom", "{}")).get(RECIPE_KEY),
        )

    def _merged(self, old: dict[str, Any], new: dict[str, Tensor]) -> dict[str, Any]:
        """Returns the new weights together with those that weft was not lent, in their old order."""
        return {name: value for name, value in old.items() if name in new or name not in self._lent} | new

    def _restore_inputs(self, module: Json, decoder: GraphDecoder) -> list[InputSpec]:
        others = iter([spec for spec in self._program.inputs if not self._is_weight(spec)])
        inputs = []
        for written, argument in zip(module["signature"]["input_specs"], module["graph"]["inputs"], strict=True):
            tag, details = tag_of(written)
            if tag in _WEIGHTS:
                name = TensorArgument(details["arg"]["name"])
                spec = InputSpec(_WEIGHTS[tag], name, details[f"{tag}_name"], details.get("persistent"))
            else:
                spec = copy.deepcopy(next(others))
            inputs.append((spec, argument))
        inputs.sort(key=lambda each: _INPUT_ORDER.index(each[0].kind))
        for spec, argument in inputs:
            decoder.add_input(argument, spec.arg.name)
        return [spec for spec, _ in inputs]

    def _restore_outputs(self, written: list[Json], results: list[Any], decoder: GraphDecoder) -> list[OutputSpec]:
        others = iter([spec for spec in self._program.outputs if not self._is_mutation(spec)])
        specs = []
        for (tag, details), result in zip(map(tag_of, written), results, strict=True):
            if tag in _MUTATIONS:
                target = details[tag.replace("_mutation", "_name")]
                target = decoder.nodes[target].name if tag == "user_input_mutation" else target
                specs.append(OutputSpec(_MUTATIONS[tag], TensorArgument(result.name), target))
            else:
                spec = next(others)
                is_node = isinstance(result, fx.Node)
                arg = replace(spec.arg, name=result.name) if is_node else ConstantArgument("", result)
                specs.append(replace(spec, arg=arg))
        return specs


def _signature_json(signature: ModuleCallSignature, references: dict[str, Json]) -> Json:
    def argument(arg: Any) -> Json:
        return literal_json(arg.value) if isinstance(arg, ConstantArgument) else references[arg.name]

    content = {side: list(map(argument, getattr(signature, side))) for side in ("inputs", "outputs")}
    # A tree spec of an unregistered class cannot be written. Only a saved recipe needs the specs, and PyTorch cannot
    # save such a program anyway.
    with contextlib.suppress(NotImplementedError, TypeError):
        content |= {spec: treespec_dumps(getattr(signature, spec)) for spec in ("in_spec", "out_spec")}
    return {**content, "forward_arg_names": signature.forward_arg_names or None}
