"""What the Python benchmarks share."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

BINARIES = Path(__file__).resolve().parents[1] / "build/bin"

# The largest error that rounding explains, as a fraction of the largest element of a result.
TOLERANCES = {torch.float32: 2e-4, torch.bfloat16: 4e-2}

warnings.filterwarnings("ignore", "The given buffer is not writable")  # torch.export.load says so of every archive.


def suite_parser(description: str | None, models: Collection[str]) -> argparse.ArgumentParser:
    """Returns a parser with the options of every benchmark that runs a suite of models."""

    def model(name: str) -> str:
        if name not in models:
            raise argparse.ArgumentTypeError(f"{name} is not one of {', '.join(models)}")
        return name

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", nargs="*", type=model, default=list(models), help=", ".join(models))
    parser.add_argument("--weft", type=lambda path: Path(path).resolve(), default=BINARIES / "weft", help="the binary")
    parser.add_argument("--seconds", type=float, default=1, help="for each measurement")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    return parser


def write_json(path: Path | None, **report: object) -> None:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"pytorch": torch.__version__, **report}, indent=1) + "\n")


def run(program: str | Path, *arguments: object) -> str:
    """Runs one of weft's programs, given by name or by absolute path, and returns what it prints."""
    command = [str(BINARIES / program), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def optimised(program: ExportedProgram | Path, *flags: str, weft: str | Path = "weft") -> ExportedProgram:
    """Returns what `weft opt` makes of a program or of its archive."""
    with tempfile.TemporaryDirectory() as folder:
        source = program if isinstance(program, Path) else Path(folder) / "in.pt2"
        if source is not program:
            torch.export.save(program, source)
        run(weft, "opt", source, "-o", result := Path(folder) / "out.pt2", *flags)
        return torch.export.load(result)


def check_results(got: object, wanted: object, dtype: torch.dtype = torch.float32) -> None:
    """Raises an AssertionError unless `got` has that dtype, and equals the f32 tensors of `wanted` up to rounding."""
    for result, reference in zip(tree_leaves(got), tree_leaves(wanted), strict=True):
        if result.dtype != dtype:
            raise AssertionError(f"a result is {result.dtype}, not {dtype}")
        allowed = TOLERANCES[dtype] * reference.abs().max().item()
        torch.testing.assert_close(result.to(reference), reference, rtol=0, atol=allowed)


def replayed(call: Callable[[], object]) -> Callable[[], object]:
    """Captures the kernels of `call` in a CUDA graph, and returns a function that replays the graph."""
    call()
    with warnings.catch_warnings(), torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        warnings.simplefilter("ignore")  # A program of views launches nothing.
        call()
    return graph.replay


def seconds_per_call(call: Callable[[], object], calls: int, wait: Callable[[], None]) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    wait()
    return (time.perf_counter() - start) / calls


def interleaved(
    calls: Sequence[Callable[[], object]], seconds: float, wait: Callable[[], None] = lambda: None
) -> list[list[float]]:
    """Times the calls alternately, a few milliseconds at a time, so that drift in speed affects all equally."""
    for call in calls:
        seconds_per_call(call, 3, wait)
    count = max(1, round(0.003 / seconds_per_call(calls[0], 3, wait)))
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(samples[0]) < 9:
        turns = list(zip(calls, samples, strict=True))
        for call, times in reversed(turns) if len(samples[0]) % 2 else turns:
            times.append(seconds_per_call(call, count, wait))
    return samples


def median_ratio(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def report_mean(label: str, ratios: dict[str, float]) -> float:
    """Prints the geometric mean of the models' ratios, followed by each ratio, and returns the mean."""
    mean = statistics.geometric_mean(ratios.values())
    each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    print(f"{label} is {mean:.2f} in the geometric mean: {each}")
    return mean
