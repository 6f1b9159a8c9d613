"""Tests in which eager PyTorch is the judge. They need PyTorch 2.10 or later, safetensors and pytest."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

BINARY = os.environ.get("WEFT", str(Path(__file__).resolve().parents[2] / "build/bin/weft"))
OP_TABLE = json.loads(subprocess.check_output([BINARY, "ops", "--json"]))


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
    """Makes a module from a function of (self, *inputs) and the module's members."""
    torch.manual_seed(0)
    return lambda function, **members: Function(function, members)


@pytest.fixture
def refusal():
    """Runs the command line, which must fail cleanly, and returns its message."""

    def run(*arguments):
        done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, check=False)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr

    return run


@pytest.fixture
def optimized(weft, tmp_path):
    """Sends a program through `weft opt`, by way of in.pt2 and out.pt2."""

    def run(program, *flags):
        torch.export.save(program, tmp_path / "in.pt2")
        weft("opt", tmp_path / "in.pt2", "-o", tmp_path / "out.pt2", *flags)
        return torch.export.load(tmp_path / "out.pt2")

    return run


def in_form(program, form):
    """Returns the program as exported, after functionalisation, or in Core ATen, according to `form`."""
    return program if form == "default" else program.run_decompositions({} if form == "functional" else None)


def calls(program, name):
    return sum(name in str(node.target) for node in program.graph.nodes if node.op == "call_function")
