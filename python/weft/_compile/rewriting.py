"""Rewrites a graph of `torch.compile` in place, whether it comes from Dynamo or from inside Inductor."""

import collections
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._inductor.decomposition import select_decomp_table
from torch._ops import OpOverload
from torch._subclasses import FakeTensorMode
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.utils._pytree import tree_leaves

from weft import _native
from weft._bridge.program import Bridge, Program
from weft._bridge.schema import CARRIED_MARK, is_plain
from weft._compile.capture import Translator, check_readable, needs_gradients
from weft._compile.recorder import Recorder
from weft._pipeline import NO_RECIPE, Config, device_kind, options_of, run_passes
from weft._report import report_of

log = logging.getLogger("weft")


@dataclass(frozen=True)
class Settings:
    """What the user asks of each graph. The fields are as the arguments of `optimize`."""

    freeze: bool = False
    target: str | None = None
    passes: Sequence[str] | None = None
    config: Config | None = None
    verify: bool = False
    custom_ops: bool = False


class Unreadable(Exception):
    """The graph must go on as it is."""


def rewrite(graph: fx.Graph, settings: Settings, compiler: str, inputs: Sequence[object] | None = None) -> None:
    """Optimises the graph for `compiler`, which is the first word of a target's name. `inputs` are the real inputs."""
    try:
        _rewrite(graph, settings, compiler, inputs)
    except Unreadable as error:
        log.warning("a graph goes on unchanged: %s", error, exc_info=log.isEnabledFor(logging.DEBUG))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, _native.Error) else f"{type(error).__name__}: {error}"


def _rewrite(graph: fx.Graph, settings: Settings, compiler: str, inputs: Sequence[object] | None) -> None:
    placeholders = graph.find_nodes(op="placeholder", sort=True)
    is_dynamos = not any("val" in node.meta for node in graph.nodes)
    key = "example_value" if is_dynamos else "val"
    values = tree_leaves([node.meta.get(key) for node in graph.nodes])
    fake_mode = next((x.fake_mode for x in values if hasattr(x, "fake_mode")), None)
    if fake_mode is None:
        return
    training = is_dynamos and needs_gradients(graph)
    kinds = {node: _kind_of(node, key) for node in placeholders}
    overlaps = {"inputs_may_overlap": True} if _has_overlapping_inputs(kinds, key) else {}
    options = options_of(freeze=settings.freeze, config=settings.config, overrides=[overlaps, NO_RECIPE])
    if is_frozen := options.mode == _native.Mode.frozen:
        if training:
            raise Unreadable("freezing needs torch.no_grad() or torch.inference_mode(), and autograd is recording")
    elif training:
        options = options_of(freeze=False, training=True, config=settings.config, overrides=[overlaps])

    # Whatever goes wrong in the translation, PyTorch can still run the graph that it has captured.
    try:
        if is_dynamos:
            check_readable(graph)
        given = dict(zip(placeholders, inputs, strict=True)) if is_frozen and inputs else {}
        program = _describe(graph, kinds, given, fake_mode if is_dynamos else None)
        bridge = Bridge(program, reads_weights=is_frozen or settings.verify, enters_subgraphs=False)
    except Exception as error:
        raise Unreadable(_reason(error)) from error

    target = settings.target or f"{compiler}-{device_kind(program.graph)}"
    options.set_target(target, settings.custom_ops, not is_dynamos, torch.get_num_threads())
    options.lists_parallel_work = log.isEnabledFor(logging.DEBUG)
    outcome = run_passes(bridge.graph, options, settings.passes, verify=settings.verify)
    if log.isEnabledFor(logging.INFO):
        report = report_of(bridge.graph, outcome, was_verified=settings.verify)
        log.info("optimised a graph for %s:\n%s", target, report)
        log.debug("%s", report.explanation)
    if not any(outcome.counters.values()):
        return

    try:
        result = bridge.restore(outcome.graph, keeps_fused_ops=settings.custom_ops)
        if not is_dynamos:
            result.graph = _decomposed(result.graph, placeholders, result.inputs, fake_mode)
    except Exception as error:
        raise Unreadable(_reason(error)) from error
    _splice(result, graph, program)
    for node in given:
        if kinds[node] != InputKind.USER_INPUT:
            # Dynamo would otherwise reuse the graph, with these weights folded into it, for any module of the class.
            install_guard(node._dynamo_source.make_guard(GuardBuilder.ID_MATCH))


def _kind_of(node: fx.Node, key: str) -> InputKind:
    value = node.meta.get(key)
    if not is_plain(value) or not isinstance(value.untyped_storage().nbytes(), int):
        return InputKind.USER_INPUT
    if isinstance(value, torch.nn.Parameter):
        return InputKind.PARAMETER
    source = getattr(node, "_dynamo_source", None)
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return InputKind.BUFFER if is_static and "._buffers[" in str(source and source.name) else InputKind.USER_INPUT


def _has_overlapping_inputs(kinds: dict[fx.Node, InputKind], key: str) -> bool:
    """Whether a user input shares its storage with another input. Weights that are tied are recognised by weft."""
    storages = {node: node.meta[key].untyped_storage()._cdata for node in kinds if is_plain(node.meta.get(key))}
    counts = collections.Counter(storages.values())
    return any(counts[storage] > 1 and kinds[node] == InputKind.USER_INPUT for node, storage in storages.items())


def _describe(
    graph: fx.Graph, kinds: dict[fx.Node, InputKind], given: dict[fx.Node, Any], dynamos_mode: FakeTensorMode | None
) -> Program:
    """Returns the graph as a program of ATen ops, in which each weight is named after its placeholder."""
    program = Program(graph, [], [], {}, {})
    if dynamos_mode:
        translator = Translator(graph, dynamos_mode)
        translator.translate()
        program.graph = translator.graph
    placeholders = program.graph.find_nodes(op="placeholder", sort=True)
    for (old, kind), node in zip(kinds.items(), placeholders, strict=True):
        is_weight = kind != InputKind.USER_INPUT
        program.inputs.append(InputSpec(kind, TensorArgument(node.name), old.name, True if is_weight else None))
        if is_weight:
            program.state[old.name] = given.get(old, node.meta["val"])
    for node in program.graph.find_nodes(op="get_attr") if dynamos_mode else ():
        if node.target in translator.recorder.literals:
            with program.graph.inserting_before(next(x for x in program.graph.nodes if x.op != "placeholder")):
                literal = program.graph.placeholder(node.name)
            literal.meta["val"] = program.constants[literal.name] = node.meta["val"]
            node.replace_all_uses_with(literal)
            program.graph.erase_node(node)
            program.inputs.append(InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(literal.name), literal.name))
    outputs = program.graph.output_node().args[0]
    count = len(outputs) if isinstance(outputs, list | tuple) else 1
    program.outputs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(""), None)] * count
    return program


def _decomposed(graph: fx.Graph, old: list[fx.Node], inputs: list[InputSpec], fake_mode: FakeTensorMode) -> fx.Graph:
    """Returns the graph in the ops that Inductor lowers, with fake values that share storage as the real ones will."""
    recorder, nodes = Recorder(fx.Graph(), select_decomp_table()), {}
    values = {node.name: node.meta["val"] for node in old if "val" in node.meta}
    specs = iter(inputs)
    for node in graph.nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), nodes.__getitem__)
        if node.op == "call_function" and isinstance(args[0] if args else None, list | tuple) and _is_item(node):
            nodes[node] = args[0][args[1]]
        elif _is_rerun(node):
            with fake_mode:
                nodes[node] = recorder.record(node.target, args, kwargs, node.meta)
        else:
            value = (
                values.get(next(specs).target, node.meta["val"]) if node.op == "placeholder" else node.meta.get("val")
            )
            nodes[node] = recorder.define(recorder.graph.node_copy(node, nodes.__getitem__), value)
    return recorder.graph


def _is_item(node: fx.Node) -> bool:
    return getattr(node.target, "__name__", "") == "getitem"


def _is_rerun(node: fx.Node) -> bool:
    # Running an op again would make other symbols for the sizes that depend on data.
    has_tensors = any(isinstance(x, Tensor) for x in tree_leaves(node.meta.get("val")))
    return isinstance(node.target, OpOverload) and has_tensors and not node.meta.get("unbacked_bindings")


def _splice(result: Program, graph: fx.Graph, original: Program) -> None:
    """Replaces the calls of `graph` with those of `result`. The placeholders stay, since PyTorch's guards hang on them."""
    module, output = graph.owning_module, graph.output_node()
    old_calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    placeholders = {node.name: node for node in graph.find_nodes(op="placeholder")}
    specs, tensors = iter(result.inputs), result.state | result.constants
    nodes: dict[fx.Node, fx.Node] = {}
    with graph.inserting_before(output):
        for node in result.graph.nodes:
            if node.op == "output":
                results = fx.map_arg(node.args[0], nodes.__getitem__)
                old = output.args[0]
                output.args = (type(old)(results) if isinstance(old, list | tuple) else results[0],)
            elif node.op != "placeholder":
                nodes[node] = graph.node_copy(node, nodes.__getitem__)
                nodes[node].meta.pop(CARRIED_MARK, None)
            elif (name := next(specs).target) in placeholders:
                nodes[node] = placeholders[name]
            else:
                setattr(module, f"_weft_{name}", tensors[name].detach())
                nodes[node] = graph.get_attr(f"_weft_{name}")
                nodes[node].meta["val"] = node.meta["val"]
    for node in reversed(old_calls):
        graph.erase_node(node)
    module.recompile()
