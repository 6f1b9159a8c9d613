"""Times models from other people's packages in eager PyTorch on one thread, before and after `weft opt`.

Each model is exported once, and timed at several sizes. Its results are checked at each size first.
"""

import importlib
import statistics
import sys
import traceback
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from published_models import CUSTOM_OPS, IN_TRAINING, MODELS
from timing import BINARIES, check_results, interleaved, median_ratio, optimised, suite_parser, write_json
from torch.utils._pytree import tree_leaves

FLAGS = {"live": [], "frozen": ["--freeze"], "training": ["--training"]}


def exported(name: str, cache: Path) -> tuple[Path, list[tuple[Any, ...]]]:
    """Returns the model's archive and the arguments of each call. The model is exported unless the cache has both."""
    archive, calls = cache / f"{name}.pt2", cache / f"{name}.calls.pt"
    if not (archive.exists() and calls.exists()):
        torch.manual_seed(0)
        model = MODELS[name]()
        program = torch.export.export(model.module, model.calls[0], dynamic_shapes=model.dynamic_shapes)
        cache.mkdir(parents=True, exist_ok=True)
        torch.export.save(program, archive)
        torch.save(model.calls, calls)
    if name in CUSTOM_OPS:
        importlib.import_module(CUSTOM_OPS[name])
    return archive, torch.load(calls)


@torch.no_grad()
def measure(archive: Path, calls: list[tuple[Any, ...]], mode: str, weft: Path, seconds: float) -> Iterator[dict]:
    before, after = torch.export.load(archive).module(), optimised(archive, *FLAGS[mode], weft=weft).module()
    for arguments in calls:
        check_results(after(*arguments), before(*arguments))
        old, new = interleaved([partial(module, *arguments) for module in (before, after)], seconds)
        yield {
            "shape": list(tree_leaves(arguments)[0].shape),
            "original_us": statistics.median(old) * 1e6,
            "weft_us": statistics.median(new) * 1e6,
            "speedup": median_ratio(old, new),
        }


def main() -> int:
    parser = suite_parser(__doc__, MODELS)
    cache = BINARIES.parent / "published"
    parser.add_argument("--cache", type=Path, default=cache, help="the archives' folder; delete one to export it again")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "A model attribute")  # PyTorch says this of each tensor in a static cache.
    results, failed = [], []
    for name in options.models:
        try:
            archive, calls = exported(name, options.cache)
            for mode in ["training"] if name in IN_TRAINING else ["live", "frozen"]:
                rows = list(measure(archive, calls, mode, options.weft, options.seconds))
                cells = (f"{row['speedup']:6.2f}× on {str(row['shape']):16}" for row in rows)
                print(f"{name:20}{mode:9}{''.join(cells)}".rstrip(), flush=True)
                results += [{"model": name, "mode": mode, **row} for row in rows]
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc(limit=-3)}", flush=True)
            failed.append(name)

    summary = {}
    if results:
        mean = statistics.geometric_mean(row["speedup"] for row in results)
        lowest = min(results, key=lambda row: row["speedup"])
        where = f"{lowest['model']}, {lowest['mode']}, on {lowest['shape']}"
        print(f"In the geometric mean: {mean:.2f}×. The lowest: {lowest['speedup']:.2f}× ({where}).")
        summary = {"geometric_mean": mean, "lowest": lowest["speedup"]}
    if failed:
        print(f"Failed: {', '.join(failed)}")
    write_json(options.json, **summary, failed=failed, results=results)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
