#!/usr/bin/env python3
"""Writes the archives that the C++ tests read, and what PyTorch computes for them. Needs PyTorch and safetensors."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).resolve().parent
sys.dont_write_bytecode = True
sys.path.insert(0, str(HERE.parents[1] / "examples"))
from make_towers import save_without_local_paths  # noqa: E402


class Features(nn.Module):
    """Every kind of weight, state, subgraphs, a dynamic size, and literals among the inputs and outputs."""

    def __init__(self):
        super().__init__()
        self.first, self.tied = nn.Linear(4, 4), nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        self.transposed = nn.Parameter(torch.randn(4, 4).t())
        self.register_buffer("calls", torch.zeros(4))
        self.register_buffer("scale", torch.rand(4).bfloat16(), persistent=False)
        self.shift = torch.randn(4)

    def forward(self, x, factor):
        self.calls.add_(1)
        with torch.no_grad():
            y = x * self.scale + self.shift
        y = torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (y,))
        y = self.tied(self.first(y).relu()) @ self.transposed + self.calls
        return (y * factor).view(x.shape[0] * 2, 2)[1:].to(torch.float64), factor, None


class Unknown(nn.Module):
    """Ops and arguments that weft only carries."""

    def forward(self, x):
        values, indices = x.topk(2)
        with torch.autocast("cpu", torch.bfloat16):
            product = x @ x.t()
        return torch.nan_to_num(values, posinf=float("inf")), x[:, indices[0]], product, torch.fft.fft(x) * 2j


def main():
    torch.manual_seed(0)
    rows = torch.export.Dim("rows", min=3, max=64)
    default = torch.export.export(Features(), (torch.randn(3, 4), 3), dynamic_shapes=({0: rows}, None))
    forms = {"default": default, "functional": default.run_decompositions({}), "core": default.run_decompositions()}
    for form, program in forms.items():
        save_without_local_paths(program, HERE / f"features.{form}.pt2")
    save_without_local_paths(torch.export.export(Unknown(), (torch.randn(3, 4),)), HERE / "unknown.pt2")

    module, x = torch.export.load(HERE / "features.default.pt2").module(), torch.rand(5, 4)
    with torch.no_grad():
        calls = {"x_0": x, "y_0": module(x, 3)[0], "x_1": -x[:4], "y_1": module(-x[:4], 3)[0]}
    save_file(calls, HERE / "features.calls.safetensors")


if __name__ == "__main__":
    main()
