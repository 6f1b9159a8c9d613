#!/usr/bin/env python3
"""Writes towers.pt2, the demo's model. Needs PyTorch 2.10 or later."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn


class Towers(nn.Module):
    """A ranking model: one small tower for each feature, and a head on all of them."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.towers = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)) for _ in range(count)
        )
        self.head = nn.Linear(count * width, 1)

    def forward(self, features: Tensor) -> Tensor:
        pieces = features.split(self.width, 1)
        embedded = [tower(piece) for tower, piece in zip(self.towers, pieces, strict=True)]
        return self.head(torch.cat(embedded, 1)).sigmoid()


def save_without_local_paths(program: torch.export.ExportedProgram, path: Path) -> None:
    """Stack traces name files by their absolute paths. This keeps the part that is the same on every machine."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if trace := node.meta.get("stack_trace"):
                trace = re.sub(r'File "[^"]*/site-packages/', 'File "', trace)
                node.meta["stack_trace"] = re.sub(r'File "/[^"]*/', 'File "', trace)
    torch.export.save(program, path)


def main() -> None:
    torch.manual_seed(0)
    count, width, rows = 24, 32, 48
    program = torch.export.export(Towers(count, width).eval(), (torch.randn(rows, count * width),))
    save_without_local_paths(program, Path(__file__).with_name("towers.pt2"))


if __name__ == "__main__":
    main()
