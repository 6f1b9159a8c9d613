#!/usr/bin/env python3
"""Writes decoder_step.pt2: one step of a decoder with a static KV cache, as a functional export."""

from pathlib import Path

import torch
from make_towers import save_without_local_paths
from torch import Tensor, nn


class DecoderStep(nn.Module):
    """Writes one token's keys and values through views of the cache, and attends to the part that is in use."""

    def __init__(self, layers: int, heads: int, head_width: int, capacity: int) -> None:
        super().__init__()
        width = heads * head_width
        self.heads = heads
        self.qkv = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(layers))
        self.out = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.register_buffer("cache", torch.zeros(layers, 2, heads, capacity, head_width))

    def forward(self, token: Tensor, positions: Tensor) -> Tensor:
        """`positions` counts from 0 up to the position of `token`."""
        used, own = positions.shape[0], positions[-1:]
        for layer, (qkv, out) in enumerate(zip(self.qkv, self.out, strict=True)):
            query, key, value = qkv(token).view(3, self.heads, 1, -1)
            keys, values = self.cache[layer, 0], self.cache[layer, 1]
            keys.index_copy_(1, own, key)
            values[:, own] = value
            weights = (query @ keys[:, :used].mT * query.shape[-1] ** -0.5).softmax(-1)
            token = token + out((weights @ values[:, :used]).flatten())
        return token


def export(layers: int, heads: int, head_width: int, capacity: int, used: int) -> torch.export.ExportedProgram:
    """Exports in functional form, where each write copies the whole cache and a final copy writes the cache back."""
    torch.manual_seed(0)
    model = DecoderStep(layers, heads, head_width, capacity).eval().requires_grad_(False)
    inputs = (torch.randn(heads * head_width), torch.arange(used))
    length = torch.export.Dim("used", min=2, max=capacity - 1)
    return torch.export.export(model, inputs, dynamic_shapes=(None, {0: length})).run_decompositions({})


if __name__ == "__main__":
    program = export(layers=2, heads=2, head_width=8, capacity=256, used=8)
    save_without_local_paths(program, Path(__file__).with_name("decoder_step.pt2"))
