"""Times the architectures of parallel.py under `torch.compile`, with live weights in bf16. It needs the weft package.

`plain` is Inductor, `fusions` is Inductor with its own batch fusions, and `weft` is `backend="weft"`. Each variant runs
inference, which is checked against f32, and training steps, whose losses are checked against those of `plain`. A step
is a forward and a backward pass. The first call of each kind is timed too, and finds Inductor's caches empty.
"""

import copy
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
import traceback
from argparse import Namespace
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch
from compiled import batch_fusions
from parallel import ARCHITECTURES
from timing import check_results, interleaved, report_mean, suite_parser, write_json
from torch import Tensor
from workers import Report, Worker, stop, wait_until_ready

VARIANTS = ("plain", "fusions", "weft")
FIGURES = {"inference": "µs", "training": "µs", "first_inference": "s", "first_training": "s"}
STEPS = 50
# The largest difference between two runs' losses that bf16 explains, as a fraction of the first loss.
LOSS_TOLERANCE = 0.02


def timed(call: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    call()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def prepare(name: str, variant: str, options: Namespace) -> tuple[dict[str, Callable[[], object]], Report]:
    """Compiles and checks the variant. Returns its two kinds of call, with their first times and the losses."""
    architecture = ARCHITECTURES[name]
    model, given = architecture.build(architecture.full_rows)
    model = model.to(options.device, torch.bfloat16)
    inputs = [x.to(options.device, torch.bfloat16 if x.is_floating_point() else None) for x in given]
    with torch.no_grad():
        wanted = copy.deepcopy(model).float()(*(x.float() if x.is_floating_point() else x for x in inputs))
    goal = torch.randn_like(wanted, dtype=torch.bfloat16) * wanted.std().item()

    settings = torch._inductor.list_mode_options(options.mode) | (batch_fusions(name) if variant == "fusions" else {})
    compiled = torch.compile(
        model, backend="weft" if variant == "weft" else "inductor", options=settings, dynamic=False
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)

    @torch.no_grad()
    def infer() -> Tensor:
        return compiled(*inputs)

    def train() -> Tensor:
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(compiled(*inputs), goal)
        loss.backward()
        return loss.detach()

    report: Report = {"first_inference": timed(infer, options.device)}
    check_results(infer(), wanted, torch.bfloat16)
    report["first_training"] = timed(train, options.device)
    report["losses"] = []
    for _ in range(STEPS):
        report["losses"].append(train().item())

        optimiser.step()
    torch._inductor.async_compile.shutdown_compile_workers()
    return {"inference": infer, "training": train}, report


def serve(name: str, variant: str, options: Namespace, parent: Connection) -> None:
    torch.set_num_threads(1)
    try:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            calls, report = prepare(name, variant, options)
            parent.send(report)
            while (kind := parent.recv()) != "exit":
                samples = interleaved(
                    [calls[kind]], options.seconds, torch.get_device_module(options.device).synchronize
                )
                parent.send({kind: statistics.median(samples[0]) * 1e6})
    except Exception:
        parent.send({"error": traceback.format_exc(limit=-4)[-1500:]})


def time_in_rounds(workers: list[Worker], options: Namespace) -> None:
    """Keeps each worker's fastest round. The time goes to Python, and a process may run at half speed for seconds."""
    for _ in range(options.rounds):
        for kind, worker in itertools.product(("inference", "training"), workers):
            best = worker.report.get(kind, math.inf)
            if worker.ask(kind, options.seconds + 30):
                worker.report[kind] = min(best, worker.report[kind])
    for worker in workers:
        if "error" not in worker.report:
            figures = (f"{figure} {worker.report[figure]:,.1f} {unit}" for figure, unit in FIGURES.items())
            print(worker.label, ", ".join(figures), flush=True)


def check_losses(reports: dict[tuple[str, str], Report]) -> None:
    for (name, variant), report in reports.items():
        plain = reports.get((name, "plain"), {}).get("losses")
        if variant == "plain" or not plain or "losses" not in report:
            continue
        report["loss_error"] = max(abs(a - b) for a, b in zip(plain, report["losses"], strict=True)) / plain[0]
        print(f"{name:14}{variant:8} loss {plain[0]:.3g} to {plain[-1]:.3g}, off by at most {report['loss_error']:.2%}")
        if not report["loss_error"] <= LOSS_TOLERANCE:
            report["error"] = "the losses differ"


def summarise(reports: dict[tuple[str, str], Report]) -> dict[str, float]:
    """Prints and returns the geometric mean of each peer's time over weft's."""
    means = {}
    for figure in FIGURES:
        for peer in ("plain", "fusions"):
            ratios = {
                name: report[figure] / reports[name, "weft"][figure]
                for (name, variant), report in reports.items()
                if variant == peer and figure in report and figure in reports.get((name, "weft"), {})
            }
            if ratios:
                means[f"{figure}_{peer}_over_weft"] = report_mean(f"{figure}, {peer} ÷ weft", ratios)
    return means


def main() -> int:
    parser = suite_parser(__doc__, ARCHITECTURES)
    parser.set_defaults(seconds=0.1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--mode", choices=("default", "reduce-overhead"), default="default")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries out this script")
    parser.add_argument("--compile-threads", type=int, default=1, help="for each process")
    parser.add_argument("--compile-seconds", type=float, default=480, help="after which to time only what is ready")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{device}, PyTorch {torch.__version__}, mode {options.mode}", flush=True)

    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(options.compile_threads)
    workers = [Worker(serve, name, variant, options) for name in options.models for variant in options.variants]
    reports = {(worker.report["model"], worker.report["variant"]): worker.report for worker in workers}
    try:
        wait_until_ready(workers, options.compile_seconds)
        time_in_rounds(workers, options)
    finally:
        stop(workers)
        check_losses(reports)
        means = summarise(reports)
        write_json(
            options.json, device=device, mode=options.mode, geometric_means=means, results=list(reports.values())
        )
    return int(any("error" in report for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
