"""The op table and the kernels against eager PyTorch: dtypes, shapes, strides, aliasing and values."""

import re

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from conftest import OP_TABLE, in_form
from safetensors.torch import load_file, save_file

aten = torch.ops.aten

# Each takes a [2, 3, 4, 4] tensor, whatever its layout. Export misreports the strides of `aten.zero` and `2 ** x`,
# and the dtype of running statistics, so those are pinned.
ANY_DTYPE = """
x.abs(); -x; x.relu(); x.sign(); x.floor(); x.ceil(); x.trunc(); x.round(); x.sin(); x.cos(); x.tanh(); x.erf()
x.exp(); x.expm1(); x.log(); x.log1p(); x.sqrt(); x.rsqrt(); x.reciprocal(); x.sigmoid(); x.logical_not()
x.tan(); x.atan(); x.sinh(); x.cosh(); x.exp2(); x.log2(); x.log10(); x.square(); F.relu6(x); x.clamp_min(0.5)
x.clamp_max(1); x.nan_to_num(); x.nan_to_num(1, 2, -3); x[0].addcmul(x, x.mT, value=2); x.addcmul(x[0].double(), x)
x.clamp(min=1); x.clamp(max=0.5); x.clamp(-1, 2); x.pow(2); x.pow(0.5); F.hardtanh(x, -1, 2)
x + x[0]; x[0, 0] + x; x[:, :1] * x.mT; x.add(x.mT, alpha=3); x - 2; 2 - x; x * 0.1; x / 3; x / x.mT; x * x.sum()
x.div(2, rounding_mode="floor"); x.div(-3, rounding_mode="trunc"); x.div(0.1, rounding_mode="floor")
x.maximum(x.mT); x.minimum(x[0]); x == x.mT; x != 1; x < 0.1; x <= x[0]; x > 0; x >= 1; x + x.double().sum()
(x > 0) & (x < 2); (x > 0) | (x.mT < 2); ~(x > 0); (x > 0) + (x > 1); torch.where(x > 0, x.mT, x.double())
(x > 0).byte() > -1; (x > 0).char() < 200; (x > 0).byte().div(-2, rounding_mode="floor"); (x > 0).byte().clamp(-1, 200)
x.clone().add_(x[0]); x.clone().mul_(2); x.clone().relu_(); x.clone().copy_(x[0]); x.clone().zero_()
x.clone().fill_(3); x.clone().gt_(0); x.clone(memory_format=torch.contiguous_format)
x.clone(memory_format=torch.channels_last); x.contiguous(); x.contiguous(memory_format=torch.channels_last)
x.double(); x.to(torch.int16); x.bool(); x.to(x.dtype); x.to(x.dtype, copy=True); x.type_as(x.double())
x.to(memory_format=torch.channels_last); x.to(memory_format=torch.contiguous_format)
x.reshape(6, 16); x.reshape(-1, 4); x.reshape(2, 3, 2, 2, 1, 4); x.flatten(2); x.flatten(); x.flatten(1, 1)
x.unflatten(-1, (2, -1)); x.view(2, 3, 4, 2, 2); x.reshape_as(x.transpose(0, 1)); x.view_as(x)
x.permute(3, 0, -2, 1); x.transpose(0, -1); x.mT; x[0, 0].t(); x[0, 0].T; x[:1].squeeze(); x[:, :1].squeeze(1)
x[:1, :1].squeeze((0, 2)); x.unsqueeze(2); x.unsqueeze(-1); x[:1].expand(5, 2, -1, 4, 4); x[0].expand_as(x)
x[1]; x[:, -1]; x[..., 1:3]; x[..., -3::2]; x[:, 5:]; x[:, 2:1]; x.narrow(2, -3, 2); x.diagonal(1, 2, 3)
x.diagonal(-1, 1, 3); x.split(2, 1)[1]; x.split([1, 3], -1)[1]; x.chunk(3, 2)[1]; x.unbind(1)[2]; x.detach()
x.contiguous().as_strided((3, 3), (2, 1), 4); F.dropout(x, 0.5, training=False)
torch.cat([x, x], 1); torch.cat([x, x.contiguous()]); torch.concat([x, x.double()], -1)
torch.cat([x, x.new_zeros(0)], 2); torch.stack([x, x]); torch.stack([x, x], 2); torch.stack([x, x], -1)
torch.stack([x[0], x[1]], -1); torch.stack([x[0], x[1]], 1)
x.sum(); x.sum((1, -1)); x.sum(2, keepdim=True); x.sum(dtype=torch.float64); x.amax(1); x.amin((0, 2), True)
x.any(1); x.all(-1, keepdim=True); x.cumsum(1); x[:, :0].sum(1)
x @ x; x @ x[0, 0]; x[0, 0] @ x; x @ x[0, 0, 0]; x[0, 0, 0] @ x; x[0, 0, 0] @ x[0, 0, 1]; x[:, :1] @ x[0]
x[0, 0].mm(x[1, 1]); x[0].bmm(x[1]); x[0, 0, 0].addmm(x[0, 0], x[1, 1], beta=2, alpha=3)
x[0, :, :, :1].baddbmm(x[0], x[1], beta=0); F.linear(x, x[0, 0], x[1, 1, 1]); F.linear(x, x[0, 0, 0])
F.linear(x[0, 0, 0], x[0, 0]); F.linear(x[:, :, :1], x[0, 0], x[1, 1, 1, :1]); x[..., :0] @ x[:, :, :0]
torch.zeros_like(x); torch.ones_like(x, dtype=torch.int32); torch.full_like(x, 2); x.new_ones(2, 3)
x.new_full((2,), 3); torch.zeros(2, 3); torch.full((2,), 3); torch.full((2,), True); torch.arange(5)
torch.arange(7, -2, -2); torch.arange(0.5, 2, 0.4); torch.scalar_tensor(2); F.embedding((x > 0).long(), x[0, 0])
x.acos(); x.asin(); x.erfc(); x.lgamma(); x.abs().pow(x[0, 0, 0].sign().abs()); x.gather(1, (x > 0).long())
x.select_scatter(x[0], 0, 1); x.slice_scatter(x[:, :2], 1, 1); x.diagonal_scatter(x[..., 0, :3], 1, 2, 3)
x.contiguous().as_strided_scatter(x[0, 0], (4, 4), (9, 2), 5); aten.copy(x, x[0]); aten.fill(x, 2)
aten.zero(x.contiguous())
aten.fill(x, x[0, 0, 0, 0]); x.index_put((torch.arange(1),), x[1:]); x.index_copy(1, torch.arange(2, 0, -1), x[:, :2])
aten.index_put(x, [None, torch.arange(-2, 0), None, torch.arange(2)], x[0, 0, 0]); x.masked_fill(x[0] > 0, 2)
aten.index_put(x, [None, torch.arange(2)[:, None] * 0, torch.arange(3)], x[0, :, 0], True)
x.masked_fill(x > 0, x.sum()); x.index_put((x[..., 0, 0] > 0,), x[0, 0])
x.index_add(2, torch.arange(2) * 0, x[:, :, :2], alpha=2); x.scatter(3, torch.arange(2).expand(1, 2, 3, 2), x)
x.scatter(1, (x > 0).long(), 3); x.scatter_add(2, (x > 0).long(), x); x.acosh(); x.asinh(); x.atanh(); x.atan2(x[0])
x.isnan(); x.isinf(); x.isfinite(); x.logical_and(x.mT); x.logical_or(x > 1); x.logical_xor(x[0])
(x > 0).int().bitwise_xor(3); x % 3; x.remainder(-2); x.fmod(2); x // -2; x.max(x.mT); x.min(x[0])
torch.where(x > 0, x, 2); torch.where(x > 0, 1, x); torch.where(x > 0, 1, 2.5); F.threshold(x, 1, -3); x.max(); x.min()
x.max(1)[0]; x.max(1)[1]; x.min(-1, True)[1]; x.argmax(); x.argmin(2, True); x.any(); x.all((0, 2)); x.sign().prod()
x.prod(0, True); x.cumprod(0); x.logsumexp((1, 3)); x.diff(); x.diff(2, 1, x[:, :1], x); (x > 0).diff(2)
F.pad(x, (1, -1, 0, 2), value=3); aten.constant_pad_nd(x, [0, 1]); x.flip(0, -1); x.roll((1, -5), (1, 3))
x.repeat(2, 1, 1, 2, 1); x.tril(); x.triu(-1); x[:, torch.arange(-2, 0)]
x[torch.arange(2)[:, None], :, torch.arange(3)]; x[..., torch.arange(2), torch.arange(2)]
x.index_select(2, torch.arange(3, 0, -2))
x.sum(1, dtype=torch.bool); 2 ** x.clamp(0, 5).contiguous(); x.clamp(x[0], x.mT); x.clamp(max=x[0])
(x > 0).int().pow((x < 1).int() - 2); torch.rsub(x, x.mT); torch.rsub(x.mT, x[0], alpha=2)
x[0, 0, 0].double().expand_as(x) * x.mT; (x[0, 0, 0] > 0).expand_as(x) + x.mT; (x[0, 0, 0] > 0).expand_as(x) < x.mT
torch.where((x[0, 0, 0] > 0).expand_as(x), (x[0, 0, 0] > 1).expand_as(x), x.mT)
x.sort(1)[0]; x.sort(descending=True, stable=True)[1]; x.argsort(dim=0, stable=True); x.topk(2, 1, False)[0]
x.topk(3)[0]; x[0, 0, 0, 0].sort()[1]; (torch.arange(12) * 5 % 12).view(3, 4).topk(2, 0)[1]; x.topk(0)[1]
x.movedim(1, -1); x.movedim((0, -1), (2, 0)); x.moveaxis(3, 0); x[0, 0, 0, 0].movedim(0, 0); F.pixel_unshuffle(x, 2)
F.pixel_shuffle(x.transpose(1, 2), 2); F.channel_shuffle(x.reshape(2, 6, 8), 2); x.repeat_interleave(3, -2)
torch.empty_like(x).fill_(2); torch.histc(x.float(), 7, -2, 3); torch.histc(x[0].double(), 5)
x.new_empty(2, 3).fill_(1); torch.empty_permuted((2, 3), (0, 1)).fill_(1)
x.repeat_interleave(2); x[0, 0, 0, 0].repeat_interleave(2); x.repeat_interleave(0, 1)
"""
# PyTorch's own kernels disagree on gelu of infinity.
FLOATING = """
F.hardsigmoid(x); F.hardswish(x); F.mish(x); F.elu(x, 0.5); aten.elu(x, 2, 3, 0.5); F.softplus(x); F.softplus(x, 2, 1)
F.silu(x); F.gelu(x.clamp(max=99)); F.gelu(x, approximate="tanh"); F.leaky_relu(x, 0.2); x.mean(); x.mean((0, 3), True)
x.softmax(1); x.log_softmax(-1); x.softmax(0, torch.float64); F.layer_norm(x, (4, 4))
F.layer_norm(x, (4,), x[0, 0, 0], x[0, 0, 1], 0.1); aten.native_layer_norm(x, [4], None, None, 0.1)[2]
F.conv2d(x[:1], x[:1, :, :2, :3], x[0, :1, 0, 0], 2, 1); F.conv2d(x[0], x[:, :, :2, :2], dilation=2)
F.conv1d(x[0], x[0, :2, :2, :2], groups=2); F.conv_transpose2d(x[:1], x[:1].transpose(0, 1), None, 2, 1, 1)
F.conv_transpose1d(x[0], x[0].transpose(0, 1), groups=2); F.conv3d(x[None, :1], x[None, :1])
F.conv2d(x[:1], x[:1, :, :2, :3], padding="same"); F.conv1d(x[0], x[0, :, :, :2], padding="valid"); x.swapdims(1, 2)
F.batch_norm(x, x[0, :, 0, 0], x[1, :, 0, 0].abs(), x[0, :, 1, 0]); F.alpha_dropout(x, 0.5); F.dropout2d(x, 0.5, False)
x.frac(); x.addcdiv(x[0], x.mT, value=2); x.lerp(x[0], 0.7); x.lerp(x[0], x[0, 0].sigmoid())
torch._foreach_add([x, x[0]], [x[0], x[0, 0]], alpha=2)[1]; torch._foreach_mul([x, x[0]], [2, 3])[1]
torch._foreach_div([x], x[0, 0, 0, 0])[0]; torch._foreach_maximum([x], 1)[0]; torch._foreach_clamp_max([x], [x.mT])[0]
torch._foreach_addcmul([x], [x], [x[0]], [3])[0]; torch._foreach_lerp([x], [x[0]], 0.2)[0]
torch._foreach_pow([x], 2)[0]; torch._foreach_sqrt([x[0], x])[1]; torch._foreach_sub([x], 2)[0]
x % 0.3; x.pow(x[0] * 0 + 0.5); F.max_pool2d(x[..., :1, :1], 2, 1, 1, 2); attend(x[:1, ..., :0], x[:1, ..., :0], x[:1])
F.selu(x); F.celu(x, 2); F.hardshrink(x); F.softshrink(x); F.logsigmoid(x); F.prelu(x, x[0, :, 0, 0])
F.prelu(x, x[0, :1, 0, 0]); F.glu(x); x.var(); x.var(1, False); x.std((0, 3), correction=0, keepdim=True)
torch.var_mean(x[0], 1)[1]; torch.std_mean(x, 0)[0]; x.norm(dim=1); torch.linalg.vector_norm(x, 1)
torch.linalg.vector_norm(x, float("inf"), -1); aten._safe_softmax(x, 1); F.rms_norm(x[:1], (4,), x[0, 0, 0])
F.rms_norm(x[:1], (4, 4), None, 0.1); F.instance_norm(x[:1], weight=x[0, :, 0, 0])
F.group_norm(x[:1].transpose(1, 2), 2, x[0, 0, 0], x[0, 0, 1])
F.batch_norm(x[:1], None, None, x[0, :, 0, 0], None, True)
aten.native_group_norm(x[:1].contiguous(), None, None, 1, 3, 16, 3, 0.1)[2]
track(x[:1], None, None, x[0, :, 0, 0], x[0, :, 0, 1] ** 2, True, 0.3, 0.1)[4].type_as(x)
F.max_pool2d(x, 3, 2, 1, ceil_mode=True); F.max_pool2d(x, 2, 1, 0, 2, return_indices=True)[1]
F.max_pool1d(x[0], 2, 1, 1); F.max_pool3d(x[None], (1, 2, 3)); F.avg_pool2d(x, 3, 2, 1, True)
F.avg_pool2d(x, 3, 2, 1, True, False); F.avg_pool1d(x[0], 3); F.avg_pool2d(x, 2, divisor_override=3)
F.avg_pool3d(x[None].float(), 2); F.adaptive_avg_pool2d(x, (1, 3)); F.adaptive_avg_pool1d(x[0], 5)
F.adaptive_avg_pool2d(x, 1); F.adaptive_avg_pool3d(x[None], 2); F.adaptive_max_pool2d(x, 3, True)[1]
F.adaptive_max_pool1d(x[0], 3); F.pad(x, (3, 1, -1, 2), "reflect"); F.pad(x, (5, 0, 1, 1), "replicate")
F.pad(x, (1, 4, 2, 0), "circular"); aten.reflection_pad1d(x[0], [1, 2])
aten.replication_pad3d(x[None], [1, 0, 0, 1, 2, 0]); attend(x[:1], x[:1].mT, x[:1])
attend(x[0], x[0, :1], x[0, :1, :, :2], x[0, 0] > 1); attend(x[:1, :, :2], x[:1], x[:1], is_causal=True)
attend(x[0].transpose(0, 1), x[0, :2], x[0, :2], x[0, 0, :1], scale=0.2, enable_gqa=True)
F.embedding_bag((x[0, 0] > 0).long(), x[0, 1]); F.embedding_bag((x[0, 0] > 0).int(), x[0, 1], mode="max")
F.embedding_bag(torch.arange(4), x[0, 1], torch.arange(3) * 2, mode="sum", include_last_offset=True, padding_idx=-1)
F.embedding_bag(torch.arange(4), x[0, 1], torch.arange(3) // 2, mode="sum", per_sample_weights=x[0, 0, 0])
F.interpolate(x, scale_factor=2); F.interpolate(x, (3, 7)); F.interpolate(x[0], scale_factor=1.7)
F.interpolate(x[None], (2, 5, 3)); F.interpolate(x[:1], scale_factor=(1.6, 0.6), mode="bilinear")
F.interpolate(x[:1], (1, 7), mode="bilinear", align_corners=True); F.interpolate(x[0], 9, mode="linear")
F.interpolate(x[None, :1], scale_factor=2, mode="trilinear")
"""
WITHOUT_KERNEL = """
F.dropout(x, 0.5); aten.native_dropout(x, 0.5, True)[0]; aten.native_dropout(x, 0.5, False)[1]; torch.rand(2, 3)
torch.randn(3, dtype=x.dtype); torch.randperm(4); torch.rand_like(x); torch.randn_like(x, dtype=torch.float64)
torch.empty_strided((2, 3), (1, 2)); x.masked_scatter(x[0] > 0, x); x.clone().masked_scatter_(x > 0, x)
x.scatter_reduce(1, (x > 0).long(), x, "amax"); x.clone().scatter_reduce_(0, (x > 0).long(), x, "sum")
F.interpolate(x, scale_factor=1.5, mode="bicubic"); F.interpolate(x, (2, 3), mode="nearest-exact")
F.interpolate(x.float(), 3, mode="bilinear", antialias=True); F.grid_sample(x, x[..., :2], align_corners=False)
aten._upsample_bilinear2d_aa.default(x.float(), [3, 2], False)
aten._upsample_bicubic2d_aa.default(x.float(), [5, 1], True)
aten.upsample_nearest1d.default(x[0].float(), [8], 2.0)
aten.upsample_trilinear3d.default(x[None].float(), [2, 5, 3], True)
aten.grid_sampler_2d(x, x[:, :2, :, :2], 1, 0, True); F.grid_sample(x[None], x[None, ..., :3], align_corners=True)
F.fold(x.flatten(1, 2), (3, 3), 2); F.fold(x[0, 0], (3, 3), 2); torch.cdist(x.float(), x[0, :, :2].float())
aten._cdist_forward(x.float(), x[0].float(), 1, None); F.pdist(x[0, 0].float())
aten._pdist_forward(x[0, 0].float().contiguous()); torch.fft.rfft(x.float(), 7, 1)
aten._fft_r2c(x.float(), [1, 3], 0, True); aten._fft_r2c(x.float(), [2], 0, False)
aten._adaptive_avg_pool2d_backward(x[..., :2, :2], x)
aten.avg_pool2d_backward(x[..., :2, :2], x, [2, 2], [2, 2], [0, 0], False, True, None)
aten.max_pool2d_with_indices_backward(x, x, [1, 1], [1, 1], [0, 0], [1, 1], False, (x > 0).long())
aten.embedding_dense_backward(x, (x[..., 0] > 0).long(), 5, -1, False); convolution_gradients(x)[0]
convolution_gradients(x)[1]; convolution_gradients(x)[2]; layer_norm_gradients(x)[0]; layer_norm_gradients(x)[2]
group_norm_gradients(x.contiguous())[0]; group_norm_gradients(x.contiguous())[1]
aten._native_batch_norm_legit(x, None, None, x.new_zeros(3), x.new_ones(3), True, 0.1, 0.1)[0]
"""
LAYOUTS = {
    "contiguous": "a[..., :4].clone(memory_format=torch.contiguous_format)",
    "channels_last": "a[..., :4].clone(memory_format=torch.channels_last)",
    "permuted": "a[..., :4].permute(2, 0, 3, 1).clone(memory_format=torch.contiguous_format).permute(1, 3, 0, 2)",
    "stepped": "a[..., 1::2]",
    "expanded": "a[:, :1, :, :4].expand(2, 3, 4, 4)",
}
NAMES = {"bool": "bool", "int16": "i16", "int32": "i32", "int64": "i64", "bfloat16": "bf16", "float16": "f16"}
NAMES |= {"uint8": "u8", "float32": "f32", "float64": "f64", "complex64": "c64"}
CASES = [(layout, torch.float32) for layout in LAYOUTS]
CASES += [("contiguous", dtype) for dtype in (torch.float64, torch.float16, torch.bfloat16, torch.int32)]


def expressions(text):
    return [each.strip() for each in re.split("[;\n]", text) if each.strip()]


def convolution_gradients(x):
    ones, weight = [1, 1], x[..., :1, :1]
    return aten.convolution_backward(x[:, :2], x, weight, [2], ones, [0, 0], ones, False, [0, 0], 1, [True] * 3)


def layer_norm_gradients(x):
    statistic, affine = x.new_ones(2, 3, 4, 1), x.new_ones(4)
    return aten.native_layer_norm_backward(x, x, [4], statistic, statistic, affine, affine, [True] * 3)


def group_norm_gradients(x):
    statistic = x.new_ones(2, 1)
    return aten.native_group_norm_backward(x, x, statistic, statistic, x.new_ones(3), 2, 3, 16, 1, [True] * 3)


def evaluate(layout, sources, a):
    names = {"a": a, "torch": torch, "F": F, "aten": aten, "attend": F.scaled_dot_product_attention}
    names["track"] = aten._native_batch_norm_legit_functional
    names |= {each.__name__: each for each in (convolution_gradients, layer_norm_gradients, group_norm_gradients)}
    names["x"] = eval(LAYOUTS[layout], names)
    return [names["x"]] + [eval(source, names) for source in sources]


def sample(dtype):
    a = torch.randn(2, 3, 4, 8) * 2
    if dtype.is_floating_point:
        a[1, 2, 3, 1::2] = torch.tensor([float("nan"), float("inf"), -float("inf"), 0.1])
    return a.to(dtype)


def inferred_outputs(weft, archive):
    """The dtype, sizes and strides of each output, with the archive's own record removed."""
    text = weft("show", archive)
    assert "unknown<" not in text
    bare = archive.with_suffix(".weft")
    bare.write_text(re.sub(r"(?m)^(%.*?) = ", lambda m: ", ".join(re.findall(r"%\w+", m[1])) + " = ", text))
    text = weft("show", bare)
    types = {name: rest for name, *rest in re.findall(r"(%\w+): (\w+)\[(.*?)\](?:\{(.*?)\})?", text)}
    return [types[name] for name in re.findall(r"(?m)^output (%\w+)", text)]


def numbers(text):
    return [int(each) for each in re.findall(r"\d+", text)]


@pytest.mark.parametrize("layout, dtype", CASES)
def test_inference_gives_the_types_of_eager_results(weft, module, tmp_path, layout, dtype):
    sources = expressions(ANY_DTYPE + (FLOATING + WITHOUT_KERNEL if dtype.is_floating_point else ""))
    a = sample(dtype)
    torch.export.save(torch.export.export(module(lambda _, a: evaluate(layout, sources, a)), (a,)), tmp_path / "m.pt2")
    wrong = []
    results = zip(
        ["x", *sources], evaluate(layout, sources, a), inferred_outputs(weft, tmp_path / "m.pt2"), strict=True
    )
    for source, eager, (name, sizes, strides) in results:
        strides = numbers(strides.split(";")[0]) if strides not in ("", "?") else strides
        inferred = strides or torch.empty(eager.shape).stride()
        same = strides == "?" or all(
            n <= 1 or s == t for n, s, t in zip(eager.shape, eager.stride(), inferred, strict=True)
        )
        if (name, numbers(sizes)) != (NAMES[str(eager.dtype)[6:]], list(eager.shape)) or (eager.numel() and not same):
            wrong.append(f"{source}: {name}[{sizes}] {strides}, not {eager.dtype} {eager.shape} {eager.stride()}")
    assert not wrong


@pytest.mark.parametrize("kernels", [[], ["--reference"]])
@pytest.mark.parametrize("layout, dtype", CASES)
def test_kernels_give_the_values_of_eager_results(weft, module, tmp_path, layout, dtype, kernels):
    sources = expressions(ANY_DTYPE + (FLOATING if dtype.is_floating_point else ""))
    a = sample(dtype)
    if dtype.is_floating_point:  # What becomes of NaN and infinity as integers is up to the processor.
        sources.remove("x.to(torch.int16)")
    torch.export.save(torch.export.export(module(lambda _, a: evaluate(layout, sources, a)), (a,)), tmp_path / "m.pt2")
    save_file({"inputs_0": a}, tmp_path / "in.safetensors")
    weft(
        "run", tmp_path / "m.pt2", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors", *kernels
    )
    got = load_file(tmp_path / "out.safetensors")
    tolerance = {torch.float64: 1e-12, torch.float16: 2e-3, torch.bfloat16: 2e-2}
    wrong = []
    for i, (source, eager) in enumerate(zip(["x", *sources], evaluate(layout, sources, a), strict=True)):
        limit = tolerance.get(eager.dtype, 1e-5) if eager.is_floating_point() else 0
        scale = eager.double().nan_to_num(0, 0, 0).abs().max().item() if eager.numel() else 0
        mine = got[f"output_{i}"]
        if mine.dtype != eager.dtype or not torch.allclose(mine.double(), eager.double(), 0, limit * scale, True):
            wrong.append(source)
    assert not wrong


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_pads_run_in_core_aten(weft, module, tmp_path, mode):
    x = torch.randn(2, 3, 4, 4)
    program = torch.export.export(module(lambda _, x: F.pad(x, (1, 2, 3, 0), mode)), (x,))
    torch.export.save(program.run_decompositions(), tmp_path / "m.pt2")
    save_file({"inputs_0": x}, tmp_path / "in.safetensors")
    weft("run", tmp_path / "m.pt2", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
    assert torch.equal(load_file(tmp_path / "out.safetensors")["output_0"], F.pad(x, (1, 2, 3, 0), mode))


def overload(name):
    space, base, *rest = name.split(".")
    return getattr(getattr(getattr(torch.ops, space), base), rest[0] if rest else "default")


def test_every_core_op_has_a_definition():
    names = [name.replace("::", ".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    # The `out=` overloads carry the tag too, but no export contains them.
    core = {
        name
        for name in names
        if torch.Tag.core in overload(name).tags and not any(each.is_out for each in overload(name)._schema.arguments)
    }
    assert len(core) > 150
    assert not core - {op["name"] for op in OP_TABLE}


def test_parameters_have_the_names_that_pytorch_gives_them():
    for op in OP_TABLE:
        if op["name"].startswith(("aten.", "quantized_decomposed.")) and "synonym" not in op["traits"]:
            wanted = [each.name for each in overload(op["name"])._schema.arguments]
            assert [param["name"] for param in op["params"]] == wanted, op["name"]


def dynamic_sizes(m, x):
    image = x[None, None]
    pooled = F.embedding_bag((x > 0).long(), m.table, mode="sum")
    return pooled, x.sort(0)[0], x.topk(2)[1], F.interpolate(image, scale_factor=2), x.repeat_interleave(2, 0)


@pytest.mark.parametrize("form", ["default", "functional", "core"])
def test_bags_sorts_and_upsampling_run_at_other_sizes(weft, module, optimized, tmp_path, form):
    net = module(dynamic_sizes, table=torch.nn.Parameter(torch.randn(2, 3)))
    program = torch.export.export(net, (torch.randn(5, 4),), dynamic_shapes=(({0: torch.export.Dim.DYNAMIC},),))
    x = torch.randn(7, 4)
    torch.testing.assert_close(optimized(in_form(program, form), "--freeze", "--verify").module()(x), net(x))
    save_file({"inputs_0": x}, tmp_path / "in.safetensors")
    weft("run", tmp_path / "out.pt2", "--inputs", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors")
    got = load_file(tmp_path / "out.safetensors")
    torch.testing.assert_close(got, {f"output_{i}": wanted for i, wanted in enumerate(net(x))})


@pytest.mark.parametrize(
    "indices, offsets, message",
    [
        ([0, 3], [0, 2], "the index 3 is out of range"),
        ([-1, 0], [0, 2], "the index -1 is out of range"),
        ([0, 1], [1, 2], "the offsets must rise"),
        ([0, 1], [0, 3], "the offsets must rise"),
        ([0, 1], [0, 2, 1, 2], "the offsets must rise"),
        ([0, 1], [0, 1], "the last offset is 1"),
    ],
)
def test_a_bad_index_or_offset_of_a_bag_fails(refusal, module, tmp_path, indices, offsets, message):
    net = module(lambda m, *x: m.bag(*x), bag=torch.nn.EmbeddingBag(3, 2, include_last_offset=True))
    inputs = {"inputs_0": torch.tensor(indices), "inputs_1": torch.tensor(offsets)}
    torch.export.save(torch.export.export(net, tuple(inputs.values())), tmp_path / "m.pt2")
    save_file(inputs, tmp_path / "in.safetensors")
    assert message in refusal("run", tmp_path / "m.pt2", "--inputs", tmp_path / "in.safetensors")


def carried_and_random(_, x):
    noise = [torch.rand(4), torch.randperm(4), torch.randn(4), aten.native_dropout(x, 0.5, True)[0]]
    return noise[3], noise[2], x.nonzero(), x.clone().resize_(2, 2)


def test_random_numbers_and_sizes_from_data_are_kept(module, optimized):
    net, x = module(carried_and_random), torch.randn(3, 4).relu()
    program = optimized(torch.export.export(net, (x,)), "--freeze").module()
    results = []
    for each in (net, program):
        torch.manual_seed(1)
        results.append(each(x))
    torch.testing.assert_close(*results)


def test_layout_queries_see_the_layouts_that_they_saw_before(weft, tmp_path):
    # Export replaces these queries with their values, so the graph is written as text.
    lines = """weft 1
        input %x: f32[3, 4]
        %rows = aten.slice.Tensor(%x, 0, 1)
        %own = aten.clone(%rows)
        %offset = aten.sym_storage_offset(%own)
        %stride = aten.sym_stride.int(%own, 0)
        %is_contiguous = aten.sym_is_contiguous(%own)
        %zeros = aten.zeros([%stride])
        output %offset
        output %is_contiguous
        output %zeros
        end
    """
    (tmp_path / "m.weft").write_text(lines)
    weft("opt", tmp_path / "m.weft", "--passes", "remove_identity", "-o", tmp_path / "out.weft")
    text = weft("show", tmp_path / "out.weft")
    assert "aten.sym_storage_offset(%own)" in text and "%zeros: f32[4]" in text
