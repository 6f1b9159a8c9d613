"""Eager PyTorch judges batching: values, strides, shared memory, and the gradients of inputs and parameters.

Each module sends several members through the same stages. WEFT_GRAPHS sets the number of random modules, and
WEFT_FIRST_SEED the first seed.
"""

import collections
import itertools
import json
import os
import random
import re

import pytest
import torch
import torch.nn.functional as F
from conftest import calls, in_form
from torch import nn

FIRST_SEED, GRAPHS = int(os.environ.get("WEFT_FIRST_SEED", "0")), int(os.environ.get("WEFT_GRAPHS", "24"))
MODES = {"live": [], "frozen": ["--freeze"], "training": ["--training"]}
# Only the number of kernels counts, so whatever saves a kernel is batched.
FREE = ["view_ns", "tensor_ns", "product_ns", "member_ns", "piece_ns", "row_ns", "slow_row_ns", "uncertainty"]
FORCED = {"cost_model": {"kernel_ns": 1e9, "bytes_per_ns": 1e9, "flops_per_ns": 1e9, **dict.fromkeys(FREE, 0)}}
ROWS, SIDE = 3, 4
BATCH = ...  # In a shape, the batch size.


def image(x):
    return x.reshape(-1, SIDE, 2, 2)


def volume(x):
    return x.reshape(-1, 2, 2, 2, 2)


def heads(x):
    return x.unflatten(2, (2, 2)).transpose(1, 2)


def attend(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, **options).transpose(1, 2)


def bags(m, mode, rows, **options):
    return F.embedding_bag(m.ids(BATCH, SIDE, 3).reshape(-1, 3), m.own(rows, SIDE), mode=mode, **options)


def flat_bags(m):
    ids, starts = m.ids(6), torch.tensor([0, m.index % 3, 2, 5])
    return F.embedding_bag(ids, m.weight(5, SIDE), starts, mode="sum", per_sample_weights=m.data(6))


def ended_bags(m, mode, end, **options):
    """The last offset is `end`, and there are six ids."""
    ids, offsets = m.ids(6), torch.tensor([0, m.index % 3, 2, 4, end])
    return F.embedding_bag(
        ids, m.own(SIDE + m.index % 2, SIDE), offsets, mode=mode, include_last_offset=True, **options
    )


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def channels_last_block(x, m):
    y = F.conv2d(channels_last(image(x)), channels_last(m.weight(SIDE, SIDE, 3, 3)), m.weight(SIDE), padding=1)
    # PyTorch computes a wrong gradient for a channels-last batch norm whose weight has gaps.
    y = F.batch_norm(y, m.statistic(SIDE), m.statistic(SIDE), m.weight(SIDE).contiguous(), m.weight(SIDE))
    return F.conv_transpose2d(F.prelu(y, m.weight(SIDE)), m.weight(SIDE, 2, 1, 1), groups=2)


def upsample(x, name, *corners):
    """Calls the overload that takes sizes, as a traced program does."""
    rank = int(re.search(r"\d", name)[0])
    return getattr(torch.ops.aten, name).default(
        x.reshape(-1, 2, 8, *[1] * (rank - 1)), [1] * (rank - 1) + [8], *corners
    )


# A step takes a tensor of [batch, SIDE, SIDE] and a `Member`, and returns as many elements in any shape.
FAMILIES = {
    "pointwise": [
        lambda x, m: F.gelu(x) * m.weight(SIDE) + m.weight(SIDE, 1),
        lambda x, m: m.data(BATCH, 1, SIDE) - x.tanh() / (2 + m.weight().sigmoid()),
        lambda x, m: torch.where(m.data(BATCH, SIDE, SIDE) > 0, x, m.weight(SIDE)),
        lambda x, m: x.lerp(m.data(SIDE, SIDE), m.weight(SIDE)).addcmul(x, m.weight(1), value=0.5),
        lambda x, m: F.logsigmoid(x).masked_fill(m.ids(SIDE) > 2, 0.5),
        lambda x, m: x.masked_fill(m.ids(SIDE) > 2, m.shared()) + torch.where(m.ids() > 1, x, m.weight()),
        lambda x, m: F.prelu(x, m.weight(SIDE)),
        lambda x, m: F.glu(torch.cat([x, m.data(BATCH, SIDE, SIDE)], 1), 1),
        lambda x, m: (x * m.weight(SIDE)).relu_().clamp(max=1.5) + x,
        lambda x, m: (m.data(BATCH, 1, SIDE).float() * m.statistic()).type_as(x) + x * m.ids(SIDE).to(x.dtype),
    ],
    "views": [
        lambda x, m: x.sin().permute(2, 0, 1).cos().transpose(0, 1),
        lambda x, m: x.sin().mT.contiguous().view(-1, SIDE).t().cos().t(),
        lambda x, m: x[:, 1].unsqueeze(1).expand(-1, SIDE, -1).sin() + x.narrow(2, 1, 1).squeeze(2)[:, None],
        lambda x, m: x[:, :1].sin().expand_as(x).cos().movedim(1, 2) + x.diagonal(0, 1, 2).sin().unsqueeze(1),
        lambda x, m: x.sin().detach() * x.clone(),
        lambda x, m: torch.cat([x[..., ::2].sin(), x[..., 1::2].cos()], 2),
        lambda x, m: torch.cat(x.sin().split([1, 3], 1)[::-1], 1),
        lambda x, m: torch.stack(x.sin().unbind(2)[::-1], 1),
        lambda x, m: torch.stack([x.chunk(2, 2)[1], m.data(BATCH, SIDE, 2)], 3).flatten(1).sin(),
    ],
    "reductions": [
        lambda x, m: x - x.mean((1, 2), keepdim=True) + x.sum(0) / 4 + x.mean(),
        lambda x, m: x * x.amax(1, keepdim=True) + x.amin(2).unsqueeze(1) + x.max() + x.min(2, keepdim=True).values,
        lambda x, m: x + x.var(2, keepdim=True) + x.std() + x.tanh().prod(1, keepdim=True) + x.cos().prod(),
        lambda x, m: F.normalize(x, dim=1) + x.logsumexp(2, keepdim=True) + torch.linalg.vector_norm(x) / 4,
        lambda x, m: x * m.data(BATCH, SIDE, 3).argmax(2, keepdim=True) + (m.ids(SIDE, 2) > 2).any(1),
        lambda x, m: x.softmax(1) + x.log_softmax(-1) + x.softmax(0),
        lambda x, m: x.cumsum(1).flip(0, 2).roll(1, 1).tril() + x.triu(1) + x.roll(3),
        lambda x, m: F.pad(x, (1, -1), value=0.5) + F.pad(x[..., 1:], (1, 0), mode="reflect"),
        lambda x, m: (x + m.data(SIDE, SIDE)).sort(1).values + (x + m.data(SIDE)).topk(1).values,
    ],
    "norms": [
        lambda x, m: F.layer_norm(x, [SIDE], m.weight(SIDE), m.weight(SIDE), 0.1),
        lambda x, m: F.layer_norm(x.mT, [SIDE, SIDE], m.weight(SIDE, SIDE), eps=0.1),
        lambda x, m: F.rms_norm(x, [SIDE], m.weight(SIDE), 0.1),
        lambda x, m: F.group_norm(x, 2, m.weight(SIDE), m.weight(SIDE), 0.1),
        lambda x, m: F.instance_norm(x, weight=m.weight(SIDE), bias=m.weight(SIDE), eps=0.1),
        lambda x, m: F.batch_norm(image(x), m.statistic(SIDE), m.statistic(SIDE), m.weight(SIDE), m.weight(SIDE)),
    ],
    "products": [
        lambda x, m: F.linear(x, m.weight(SIDE, SIDE), m.weight(SIDE)),
        lambda x, m: torch.addmm(m.weight(SIDE), x.flatten(0, 1), m.weight(SIDE, SIDE), beta=0.5, alpha=2),
        lambda x, m: m.weight(SIDE, SIDE) @ x @ m.weight(SIDE, SIDE),
        lambda x, m: x + (x @ m.weight(SIDE)).unsqueeze(1) + (m.weight(SIDE) @ x).unsqueeze(2),
        lambda x, m: torch.baddbmm(m.weight(SIDE), x, m.data(BATCH, SIDE, SIDE)).tanh().bmm(x),
        lambda x, m: torch.einsum("bfd,fde->bfe", x, m.weight(SIDE, SIDE, SIDE)),
        lambda x, m: torch.tensordot(x, m.weight(SIDE, SIDE), ([1], [1])),
        lambda x, m: x * m.data(SIDE).dot(m.weight(SIDE)) + x[0].mv(m.weight(SIDE)).outer(m.weight(SIDE)),
    ],
    "algebra": [
        lambda x, m: F.linear(x, m.own(SIDE, SIDE)) + 0.5 * F.linear(F.linear(x, m.own(1, SIDE)), m.own(SIDE, 1)),
        lambda x, m: x + F.linear(x, m.own(24 + m.index, SIDE), m.own(24 + m.index)).tanh().mean(2, keepdim=True),
        lambda x, m: sum(F.linear(part, m.weight(SIDE, 2)) for part in (x[..., :2].sin(), x[..., 2:], x[..., 1:3])),
        lambda x, m: x.sin() * x.sin() + x.sin(),
    ],
    "attention": [
        lambda x, m: attend(heads(x), heads(m.data(BATCH, SIDE, SIDE)), heads(x.sin())),
        lambda x, m: attend(x, x, m.data(BATCH, SIDE, SIDE), is_causal=True, scale=0.3),
        lambda x, m: attend(heads(x), heads(x), heads(x), attn_mask=m.weight(SIDE, SIDE)),
        # The first key is never masked, since core ATen gives a row without any key a gradient of NaN.
        lambda x, m: attend(heads(x), heads(x), heads(x), attn_mask=m.ids(BATCH, 1, 1, SIDE) >= torch.arange(SIDE)),
        lambda x, m: attend(heads(x), m.data(BATCH, 1, 3, 2), m.data(BATCH, 1, 3, 2), enable_gqa=True),
    ],
    "convolutions": [
        lambda x, m: F.conv1d(x, m.weight(SIDE, SIDE, 3), m.weight(SIDE), padding="same"),
        lambda x, m: F.conv2d(image(x), m.weight(SIDE, 2, 3, 1), padding=(1, 0), groups=2),
        lambda x, m: F.conv2d(channels_last(image(x)), m.weight(SIDE, SIDE, 1, 1)),
        channels_last_block,
        lambda x, m: x + F.conv1d(x[0], m.weight(SIDE, 2, 3), m.weight(SIDE), padding=1, groups=2),
        lambda x, m: x + F.conv_transpose2d(m.data(2, 2, 2), m.weight(2, 1, 2, 2), stride=2),
        lambda x, m: F.conv3d(volume(x), m.weight(16, 2, 2, 2, 2), m.weight(16)),
        lambda x, m: F.conv_transpose1d(x, m.weight(SIDE, 1, 2), m.weight(2), stride=2, groups=2),
        lambda x, m: F.conv_transpose2d(image(x), m.weight(SIDE, 1, 2, 2), stride=2),
    ],
    "pooling": [
        lambda x, m: F.avg_pool1d(x, 3, 1, 1, count_include_pad=False) + F.max_pool1d(x, 3, 1, 1),
        lambda x, m: F.max_pool2d(x, 3, 1, 1) + F.adaptive_avg_pool2d(x, (1, SIDE)),
        lambda x, m: volume(x) + F.avg_pool3d(volume(x), 2) + F.adaptive_max_pool3d(volume(x), (1, 2, 1)),
        lambda x, m: F.interpolate(F.avg_pool2d(image(x), 2), scale_factor=2) + image(x),
        lambda x, m: F.interpolate(image(x), (1, SIDE), mode="bilinear", align_corners=True),
        lambda x, m: F.interpolate(image(x), (1, SIDE), mode="nearest-exact"),
        lambda x, m: F.interpolate(image(x), (SIDE, 1), mode="bicubic"),
        lambda x, m: F.interpolate(image(x), (1, SIDE), mode="bicubic", antialias=True),
        lambda x, m: F.interpolate(image(x), (SIDE, 1), mode="bilinear", antialias=True),
        lambda x, m: upsample(x, "upsample_nearest1d") + upsample(x, "upsample_linear1d", False),
        lambda x, m: upsample(x, "_upsample_nearest_exact2d") + upsample(x, "upsample_bicubic2d", True),
        lambda x, m: upsample(x, "upsample_nearest3d") + upsample(x, "upsample_trilinear3d", False),
    ],
    "lookups": [
        lambda x, m: x * F.embedding(m.ids(BATCH, SIDE), m.weight(5, SIDE)),
        lambda x, m: x * F.embedding(m.ids(BATCH, 1), m.own(5 + m.index, SIDE), padding_idx=1),
        lambda x, m: x * F.embedding(m.ids(BATCH, SIDE), m.weight(5, SIDE), scale_grad_by_freq=True),
        lambda x, m: x + bags(m, "mean", 5 + m.index, padding_idx=0).view_as(x),
        lambda x, m: x + bags(m, "max", 5).view_as(x),
        lambda x, m: x + flat_bags(m),
        lambda x, m: x + ended_bags(m, "sum", 5) + ended_bags(m, "mean", 6, padding_idx=-1),
        lambda x, m: x.index_select(2, m.ids(SIDE)),
        lambda x, m: x.gather(1, m.ids(BATCH, SIDE, SIDE)),
    ],
}
# Patterns for the ops of which fewer calls must remain.
TYPICAL_OPS = {
    "pointwise": "gelu|tanh|where|log_sigmoid|masked_fill|prelu|glu|clamp",
    "views": "sin|cos",
    "reductions": "mean|amax|amin|var|std|prod|norm|argmax|softmax|logsumexp|cumsum|flip|pad|sort|topk",
    "norms": "norm|rsqrt",
    "products": "linear|addmm|^mm|einsum|tensordot|mv|dot|outer",
    "algebra": "linear|^mm|sin",
    "attention": "attention|softmax",
    "convolutions": "conv",
    "pooling": "pool|upsample",
    # Checking the ids and offsets takes more kernels than these few bags do. A test below batches more bags.
    "lookups": "embedding$|gather",
}
STEPS = [step for family in FAMILIES.values() for step in family]
SOURCES = ["shared", "loose", "loose", "stacked", "picked"]


class Member:
    """Gives a step its operands. The members' first operands make one bundle, their second another, and so on."""

    def __init__(self, model, bundles, index):
        self.model, self.bundles, self.index, self.count = model, bundles, index, itertools.count()

    def operand(self, kind, sizes, sources=SOURCES):
        position = next(self.count)
        if position == len(self.bundles):
            self.bundles.append(self.model.bundle(kind, sizes, sources))
        return self.bundles[position][self.index]

    def data(self, *sizes):
        return self.operand("data", sizes)

    def ids(self, *sizes):
        """The ids are less than SIDE."""
        return self.operand("ids", sizes)

    def weight(self, *sizes):
        return self.operand("weight", sizes)

    def shared(self, *sizes):
        return self.operand("weight", sizes, ["shared"])

    def statistic(self, *sizes):
        return self.operand("statistic", sizes)

    def own(self, *sizes):
        """A parameter whose shape may differ from member to member."""
        return self.model.leaf("weight", sizes)


class Parallel(nn.Module):
    """Every call makes the same random choices. The constructor's call records the inputs and creates the weights."""

    def __init__(self, seed, steps, members, is_disturbed):
        super().__init__()
        self.seed, self.steps, self.members, self.is_disturbed = seed, steps, members, is_disturbed
        self.specs, self.weights = [], nn.ParameterList()
        torch.manual_seed(seed)
        self.forward()

    def inputs(self, rows):
        return tuple(self.draw(*spec, rows) for spec in self.specs)

    @staticmethod
    def draw(kind, sizes, rows):
        # All floats are doubles, so that any error stands out from rounding.
        sizes = [rows if size is BATCH else size for size in sizes]
        values = torch.randint(SIDE, sizes) if kind == "ids" else torch.randn(sizes, dtype=torch.float64)
        return values.abs() + 0.5 if kind == "statistic" else values / 2 if kind == "weight" else values

    def forward(self, *given):
        return Run(self, given).outputs()


class Run:
    """One call of a `Parallel`."""

    def __init__(self, model, given):
        self.model, self.given, self.rng = model, given, random.Random(model.seed)
        self.counts = {kind: itertools.count() for kind in ("input", "weight", "statistic")}

    def leaf(self, kind, sizes):
        model, is_input = self.model, kind in ("data", "ids")
        position = next(self.counts["input" if is_input else kind])
        if not self.given:
            value = model.draw(kind, sizes, ROWS)
            if is_input:
                model.specs.append((kind, sizes))
                return value
            if kind == "weight":
                model.weights.append(nn.Parameter(value))
            else:
                model.register_buffer(f"statistic{position}", value)
        if is_input:
            return self.given[position]
        return model.weights[position] if kind == "weight" else getattr(model, f"statistic{position}")

    def pieces(self, kind, sizes, count):
        dim = self.rng.randint(0, len(sizes))
        if dim < len(sizes) and sizes[dim] is not BATCH and self.rng.random() < 0.5:
            return self.leaf(kind, (*sizes[:dim], sizes[dim] * count, *sizes[dim + 1 :])).split(sizes[dim], dim)
        whole = self.leaf(kind, (*sizes[:dim], count, *sizes[dim:]))
        return whole.unbind(dim) if self.rng.random() < 0.5 else [whole.select(dim, i) for i in range(count)]

    def pick(self, values):
        count = self.model.members
        return self.rng.sample(list(values), count) if self.rng.random() < 0.5 else self.rng.choices(values, k=count)

    def bundle(self, kind, sizes, sources=SOURCES):
        count, source = self.model.members, self.rng.choice(sources)
        if source == "shared":
            return [self.leaf(kind, sizes)] * count
        # PyTorch's kernels want running statistics that are contiguous.
        if source == "loose" or kind == "statistic":
            return [self.leaf(kind, sizes) for _ in range(count)]
        return (
            self.pieces(kind, sizes, count) if source == "stacked" else self.pick(self.pieces(kind, sizes, count + 1))
        )

    def outputs(self):
        model, rng, outputs = self.model, self.rng, []
        xs = self.bundle("data", (BATCH, SIDE, SIDE), SOURCES if model.is_disturbed else ["loose", "stacked"])
        for step in model.steps:
            earlier, bundles = xs, []
            ys = [step(x, Member(self, bundles, i)) for i, x in enumerate(xs)]
            xs = [y if y.shape[1:] == (SIDE, SIDE) else y.reshape(-1, SIDE, SIDE) for y in ys]
            event, one = rng.random() if model.is_disturbed else 1, rng.randrange(model.members)
            if event < 0.1:
                outputs.append(ys[one])
            elif event < 0.2:
                outputs.append(xs[one].sum(1))
            elif event < 0.3:
                xs = [x * 0.5 for x in xs]
                xs[one][:, 1].add_(1)
            elif event < 0.45:
                xs = self.pick(xs)
            elif event < 0.55:
                xs = [rng.choice(pair) for pair in zip(xs, earlier, strict=True)]
        ending = rng.choice(["stack", "cat", "sum", "separate"] if model.is_disturbed else ["stack", "cat", "sum"])
        if ending == "separate":
            return (*outputs, *ys)
        return (*outputs, sum(xs) if ending == "sum" else getattr(torch, ending)(xs, rng.randint(0, 2)))


def exported(model, form, is_dynamic):
    rows = torch.export.Dim("rows", min=2, max=64)
    shapes = tuple({sizes.index(BATCH): rows} if BATCH in sizes else None for _, sizes in model.specs)
    program = torch.export.export(model, model.inputs(ROWS), dynamic_shapes=(shapes,) if is_dynamic else None)
    return in_form(program, form)


def observe(module, inputs, training):
    """Returns all that a caller can see of one call."""
    inputs = [x.clone().requires_grad_(training and x.is_floating_point()) for x in inputs]
    outputs = module(*inputs)
    storages = [x.untyped_storage().data_ptr() for x in (*inputs, *outputs)]
    values = {f"tensor {i}": x.detach() for i, x in enumerate((*inputs, *outputs))}
    strides = [[s for n, s in zip(y.shape, y.stride(), strict=True) if n > 1] for y in outputs]
    if training:
        leaves = {f"input {i}": x for i, x in enumerate(inputs) if x.requires_grad} | dict(module.named_parameters())
        # Each element of each output has a weight of its own, so that no two gradients can be swapped unnoticed.
        ramps = [torch.arange(i, i + y.numel()).cos().view(y.shape) for i, y in enumerate(outputs)]
        loss = sum((y * ramp).sum() for y, ramp in zip(outputs, ramps, strict=True))
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        values |= {f"gradient of {name}": gradient for name, gradient in zip(leaves, gradients, strict=True)}
    return values, strides, [storages.index(storage) for storage in storages]


def assert_alike(original, rewritten, inputs, training=False):
    (wanted, *wanted_layout), (got, *got_layout) = (observe(m, inputs, training) for m in (original, rewritten))
    torch.testing.assert_close(got, wanted)
    assert got_layout == wanted_layout


def census(program):
    """Counts the calls of each op, whatever the overload."""
    targets = (node.target for node in program.graph.nodes)
    return collections.Counter(op.overloadpacket.__name__ for op in targets if isinstance(op, torch._ops.OpOverload))


@pytest.fixture
def forced(weft, tmp_path):
    """Returns a function that batches a program in each of some modes, and yields the mode and the result."""
    (tmp_path / "config.json").write_text(json.dumps(FORCED))

    def run(program, modes):
        torch.export.save(program, tmp_path / "in.pt2")
        for mode in modes:
            weft(
                "opt",
                tmp_path / "in.pt2",
                "-o",
                tmp_path / "out.pt2",
                "--config",
                tmp_path / "config.json",
                *MODES[mode],
            )
            yield mode, torch.export.load(tmp_path / "out.pt2")

    return run


def check(forced, model, form, is_dynamic, modes):
    """Returns the original program, and the result of the last mode."""
    program = exported(model, form, is_dynamic)
    original = program.module()
    for mode, result in forced(program, modes):
        rewritten = result.module()
        for rows in [ROWS, 2, 7] if is_dynamic else [ROWS]:
            assert_alike(original, rewritten, model.inputs(rows), mode == "training")
    return program, result


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_batched(forced, family):
    """Half of the families are in each dialect, and an odd first seed swaps the halves."""
    seed = FIRST_SEED + list(FAMILIES).index(family)
    # Joining tables and checking the ids takes seven kernels.
    model = Parallel(seed, FAMILIES[family], 10 if family == "lookups" else 6, is_disturbed=False)
    before, after = map(census, check(forced, model, ["default", "core"][seed % 2], False, ["training"]))
    typical = [op for op in before if re.search(TYPICAL_OPS[family], op)]
    assert typical
    assert not [op for op in typical if after[op] >= before[op]]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + GRAPHS))
def test_random_modules(forced, seed):
    rng = random.Random(seed)
    model = Parallel(seed, rng.choices(STEPS, k=rng.randint(1, 4)), rng.randint(2, 6), is_disturbed=True)
    check(
        forced, model, rng.choice(["default", "core"]), rng.random() < 0.4, ["training", rng.choice(["live", "frozen"])]
    )


@pytest.mark.parametrize(
    ("mode", "end", "padding", "is_batched"),
    [
        ("sum", 6, None, True),
        ("sum", 5, None, False),
        ("sum", 5, -1, True),
        ("mean", 5, 1, True),
        ("max", 5, None, True),
    ],
)
def test_bags_with_a_last_offset_are_batched_where_the_kernels_agree(forced, mode, end, padding, is_batched):
    model = Parallel(0, [lambda x, m: x + ended_bags(m, mode, end, padding_idx=padding)], 24, is_disturbed=False)
    _, frozen = check(forced, model, "default", False, ["training", "frozen"])
    assert calls(frozen, "embedding_bag") == (1 if is_batched else 24)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_channels_last_layers_are_batched(forced, is_dynamic):
    model = Parallel(0, [channels_last_block], 8, is_disturbed=False)
    _, frozen = check(forced, model, "default", is_dynamic, ["training", "frozen"])
    assert (calls(frozen, "conv2d"), calls(frozen, "conv_transpose2d")) == (1, 1)


class Lookups(nn.Module):
    """Looks up each column of the ids in a table of its own."""

    def __init__(self, op, lengths):
        super().__init__()
        self.op, self.tables = op, nn.ParameterList(torch.randn(length, SIDE) for length in lengths)

    def forward(self, ids):
        return (torch.stack([LOOKUPS[self.op](table, ids[:, i]) for i, table in enumerate(self.tables)], 1),)


LOOKUPS = {
    "embedding": lambda table, ids: F.embedding(ids, table),
    "embedding_bag": lambda table, ids: F.embedding_bag(ids.unsqueeze(0), table),
    "embedding_bag.padding_idx": lambda table, ids: F.embedding_bag(ids.unsqueeze(0), table, padding_idx=-1),
    "index_select": lambda table, ids: table.index_select(0, ids),
    "gather": lambda table, ids: table.gather(0, ids.unsqueeze(1)),
}
RAGGED, EVEN = [3 + i * 5 % 12 for i in range(24)], [5] * 12


@pytest.mark.parametrize(
    ("op", "lengths"),
    [(op, RAGGED) for op in LOOKUPS if op.startswith("embedding")]
    + [(op, EVEN) for op in ("embedding", "index_select", "gather")],
)
def test_batched_lookups_check_their_ids_and_can_be_moved(forced, op, lengths):
    model, ids = Lookups(op, lengths), torch.tensor([[0] * len(lengths), [n - 1 for n in lengths], [1] * len(lengths)])
    for mode, result in forced(torch.export.export(model, (ids,)), MODES):
        assert calls(result, op) < len(lengths) // 2
        rewritten = result.module()
        assert_alike(model.float(), rewritten, [ids], mode == "training")
        for member in (0, len(lengths) // 2, len(lengths) - 1):
            for wrong in (-1, -lengths[member], lengths[member], 2**32, -(2**63)):
                bad = ids.clone()
                bad[2, member] = wrong
                for module in (model, rewritten):
                    with pytest.raises((IndexError, RuntimeError)):
                        module(bad)
        # A conversion changes every float tensor of a module, so offsets and limits must not be among those.
        assert_alike(model.double(), rewritten.double(), [ids], mode == "training")
        assert_alike(model.to("cpu", torch.float32), rewritten.to("cpu", torch.float32), [ids])
        if "bag" not in op:  # PyTorch's own op checks its offsets' values, which a meta tensor lacks.
            assert rewritten.to("meta")(ids.to("meta"))[0].shape == model(ids)[0].shape
