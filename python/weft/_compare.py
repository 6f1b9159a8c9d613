"""Checks and times programs on the user's own inputs."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves, tree_map_only

from weft._bridge.exported import Inputs, split_inputs
from weft._executor import Executor

Model: TypeAlias = ExportedProgram | Callable[..., Any]

# The largest error that rounding explains, as a fraction of the largest magnitude in a tensor.
_TOLERANCES = {torch.float64: 1e-10, torch.complex128: 1e-10, torch.float32: 2e-4, torch.complex64: 2e-4}
_HALF_TOLERANCES = {torch.float16: 8e-3, torch.bfloat16: 4e-2}


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It is true if the results match."""

    difference: str | None
    """What differs by more than rounding explains, or None."""
    error: float
    """The largest difference in any element, as a fraction of the largest magnitude in its tensor."""
    before_seconds: float
    after_seconds: float

    @property
    def matches(self) -> bool:
        return self.difference is None

    @property
    def speedup(self) -> float:
        return self.before_seconds / self.after_seconds

    def __bool__(self) -> bool:
        return self.matches

    def __repr__(self) -> str:
        results = (
            f"the results match, to {self.error:.1e}" if self.matches else f"THE RESULTS DIFFER: {self.difference}"
        )
        times = f"{self.before_seconds * 1e6:,.1f} µs before, {self.after_seconds * 1e6:,.1f} µs after"
        return f"{results}\n{times}: {self.speedup:.2f} times as fast"


def callable_of(model: Model) -> Callable[..., Any]:
    return model.module() if isinstance(model, ExportedProgram) else model


def _state_of(model: Model) -> list[Tensor]:
    """Returns the tensors that a call may change, leaving out those that an optimiser would."""
    if isinstance(model, Executor):
        return _state_of(model.program)
    if isinstance(model, ExportedProgram):
        tensors = [*model.state_dict.values(), *model.constants.values()]
    else:
        tensors = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    return [x for x in tensors if isinstance(x, Tensor) and not x.requires_grad]


@contextlib.contextmanager
def undisturbed(models: Sequence[Model]) -> Iterator[None]:
    """Restores the models' buffers and the random generators afterwards."""
    saved = {x: x.clone() for model in models for x in _state_of(model)}
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        with torch.inference_mode():
            for tensor, before in saved.items():
                if not torch.equal(tensor, before):
                    tensor.data.copy_(before)


def _copy(inputs: Inputs) -> Inputs:
    return tree_map_only(Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), inputs)


def step_of(call: Callable[..., Any], inputs: Inputs, *, training: bool = False) -> Callable[[], object]:
    """Returns a function that calls the model on its own copy of the inputs, and in training computes gradients too."""
    args, kwargs = _copy(inputs)
    if not training:
        return torch.no_grad()(lambda: call(*args, **kwargs))
    weights = list(call.parameters()) if isinstance(call, torch.nn.Module) else []
    leaves = [x for x in (*weights, *tree_leaves((args, kwargs))) if isinstance(x, Tensor) and x.requires_grad]

    @torch.enable_grad()
    def step() -> object:
        results = [x for x in tree_leaves(call(*args, **kwargs)) if isinstance(x, Tensor) and x.requires_grad]
        ones = [torch.ones_like(x) for x in results]
        return torch.autograd.grad(results, leaves, ones, allow_unused=True) if results else None

    return step


def _seconds_per_call(step: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def time_in_turns(steps: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Returns the median time of each step. They take turns, so that drift in the machine's speed affects all alike."""
    turn_seconds, least_turns = 0.003, 5
    for step in steps:
        _seconds_per_call(step, 2)
    counts = [math.ceil(turn_seconds / _seconds_per_call(step, 1)) for step in steps]
    samples: list[list[float]] = [[] for _ in steps]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples[0]) < least_turns:
        turns = list(zip(steps, counts, samples, strict=True))
        for step, count, times in reversed(turns) if len(samples[0]) % 2 else turns:
            times.append(_seconds_per_call(step, count))
    return [statistics.median(times) for times in samples]


def _observe(model: Model, call: Callable[..., Any], inputs: Inputs) -> dict[str, object]:
    """Calls the model once, and returns its results and what its inputs hold afterwards."""
    args, kwargs = _copy(inputs)
    with undisturbed([model]), torch.no_grad():
        seen = {"output": tree_leaves(call(*args, **kwargs)), "input": tree_leaves((args, kwargs))}
        seen = tree_map_only(Tensor, torch.clone, seen)
    return {f"{side} {index}": value for side, values in seen.items() for index, value in enumerate(values)}


def _error_of(old: Tensor, new: Tensor) -> float:
    dtype = torch.complex128 if old.is_complex() else torch.float64
    old, new = old.to("cpu", dtype), new.to("cpu", dtype)
    differs = (old != new) & ~(old.isnan() & new.isnan())
    if not differs.any():
        return 0.0
    scale = old.abs().nan_to_num(0, 0).max()
    return ((old - new)[differs].abs().max() / scale).nan_to_num(math.inf, math.inf).item()


def _describe(value: object) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else repr(value)


def compare(
    before: Model, after: Model, inputs: object, *, seconds: float = 1, tolerance: float | None = None
) -> Comparison:
    """Runs two models on the same inputs, checks that they give the same results, and times them.

    A model is an `ExportedProgram`, or anything callable. `inputs` is a tuple of arguments, a dictionary of keyword
    arguments, or one argument. The inputs, the models' buffers and the random generators are left as they were.

    `tolerance` is the error allowed in a float, as a fraction of the largest magnitude in its tensor. By default it
    follows from the dtype.
    """
    given, calls = split_inputs(inputs), [callable_of(before), callable_of(after)]
    old, new = _observe(before, calls[0], given), _observe(after, calls[1], given)
    # A result in f32 is no more exact than the half-precision values that it was computed from.
    weights = before.parameters() if isinstance(before, ExportedProgram | torch.nn.Module) else []
    coarsest = max(
        (_HALF_TOLERANCES.get(x.dtype, 0) for x in (*old.values(), *weights) if isinstance(x, Tensor)), default=0
    )

    differences = [] if old.keys() == new.keys() else ["the models return different numbers of values"]
    worst = 0.0
    for name in old if not differences else []:
        x, y = old[name], new[name]
        if _describe(x) != _describe(y):
            differences.append(f"{name} was {_describe(x)}, and is {_describe(y)}")
        elif isinstance(x, Tensor) and isinstance(y, Tensor):
            usual = max(_TOLERANCES.get(x.dtype, 0), coarsest)
            allowed = 0 if not (x.is_floating_point() or x.is_complex()) else usual if tolerance is None else tolerance
            worst = max(worst, error := _error_of(x, y))
            if error > allowed:
                differences.append(
                    f"{name} is off by {error:.1e} of its largest magnitude, and {allowed:.1e} is allowed"
                )
    with undisturbed([before, after]):
        times = time_in_turns([step_of(call, given) for call in calls], seconds)
    return Comparison("; ".join(differences) or None, worst, *times)
