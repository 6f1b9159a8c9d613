"""Times the decoder step of examples/ before and after `weft opt`, as the unused part of its cache grows."""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from timing import interleaved, run

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from make_decoder_step import export  # noqa: E402


def allocated_bytes(call: Callable[[], object]) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        call()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())


def report(runner: str, capacity: int, microseconds: list[float], sizes: list[int]) -> None:
    columns = [f"{time:12,.0f} µs" for time in microseconds] + [f"{size / 1024:12,.0f} KiB" for size in sizes]
    print(f"{runner:8}{capacity:9}", *columns, flush=True)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print(f"{'':8}{'capacity':>9}{'before':>16}{'after':>16}{'before':>17}{'after':>17}")
    for capacity in (128, 1024, 8192, 32768):
        with tempfile.TemporaryDirectory() as folder:
            before, for_torch, for_weft = (Path(folder) / name for name in ("in.pt2", "out.pt2", "out.weft"))
            program = export(layers=4, heads=4, head_width=32, capacity=capacity, used=64)
            torch.export.save(program, before)
            for output in (for_torch, for_weft):
                run("weft", "opt", before, "-o", output)

            inputs = program.example_inputs[0]
            calls = [partial(torch.export.load(path).module(), *inputs) for path in (before, for_torch)]
            # Time the programs separately, since one program's copies would evict the other's data from the CPU cache.
            times = [statistics.median(interleaved([call], seconds=1)[0]) * 1e6 for call in calls]
            report("PyTorch", capacity, times, [allocated_bytes(call) for call in calls])

            runs = [json.loads(run("weft", "bench", path, "--json", "--threads", 1)) for path in (before, for_weft)]
            report("weft", capacity, [each["median_us"] for each in runs], [each["allocated_bytes"] for each in runs])


if __name__ == "__main__":
    main()
