"""Times `weft opt --freeze --verify` on large models, with random weights. It needs transformers and torchvision."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torchvision
import transformers
from timing import BINARIES
from torch import Tensor, nn

Model = tuple[nn.Module, Tensor]


def whisper_tiny() -> Model:
    return transformers.WhisperModel(transformers.WhisperConfig()).encoder, torch.randn(1, 80, 3000)


def whisper_base() -> Model:
    config = transformers.WhisperConfig(d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048)
    return transformers.models.whisper.modeling_whisper.WhisperEncoder(config), torch.randn(1, 80, 3000)


def inception() -> Model:
    return torchvision.models.inception_v3(init_weights=False), torch.randn(1, 3, 299, 299)


def large_weights() -> Model:
    """A model with 2.7 GB of weights, all of which are folded."""
    blocks = (nn.Sequential(nn.Linear(4096, 4096), nn.BatchNorm1d(4096), nn.Tanh()) for _ in range(40))
    return nn.Sequential(*blocks), torch.randn(4, 4096)


def main() -> None:
    models = {each.__name__: each for each in (whisper_tiny, whisper_base, inception, large_weights)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models), help=", ".join(models))
    torch.manual_seed(0)
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            model, x = models[name]()
            source, result = Path(folder) / "in.pt2", Path(folder) / "out.pt2"
            torch.export.save(torch.export.export(model.eval(), (x,)), source)
            start = time.perf_counter()
            command: list[str | Path] = [BINARIES / "weft", "opt", source, "-o", result, "--freeze", "--verify"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                sys.exit(done.stdout + done.stderr)
            verdict = next(line for line in done.stdout.splitlines() if line.startswith("verified"))
            print(f"{name}: {time.perf_counter() - start:.1f} s; {verdict}", flush=True)


if __name__ == "__main__":
    main()
