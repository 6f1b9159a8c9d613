"""Measures a target's cost model on this machine, and writes it as a config for `weft opt --config`.

This script only times graphs. The program weft_calibrate supplies them as .weft files, fits the constants to their
times with `weft::calibrate`, and reports on the standard error how well they fit.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from timing import BINARIES, replayed, run, seconds_per_call
from torch.export.graph_signature import InputKind

# Runs one probe for about so many seconds, and returns the seconds of its fastest run.
Timer = Callable[[float], float]


def fastest(measure: Callable[[], float], seconds: float) -> float:
    """Other work on the machine can only add time, so the least measurement is the truest."""
    end, least = time.perf_counter() + seconds, measure()
    while time.perf_counter() < end:
        least = min(least, measure())
    return least


def executor_timer(probe: Path, arguments: argparse.Namespace) -> Timer:
    flags = "--device", arguments.target, "--threads", arguments.threads, "--json"

    def timer(seconds: float) -> float:
        return float(json.loads(run(arguments.weft, "bench", probe, *flags, "--seconds", seconds))["min_us"]) / 1e6

    return timer


def pytorch_timer(probe: Path, arguments: argparse.Namespace) -> Timer:
    runner, device = arguments.target.split("-")
    run(arguments.weft, "opt", probe, "-o", archive := probe.with_suffix(".pt2"), "--passes", "remove_unused")
    program = torch.export.load(archive)
    inputs = []
    for spec, node in zip(program.graph_signature.input_specs, program.graph.nodes, strict=False):
        like = node.meta["val"]
        given = torch.randn(like.shape) if spec.kind == InputKind.USER_INPUT else program.constants[spec.target]
        inputs.append(given.to(device, like.dtype, copy=True))
    # The graph's own function has none of the checks of `program.module()`, which would drown a small probe.
    function = program.graph_module.forward
    if runner == "inductor":
        function = torch.compile(function, dynamic=False, fullgraph=True)
    call = partial(function, *inputs)
    call()
    on_host = partial(seconds_per_call, call, 1, lambda: None)
    if device == "cpu":
        return partial(fastest, on_host)
    on_gpu = partial(seconds_per_call, replayed(call), 20, torch.cuda.synchronize)
    if runner == "inductor":
        return partial(fastest, on_gpu)

    # Eager launches hide the GPU's work behind Python's, whereas the cost model adds the two.
    def launches() -> float:
        seconds = on_host()
        torch.cuda.synchronize()
        return seconds

    return lambda seconds: fastest(launches, seconds / 2) + fastest(on_gpu, seconds / 2)


def onnx_runtime_timer(probe: Path, arguments: argparse.Namespace) -> Timer:
    import onnxruntime

    run(arguments.weft, "opt", probe, "-o", model := probe.with_suffix(".onnx"), "--passes", "remove_unused")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = arguments.threads, 4
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # It has no kernel for some dtypes, and its errors have no common base.
        raise RuntimeError(error) from error
    binding, given = session.io_binding(), session.get_inputs()[0]
    dtype = getattr(torch, given.type.removeprefix("tensor(").removesuffix(")"))
    if dtype == torch.bfloat16:
        raise RuntimeError("NumPy has no bf16")
    binding.bind_ortvalue_input(
        given.name, onnxruntime.OrtValue.ortvalue_from_numpy(torch.randn(given.shape).to(dtype).numpy())
    )
    binding.bind_output(session.get_outputs()[0].name)
    return partial(fastest, partial(seconds_per_call, partial(session.run_with_iobinding, binding), 1, lambda: None))


TIMERS = {"onnxruntime": onnx_runtime_timer} | {
    runner + device: pytorch_timer if runner else executor_timer
    for runner in ("torch-", "inductor-", "")
    for device in ("cpu", "cuda")
}


def measure(probes: list[Path], arguments: argparse.Namespace) -> list[str]:
    """Returns each probe's nanoseconds, or the reason why the target cannot run the probe."""
    timers: dict[Path, Timer] = {}
    least, refusals = dict.fromkeys(probes, math.inf), {}
    # The probes take turns, so that a busy spell of the machine does not spoil all runs of any probe.
    rounds = 1 if arguments.target.endswith("cuda") else min(1 + int(arguments.seconds / 0.05), 5)
    for probe in rounds * probes:
        try:
            if probe not in refusals:
                timers[probe] = timers.get(probe) or TIMERS[arguments.target](probe, arguments)
                least[probe] = min(least[probe], timers[probe](arguments.seconds / rounds))
        except (RuntimeError, subprocess.CalledProcessError) as error:
            refusals[probe] = f"it failed: {error}".splitlines()[0]
    return [refusals.get(probe, str(least[probe] * 1e9)) for probe in probes]


def second_level_cache(target: str) -> dict[str, int]:
    """Returns the constant `cache_bytes`, if the system reveals it."""
    if target.endswith("cuda"):
        return {"cache_bytes": torch.cuda.get_device_properties(0).L2_cache_size} if torch.cuda.is_available() else {}
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    return {"cache_bytes": 1024 * int(size.read_text().strip("K\n"))} if size.exists() else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TIMERS, required=True)
    parser.add_argument("--threads", type=int, default=1, help="how many threads will run the models on the CPU")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to time each probe")
    parser.add_argument("--weft", type=Path, default=BINARIES / "weft", help="the binary, beside weft_calibrate")
    parser.add_argument("-o", "--output", type=Path, help="where to write the config, which is otherwise printed")
    arguments = parser.parse_args()
    if arguments.threads < 1 or (arguments.threads > 1 and arguments.target.endswith("cuda")):
        parser.error("--threads must be at least 1, and applies only to a CPU target")
    arguments.weft = arguments.weft.resolve()
    torch.set_grad_enabled(False)
    torch.set_num_threads(arguments.threads)
    # glibc maps fresh pages for every large block until it has seen one freed, as it has in any real process.
    torch.empty(31 << 20, dtype=torch.uint8)

    start = json.dumps({"cost_model": {"threads": arguments.threads, **second_level_cache(arguments.target)}})
    helper = arguments.weft.with_name("weft_calibrate")
    try:
        with tempfile.TemporaryDirectory() as folder:
            probes = [Path(line) for line in run(helper, "probes", folder, arguments.target, start).splitlines()]
            (Path(folder) / "times.txt").write_text("\n".join(measure(probes, arguments)) + "\n")
            config = run(helper, "fit", folder, arguments.target, start)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # The program has said why.
    if arguments.output:
        arguments.output.write_text(config)
    else:
        print(config, end="")


if __name__ == "__main__":
    main()
