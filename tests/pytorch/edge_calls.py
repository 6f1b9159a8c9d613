"""Draws calls of the ops in weft's table, on the values at which kernels go wrong."""

import itertools
import math
import re

import torch

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
NUMBERS = [0, 1, -1, 2, -3, 7, 100, 300, True, 0.0, 0.1, 0.5, -0.3, 2.5, 1e-3, 1e4 + 0.1, math.inf, -math.inf, math.nan]
STRINGS = {"approximate": ["none", "tanh"], "rounding_mode": [None, "floor", "trunc"]}


def edges(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        values = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 100, 257, 2049, 2**24 + 1, 2**53 + 1, high - 1, high}
        return torch.tensor(sorted(v for v in values if low <= v <= high), dtype=dtype)
    info = torch.finfo(dtype)
    values = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 1, 1 + info.eps, 1.5, 2.5, 3, 6, 20.5, 100, 300, 3e9, 1e20, info.max]
    values = torch.tensor([*values, info.tiny, info.tiny / 4, math.inf], dtype=torch.float64)
    return torch.cat([values, -values, torch.tensor([math.nan])]).to(dtype)


class Dice:
    def __init__(self, random, dtype):
        self.random, self.dtype, self.pick = random, dtype, random.choice

    def tensor(self, *shape, dtype=None, share=None):
        """Returns ordinary values, of which the fraction `share` are edge values."""
        dtype, count = dtype or self.dtype, math.prod(shape)
        share = self.pick([0, 0.05, 0.5]) if share is None else share
        special = edges(dtype)
        ordinary = (torch.randn(count) * 3).to(torch.int64 if dtype == torch.uint8 else torch.float32).to(dtype)
        chosen = special[torch.randint(len(special), (count,))]
        return torch.where(torch.rand(count) < share, chosen, ordinary).reshape(shape)

    def mild(self, *shape, special=(math.inf, -math.inf, math.nan)):
        """An operand for sums of products. It has no huge values, whose overflow would depend on summation order."""
        x = self.tensor(*shape, share=0)
        if self.dtype.is_floating_point and self.pick([False, False, True]):
            x.view(-1)[self.random.randrange(x.numel())] = self.pick(special)
        return x

    def centred(self, *shape):
        """Returns an operand for ops that subtract a mean.

        The operand has no infinity, since ATen's formulas disagree on whether an infinity gives NaN.
        """
        return self.mild(*shape, special=[math.nan])

    def index(self, size, *shape):
        return torch.randint(size, shape)

    def flag(self):
        return self.pick([False, True])

    def number(self):
        return self.pick(NUMBERS)

    def other_dtype(self):
        return self.pick(list(DTYPES))


def elementwise(op, dice):
    """The first two tensors hold every pair of edge values."""
    second = dice.pick([dice.dtype, dice.dtype, dice.other_dtype()])
    columns = [
        x.flatten()
        for x in torch.meshgrid(torch.arange(len(edges(dice.dtype))), torch.arange(len(edges(second))), indexing="ij")
    ]
    tensors = itertools.chain(
        [edges(dice.dtype)[columns[0]], edges(second)[columns[1]]], iter(lambda: dice.tensor(len(columns[0])), None)
    )
    args = {}
    for param in op["params"]:
        name, kind = param["name"], param["kind"]
        if param["has_default"] and dice.flag():
            continue
        if name == "condition":
            value = dice.tensor(len(columns[0]), dtype=torch.bool)
        elif kind == "Tensor" and "foreach" in op["name"] and not param["list"]:
            value = dice.tensor()
        elif kind == "Tensor" or (kind == "Operand" and dice.flag()):
            value = next(tensors) if not args or dice.random.random() < 0.8 else dice.tensor(dtype=second)
        elif kind == "str":
            value = dice.pick(STRINGS[name])
        else:
            value = dice.flag() if kind == "bool" else float(dice.number()) if kind == "float" else dice.number()
        # ATen's kernels for one op disagree on a bound that is NaN, and on a coefficient that is infinite.
        if isinstance(value, float) and not math.isfinite(value) and name not in ("other", "scalar", "exponent"):
            value = value if math.isinf(value) and re.match("min|max|threshold|posinf|neginf", name) else 0.3
        args[name] = [value] if param["list"] else value
    return args


def by_parameter(name, d):
    """Candidate arguments for the ops that match a pattern. A call uses only the parameters that its op has."""
    t, n = d.tensor, int((re.findall(r"(\d)d", name) or [2])[0])
    space, channel, maybe = [5, 4, 3][:n], lambda: d.centred(4), lambda x: d.pick([x, None])
    recipes = {
        r"grouped_mm": lambda: dict(
            self=d.mild(5, 8), mat2=d.mild(3, 8, 8), offs=torch.tensor([d.pick([0, 2]), 2, 5], dtype=torch.int32)
        ),
        r"histc": lambda: dict(
            self=t(50, share=0), bins=d.pick([1, 7]), **d.pick([dict(min=0, max=0), dict(min=-2, max=3.5)])
        ),
        r"embedding_bag": lambda: bags(name, d),
        # The order of equal elements is fixed only in a stable sort.
        r"sort|topk": lambda: dict(
            self=t(40, 3) if "stable" in name else torch.rand(12, 3).argsort(0).mul(3).add(torch.arange(3)).to(d.dtype),
            stable=True,
            dim=d.pick([0, -1]),
            descending=d.flag(),
            k=d.pick([1, 3]),
            largest=d.flag(),
        ),
        r"upsample": lambda: dict(
            input=t(2, 2, *space, share=None if "nearest" in name else 0),
            align_corners=d.flag(),
            **d.pick(
                [
                    dict(output_size=[d.pick([1, 3, 7, 10]) for _ in space], scale_factors=None),
                    dict(output_size=None, scale_factors=[d.pick([0.7, 1.1, 1.5, 2.0, 2.1, 3.0]) for _ in space]),
                ]
            ),
        ),
        r"shuffle|interleave": lambda: dict(
            self=t(2, 8, 6, 4).mT,
            **dict.fromkeys(["upscale_factor", "downscale_factor", "groups", "repeats"], d.pick([1, 2])),
            dim=d.pick([None, 0, -1]),
        ),
        r"max_pool|avg_pool": lambda: dict(
            self=(d.mild if "avg" in name else t)(2, 2, *space),
            kernel_size=[d.pick([2, 3])] * n,
            stride=[d.pick([1, 2])] * n,
            padding=[d.pick([0, 1])] * n,
            ceil_mode=d.flag(),
            count_include_pad=d.flag(),
            output_size=[d.pick([1, 2, 3])] * n,
        ),
        r"conv_transpose": lambda: dict(
            input=d.mild(2, 4, *space),
            weight=t(4, 2, *[2] * n, share=0),
            bias=maybe(channel()),
            stride=[2] * n,
            padding=[d.pick([0, 1])] * n,
            output_padding=[d.pick([0, 1])] * n,
            groups=2,
        ),
        r"\.conv(\dd|olution)": lambda: dict(
            input=d.mild(2, 4, *space),
            weight=t(4, 2, *[2] * n, share=0),
            bias=maybe(channel()),
            stride=[1] * n,
            padding=d.pick(["same", "valid"]) if name.endswith("padding") else [d.pick([0, 1])] * n,
            dilation=[d.pick([1, 2])] * n,
            transposed=d.flag(),
            output_padding=[0] * n,
            groups=2,
        ),
        r"weight_norm": lambda: dict(v=d.mild(4, 3), g=d.mild(4, 1), dim=0),
        r"batch_norm|instance_norm|group_norm": lambda: dict(
            input=d.centred(3, 4, 5),
            weight=channel(),
            bias=channel(),
            running_mean=None if "instance" in name else channel(),
            running_var=None if "instance" in name else channel().abs() if d.dtype != torch.bool else channel(),
            training="stats" in name or d.flag(),
            use_input_stats=True,
            momentum=0.1,
            eps=1e-5,
            cudnn_enabled=False,
            num_groups=2,
            N=3,
            C=4,
            HxW=5,
            group=2,
        ),
        r"layer_norm|rms_norm": lambda: dict(
            input=d.centred(3, 4), normalized_shape=[4], weight=maybe(channel()), bias=maybe(channel()), eps=1e-5
        ),
        r"\.(add)?mm": lambda: dict(
            self=d.mild(3, 4), mat1=d.mild(3, 4), mat2=d.mild(4, 4), beta=d.pick([1, 0, 2]), alpha=d.pick([1, -2])
        ),
        r"bmm|matmul": lambda: dict(
            self=d.mild(2, 3, 4),
            batch1=d.mild(2, 3, 4),
            **dict.fromkeys(["batch2", "mat2", "other"], d.mild(2, 4, 4)),
            beta=d.pick([1, 0, 2]),
            alpha=d.pick([1, -2]),
        ),
        r"\.linear": lambda: dict(input=d.mild(2, 3, 4), weight=d.mild(4, 4), bias=maybe(channel())),
        r"\.(v?dot|outer|mv)$": lambda: dict(
            self=d.mild(3, 4) if "mv" in name else channel(),
            **dict.fromkeys(["tensor", "other", "vec", "vec2"], channel()),
        ),
        r"einsum": lambda: dict(
            equation=d.pick(["bij,jk,k->ib", "...j,jk,k", "bij,jj,j->...b", "b i j, K l, l -> b K"]),
            tensors=[t(2, 3, 4, share=0), t(4, 4, share=0), t(4, share=0)],
        ),
        r"tensordot": lambda: dict(self=d.mild(2, 3, 4), other=d.mild(4, 5, 2), dims_self=[0, -1], dims_other=[2, 0]),
        r"attention": lambda: dict(
            query=t(1, 2, 3, 4, share=0),
            key=t(1, 2, 5, 4, share=0),
            value=t(1, 2, 5, 4, share=0),
            attn_mask=maybe(t(3, 5, dtype=torch.bool)),
            is_causal=d.flag(),
            scale=0.125,
        ),
        r"arange": lambda: dict(
            start=d.pick([0, -3, 0.1, 5]),
            end=d.pick([7, 100, 9.5]),
            step=d.pick([1, 3, 0.1, 0.3] if d.dtype.is_floating_point else [1, 3]),
            dtype=maybe(d.dtype),
        ),
        r"\.(new_)?(zeros?|ones|full|fill|scalar_tensor|empty)": lambda: dict(
            self=t(0 if "empty" in name else 3),
            size=[0 if "empty" in name else 3],
            physical_layout=[0],
            value=t() if "Tensor" in name else d.number(),
            fill_value=d.number(),
            s=d.number(),
            dtype=maybe(d.dtype),
        ),
        r"\.(_to_copy|to|type_as|convert_element_type|copy_?)\b": lambda: dict(
            self=edges(d.dtype),
            a=edges(d.dtype),
            src=t(len(edges(d.dtype)), dtype=d.other_dtype(), share=1),
            other=t(1, dtype=d.other_dtype()),
            dtype=d.other_dtype(),
            device=torch.device("cpu"),
        ),
        r"quantize": lambda: quantised(name, d),
        r"pad": lambda: dict(
            self=t(2, 2, *space),
            padding=[1, 2] * n,
            pad=[1, -1, 0, 2],
            value=float(d.number()) if name == "aten.pad" else d.number(),
        ),
        r"(select|slice|diagonal|strided)_scatter": lambda: dict(
            self=t(4, 4),
            src=t(1, 4) if "slice" in name else t(4),
            dim=0,
            index=1,
            start=1,
            end=2,
            size=[4],
            stride=[2],
            storage_offset=1,
        ),
        r"index(_put_?|\.)|embedding": lambda: dict(
            self=t(5, 4),
            weight=t(5, 4),
            indices=d.index(5, 3) if "embedding" in name else [torch.randperm(5)[:3] - 2],
            values=t(3, 4),
            accumulate=d.flag(),
        ),
        r"index_(add|copy|select)": lambda: dict(
            self=t(5, 4), dim=0, index=torch.randperm(5)[:3], source=t(3, 4), alpha=d.pick([1, 2])
        ),
        r"gather|scatter": lambda: dict(
            self=t(5, 4), dim=0, index=torch.rand(5, 4).argsort(0)[:3], src=t(3, 4), value=d.number()
        ),
        r"masked_fill": lambda: dict(
            self=t(5, 4), mask=t(4, dtype=torch.bool), value=t() if "Tensor" in name else d.number()
        ),
        r"\.(cat|stack)": lambda: dict(tensors=[t(2, 3, share=1), t(2, 3, dtype=d.other_dtype(), share=1)], dim=1),
        r"clone|contiguous|fresh|reshape|flatten|flip|roll|repeat|tri[lu]|prelu|glu|log_sigmoid": lambda: dict(
            self=t(6, 4, share=0.9).t(),
            shape=[24],
            other=t(24),
            dims=[1],
            shifts=[-7],
            repeats=[2, 1, 2],
            diagonal=d.pick([0, -1, 2]),
            weight=t(6),
        ),
        r"max|min|any|all|diff": lambda: dict(
            self=t(40, 3),
            dim=[1] if re.search(r"\.a(max|min)|dims", name) else 1,
            keepdim=d.flag(),
            half_to_float=False,
            n=d.pick([1, 2]),
        ),
        r"sum|mean|prod|var|std|norm": lambda: dict(
            self=(d.centred if "_mean" in name else d.mild)(20, 3),
            dim=1 if re.search("cum|dim_int$", name) else [1],
            keepdim=d.flag(),
            unbiased=d.flag(),
            correction=d.pick([None, 0, 2, 3]),
            ord=d.pick([2, 1, 0, 3, -1, math.inf, -math.inf]),
            dtype=d.pick([None, None, torch.float64]),
        ),
    }
    return next(recipe for pattern, recipe in recipes.items() if re.search(pattern, name))()


def bags(name, dice):
    mode, includes_last, dtype = dice.pick([0, 1, 2]), dice.flag(), dice.pick([torch.int32, torch.int64])
    return dict(
        weight=dice.mild(5, 4),
        indices=dice.index(5, 9).to(dtype),
        offsets=torch.tensor([0, 3, 3, 4, 9], dtype=dtype),
        scale_grad_by_freq=False,
        mode=mode,
        sparse=False,
        per_sample_weights=dice.tensor(9, share=0) if mode == 0 and dice.flag() else None,
        include_last_offset=includes_last,
        padding_idx=dice.pick([-1, 2, None] if name.endswith("padding_idx") else [-1, 2]),
    )


def quantised(name, dice):
    if "channel" in name:
        scales = torch.tensor([0.1, 0.05, 1 / 3], dtype=dice.pick([torch.float32, torch.float64]))
        ties = (torch.arange(-300, 300).view(2, 1, -1) * scales[:, None] / 2).to(dice.dtype)
        zeros = dice.pick([torch.tensor([0, 3, -2]), None])
        return dict(
            input=ties, scales=scales, zero_points=zeros, axis=1, quant_min=-128, quant_max=127, dtype=torch.int8
        )
    scale, zero_point, least, greatest = dice.pick([0.1, 0.05, 1 / 3]), dice.pick([0, 3]), -128, 127
    if "tensor." in name:
        scale, zero_point = torch.tensor(scale), torch.tensor(zero_point)
    if name.endswith("2"):
        least, greatest = torch.tensor(least), torch.tensor(greatest)
    ties = (torch.arange(-300, 300) * scale / 2).to(dice.dtype)
    return dict(input=ties, scale=scale, zero_point=zero_point, quant_min=least, quant_max=greatest, dtype=torch.int8)


def draw_call(op, dice):
    """Returns the arguments of a random call, by name."""
    if "pointwise" in op["traits"] or "foreach" in op["name"]:
        return elementwise(op, dice)
    candidates = by_parameter(op["name"], dice)
    return {param["name"]: candidates[param["name"]] for param in op["params"] if param["name"] in candidates}
