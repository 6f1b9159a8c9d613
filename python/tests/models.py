"""Small models, and checks that several test files share."""

import torch
from torch import nn


class Function(nn.Module):
    """A module from a function of (self, *inputs) and the module's members."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, torch.Tensor) and not isinstance(member, nn.Parameter):
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Towers(nn.Module):
    def __init__(self, count=12, width=8):
        super().__init__()
        self.width = width
        self.towers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 16), nn.LayerNorm(16), nn.ReLU(), nn.Linear(16, 4)) for _ in range(count)
        )
        randomise(self)

    def forward(self, x):
        return torch.cat([tower(part) for tower, part in zip(self.towers, x.split(self.width, 1), strict=True)], 1)

    def example(self, rows=6):
        weight = self.towers[0][0].weight
        return torch.randn(rows, len(self.towers) * self.width, dtype=weight.dtype, device=weight.device)


class Lookups(nn.Module):
    """Its tables differ in length, so batching them takes a constant of offsets."""

    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(10 + i, 4) for i in range(16))

    def forward(self, ids):
        return torch.stack([table(ids[:, i]).tanh() for i, table in enumerate(self.tables)], 1)


def randomise(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.2)
    return model


def count(graph, *names):
    """Returns how many calls of the graph, or of a program's graph, have one of these op names."""
    targets = [node.target for node in getattr(graph, "graph", graph).nodes if node.op == "call_function"]
    return sum(getattr(target, "__name__", "").partition(".")[0] in names for target in targets)


def products(graph):
    return count(graph, "linear", "mm", "addmm", "bmm", "baddbmm", "matmul")


def gradients(call, model, *inputs):
    """Returns the result of the call, and the gradient of a loss for each parameter of `model`."""
    result = call(*inputs)
    return result, torch.autograd.grad(result.float().sin().sum(), list(model.parameters()), materialize_grads=True)


def assert_close(got, wanted, tolerance=1e-4):
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance)
