"""weft's grouped kernels as PyTorch ops. Importing this module registers them under `torch.ops.weft`.

Each op stands for several independent calls, whose shapes may differ, and returns a list of their results.

    grouped_linear(inputs, weights, biases)
    grouped_linear.fused(inputs, weights, biases, activations=[], cat_dim=None)
    grouped_layer_norm(inputs, weights, biases, normalized_shape, eps, activations=[], cat_dim=None)

`activations` is empty, or names one for each call. With `cat_dim`, the list holds only the concatenated results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from weft import _native
from weft._executor import run_on
from weft._pipeline import allows_tf32

__all__: list[str] = []

_Tensors = Sequence[Tensor]
_OptionalTensors = Sequence[Tensor | None]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
}
_TUNED_DTYPES = {"cpu": (torch.float32,), "cuda": (torch.float32, torch.bfloat16, torch.float16)}

_library = torch.library.Library("weft", "DEF")


def _epilogue(results: list[Tensor], activations: Sequence[str] = (), cat_dim: int | None = None) -> list[Tensor]:
    if activations:
        results = [_ACTIVATIONS[name](x) for name, x in zip(activations, results, strict=True)]
    return results if cat_dim is None else [torch.cat(results, cat_dim).contiguous()]


def _linears(inputs: _Tensors, weights: _Tensors, biases: _OptionalTensors, *epilogue: Any) -> list[Tensor]:
    return _epilogue(
        [F.linear(*member).contiguous() for member in zip(inputs, weights, biases, strict=True)], *epilogue
    )


def _layer_norms(
    inputs: _Tensors, weights: _OptionalTensors, biases: _OptionalTensors, shape: list[int], eps: float, *epilogue: Any
) -> list[Tensor]:
    members = zip(inputs, weights, biases, strict=True)
    return _epilogue([F.layer_norm(x, shape, weight, bias, eps) for x, weight, bias in members], *epilogue)


def _kernel(name: str, one_by_one: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    def run(inputs: _Tensors, weights: _OptionalTensors, biases: _OptionalTensors, *others: object) -> list[Tensor]:
        if not inputs or inputs[0].dtype not in _TUNED_DTYPES.get(inputs[0].device.type, ()):
            return one_by_one(inputs, weights, biases, *others)
        lists = [[None if x is None else to_dlpack(x) for x in tensors] for tensors in (inputs, weights, biases)]
        call = functools.partial(_native.run_op, name, [*lists, *others], torch.get_num_threads(), allows_tf32())
        return run_on(inputs[0].device, call)

    return run


def _save_operands(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.save_for_backward(*inputs[0], *inputs[1], *inputs[2])
    ctx.others = inputs[3:]


def _saved_operands(ctx: Any) -> list[list[Any]]:
    saved = ctx.saved_tensors
    count = len(saved) // 3
    return [list(saved[start * count : (start + 1) * count]) for start in range(3)]


def _linear_backward(ctx: Any, gradients: list[Tensor]) -> tuple[object, ...]:
    """The gradients of a group of products are two more groups."""
    inputs, weights, biases = _saved_operands(ctx)
    nones = [None] * len(inputs)

    def rows(x: Tensor) -> Tensor:
        return x.unsqueeze(0).flatten(0, -2)

    def products(is_needed: list[bool], left: list[Tensor], right: list[Tensor]) -> list[Any]:
        return torch.ops.weft.grouped_linear.default(left, [x.T for x in right], nones) if any(is_needed) else nones

    return (
        products(ctx.needs_input_grad[0], gradients, weights),
        products(ctx.needs_input_grad[1], [rows(x).T for x in gradients], [rows(x) for x in inputs]),
        [None if bias is None else x.sum_to_size(bias.shape) for x, bias in zip(gradients, biases, strict=True)],
    )


def _recomputing_backward(forward: Callable[..., list[Tensor]]) -> Callable[..., tuple[object, ...]]:
    """Returns a backward pass that differentiates `forward`, since the kernels keep no intermediate results."""

    def backward(ctx: Any, gradients: list[Tensor]) -> tuple[object, ...]:
        with torch.enable_grad():
            # A view of its own gives each use of a tensor its own gradient.
            lists = [[None if x is None else x.view_as(x) for x in tensors] for tensors in _saved_operands(ctx)]
            pairs = [
                pair for pair in zip(forward(*lists, *ctx.others), gradients, strict=True) if pair[0].requires_grad
            ]
        leaves = [x for tensors in lists for x in tensors if x is not None and x.requires_grad]
        results, given = zip(*pairs, strict=True)
        found = dict(
            zip(leaves, torch.autograd.grad(results, leaves, given, create_graph=torch.is_grad_enabled()), strict=True)
        )
        return *([found.get(x) for x in tensors] for tensors in lists), *[None] * (len(ctx.needs_input_grad) - 3)

    return backward


def _fused_linears(inputs: _Tensors, weights: _Tensors, biases: _OptionalTensors, *epilogue: Any) -> list[Tensor]:
    return _epilogue(torch.ops.weft.grouped_linear.default(inputs, weights, biases), *epilogue)


def _register(schema: str, one_by_one: Callable[..., list[Tensor]], backward: Callable[..., object]) -> None:
    name = _library.define(f"{schema} -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, _kernel(f"weft.{name}", one_by_one), "CompositeExplicitAutograd")
    torch.library.register_fake(f"weft::{name}", one_by_one, lib=_library)
    torch.library.register_autograd(f"weft::{name}", backward, setup_context=_save_operands, lib=_library)


_LINEAR = "Tensor[] inputs, Tensor[] weights, Tensor?[] biases"
_NORM = "Tensor[] inputs, Tensor?[] weights, Tensor?[] biases, SymInt[] normalized_shape, float eps"
_EPILOGUE = "str[] activations=[], int? cat_dim=None"
_register(f"grouped_linear({_LINEAR})", _linears, _linear_backward)
_register(f"grouped_linear.fused({_LINEAR}, {_EPILOGUE})", _linears, _recomputing_backward(_fused_linears))
_register(f"grouped_layer_norm({_NORM}, {_EPILOGUE})", _layer_norms, _recomputing_backward(_layer_norms))
