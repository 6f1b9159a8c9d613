"""Times weft on a GPU in bf16 against peers that only PyTorch offers. All run alternately, as replays of CUDA graphs.

`experts` compares the weft_cuda_bench case of that name with `torch._grouped_mm`. `towers` compares a model frozen by
weft with the same model frozen by Inductor.
"""

import argparse
import json
import re
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from compiled import best_settings
from parallel import Towers
from safetensors.torch import load_file, save_file
from timing import interleaved, median_ratio, replayed, run
from torch._inductor import config


def compare(name: str, peer: Callable[[], object], microseconds_in_weft: Callable[[], float], turns: int) -> None:
    replay = replayed(peer)

    def microseconds_in_peer() -> float:
        return statistics.median(interleaved([replay], 0.1, torch.cuda.synchronize)[0]) * 1e6

    theirs, ours = zip(*((microseconds_in_peer(), microseconds_in_weft()) for _ in range(turns)), strict=True)
    times = f"{statistics.median(theirs):.1f} µs, weft {statistics.median(ours):.1f} µs"
    print(f"{name} {times}: {median_ratio(theirs, ours):.2f}×", flush=True)


def experts(turns: int) -> None:
    rows = torch.tensor([16 + 16 * (11 * i % 32) for i in range(32)])
    x = torch.randn(int(rows.sum()), 2048, device="cuda", dtype=torch.bfloat16)
    weights = torch.randn(32, 1408, 2048, device="cuda", dtype=torch.bfloat16)
    ends = rows.cumsum(0).to("cuda", torch.int32)

    def in_weft() -> float:
        return float(re.findall(r"\| fused ([\d.]+)", run("weft_cuda_bench", "bf16", "experts"))[0])

    compare("experts: torch._grouped_mm", lambda: torch._grouped_mm(x, weights.mT, ends), in_weft, turns)


def towers(turns: int) -> None:
    model, x = Towers(64, 128).eval().bfloat16(), torch.randn(256, 64 * 128).bfloat16()
    with tempfile.TemporaryDirectory() as folder, config.patch(best_settings("towers")):
        archive, frozen, given, taken = (Path(folder) / name for name in ("m.pt2", "m.weft", "in", "out"))
        torch.export.save(torch.export.export(model, (x,)), archive)
        save_file({"x": x}, given)
        run("weft", "opt", archive, "--freeze", "--target", "cuda", "-o", frozen)
        on_gpu = (frozen, "--device", "cuda", "--inputs", given)
        run("weft", "run", *on_gpu, "-o", taken)

        x = x.cuda()
        wanted = model.cuda().double()(x.double())
        compiled = torch.compile(model.bfloat16())
        for got in (load_file(taken)["output_0"].cuda(), compiled(x)):
            torch.testing.assert_close(got.double(), wanted, rtol=0, atol=1e-2)

        def in_weft() -> float:
            return float(json.loads(run("weft", "bench", *on_gpu, "--seconds", 0.1, "--json"))["median_us"])

        compare("towers: Inductor", lambda: compiled(x), in_weft, turns)


def main() -> None:
    cases = {"experts": experts, "towers": towers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=cases)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in [options.only] if options.only else cases:
        cases[name](options.turns)


if __name__ == "__main__":
    main()
