"""Times archives in eager PyTorch on one thread, before and after `weft opt`, in alternating runs."""

import argparse
import statistics
from functools import partial
from pathlib import Path

import torch
from timing import interleaved, median_ratio, optimised


def compare(archive: Path, flags: list[str], seconds: float) -> str:
    programs = [torch.export.load(archive), optimised(archive, *flags)]
    args, kwargs = programs[0].example_inputs
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    before, after = interleaved([partial(program.module(), *args, **kwargs) for program in programs], seconds, wait)
    times = " ".join(f"{statistics.median(each) * 1e6:9.0f} µs" for each in (before, after))
    return f"{times} {median_ratio(before, after):6.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=2, help="for each comparison")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    for archive in options.archives:
        for label, flags in (("live", []), ("frozen", ["--freeze"])):
            print(f"{archive.stem:40}{label:7}{compare(archive, flags, options.seconds)}", flush=True)


if __name__ == "__main__":
    main()
