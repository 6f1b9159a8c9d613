"""Times weft's expert layer on a GPU in bf16 against PyTorch's spellings of it, each eager and compiled.

All run alternately on the same tensors, as replays of CUDA graphs, after their results have been checked against f32.
"""

import argparse
import ctypes
import functools
import statistics
from collections.abc import Callable

import torch
from timing import BINARIES, check_results, interleaved, median_ratio, replayed, report_mean
from torch import Tensor
from torch.nn.functional import silu

LAYERS = [(128, 2048, 768), (32, 1024, 512)]  # Experts, hidden and inner.
CHOICES = 8
MOST_GATHERED_TOKENS = 16


def gated(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return silu(gate) * up


def sorted_rows(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    experts, order = ids.flatten().sort()
    ends = torch.searchsorted(experts, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    results = torch._grouped_mm(gated(torch._grouped_mm(x[order // CHOICES], gate_up.mT, ends)), down.mT, ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (results[places.view_as(ids)] * weights[..., None]).sum(1).to(x.dtype)


def gathered_weights(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    both = torch.bmm(gate_up[ids.flatten()], x.repeat_interleave(CHOICES, 0)[..., None])
    results = torch.bmm(down[ids.flatten()], gated(both.squeeze(-1))[..., None])
    return (results.view(*ids.shape, -1) * weights[..., None]).sum(1).to(x.dtype)


def in_f32(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    y = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(down)):
        tokens, choices = torch.where(ids == expert)
        results = gated(x[tokens].float() @ gate_up[expert].float().T) @ down[expert].float().T
        y.index_add_(0, tokens, results * weights[tokens, choices, None])
    return y


def in_weft(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Callable[[], Tensor]:
    library = ctypes.CDLL(str(BINARIES / "libweft_cuda_experts.so"))
    y = torch.full_like(x, torch.nan)

    def call(name: str, *arguments: object) -> Tensor:
        function = getattr(library, name)
        function.restype = ctypes.c_bool
        if not function(*arguments, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)):
            raise RuntimeError(f"{name} failed")
        return y

    sizes = (ctypes.c_int64 * 5)(len(x), len(down), CHOICES, *down.shape[1:])
    arrays = (ctypes.c_void_p * 6)(*(tensor.data_ptr() for tensor in (x, ids, weights, gate_up, down, y)))
    call("weft_prepare_layer", sizes, arrays)
    return lambda: call("weft_run_layer")


def drawn_operands(experts: int, hidden: int, inner: int, tokens: int) -> tuple[Tensor, ...]:
    torch.manual_seed(0)
    draw = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    scores, ids = torch.randn(tokens, experts, device="cuda").topk(CHOICES)
    gate_up, down = draw(experts, 2 * inner, hidden) / hidden**0.5, draw(experts, hidden, inner) / inner**0.5
    return draw(tokens, hidden), ids, scores.softmax(-1), gate_up, down


def compare(name: str, operands: tuple[Tensor, ...], seconds: float) -> float:
    """Prints the times, and returns the time of PyTorch's fastest spelling ÷ weft's."""
    torch.compiler.reset()
    calls = {"weft": in_weft(*operands)}
    for spelling in (sorted_rows, gathered_weights)[: 2 if len(operands[0]) <= MOST_GATHERED_TOKENS else 1]:
        calls[spelling.__name__] = functools.partial(spelling, *operands)
        calls[f"{spelling.__name__}, compiled"] = functools.partial(torch.compile(spelling, fullgraph=True), *operands)
    wanted = in_f32(*operands)
    for call in calls.values():
        check_results(call(), wanted, torch.bfloat16)
    samples = interleaved([replayed(call) for call in calls.values()], seconds, torch.cuda.synchronize)
    ratio = min(median_ratio(theirs, samples[0]) for theirs in samples[1:])
    times = " | ".join(f"{key} {statistics.median(own) * 1e6:.1f}" for key, own in zip(calls, samples, strict=True))
    print(f"{name:20}{ratio:5.2f}× | {times}", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 16, 256, 4096])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each case")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, µs")
    cases = {"x".join(map(str, (*layer, tokens))): (*layer, tokens) for layer in LAYERS for tokens in options.tokens}
    ratios = {name: compare(name, drawn_operands(*sizes), options.seconds) for name, sizes in cases.items()}
    report_mean("PyTorch's best ÷ weft", ratios)


if __name__ == "__main__":
    main()
