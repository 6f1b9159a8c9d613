"""weft's grouped kernels as PyTorch ops. Importing this module registers them under `torch.ops.weft`.

Each op stands for several independent calls, whose shapes may differ, and returns a list of their results.

    grouped_linear(inputs, weights, biases)
    grouped_linear.fused(inputs, weights, biases, activations=None, cat_dim=None)
    grouped_layer_norm(inputs, weights, biases, normalized_shape, eps, activations=None, cat_dim=None)

`activations` names one for each call. With `cat_dim`, the list holds only the concatenated results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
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


def _epilogue(
    results: list[Tensor], activations: Sequence[str] | None = None, cat_dim: int | None = None
) -> list[Tensor]:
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


def _has_kernel(inputs: _Tensors) -> bool:
    return bool(inputs) and inputs[0].dtype in _TUNED_DTYPES.get(inputs[0].device.type, ())


def _kernel(name: str, one_by_one: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    def run(inputs: _Tensors, weights: _OptionalTensors, biases: _OptionalTensors, *others: object) -> list[Tensor]:
        if not _has_kernel(inputs):
            return one_by_one(inputs, weights, biases, *others)
        lists = [[None if x is None else to_dlpack(x) for x in tensors] for tensors in (inputs, weights, biases)]
        call = functools.partial(_native.run_op, name, [*lists, *others], torch.get_num_threads(), allows_tf32())
        return run_on(inputs[0].device, call)

    return run


def _below_autograd(op: Callable[..., list[Tensor]], *arguments: object) -> list[Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


def _thirds(items: Sequence[Any]) -> list[list[Any]]:
    count = len(items) // 3
    return [list(items[start * count : (start + 1) * count]) for start in range(3)]


class _GroupedLinear(torch.autograd.Function):
    """Takes the three lists as one, since `register_autograd` gives no gradients to a list that holds a None."""

    @staticmethod
    def forward(ctx: Any, *operands: Tensor | None) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*operands)
        return tuple(_below_autograd(torch.ops.weft.grouped_linear.default, *_thirds(operands)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of a group of products are two more groups."""
        (inputs, weights, biases), needed = _thirds(ctx.saved_tensors), _thirds(ctx.needs_input_grad)
        nones = [None] * len(inputs)

        def rows(x: Tensor) -> Tensor:
            return x.unsqueeze(0).flatten(0, -2)

        def products(is_needed: list[bool], left: _Tensors, right: _Tensors) -> list[Any]:
            if not any(is_needed):
                return nones
            return torch.ops.weft.grouped_linear.default(left, [x.T for x in right], nones)

        return (
            *products(needed[0], gradients, weights),
            *products(needed[1], [rows(x).T for x in gradients], [rows(x) for x in inputs]),
            *(None if bias is None else x.sum_to_size(bias.shape) for x, bias in zip(gradients, biases, strict=True)),
        )


def _differentiable_linears(
    inputs: _Tensors, weights: _Tensors, biases: _OptionalTensors, *epilogue: Any
) -> list[Tensor]:
    if not len(inputs) == len(weights) == len(biases):
        raise _native.Error("the lists differ in length")
    return _epilogue(list(_GroupedLinear.apply(*inputs, *weights, *biases)), *epilogue)


def _register(
    schema: str, one_by_one: Callable[..., list[Tensor]], differentiable: Callable[..., list[Tensor]]
) -> None:
    """The kernels keep no intermediate results for a backward pass, so autograd records `differentiable` instead."""
    name = schema.partition("(")[0]
    _library.define(f"{schema} -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.weft, packet), overload or "default")

    def autograd(*arguments: Any) -> list[Tensor]:
        # Forward mode and the transforms of torch.func have derivatives only for ATen's ops.
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            return one_by_one(*arguments)
        if torch.is_grad_enabled() and any(x is not None and x.requires_grad for each in arguments[:3] for x in each):
            return (differentiable if _has_kernel(arguments[0]) else one_by_one)(*arguments)
        return _below_autograd(op, *arguments)

    _library.impl(name, _kernel(f"weft.{name}", one_by_one), "CompositeExplicitAutograd")
    _library.impl(name, autograd, "Autograd")
    for key in ("AutocastCPU", "AutocastCUDA"):
        _library.impl(name, one_by_one, key)
    torch.library.register_fake(op, one_by_one, lib=_library)


_LINEAR = "Tensor[] inputs, Tensor[] weights, Tensor?[] biases"
_NORM = "Tensor[] inputs, Tensor?[] weights, Tensor?[] biases, SymInt[] normalized_shape, float eps"
_EPILOGUE = "str[]? activations=None, int? cat_dim=None"
_register(f"grouped_linear({_LINEAR})", _linears, _differentiable_linears)
_register(f"grouped_linear.fused({_LINEAR}, {_EPILOGUE})", _linears, _differentiable_linears)
_register(f"grouped_layer_norm({_NORM}, {_EPILOGUE})", _layer_norms, _layer_norms)
