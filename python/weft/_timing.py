"""Times models on the user's own inputs, without disturbing the models or the inputs."""

import contextlib
import copy
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from weft._bridge.exported import Inputs
from weft._executor import Executor


def buffers_of(call: Callable[..., Any]) -> dict[str, Tensor]:
    owner = getattr(call, "__self__", call)
    return dict(owner.named_buffers()) if isinstance(owner, torch.nn.Module) else {}


def _state_holders(call: Callable[..., Any]) -> list[dict[str, Any]]:
    """Returns the dictionaries in which a module, a module's method or an executor keeps its tensors."""
    owner = getattr(call, "__self__", call)
    if isinstance(owner, Executor):
        return [owner.program.state_dict, owner.program.constants]
    modules = owner.modules() if isinstance(owner, torch.nn.Module) else ()
    return [holder for module in modules for holder in (module._buffers, module._parameters, vars(module))]


@contextlib.contextmanager
def undisturbed(calls: Sequence[Callable[..., Any]]) -> Iterator[None]:
    """Afterwards restores the random generators, and the models' tensors apart from those that require grad."""
    holders = [holder for call in calls for holder in _state_holders(call)]
    bindings = [(holder, name, x) for holder in holders for name, x in holder.items() if isinstance(x, Tensor)]
    saved = {x: x.clone() for _, _, x in bindings if not x.requires_grad and x.layout == torch.strided}
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        for holder, name, tensor in bindings:
            holder[name] = tensor
        with torch.inference_mode():
            for tensor, before in saved.items():
                # A batch norm writes its statistics without raising their versions, so the values are compared.
                if not torch.equal(tensor, before):
                    tensor.data.copy_(before)


def copy_of(inputs: Inputs) -> Inputs:
    """Returns inputs in new memory, whose tensors have the same strides and share storage in the same way."""
    leaves: dict[Tensor, Tensor] = {}
    return copy.deepcopy(
        tree_map_only(Tensor, lambda x: leaves.setdefault(x, x.detach().requires_grad_(x.requires_grad)), inputs)
    )


def step_of(call: Callable[..., Any], inputs: Inputs, *, training: bool = False) -> Callable[[], object]:
    """Returns a function that calls the model on its own copy of the inputs, and in training computes gradients too."""
    args, kwargs = copy_of(inputs)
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
