"""Optimises exported programs."""

import dataclasses
import importlib
from collections.abc import Mapping, Sequence

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from weft import _native
from weft._bridge.exported import Inputs, as_exported, assemble, flat_inputs, parts_of, split_inputs
from weft._bridge.program import Bridge
from weft._bridge.weights import Weights, has_data
from weft._pipeline import NO_RECIPE, Config, aim, device_kind, interruptibly, options_of, run_passes, warn
from weft._report import remember, report_of
from weft._timing import step_of, time_in_turns, undisturbed

# Each rival plan comes from a cost model that errs to one side.
_RIVALS: dict[str, Config] = {
    "cautious": {"cost_model": {"uncertainty": 0.3}},
    "bold": {"cost_model": {"uncertainty": 0, "cache_bytes": 1e12}},
}
_SECONDS_FOR_EACH_PLAN = 0.25


def optimize(
    program: ExportedProgram | torch.nn.Module,
    inputs: object = None,
    *,
    freeze: bool = False,
    training: bool = False,
    target: str | None = None,
    passes: Sequence[str] | None = None,
    config: Config | None = None,
    verify: bool = False,
    measure: bool = False,
    custom_ops: bool = False,
) -> ExportedProgram:
    """Returns a faster program that does what `program` does. `weft.report` tells what changed.

    The argument stays as it is, and the result shares with it every weight that was not folded.

    Args:
        program: An exported program, or a module to export with `inputs`.
        inputs: A tuple of arguments, a dictionary of keyword arguments, or one argument.
        freeze: Treats the weights as constants. See `refreeze` for a later checkpoint.
        training: Preserves gradients too.
        target: What will run the result. By default that is eager PyTorch, on the program's device and with PyTorch's
            current number of threads. Use "inductor-cpu" or "inductor-cuda" for `torch.compile` and AOTInductor.
        passes: Runs only these passes, and makes all their rewrites without asking the cost model.
        config: A dictionary with the keys of the command's `--config`, or the path of such a file.
        verify: Checks each rewrite. A failed check raises `weft.Error`, and an inconclusive one gives a warning.
        measure: Times several plans and the original on `inputs`, or else on the program's example inputs, and returns
            the fastest.
        custom_ops: Lets the result call weft's grouped kernels. Such a program loads only after `import weft.ops`.
    """

    def options_for(*overrides: Config) -> _native.Options:
        return options_of(freeze=freeze, training=training, config=config, overrides=overrides)

    usual = options_for()
    is_frozen = usual.mode == _native.Mode.frozen
    program = as_exported(program, inputs)
    if is_frozen and not all(map(has_data, program.state_dict.values())):
        raise _native.Error("weights without data cannot be frozen; load a checkpoint into the model, and export again")
    if custom_ops:
        importlib.import_module("weft.ops")
    target = target or f"torch-{device_kind(program.graph)}"
    bridge = Bridge(parts_of(program), Weights(are_read=is_frozen or verify))
    warn(bridge.warnings)

    def plan(*overrides: Config) -> _native.Outcome:
        overrides += () if bridge.is_self_contained else (NO_RECIPE,)
        options = options_for(*overrides) if overrides else usual
        return run_passes(bridge.graph, aim(options, target, custom_ops=custom_ops), passes, verify=verify)

    def restore(outcome: _native.Outcome | None) -> ExportedProgram:
        return assemble(bridge.restore(outcome.graph if outcome else bridge.graph, keeps_fused_ops=custom_ops), program)

    kept: _native.Outcome | None = plan()
    seconds: dict[str, float] = {}
    if measure:
        given = split_inputs(inputs) if inputs is not None else program.example_inputs
        if given is None:
            raise TypeError("measuring needs inputs, and the program has no example inputs")
        sizes = {"served_sizes": _dynamic_sizes(program, given)}
        plans = {"estimated": kept, "for these sizes": plan(sizes)}
        plans = _distinct({"original": None, **plans, **{name: plan(sizes, x) for name, x in _RIVALS.items()}})
        programs = {name: restore(outcome) for name, outcome in plans.items()}
        seconds = _time_programs(programs, given, compiled=target.startswith("inductor"), training=training)
        kept = plans[next(iter(seconds))]
    result = restore(kept)
    remember(result, dataclasses.replace(report_of(bridge.graph, kept, was_verified=verify), seconds=seconds))
    return result


def _dynamic_sizes(program: ExportedProgram, inputs: Inputs) -> dict[str, list[int]]:
    """Returns the size that `inputs` give each dynamic dimension, in the form of the config key `served_sizes`."""
    names = [spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    declared = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    sizes = {}
    for name, given in zip(names, flat_inputs(program, *inputs), strict=True):
        for dim, size in enumerate(getattr(declared[name], "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                sizes[size.node.expr.name] = [given.shape[dim]]
    return sizes


def _distinct(plans: dict[str, _native.Outcome | None]) -> dict[str, _native.Outcome | None]:
    """Keeps the first of all plans that have the same graph."""
    names: dict[str | None, str] = {}
    for name, outcome in plans.items():
        names.setdefault(outcome.graph.text() if outcome and any(outcome.counters.values()) else None, name)
    return {name: plans[name] for name in names.values()}


def _time_programs(
    programs: dict[str, ExportedProgram], inputs: Inputs, *, compiled: bool, training: bool
) -> dict[str, float]:
    """Returns the time of a call for each program, the fastest first."""
    modules = [program.module() for program in programs.values()]
    steps = [step_of(torch.compile(x) if compiled else x, inputs, training=training) for x in modules]
    with undisturbed(modules):
        times = time_in_turns(steps, _SECONDS_FOR_EACH_PLAN * len(steps))
    return dict(sorted(zip(programs, times, strict=True), key=lambda each: each[1]))


def refreeze(program: ExportedProgram, state_dict: Mapping[str, torch.Tensor]) -> ExportedProgram:
    """Returns a frozen program with the weights of a new checkpoint, without a new export.

    `program` is one that weft has frozen, and may have been saved and loaded since. `state_dict` is that of the
    original model, on any device. A tensor that is missing, unexpected or of another type is an error. The result
    shares no memory with either argument.
    """
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"expected an ExportedProgram, not {type(program).__name__}")
    bridge = Bridge(parts_of(program), Weights(are_read=True))
    if not bridge.is_self_contained:
        raise _native.Error(
            "the program has a node or a weight that weft cannot represent, so it has no recipe; export the model again"
        )
    checkpoint = {name: bridge.weights.stored(name, tensor) for name, tensor in state_dict.items()}
    custom_ops = any(getattr(node.target, "namespace", None) == "weft" for node in program.graph.nodes)
    # The recipe has the options of the first freezing. These options only add the custom ops.
    options = aim(options_of(freeze=True, config=None), f"torch-{device_kind(program.graph)}", custom_ops=custom_ops)
    threads = torch.get_num_threads()
    outcome = interruptibly(
        lambda cancellation: _native.refreeze(bridge.graph, checkpoint, options, threads, cancellation)
    )
    bridge.forget_origin()
    result = assemble(bridge.restore(outcome.graph, keeps_fused_ops=custom_ops), program)
    remember(result, report_of(bridge.graph, outcome))
    return result
