"""Times the weft package on the architectures of parallel.py. It needs the package.

For each model it gives the time of `weft.optimize` beside that of the export before it, and the speed-up over eager
PyTorch of `weft.Executor` and of a program with weft's custom ops, both frozen.
"""

import functools
import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import torch
from parallel import ARCHITECTURES
from timing import check_results, interleaved, median_ratio, suite_parser, write_json

import weft

T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def measure(name: str, rows: int, device: str, seconds: float) -> dict[str, float]:
    model, inputs = ARCHITECTURES[name].build(rows)
    model, inputs = model.to(device), tuple(x.to(device) for x in inputs)
    program, export_seconds = timed(lambda: torch.export.export(model, inputs))
    _, live_seconds = timed(lambda: weft.optimize(program))
    frozen, frozen_seconds = timed(lambda: weft.optimize(program, freeze=True))
    figures = {"export_s": export_seconds, "optimize_s": live_seconds, "freeze_s": frozen_seconds}

    rivals: dict[str, Callable[..., object]] = {"frozen": frozen.module()}
    rivals["custom_ops"] = weft.optimize(program, freeze=True, custom_ops=True).module()
    try:
        rivals["executor"] = weft.Executor(program, freeze=True)
    except weft.Error as error:
        print(f"{name}: {error}")
    with torch.no_grad():
        for rival in rivals.values():
            check_results(rival(*inputs), model(*inputs))
        calls = [functools.partial(call, *inputs) for call in (model, *rivals.values())]
        eager, *others = interleaved(calls, seconds, torch.get_device_module(device).synchronize)
    return figures | {rival: median_ratio(eager, times) for rival, times in zip(rivals, others, strict=True)}


def main() -> None:
    parser = suite_parser(__doc__, ARCHITECTURES)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    # The first export and the first optimisation import modules.
    weft.optimize(torch.nn.Linear(1, 1), torch.ones(1))

    results = {}
    for name in options.models:
        results[name] = measure(name, options.rows, options.device, options.seconds)
        print(f"{name:14}", ", ".join(f"{key} {value:.2f}" for key, value in results[name].items()), flush=True)
    for rival in ("frozen", "custom_ops", "executor"):
        ratios = [figures[rival] for figures in results.values() if rival in figures]
        print(f"{rival} is {statistics.geometric_mean(ratios):.2f} times as fast as eager, over {len(ratios)} models")
    write_json(options.json, device=options.device, rows=options.rows, results=results)


if __name__ == "__main__":
    main()
