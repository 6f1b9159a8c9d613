"""Measures a target's cost model on this machine, and writes it as a config for `weft opt --config`.

Each constant is the difference between two programs that differ in one thing. `cpu` and `cuda` are timed in weft's
executors.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from timing import interleaved, replayed, run
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn.functional import conv2d, layer_norm, linear

Function = Callable[..., object]


class Probe(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


class Clock:
    def __init__(self, target: str, seconds: float, replays: bool = False, threads: int = 1) -> None:
        runner, _, self.device = target.rpartition("-")
        self.is_torch = runner != ""
        self.compiles = runner == "inductor"
        self.replays = replays or target == "inductor-cuda"
        self.seconds = seconds
        self.threads = threads

    def times(self, programs: list[ExportedProgram], inputs: tuple[Tensor, ...]) -> list[list[float]]:
        """Returns samples of each program's time in seconds. The programs are run alternately."""
        if not self.is_torch:
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder) / f"{i}.pt2" for i in range(len(programs))]
                for program, path in zip(programs, paths, strict=True):
                    torch.export.save(program, path)
                # A GPU's times hardly vary.
                turns, flags = (3, ("--threads", self.threads)) if self.device == "cpu" else (1, ("--seconds", 0.05))
                reports = [
                    json.loads(run("weft", "bench", path, "--device", self.device, *flags, "--json"))
                    for path in turns * paths
                ]
            return [[report["median_us"] / 1e6 for report in reports[i :: len(paths)]] for i in range(len(paths))]
        torch.set_num_threads(self.threads)
        modules: list[Function] = [program.module() for program in programs]
        if self.compiles:
            torch.compiler.reset()  # Dynamo stops compiling a function after a few variants.
            modules = [torch.compile(module, dynamic=False) for module in modules]
        calls: list[Callable[[], object]] = [partial(module, *inputs) for module in modules]
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        return interleaved([replayed(call) for call in calls] if self.replays else calls, self.seconds, wait)

    def step(
        self,
        function: Function,
        *shapes: tuple[int, ...],
        count: int = 100,
        dtype: torch.dtype = torch.float32,
        apart: bool = False,
    ) -> float:
        """Returns the nanoseconds of one call of `function`, which is applied repeatedly to its own result.

        The overhead of calling a program is not included. With `apart`, each call gets operands of its own instead, so
        that a compiler cannot fuse the calls.
        """
        device = self.device if self.is_torch else "cpu"
        drawn = shapes * (2 * count if apart else 1)
        inputs = tuple((torch.randn(shape, device=device) / shape[-1] ** 0.5).to(dtype) for shape in drawn)

        def separately(times: int, *operands: Tensor) -> object:
            return [function(*operands[i * len(shapes) : (i + 1) * len(shapes)]) for i in range(times)]

        def repeat(times: int, x: object, *others: Tensor) -> object:
            for _ in range(times):
                x = function(x, *others)
            return x

        body: Function = separately if apart else repeat
        programs = [torch.export.export(Probe(partial(body, times)), inputs) for times in (count, 2 * count)]
        short, long = (sorted(samples)[len(samples) // 4] for samples in self.times(programs, inputs))
        return (long - short) / count * 1e9


@contextmanager
def skipped_if_unsupported(constants: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, subprocess.CalledProcessError) as error:
        print(f"{constants}: not measured, since the probe failed: {error}", file=sys.stderr)


def overheads(clock: Clock) -> dict[str, float]:
    def join(parts: int) -> float:
        return clock.step(lambda x: torch.stack([x] * parts)[0], (2, 2), count=20)

    def cut_and_join(parts: int) -> float:
        return clock.step(lambda x: torch.stack(x.unbind()), (parts, 2, 2), count=20)

    tensor = max(join(66) - join(2), 0) / 64
    kernel = clock.step(torch.relu, (2, 2)) - 2 * tensor
    return {
        "kernel_ns": kernel,
        "view_ns": clock.step(torch.t, (2, 2)) - 2 * tensor,
        "tensor_ns": tensor,
        "product_ns": clock.step(linear, (8, 8), (8, 8), (8,)) - kernel - 4 * tensor,
        "piece_ns": (cut_and_join(66) - cut_and_join(2)) / 64 - 2 * tensor,
    }


def launches(clock: Clock) -> dict[str, float]:
    """Measures the overheads of compiled code, in which only a product keeps two pointwise ops from being fused."""

    def step(function: Function) -> float:
        return clock.step(function, (32, 32), (32, 32), (32, 32), count=20)

    product = step(lambda x, w, _: x @ w)
    kernel = step(lambda x, w, _: torch.relu(x @ w)) - product
    bias = step(lambda x, w, b: torch.addmm(b, x, w)) - product
    return {"kernel_ns": kernel, "tensor_ns": 0, "product_ns": product - kernel, "bias_ns": bias}


def second_level_cache(device: str) -> int:
    if device == "cuda":
        return int(torch.cuda.get_device_properties(0).L2_cache_size)
    return 1024 * int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip("K\n"))


def rates(clock: Clock, fixed: dict[str, float]) -> dict[str, float]:
    def ns_per_byte(size: int) -> float:
        return (clock.step(torch.relu, (size // 1024, 256), count=8) - fixed["kernel_ns"]) / size

    # Each probe must keep the device busy for longer than a launch takes.
    near, far, side = (1 << 17, 1 << 26, 256) if clock.device == "cpu" else (1 << 24, 1 << 28, 2048)
    cached = ns_per_byte(near)
    cache = second_level_cache(clock.device)
    product = clock.step(linear, (side, side), (side, side), count=8)
    return {
        "bytes_per_ns": 2 / cached,
        "flops_per_ns": 2 * side**3 / (product - fixed["kernel_ns"] - fixed["product_ns"] - 6 * side**2 * cached),
        "cache_bytes": cache,
        "spilled_bytes_per_ns": (1 - cache / far) / max(ns_per_byte(far) - cached, cached / 100),
    }


def row_overheads(clock: Clock) -> dict[str, float]:
    rows = 1 << 12 if clock.device == "cpu" else 1 << 19

    def ns_per_row(op: Callable[[Tensor], Tensor]) -> float:
        def on(part: Callable[[Tensor], Tensor]) -> float:
            return clock.step(lambda y, x: y + op(part(x)), (rows, 8), (2 * rows, 8), count=8, apart=clock.compiles)

        return (on(lambda x: x.view(rows, 16)[:, :8]) - on(lambda x: x.view(-1, 8)[:rows])) / rows

    return {"row_ns": ns_per_row(torch.relu), "slow_row_ns": ns_per_row(torch.sigmoid)}


def batching(clock: Clock, known: dict[str, float]) -> dict[str, float]:
    def batch(members: int, side: int) -> float:
        shapes = (members, side, side), (members, side, side), (members, 1, side)
        return clock.step(lambda x, w, b: torch.baddbmm(b, x, w.mT), *shapes, count=8)

    def work(side: int) -> float:
        return 2 * side**3 / known["flops_per_ns"] + 12 * side**2 / known["bytes_per_ns"]

    def mismatch(side: int) -> float:
        """How much slower a batch computes than its members do alone. The cost model assumes one rate for both."""
        single = clock.step(linear, (side, side), (side, side), (side,), count=8)
        return batch(4, side) / (4 * single) - 1

    # weft's own kernels compute each member of a group as they would alone.
    sides = () if not clock.is_torch else (128, 256) if clock.device == "cpu" else (2048,)
    return {
        "member_ns": (batch(66, 8) - batch(2, 8)) / 64 - work(8),
        "uncertainty": max([0.05 if sides else 0, *(min(map(mismatch, [side] * 3)) for side in sides)]),
    }


def speeds(clock: Clock) -> dict[str, float]:
    """Compares a product in each dtype with one in f32. A dtype in which the target has no products is left out."""
    side = 256 if clock.device == "cpu" else 4096

    def product(dtype: torch.dtype) -> float:
        return clock.step(torch.mm, (side, side), (side, side), count=2, dtype=dtype)

    single, found = product(torch.float32), {}
    for name, dtype in ("f64", torch.float64), ("half", torch.bfloat16), ("integer", torch.int32):
        with skipped_if_unsupported(f"{name}_speed"):
            found[f"{name}_speed"] = single / product(dtype)
    return found


def norms(clock: Clock, known: dict[str, float]) -> dict[str, float]:
    elements = 1 << 16 if clock.device == "cpu" else 1 << 22

    def norm(rows: int, width: int) -> float:
        return clock.step(lambda x: layer_norm(x, (width,)), (rows, width), count=8, apart=clock.compiles)

    narrow, wide, tiny = norm(elements // 32, 32), norm(elements // 1024, 1024), norm(2, 32)
    row = (narrow - wide) / (elements // 32 - elements // 1024)
    # One of the passes that the time allows for writes the result.
    passes = (wide - tiny - row * (elements // 1024)) * known["bytes_per_ns"] / (4 * elements) - 1
    return {"norm_row_ns": row, "norm_passes": max(passes, 1)}


def convolutions(clock: Clock, known: dict[str, float]) -> dict[str, float]:
    def convolution(groups: int) -> float:
        shapes = (2, 4 * groups, 2, 2), (4 * groups, 4, 3, 3)
        return clock.step(lambda x, w: conv2d(x, w, padding=1, groups=groups), *shapes, count=8)

    with skipped_if_unsupported("convolution_ns and group_ns"):
        single = convolution(1)
        return {
            "convolution_ns": single - known["kernel_ns"] - known["product_ns"] - 3 * known["tensor_ns"],
            "group_ns": (convolution(17) - single) / 16,
        }
    return {}


def forking(target: str, seconds: float, threads: int) -> dict[str, float]:
    """Gives each thread one of ATen's grains, so that only starting and joining the threads adds time."""

    def grains(count: int) -> float:
        clock = Clock(target, seconds, threads=count)
        return clock.step(torch.relu, (count, 32768), count=8, apart=clock.compiles)

    return {"parallel_ns": grains(threads) - grains(1)}


def measure(target: str, seconds: float, threads: int) -> dict[str, float]:
    clock = Clock(target, seconds)
    model = launches(clock) if clock.compiles else overheads(clock)
    # Eager launches hide the GPU's work behind Python's, so that work is always timed in replays. Inductor calls the
    # same libraries on the same memory, so its rates are those of eager PyTorch.
    worker = Clock(f"torch-{clock.device}", seconds, replays=clock.device == "cuda") if clock.is_torch else clock
    fixed = model if target in ("torch-cpu", "cpu", "cuda") else overheads(worker)
    model |= rates(worker, fixed) | speeds(worker)
    model |= batching(worker, model) | convolutions(clock, model)
    looper = clock if clock.compiles else worker
    model |= row_overheads(looper) | norms(looper, model)
    return model | forking(target, seconds, threads) if threads > 1 else model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    targets = [runner + device for runner in ("torch-", "inductor-", "") for device in ("cpu", "cuda")]
    parser.add_argument("--target", choices=targets, required=True)
    parser.add_argument("--threads", type=int, default=1, help="how many threads will run the models on the CPU")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each probe")
    parser.add_argument("-o", "--output", type=Path, help="where to write the config, which is otherwise printed")
    arguments = parser.parse_args()
    if arguments.threads < 1 or (arguments.threads > 1 and arguments.target.endswith("cuda")):
        parser.error("--threads must be at least 1, and applies only to a CPU target")
    torch.set_grad_enabled(False)

    constants: dict[str, float] = {"threads": arguments.threads}
    for name, value in measure(arguments.target, arguments.seconds, arguments.threads).items():
        # Noise can push a difference below zero, which for an overhead just means that it is small.
        if (name.endswith(("per_ns", "speed")) and value <= 0) or (name == "uncertainty" and value > 0.9):
            print(f"{name} is left out: the machine is too noisy to measure it", file=sys.stderr)
        else:
            constants[name] = float(f"{max(value, 0):.2g}")
    text = json.dumps({"cost_model": constants}, indent=2) + "\n"
    if arguments.output:
        arguments.output.write_text(text)
    else:
        print(text, end="")


if __name__ == "__main__":
    main()
