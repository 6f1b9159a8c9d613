"""What the Python benchmarks share."""

import statistics
import subprocess
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

BINARIES = Path(__file__).resolve().parents[1] / "build/bin"


def run(program: str, *arguments: object) -> str:
    """Runs one of weft's programs, and returns what it prints."""
    command = [str(BINARIES / program), *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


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
