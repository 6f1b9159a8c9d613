"""Runs weft's passes on a graph that has crossed the bridge."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias, TypeVar

import torch
from torch import fx

from weft import _native

Config: TypeAlias = Mapping[str, object] | str | os.PathLike[str]
T = TypeVar("T")

# For a graph that is never refrozen.
NO_RECIPE: Config = {"keep_recipe": False}


def config_text(config: Config) -> str:
    """Returns the JSON of a dictionary, or the content of the file at a path."""
    return json.dumps(dict(config)) if isinstance(config, Mapping) else Path(config).read_text("utf-8-sig")


def options_of(
    *, freeze: bool, training: bool = False, config: Config | None, overrides: Iterable[Config] = ()
) -> _native.Options:
    """Returns the options that `config` sets, on top of what PyTorch's own settings imply."""
    if freeze and training:
        raise _native.Error("a model cannot be frozen for training")
    mode = _native.Mode.frozen if freeze else _native.Mode.training if training else _native.Mode.inference
    defaults = {"allow_tf32": allows_tf32()}
    options, notes = _native.Options.parse(mode, [config_text(each) for each in (defaults, config or {}, *overrides)])
    warn(notes)
    return options


def aim(
    options: _native.Options, target: str, *, custom_ops: bool = False, functional: bool = False, explains: bool = True
) -> _native.Options:
    """Gives the options their target, and returns them. A `functional` graph must get no op that writes."""
    options.set_target(target, custom_ops, functional, torch.get_num_threads())
    if explains:
        options.list_parallel_work()
    return options


def allows_tf32() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def device_kind(graph: fx.Graph) -> str:
    """Returns "cuda" if the graph has a tensor on a GPU, and otherwise "cpu", as in the names of the targets."""
    values = (node.meta.get("val") for node in graph.nodes)
    return "cuda" if any(isinstance(x, torch.Tensor) and x.device.type == "cuda" for x in values) else "cpu"


def pass_names(passes: Sequence[str] | str | None) -> list[str]:
    """Also accepts the one string, with commas, that the command line takes."""
    if passes is not None and not passes:
        raise _native.Error("`passes` is empty; leave it out to run the standard pipeline")
    return [name.strip() for name in passes.split(",")] if isinstance(passes, str) else list(passes or ())


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(f"weft: {message}", stacklevel=2)


def interruptibly(work: Callable[[_native.Cancellation], T]) -> T:
    """Does the work on another thread, since Python notices Ctrl-C only while the main thread is not in C++."""
    cancellation, thread = _native.Cancellation(), ThreadPoolExecutor(1, "weft")
    try:
        return thread.submit(work, cancellation).result()
    finally:
        cancellation.cancel()
        thread.shutdown(wait=False)


def run_passes(
    graph: _native.Graph, options: _native.Options, passes: Sequence[str] | None = None, *, verify: bool = False
) -> _native.Outcome:
    names, threads = pass_names(passes), torch.get_num_threads()
    outcome = interruptibly(lambda cancellation: _native.optimize(graph, options, names, verify, threads, cancellation))
    if verify and outcome.verdict != "verified":
        warn([f"verification is {outcome.verdict}: {outcome.reason}"])
    return outcome
