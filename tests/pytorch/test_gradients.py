"""Gradients in separate memory must stay separate after `--training`, or clipping one would change another.

The programs are drawn from the ops whose backward pass returns its incoming gradient without a copy. WEFT_GRAPHS sets
the number of programs.
"""

import itertools
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

SIDE, TOWERS = 4, 6
PASSES = "split_cat,fuse_split_linear_add,batch_linear,batch_linear_post_grad,batch_layernorm,batch_pointwise"
PASSES += ",batch_aten_add,batch_aten_sub,remove_reshape,split_cat,remove_identity,remove_reshape"

# Each takes a [1, SIDE] tensor, and a function that gives a new parameter of a shape.
STEPS = [
    lambda x, new: x + new(1, SIDE),
    lambda x, new: new(1, SIDE) - x,
    lambda x, new: x + new(SIDE).unsqueeze(0),
    lambda x, new: x.addcmul(new(1, SIDE), new(1, SIDE)),
    lambda x, new: x + F.linear(new(1, SIDE), new(SIDE, SIDE), new(SIDE)),
    lambda x, new: x + torch.addmm(new(1, SIDE), new(1, SIDE), new(SIDE, SIDE)),
    lambda x, new: x + F.layer_norm(new(1, SIDE), [SIDE], new(SIDE), new(SIDE)),
    lambda x, new: x + torch.cat(new(1, SIDE).chunk(2, 1), 1),
    lambda x, new: x + torch.stack(new(SIDE).unbind()).view(1, SIDE),
    lambda x, new: sum(F.linear(part, new(SIDE, SIDE // 2), new(SIDE)) for part in x.chunk(2, 1)),
    lambda x, new: F.linear(x, new(SIDE, SIDE), new(SIDE)),
    lambda x, new: torch.cat(x.chunk(2, 1), 1),
    lambda x, new: x.clone().view(SIDE).view(1, SIDE),
    lambda x, new: x.sin(),
]


class Towers(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.weights = steps, nn.ParameterList()
        self.towers([torch.zeros(1, SIDE)] * TOWERS, self.new_weight)

    def new_weight(self, *sizes):
        return self.weights.append(nn.Parameter(torch.randn(sizes)))[-1]

    def towers(self, xs, new):
        for step in self.steps:
            xs = [step(x, new) for x in xs]
        return torch.cat(xs).sin()

    def forward(self, *xs):
        weights = iter(self.weights)
        return self.towers(xs, lambda *sizes: next(weights))


def overlapping_gradients(path):
    module = torch.export.load(path).module()
    leaves = {f"x{i}": torch.randn(1, SIDE, requires_grad=True) for i in range(TOWERS)}
    module(*leaves.values()).sum().backward()
    leaves.update(module.named_parameters())
    spans = [(name, x.grad.data_ptr(), x.grad.data_ptr() + x.grad.nbytes) for name, x in sorted(leaves.items())]
    return {(a[0], b[0]) for a, b in itertools.combinations(spans, 2) if a[1] < b[2] and b[1] < a[2]}


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEFT_GRAPHS", "40"))))
def test_gradients_stay_apart(weft, tmp_path, seed):
    model = Towers(random.Random(seed).choices(STEPS, k=1 + seed % 4))
    before, after = tmp_path / "before.pt2", tmp_path / "after.pt2"
    torch.export.save(torch.export.export(model, tuple(torch.randn(1, SIDE) for _ in range(TOWERS))), before)
    if overlapping_gradients(before):
        pytest.skip("PyTorch already shares them in the original")
    for passes in [[], ["--passes", PASSES]]:
        weft("opt", before, "-o", after, "--training", "--verify", *passes)
        assert not overlapping_gradients(after)
