"""Checks that two models give the same results on the user's own inputs, and times them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import keystr, tree_flatten_with_path

from weft._bridge.exported import Inputs, split_inputs
from weft._timing import buffers_of, copy_of, step_of, time_in_turns, undisturbed

Model: TypeAlias = ExportedProgram | Callable[..., Any]

# The largest error that rounding explains, as a fraction of the largest magnitude in a tensor.
_TOLERANCES = {torch.float64: 1e-10, torch.complex128: 1e-10, torch.float32: 2e-4, torch.complex64: 2e-4}
_HALF_TOLERANCES = {torch.float16: 8e-3, torch.bfloat16: 4e-2}
# Models mask scores with numbers at least this large, beside which any error would look small.
_SMALLEST_MASK = 1e4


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


def _observe(call: Callable[..., Any], inputs: Inputs) -> tuple[dict[str, object], dict[str, Tensor]]:
    """Calls the model once. Returns its results and what its inputs hold afterwards, and then its buffers."""
    args, kwargs = copy_of(inputs)
    with undisturbed([call]), torch.no_grad():
        trees = {"output": call(*args, **kwargs), "input": args, "keyword": kwargs}
        seen = {side + keystr(path): x for side, tree in trees.items() for path, x in tree_flatten_with_path(tree)[0]}
        buffers = {f"buffer {name}": x.clone() for name, x in buffers_of(call).items()}
        return {name: x.clone() if isinstance(x, Tensor) else x for name, x in seen.items()}, buffers


def _error_of(old: Tensor, new: Tensor) -> float:
    old, new = old.to_dense().cpu(), new.to_dense().cpu()
    differs = (old != new) & ~(old.isnan() & new.isnan())
    if not differs.any():
        return 0.0
    if not (old.is_floating_point() or old.is_complex()):
        return math.inf
    old, new = (x.to(torch.complex128 if x.is_complex() else torch.float64) for x in (old, new))
    scale = old.abs()[differs | (old.abs() < _SMALLEST_MASK)].nan_to_num(0, 0).max()
    return ((old - new)[differs].abs().max() / scale).nan_to_num(math.inf, math.inf).item()


def _describe(value: object) -> str:
    """Returns what must be equal in two values, before their numbers are compared."""
    if isinstance(value, Tensor):
        return f"{value.dtype} {list(value.shape)}"
    return repr(value) if isinstance(value, int | str | None) else f"a {type(value).__name__}"


def compare(
    before: Model, after: Model, inputs: object, *, seconds: float = 1, tolerance: float | None = None
) -> Comparison:
    """Runs two models on the same inputs, checks that they give the same results, and times them.

    A model is an `ExportedProgram`, or anything callable. `inputs` is a tuple of arguments, a dictionary of keyword
    arguments, or one argument. The inputs, the buffers of modules and the random generators are left as they were. Of
    an object that PyTorch cannot look into, only the type is compared.

    `tolerance` is the error allowed in a float, as a fraction of the largest magnitude in its tensor. By default it
    follows from the dtype.
    """
    given = split_inputs(inputs)
    calls = [model.module() if isinstance(model, ExportedProgram) else model for model in (before, after)]
    (old, old_buffers), (new, new_buffers) = (_observe(call, given) for call in calls)
    differences = [f"only one model has {name}" for name in sorted(old.keys() ^ new.keys())]
    # weft numbers its own constants, so one name may mean different things in two optimised programs.
    old |= {name: x for name, x in old_buffers.items() if "constant_" not in name}
    new |= new_buffers
    # A result in f32 is no more exact than the half-precision values that it was computed from.
    weights = calls[0].parameters() if isinstance(calls[0], torch.nn.Module) else []
    dtypes = {x.dtype for x in (*old.values(), *weights) if isinstance(x, Tensor)}
    coarsest = max((_HALF_TOLERANCES.get(dtype, 0) for dtype in dtypes), default=0)

    worst = 0.0
    for name, x, y in ((name, x, new[name]) for name, x in old.items() if name in new):
        if _describe(x) != _describe(y):
            differences.append(f"{name} was {_describe(x)}, and is {_describe(y)}")
        elif isinstance(x, Tensor | float):
            x, y = torch.as_tensor(x), torch.as_tensor(y)
            allowed = max(_TOLERANCES.get(x.dtype, 0), coarsest) if tolerance is None else tolerance
            worst = max(worst, error := _error_of(x, y))
            if error > allowed:
                differences.append(
                    f"{name} is off by {error:.1e} of its largest magnitude, and {allowed:.1e} is allowed"
                )
    with undisturbed(calls):
        times = time_in_turns([step_of(call, given) for call in calls], seconds)
    return Comparison("; ".join(differences) or None, worst, *times)
