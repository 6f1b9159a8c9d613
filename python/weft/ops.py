"""weft's fused kernels as PyTorch ops. Importing this module registers them under `torch.ops.weft`.

Each grouped op stands for several independent calls, whose shapes may differ, and returns a list of their results.

    grouped_linear(inputs, weights, biases)
    grouped_linear.fused(inputs, weights, biases, activations=None, cat_dim=None)
    grouped_layer_norm(inputs, weights, biases, normalized_shape, eps, activations=None, cat_dim=None)

`activations` names one for each call. With `cat_dim`, the list holds only the concatenated results.

    expert_layer(x, ids, weights, gate_up, down, activation)

This op adds up, for each row of `x`, the weighted results of the gated MLPs that `ids` chooses. An id that names no
expert adds nothing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.dlpack import to_dlpack

from weft import _native
from weft._executor import run_on
from weft._pipeline import allows_tf32

__all__: list[str] = []

_Tensors = Sequence[Tensor]
_OptionalTensors = Sequence[Tensor | None]
_Result = TypeVar("_Result")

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


def _run_op(name: str, device: torch.device, arguments: list[object]) -> list[Tensor]:
    return run_on(device, functools.partial(_native.run_op, name, arguments, torch.get_num_threads(), allows_tf32()))


def _kernel(name: str, one_by_one: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    def run(inputs: _Tensors, weights: _OptionalTensors, biases: _OptionalTensors, *others: object) -> list[Tensor]:
        if not _has_kernel(inputs):
            return one_by_one(inputs, weights, biases, *others)
        lists = [[None if x is None else to_dlpack(x) for x in tensors] for tensors in (inputs, weights, biases)]
        return _run_op(name, inputs[0].device, [*lists, *others])

    return run


def _below_autograd(op: Callable[..., _Result], *arguments: object) -> _Result:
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


def _empty_expert_layer(
    x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, activation: str
) -> Tensor:
    """Checks the operands, and returns a result whose elements are not set."""
    if [each.dim() for each in (x, ids, weights, gate_up, down)] != [2, 2, 2, 3, 3]:
        raise _native.Error("x, ids and weights must have two dimensions, and gate_up and down three")
    if not (x.is_floating_point() and x.dtype == gate_up.dtype == down.dtype):
        raise _native.Error("x, gate_up and down must have one floating dtype")
    if ids.dtype not in (torch.int32, torch.int64) or weights.dtype not in (torch.float32, x.dtype):
        raise _native.Error("the ids must be int32 or int64, and the weights float32 or of the dtype of x")
    if activation == "none" or activation not in _ACTIVATIONS:
        raise _native.Error(f"there is no activation {activation!r}")
    (tokens, hidden), choices, (experts, _, inner) = x.shape, ids.shape[1], down.shape
    shapes = [tuple(each.shape) for each in (ids, weights, gate_up, down)]
    wanted = [(tokens, choices), (tokens, choices), (experts, 2 * inner, hidden), (experts, hidden, inner)]
    if shapes != wanted:
        raise _native.Error(f"ids, weights, gate_up and down have the shapes {shapes} instead of {wanted}")
    if 0 in (hidden, choices, experts, inner):
        raise _native.Error("only the number of tokens may be 0")
    return x.new_empty(x.shape)


def _experts(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, activation: str) -> Tensor:
    """Computes the layer with ATen ops whose shapes do not depend on the ids, so that PyTorch can trace them."""

    def mlp(rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        gate, up = (rows @ first.mT).chunk(2, -1)
        return (_ACTIVATIONS[activation](gate) * up) @ second.mT

    # Autocast gives the products operands of one dtype, whatever they had.
    if not torch.is_autocast_enabled(x.device.type):
        _empty_expert_layer(x, ids, weights, gate_up, down, activation)
    chosen = ids.clamp(0, down.shape[0] - 1)
    # The matrices are gathered only if the copies take no more memory than the layer's own.
    if statically_known_true(ids.numel() <= down.shape[0]):
        results = mlp(x[:, None, None], gate_up[chosen], down[chosen]).squeeze(2)
    else:
        results = mlp(x[None], gate_up, down)[chosen, torch.arange(x.shape[0], device=x.device)[:, None]]
    terms = results * weights.to(torch.promote_types(x.dtype, torch.float32))[..., None]
    return terms.masked_fill((ids != chosen)[..., None], 0).sum(1).to(x.dtype).contiguous()


def _experts_kernel(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, activation: str) -> Tensor:
    # In 16 bits on a CPU too, weft's sorted products do a fraction of the arithmetic of `_experts`.
    if x.device.type not in _TUNED_DTYPES or x.dtype not in _TUNED_DTYPES["cuda"]:
        return _experts(x, ids, weights, gate_up, down, activation)
    return _run_op("weft.expert_layer", x.device, [*map(to_dlpack, (x, ids, weights, gate_up, down)), activation])[0]


def _register(
    schema: str,
    kernel: Callable[..., Any],
    in_aten: Callable[..., Any],
    differentiable: Callable[..., Any],
    fake: Callable[..., Any],
) -> None:
    """The kernels keep no intermediate results for a backward pass, so autograd records `differentiable` instead."""
    name = schema.partition("(")[0]
    _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    packet, _, overload = name.partition(".")
    op = getattr(getattr(torch.ops.weft, packet), overload or "default")

    def autograd(*arguments: Any) -> Any:
        # Forward mode and the transforms of torch.func have derivatives only for ATen's ops.
        if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
            return in_aten(*arguments)
        operands = (x for each in arguments for x in (each if isinstance(each, list) else [each]))
        if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands):
            return differentiable(*arguments)
        return _below_autograd(op, *arguments)

    _library.impl(name, kernel, "CompositeExplicitAutograd")
    _library.impl(name, autograd, "Autograd")
    for key in ("AutocastCPU", "AutocastCUDA"):
        _library.impl(name, in_aten, key)
    torch.library.register_fake(op, fake, lib=_library)


def _register_grouped(
    schema: str, one_by_one: Callable[..., list[Tensor]], differentiable: Callable[..., list[Tensor]]
) -> None:
    def recorded(inputs: _Tensors, *others: object) -> list[Tensor]:
        return (differentiable if _has_kernel(inputs) else one_by_one)(inputs, *others)

    kernel = _kernel(f"weft.{schema.partition('(')[0]}", one_by_one)
    _register(f"{schema} -> Tensor[]", kernel, one_by_one, recorded, one_by_one)


_LINEAR = "Tensor[] inputs, Tensor[] weights, Tensor?[] biases"
_NORM = "Tensor[] inputs, Tensor?[] weights, Tensor?[] biases, SymInt[] normalized_shape, float eps"
_EPILOGUE = "str[]? activations=None, int? cat_dim=None"
_register_grouped(f"grouped_linear({_LINEAR})", _linears, _differentiable_linears)
_register_grouped(f"grouped_linear.fused({_LINEAR}, {_EPILOGUE})", _linears, _differentiable_linears)
_register_grouped(f"grouped_layer_norm({_NORM}, {_EPILOGUE})", _layer_norms, _layer_norms)
_EXPERTS = "Tensor x, Tensor ids, Tensor weights, Tensor gate_up, Tensor down, str activation"
_register(f"expert_layer({_EXPERTS}) -> Tensor", _experts_kernel, _experts, _experts, _empty_expert_layer)
