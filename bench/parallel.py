"""Eight architectures with many small parallel layers, each followed by the form that an expert would batch it into.

An architecture is written with loops, as its authors write it. Its batched form is built from its weights, computes the
same results, and serves only for frozen inference.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


def perceptron(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for before, after in itertools.pairwise(widths):
        layers.extend([nn.Linear(before, after), nn.ReLU()])
    return layers


def weight_of(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().contiguous())


def stacked_rows(vectors: Iterable[Tensor]) -> nn.Parameter:
    """Returns [members, 1, width], which broadcasts over each member's rows."""
    return weight_of(torch.stack(list(vectors)).unsqueeze(1))


class StackedLinear(nn.Module):
    """Linears of one shape, applied to [members, rows, width], or to [rows, width] if they share their input."""

    def __init__(self, members: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = weight_of(torch.stack([member.weight.T for member in members]))
        self.bias = None if members[0].bias is None else stacked_rows(member.bias for member in members)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


class StackedLayerNorm(nn.Module):
    def __init__(self, members: Sequence[nn.LayerNorm]) -> None:
        super().__init__()
        self.shape, self.eps = members[0].normalized_shape, members[0].eps
        self.weight = stacked_rows(member.weight for member in members)
        self.bias = stacked_rows(member.bias for member in members)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.shape, eps=self.eps) * self.weight + self.bias


class StackedRMSNorm(nn.Module):
    def __init__(self, members: Sequence[nn.RMSNorm]) -> None:
        super().__init__()
        self.shape, self.eps = members[0].normalized_shape, members[0].eps
        self.weight = stacked_rows(member.weight for member in members)

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.shape, eps=self.eps) * self.weight


def stacked(members: Sequence[nn.Module]) -> nn.Module:
    """Returns one module that does the work of all the members, along a new first axis."""
    first = members[0]
    if isinstance(first, nn.Sequential):
        return nn.Sequential(*map(stacked, zip(*members, strict=True)))
    if not list(first.parameters()):
        return first
    return {nn.Linear: StackedLinear, nn.LayerNorm: StackedLayerNorm, nn.RMSNorm: StackedRMSNorm}[type(first)](members)


class Towers(nn.Module):
    """A ranking model, with a small network for each feature."""

    def __init__(self, count: int = 64, width: int = 128) -> None:
        super().__init__()
        self.width = width
        self.towers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width), nn.Tanh())
            for _ in range(count)
        )
        self.head = nn.Linear(count * width, 1)

    def forward(self, x: Tensor) -> Tensor:
        features = x.split(self.width, dim=1)
        results = [tower(feature) for tower, feature in zip(self.towers, features, strict=True)]
        return torch.sigmoid(self.head(torch.cat(results, dim=1)))


class BatchedTowers(nn.Module):
    def __init__(self, model: Towers) -> None:
        super().__init__()
        self.width, self.towers, self.head = model.width, stacked(model.towers), model.head

    def forward(self, x: Tensor) -> Tensor:
        results = self.towers(x.unflatten(1, (-1, self.width)).transpose(0, 1))
        return torch.sigmoid(self.head(results.transpose(0, 1).flatten(1)))


class DotInteractions(nn.Module):
    """The top of DLRM, which reads the dense features and the dot product of each pair of fields."""

    def __init__(self, fields: int, width: int) -> None:
        super().__init__()
        left, right = torch.tril_indices(fields, fields, -1)
        self.left, self.right = nn.Buffer(left.clone()), nn.Buffer(right.clone())
        self.layers = nn.Sequential(*perceptron(width + len(left), 256, 64), nn.Linear(64, 1), nn.Sigmoid())

    def forward(self, dense: Tensor, fields: Tensor) -> Tensor:
        return self.layers(torch.cat([dense, (fields @ fields.mT)[:, self.left, self.right]], dim=1))


class DLRM(nn.Module):
    """A recommender with 26 embedding tables of different lengths."""

    def __init__(self) -> None:
        super().__init__()
        self.bottom = perceptron(13, 128, 32)
        self.tables = nn.ModuleList(nn.Embedding(1000 + 137 * i, 32) for i in range(26))
        self.top = DotInteractions(27, 32)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        x = self.bottom(dense)
        return self.top(x, torch.stack([x] + [table(ids[:, i]) for i, table in enumerate(self.tables)], dim=1))


class BatchedDLRM(nn.Module):
    """One table holds them all. Unlike weft, this form does not notice an id that is outside its own table."""

    def __init__(self, model: DLRM) -> None:
        super().__init__()
        self.bottom, self.top = model.bottom, model.top
        self.table = weight_of(torch.cat([table.weight for table in model.tables]))
        lengths = torch.tensor([table.num_embeddings for table in model.tables])
        self.starts = nn.Buffer(lengths.cumsum(0) - lengths)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        x = self.bottom(dense)
        return self.top(x, torch.cat([x.unsqueeze(1), self.table[ids + self.starts]], dim=1))


class Extraction(nn.Module):
    """A level of PLE. Each task mixes its own experts with the shared ones, and a last gate mixes all the experts."""

    def __init__(self, tasks: int, each: int, width: int) -> None:
        super().__init__()
        self.each = each
        everyone = list(range((tasks + 1) * each))
        self.choices = [everyone[task * each : (task + 1) * each] + everyone[-each:] for task in range(tasks)]
        self.choices.append(everyone)
        self.experts = nn.ModuleList(perceptron(width, 128, 64) for _ in everyone)
        self.gates = nn.ModuleList(nn.Linear(width, len(choice)) for choice in self.choices)

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        opinions = [expert(inputs[i // self.each]) for i, expert in enumerate(self.experts)]
        return [
            (gate(x).softmax(1).unsqueeze(1) @ torch.stack([opinions[i] for i in choice], dim=1)).squeeze(1)
            for gate, x, choice in zip(self.gates, inputs, self.choices, strict=True)
        ]


class PLE(nn.Module):
    """Progressive layered extraction: two levels of experts, and a head for each task."""

    def __init__(self, tasks: int = 4, each: int = 3) -> None:
        super().__init__()
        self.levels = nn.Sequential(Extraction(tasks, each, 256), Extraction(tasks, each, 64))
        self.heads = nn.ModuleList(nn.Sequential(perceptron(64, 32), nn.Linear(32, 1)) for _ in range(tasks))

    def forward(self, x: Tensor) -> Tensor:
        mixtures = self.levels([x] * (len(self.heads) + 1))
        return torch.cat([head(mixtures[task]).sigmoid() for task, head in enumerate(self.heads)], dim=1)


class BatchedExtraction(nn.Module):
    """Each gate is padded to score every expert, and gives minus infinity to those that it may not choose."""

    def __init__(self, level: Extraction) -> None:
        super().__init__()
        padded = [nn.Linear(gate.in_features, len(level.experts)) for gate in level.gates]
        with torch.no_grad():
            for wide, gate, choice in zip(padded, level.gates, level.choices, strict=True):
                wide.weight.zero_()[choice] = gate.weight
                wide.bias.fill_(-torch.inf)[choice] = gate.bias
        self.each, self.experts, self.gates = level.each, stacked(level.experts), stacked(padded)

    def forward(self, x: Tensor) -> Tensor:
        opinions = self.experts(x if x.dim() == 2 else x.repeat_interleave(self.each, dim=0))
        return (self.gates(x).softmax(-1).transpose(0, 1) @ opinions.transpose(0, 1)).transpose(0, 1)


class BatchedPLE(nn.Module):
    def __init__(self, model: PLE) -> None:
        super().__init__()
        self.levels, self.heads = nn.Sequential(*map(BatchedExtraction, model.levels)), stacked(model.heads)

    def forward(self, x: Tensor) -> Tensor:
        return self.heads(self.levels(x)[:-1]).sigmoid().squeeze(2).T


def mix_tokens(x: Tensor) -> Tensor:
    """Gives each token one slice of every token."""
    return x.unflatten(2, (x.shape[1], -1)).transpose(1, 2).flatten(2)


class TokenMixer(nn.Module):
    """Two blocks that mix the tokens, and then apply a feed-forward network of its own to each token."""

    def __init__(self, tokens: int = 16, width: int = 128) -> None:
        super().__init__()

        def network() -> nn.Module:
            return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        self.blocks = nn.ModuleList(nn.ModuleList(network() for _ in range(tokens)) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        for i, networks in enumerate(self.blocks):
            x = self.norms[2 * i](x + mix_tokens(x))
            updates = [network(x[:, token]) for token, network in enumerate(networks)]
            x = self.norms[2 * i + 1](x + torch.stack(updates, dim=1))
        return x.mean(1)


class BatchedTokenMixer(nn.Module):
    def __init__(self, model: TokenMixer) -> None:
        super().__init__()
        self.blocks, self.norms = nn.ModuleList(map(stacked, model.blocks)), model.norms

    def forward(self, x: Tensor) -> Tensor:
        for i, networks in enumerate(self.blocks):
            x = self.norms[2 * i](x + mix_tokens(x))
            x = self.norms[2 * i + 1](x + networks(x.transpose(0, 1)).transpose(0, 1))
        return x.mean(1)


BANDS = [8] * 24 + [16] * 12 + [48] * 8 + [96] * 8 + [192] * 8 + [512, 516]


class BandSplit(nn.Module):
    """Source separation, with a projection and a gated mask network for each band of frequencies."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            nn.Sequential(nn.RMSNorm(band, eps=1e-6), nn.Linear(band, width)) for band in BANDS
        )
        self.masks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.Tanh(), nn.Linear(2 * width, 2 * band), nn.GLU())
            for band in BANDS
        )

    def forward(self, x: Tensor) -> Tensor:
        bands = x.split(BANDS, dim=-1)
        z = torch.stack([project(band) for project, band in zip(self.projections, bands, strict=True)], dim=-2)
        features = (z + z.mean(-2, keepdim=True)).unbind(-2)
        return x * torch.cat([mask(feature) for mask, feature in zip(self.masks, features, strict=True)], dim=-1)


class BatchedBandSplit(nn.Module):
    """Bands of one width form a group. The masks' first layers all have one shape, and so form a single group."""

    def __init__(self, model: BandSplit) -> None:
        super().__init__()
        groups = [list(group) for _, group in itertools.groupby(range(len(BANDS)), BANDS.__getitem__)]
        self.counts = [len(group) for group in groups]
        self.widths = [sum(BANDS[i] for i in group) for group in groups]
        self.projections = nn.ModuleList(stacked([model.projections[i] for i in group]) for group in groups)
        self.hidden = stacked([mask[:2] for mask in model.masks])
        self.masks = nn.ModuleList(stacked([model.masks[i][2:] for i in group]) for group in groups)

    def forward(self, x: Tensor) -> Tensor:
        groups = zip(self.projections, x[0].split(self.widths, dim=1), self.counts, strict=True)
        z = torch.cat([project(bands.unflatten(1, (count, -1)).transpose(0, 1)) for project, bands, count in groups])
        hidden = self.hidden(z + z.mean(0)).split(self.counts)
        masks = [mask(part).transpose(0, 1).flatten(1) for mask, part in zip(self.masks, hidden, strict=True)]
        return x * torch.cat(masks, dim=1)


class Critics(nn.Module):
    """An ensemble of Q networks, of which the lowest estimate counts. Each joins the state and the action itself."""

    def __init__(self, count: int = 20) -> None:
        super().__init__()

        def hidden(width: int) -> nn.Module:
            return nn.Sequential(nn.Linear(width, 256), nn.LayerNorm(256), nn.Mish())

        self.critics = nn.ModuleList(nn.Sequential(hidden(23), hidden(256), nn.Linear(256, 1)) for _ in range(count))

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.stack([critic(torch.cat([state, action], dim=1)) for critic in self.critics]).amin(0)


class BatchedCritics(nn.Module):
    def __init__(self, model: Critics) -> None:
        super().__init__()
        self.critics = stacked(model.critics)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return self.critics(torch.cat([state, action], dim=1)).amin(0)


class BilinearInteractions(nn.Module):
    """FiBiNET's interaction layer, with a linear for each pair of fields."""

    def __init__(self, fields: int = 26, width: int = 16, top: tuple[int, ...] = (128, 32)) -> None:
        super().__init__()
        self.pairs = list(itertools.combinations(range(fields), 2))
        self.linears = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in self.pairs)
        self.top = perceptron(width * len(self.pairs), *top)

    def forward(self, x: Tensor) -> Tensor:
        fields = x.split(1, dim=1)
        products = [linear(fields[i]) * fields[j] for linear, (i, j) in zip(self.linears, self.pairs, strict=True)]
        return self.top(torch.cat(products, dim=1).flatten(1))


class BatchedBilinearInteractions(nn.Module):
    def __init__(self, model: BilinearInteractions) -> None:
        super().__init__()
        self.left, self.right = (nn.Buffer(torch.tensor(side)) for side in zip(*model.pairs, strict=True))
        self.linears, self.top = stacked(model.linears), model.top

    def forward(self, x: Tensor) -> Tensor:
        products = self.linears(x.transpose(0, 1)[self.left]).transpose(0, 1) * x[:, self.right]
        return self.top(products.flatten(1))


class AdaptedLinear(nn.Module):
    def __init__(self, before: int, after: int, count: int = 8, rank: int = 16) -> None:
        super().__init__()
        self.scale = 0.25
        self.base = nn.Linear(before, after, bias=False)
        self.adapters = nn.ModuleList(
            nn.Sequential(nn.Linear(before, rank, bias=False), nn.Linear(rank, after, bias=False)) for _ in range(count)
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.base(x)
        for adapter in self.adapters:
            y = y + adapter(x) * self.scale
        return y

    def merged_weight(self) -> Tensor:
        return self.base.weight + sum(up.weight @ down.weight for down, up in self.adapters) * self.scale


class Adapters(nn.Module):
    """A gated MLP whose three projections each have eight active low-rank adapters."""

    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.gate, self.up = AdaptedLinear(width, 3 * width), AdaptedLinear(width, 3 * width)
        self.down = AdaptedLinear(3 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(functional.silu(self.gate(x)) * self.up(x))


class BatchedAdapters(nn.Module):
    def __init__(self, model: Adapters) -> None:
        super().__init__()
        self.gate_and_up = weight_of(torch.cat([model.gate.merged_weight(), model.up.merged_weight()]))
        self.down = weight_of(model.down.merged_weight())

    def forward(self, x: Tensor) -> Tensor:
        gate, up = functional.linear(x, self.gate_and_up).chunk(2, dim=-1)
        return x + functional.linear(functional.silu(gate) * up, self.down)


@dataclass(frozen=True)
class Architecture:
    original: Callable[[], nn.Module]
    batched: Callable[..., nn.Module]
    full_rows: int
    inputs: Callable[[int], tuple[Tensor, ...]]

    def build(self, rows: int) -> tuple[nn.Module, tuple[Tensor, ...]]:
        """Returns the original model and its inputs, which are the same in every process."""
        torch.manual_seed(0)
        model = self.original().eval()
        # Fresh norms are all alike, and fresh linears let the signal fade. Either would hide a wrong result.
        for layer in model.modules():
            if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
                for weight in layer.parameters():
                    weight.detach().add_(torch.randn_like(weight), alpha=0.1)
            elif isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
        return model, self.inputs(rows)


ARCHITECTURES = {
    "towers": Architecture(Towers, BatchedTowers, 256, lambda n: (torch.randn(n, 64 * 128),)),
    "dlrm": Architecture(DLRM, BatchedDLRM, 256, lambda n: (torch.randn(n, 13), torch.randint(1000, (n, 26)))),
    "ple": Architecture(PLE, BatchedPLE, 256, lambda n: (torch.randn(n, 256),)),
    "token_mixer": Architecture(TokenMixer, BatchedTokenMixer, 128, lambda n: (torch.randn(n, 16, 128),)),
    "band_split": Architecture(BandSplit, BatchedBandSplit, 128, lambda n: (torch.randn(1, n, sum(BANDS)),)),
    "critics": Architecture(Critics, BatchedCritics, 256, lambda n: (torch.randn(n, 17), torch.randn(n, 6))),
    "bilinear": Architecture(
        BilinearInteractions, BatchedBilinearInteractions, 256, lambda n: (torch.randn(n, 26, 16),)
    ),
    "adapters": Architecture(Adapters, BatchedAdapters, 64, lambda n: (torch.randn(n, 512),)),
}
