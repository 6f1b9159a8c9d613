"""Freezes a synthetic archive of 5 GB, and reports the private memory used. Needs Linux and 11 GB of disk."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from timing import BINARIES
from torch import Tensor, nn

WIDTH, LAYERS, FOLDED = 4096, 12, 4


class Large(nn.Module):
    """One table that needs zip64 by itself, and layers of which a few are followed by a batch norm."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Embedding(270_000, WIDTH)
        blocks = ([nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH) if i < FOLDED else nn.Tanh()] for i in range(LAYERS))
        self.layers = nn.Sequential(*(layer for block in blocks for layer in block))

    def forward(self, ids: Tensor) -> Tensor:
        return self.layers(self.table(ids))


def peak_private_megabytes(command: list[str | Path]) -> float:
    peak = 0
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                peak = max(peak, int(line.split()[1])) if line.startswith("RssAnon:") else peak
            time.sleep(0.001)
    if process.returncode != 0:
        sys.exit("weft failed")
    return peak / 1024


def main() -> None:
    torch.set_grad_enabled(False)
    model, ids = Large().eval(), torch.tensor([0, 269_999])
    wanted = model(ids)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder) / "in.pt2", Path(folder) / "out.pt2"
        torch.export.save(torch.export.export(model, (ids,)), source)
        del model
        peak = peak_private_megabytes([BINARIES / "weft", "opt", source, "-o", result, "--freeze"])
        print(f"{source.stat().st_size / 1e9:.1f} GB, of which {FOLDED * WIDTH**2 * 4 >> 20} MB change")
        print(f"peak private memory: {peak:.0f} MB")
        torch.testing.assert_close(torch.export.load(result).module()(ids), wanted, rtol=0, atol=1e-4)


if __name__ == "__main__":
    main()
