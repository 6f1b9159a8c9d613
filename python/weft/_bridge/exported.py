"""Converts between an `ExportedProgram` and the `Program` that crosses the bridge."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch._export.verifier import TrainingIRVerifier
from torch.export import ExportedProgram, ExportGraphSignature
from torch.utils._pytree import tree_flatten

from weft._bridge.program import RECIPE_KEY, Program

# The arguments of a call, and its keyword arguments.
Inputs = tuple[tuple[Any, ...], dict[str, Any]]


def split_inputs(inputs: object) -> Inputs:
    """Accepts a tuple or list of arguments, a dictionary of keyword arguments, or a single argument."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def as_exported(program: ExportedProgram | torch.nn.Module, inputs: object) -> ExportedProgram:
    if isinstance(program, ExportedProgram):
        return program
    if not isinstance(program, torch.nn.Module):
        raise TypeError(f"expected an ExportedProgram or a torch.nn.Module, not {type(program).__name__}")
    if inputs is None:
        raise TypeError("a module needs example inputs, from which to export it")
    return torch.export.export(program, *split_inputs(inputs))


def _custom_metadata(exported: ExportedProgram) -> dict[str, Any]:
    custom = exported.graph_module.meta.get("custom")
    return custom if isinstance(custom, dict) else {}


def parts_of(exported: ExportedProgram) -> Program:
    signature = exported.graph_signature
    return Program(
        exported.graph,
        signature.input_specs,
        signature.output_specs,
        exported.state_dict,
        exported.constants,
        exported.dialect == "ATEN",
        exported.module_call_graph,
        guards=exported._guards_code,
        recipe=_custom_metadata(exported).get(RECIPE_KEY),
    )


def assemble(parts: Program, original: ExportedProgram) -> ExportedProgram:
    """Returns a program that has these parts, and all else from `original`."""
    root = fx.GraphModule(torch.nn.Module(), fx.Graph())
    for name, value in parts.attributes.items():
        setattr(root, name, value)
    root.meta.update(original.graph_module.meta)
    if parts.recipe is not None and isinstance(root.meta.get("custom", {}), dict):
        root.meta["custom"] = {**_custom_metadata(original), RECIPE_KEY: parts.recipe}
    now_writes = original.dialect == "ATEN" and not parts.is_functional
    exported = ExportedProgram(
        root=root,
        graph=parts.graph,
        graph_signature=ExportGraphSignature(parts.inputs, parts.outputs),
        state_dict=parts.state,
        range_constraints=copy.copy(original.range_constraints),
        module_call_graph=parts.calls,
        example_inputs=original.example_inputs,
        constants=parts.constants,
        verifiers=[TrainingIRVerifier] if now_writes else original.verifiers,
    )
    # The constructor derives the guards from the shape environment, which in a loaded program no longer has them.
    exported._guards_code = parts.guards
    return exported


def flat_inputs(exported: ExportedProgram, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """Returns one value for each user input of the graph, and checks that the arguments are nested as in the export."""
    spec = exported.call_spec.in_spec
    keywords = spec.child(1).context
    if kwargs.keys() == set(keywords):
        values, given = tree_flatten((args, {name: kwargs[name] for name in keywords}))
        if given == spec:
            return values
    raise TypeError(
        f"the program takes {spec.child(0).num_children} arguments and the keywords {keywords}, nested as in its export"
    )
