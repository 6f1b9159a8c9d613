"""Times the architectures of parallel.py as written, frozen by weft, and batched by hand, at 8 rows and at full size.

All three are exported programs, which eager PyTorch runs in turns on one thread. Their results are checked first.
"""

import statistics
from functools import partial
from pathlib import Path
from typing import Any

import torch
from parallel import ARCHITECTURES, Architecture
from timing import check_results, interleaved, median_ratio, optimised, suite_parser, write_json


def measure(architecture: Architecture, rows: int, weft: Path, seconds: float) -> dict[str, float]:
    model, inputs = architecture.build(rows)
    original, batched = (torch.export.export(each, inputs) for each in (model, architecture.batched(model)))
    programs = {"original": original, "weft": optimised(original, "--freeze", weft=weft), "hand": batched}
    calls = [partial(program.module(), *inputs) for program in programs.values()]
    for call in calls:
        check_results(call(), model(*inputs))
    times = dict(zip(programs, interleaved(calls, seconds), strict=True))
    return {
        **{f"{variant}_us": statistics.median(samples) * 1e6 for variant, samples in times.items()},
        "speedup": median_ratio(times["original"], times["weft"]),
        "weft_over_hand": median_ratio(times["weft"], times["hand"]),
    }


def main() -> None:
    options = suite_parser(__doc__, ARCHITECTURES).parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print(f"{'':14}{'rows':>5}{'original':>13}{'weft':>13}{'by hand':>13}{'original ÷ weft':>18}{'weft ÷ hand':>14}")
    results: list[dict[str, Any]] = []
    for name in options.models:
        architecture = ARCHITECTURES[name]
        for size, rows in (("8 rows", 8), ("full size", architecture.full_rows)):
            row = measure(architecture, rows, options.weft, options.seconds)
            times = "".join(f"{row[f'{variant}_us']:10,.0f} µs" for variant in ("original", "weft", "hand"))
            print(f"{name:14}{rows:5}{times}{row['speedup']:18.2f}{row['weft_over_hand']:14.2f}", flush=True)
            results.append({"model": name, "size": size, "rows": rows, **row})

    means = {}
    for size in ("8 rows", "full size"):
        means[size] = mean = {
            ratio: statistics.geometric_mean(each[ratio] for each in results if each["size"] == size)
            for ratio in ("speedup", "weft_over_hand")
        }
        print(f"{f'In the geometric mean, at {size}':58}{mean['speedup']:18.2f}{mean['weft_over_hand']:14.2f}")
    write_json(options.json, geometric_means=means, results=results)


if __name__ == "__main__":
    main()
