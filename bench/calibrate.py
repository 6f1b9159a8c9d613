"""Derives a target's cost model from small exported programs, and prints it as detail/pass/target_impl.hpp holds it.

Each constant is the difference between two programs that differ in one thing. `cpu` and `cuda` are timed in weft's
executors.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from timing import interleaved, replayed, run
from torch import Tensor
from torch.export import ExportedProgram
from torch.nn.functional import linear

Function = Callable[..., object]


class Probe(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


class Clock:
    def __init__(self, target: str, replays: bool = False) -> None:
        self.is_torch = target.startswith("torch")
        self.device = target.removeprefix("torch-")
        self.replays = replays

    def times(self, programs: list[ExportedProgram], inputs: tuple[Tensor, ...]) -> list[list[float]]:
        """Returns samples of each program's time in seconds. The programs are run alternately."""
        if not self.is_torch:
            with tempfile.TemporaryDirectory() as folder:
                paths = [Path(folder) / f"{i}.pt2" for i in range(len(programs))]
                for program, path in zip(programs, paths, strict=True):
                    torch.export.save(program, path)
                # A GPU's times hardly vary.
                turns, flags = (3, ("--threads", 1)) if self.device == "cpu" else (1, ("--seconds", 0.05))
                reports = [
                    json.loads(run("weft", "bench", path, "--device", self.device, *flags, "--json"))
                    for path in turns * paths
                ]
            return [[report["median_us"] / 1e6 for report in reports[i :: len(paths)]] for i in range(len(paths))]
        calls: list[Callable[[], object]] = [partial(program.module(), *inputs) for program in programs]
        wait = torch.cuda.synchronize if self.device == "cuda" else lambda: None
        return interleaved([replayed(call) for call in calls] if self.replays else calls, 0.5, wait)

    def step(self, function: Function, *shapes: tuple[int, ...], count: int = 100) -> float:
        """Returns the nanoseconds of one call of `function`, which is applied repeatedly to its own result.

        The overhead of calling a program is not included.
        """
        device = self.device if self.is_torch else "cpu"
        inputs = tuple(torch.randn(shape, device=device) / shape[-1] ** 0.5 for shape in shapes)

        def repeat(times: int, x: object, *others: Tensor) -> object:
            for _ in range(times):
                x = function(x, *others)
            return x

        programs = [torch.export.export(Probe(partial(repeat, times)), inputs) for times in (count, 2 * count)]
        short, long = (sorted(samples)[len(samples) // 4] for samples in self.times(programs, inputs))
        return (long - short) / count * 1e9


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
    rows = near // 32

    def ns_per_row(op: Callable[[Tensor], Tensor]) -> float:
        def on(part: Callable[[Tensor], Tensor]) -> float:
            return clock.step(lambda y, x: y + op(part(x)), (rows, 8), (2 * rows, 8), count=8)

        return (on(lambda x: x.view(rows, 16)[:, :8]) - on(lambda x: x.view(-1, 8)[:rows])) / rows

    product = clock.step(linear, (side, side), (side, side), count=8)
    return {
        "bytes_per_ns": 2 / cached,
        "flops_per_ns": 2 * side**3 / (product - fixed["kernel_ns"] - fixed["product_ns"] - 6 * side**2 * cached),
        "row_ns": ns_per_row(torch.relu),
        "slow_row_ns": ns_per_row(torch.sigmoid),
        "cache_bytes": cache,
        "spilled_bytes_per_ns": (1 - cache / far) / max(ns_per_byte(far) - cached, cached / 100),
    }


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["torch-cpu", "torch-cuda", "cpu", "cuda"])
    clock = Clock(parser.parse_args().target)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model = overheads(clock)
    # Eager launches hide the GPU's work behind Python's, so that work is always timed in replays.
    worker = Clock("torch-cuda", replays=True) if clock.is_torch and clock.device == "cuda" else clock
    model |= rates(worker, model if worker is clock else overheads(worker))
    model |= batching(worker, model)
    order = "kernel_ns view_ns tensor_ns bytes_per_ns flops_per_ns product_ns member_ns piece_ns row_ns cache_bytes"
    names = [*order.split(), "spilled_bytes_per_ns", "uncertainty", "slow_row_ns"]
    fields = [f".{name} = {float(f'{max(model[name], 0):.2g}'):g}" for name in names]
    print("{" + ", ".join(fields + [".fuses_neighbours = true"] * (not clock.is_torch)) + "}")


if __name__ == "__main__":
    main()
