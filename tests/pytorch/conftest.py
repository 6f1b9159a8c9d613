"""Optional tests, in which eager PyTorch is the judge. They need PyTorch 2.10 or later, safetensors and pytest."""

import os
import subprocess
from pathlib import Path

import pytest
import torch

BINARY = os.environ.get("WEFT", str(Path(__file__).resolve().parents[2] / "build/bin/weft"))


class Function(torch.nn.Module):
    def __init__(self, function, members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture
def binary():
    return BINARY


@pytest.fixture
def weft():
    """Runs the command line, which must succeed without a warning, and returns what it prints."""

    def run(*arguments):
        done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.fixture
def module():
    """Makes a module of a function of (self, *inputs), and of its members."""
    torch.manual_seed(0)
    return lambda function, **members: Function(function, members)
