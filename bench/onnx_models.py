"""Times models before and after `weft opt --freeze`, in ONNX Runtime with all its optimisations and on one thread.

The eight architectures are exported at 2 rows, at full size, and with a dynamic batch that is timed at both. The
published models are exported by both of PyTorch's exporters. Each result is first checked against the original, with
the optimisations off.
"""

import pickle
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

# isort: split
# PyTorch comes first, since it may need a newer libstdc++ than the one that ONNX Runtime would load.
import numpy
import onnx
import onnxruntime
from parallel import ARCHITECTURES
from published_models import IN_TRAINING, MODELS, Adapted
from timing import BINARIES, interleaved, median_ratio, report_mean, run, suite_parser, write_json
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

Feed = dict[str, numpy.ndarray]
ROUNDS = 5
HUB_FILES = {"minilm": "onnx/model.onnx", "minilm_quantized": "onnx/model_quantized.onnx"}


def export(module: torch.nn.Module, calls: list[tuple[Any, ...]], path: Path, dynamo: bool) -> list[Feed]:
    """Writes the model, with each size that differs among the calls left dynamic, and returns the calls' inputs."""
    first, structure = tree_flatten(calls[0])
    flat = Adapted(module, lambda inner, *leaves: inner(*tree_unflatten(leaves, structure)))
    flat.training = False  # An exported module refuses `eval()`.
    names = [f"input_{i}" for i in range(len(first))]
    feeds = [dict(zip(names, (leaf.numpy() for leaf in tree_leaves(call)), strict=True)) for call in calls]
    # Dimensions that have the same size in every call get the same name.
    sizes = {name: list(zip(*(feed[name].shape for feed in feeds), strict=True)) for name in names}
    axes = {name: {d: f"size_{s[0]}_{s[-1]}" for d, s in enumerate(sizes[name]) if len(set(s)) > 1} for name in names}
    dynamic = {"dynamic_shapes": (tuple(axes.values()),), "external_data": False} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(flat, tuple(first), path, input_names=names, dynamo=dynamo, verbose=False, **dynamic)
    return feeds


def architecture(name: str, sizes: list[int], path: Path) -> list[Feed]:
    module, _ = ARCHITECTURES[name].build(sizes[0])
    return export(module, [ARCHITECTURES[name].inputs(rows) for rows in sizes], path, dynamo=True)


def published(name: str, dynamo: bool, path: Path) -> list[Feed]:
    torch.manual_seed(0)
    model = MODELS[name]()
    return export(model.module, model.calls, path, dynamo)


def from_hub(file: str, path: Path) -> list[Feed]:
    from huggingface_hub import hf_hub_download

    path.write_bytes(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file)).read_bytes())
    texts = (numpy.random.default_rng(0).integers(1000, 20000, shape) for shape in [(1, 8), (1, 128), (16, 32)])
    return [{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in texts]


SUITES: dict[str, dict[str, Callable[[Path], list[Feed]]]] = {
    "2_rows": {name: partial(architecture, name, [2]) for name in ARCHITECTURES},
    "full_size": {name: partial(architecture, name, [each.full_rows]) for name, each in ARCHITECTURES.items()},
    "dynamic": {name: partial(architecture, name, [2, each.full_rows]) for name, each in ARCHITECTURES.items()},
    "dynamo": {name: partial(published, name, True) for name in MODELS if name not in IN_TRAINING},
    "torchscript": {name: partial(published, name, False) for name in MODELS if name not in IN_TRAINING},
    "hub": {name: partial(from_hub, file) for name, file in HUB_FILES.items()},
}


def session_of(path: Path, optimises: bool = True) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimises else levels.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def inputs_of(session: onnxruntime.InferenceSession, feed: Feed) -> Feed:
    """An exporter drops the inputs that the model does not read."""
    return {each.name: feed[each.name] for each in session.get_inputs()}


def prepared(make: Callable[[Path], list[Feed]], path: Path) -> list[Feed] | str:
    """Returns the inputs of the model at `path`, which is made if need be, or why there is no model that runs."""
    record = path.with_suffix(".pickle")
    if not record.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        outcome: list[Feed] | str
        try:
            feeds = make(path)
            session = session_of(path, optimises=False)
            outcome = [inputs_of(session, feed) for feed in feeds]
            for feed in outcome:
                session.run(None, feed)
        except Exception as error:
            outcome = f"{type(error).__name__}: {str(error).strip().splitlines()[0][:100]}"
        record.write_bytes(pickle.dumps(outcome))
    return pickle.loads(record.read_bytes())


def check(original: Path, result: Path, feeds: list[Feed]) -> None:
    onnx.checker.check_model(result)
    judge, ours = session_of(original, optimises=False), session_of(result, optimises=False)
    for feed in feeds:
        for got, wanted in zip(ours.run(None, feed), judge.run(None, feed), strict=True):
            numpy.testing.assert_allclose(got, wanted, rtol=0, atol=2e-4 * abs(wanted).max(), strict=True)


def gains(original: Path, result: Path, feeds: list[Feed], seconds: float) -> list[float]:
    """Where a session's weights lie in memory changes its time by up to a fifth, so each round has new sessions."""
    rounds = []
    for _ in range(ROUNDS):
        sessions = session_of(original), session_of(result)
        calls = ([partial(session.run, None, feed) for session in sessions] for feed in feeds)
        rounds.append([median_ratio(*interleaved(pair, seconds / ROUNDS)) for pair in calls])
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def main() -> int:
    parser = suite_parser(__doc__, {name: None for suite in SUITES.values() for name in suite})
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--onnxsim", action="store_true", help="also time what onnxsim makes of each model")
    parser.add_argument("--cache", type=Path, default=BINARIES.parent / "onnx", help="the folder for the originals")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    results: list[dict[str, Any]] = []
    for suite in options.suites:
        for name in filter(options.models.__contains__, SUITES[suite]):
            original = options.cache / suite / f"{name}.onnx"
            if isinstance(feeds := prepared(SUITES[suite][name], original), str):
                print(f"{suite:12}{name:20}has no original that runs: {feeds}", flush=True)
                continue
            with tempfile.TemporaryDirectory() as folder:
                rivals = {"weft": Path(folder) / "weft.onnx"}
                run(options.weft, "opt", original, "-o", rivals["weft"], "--freeze")
                check(original, rivals["weft"], feeds)
                if options.onnxsim:
                    import onnxsim

                    rivals["onnxsim"] = Path(folder) / "onnxsim.onnx"
                    onnx.save(onnxsim.simplify(str(original))[0], rivals["onnxsim"])
                size = rivals["weft"].stat().st_size / original.stat().st_size
                measured = {rival: gains(original, path, feeds, options.seconds) for rival, path in rivals.items()}
            rows = [
                {"shape": next(iter(feed.values())).shape, **{rival: measured[rival][i] for rival in rivals}}
                for i, feed in enumerate(feeds)
            ]
            cells = (" ".join(f"{row[rival]:5.2f}×" for rival in rivals) + f" on {row['shape']!s:16}" for row in rows)
            print(f"{suite:12}{name:20}size {size:4.2f}×  {''.join(cells)}".rstrip(), flush=True)
            results += [{"suite": suite, "model": name, "size": size, **row} for row in rows]
    for suite in dict.fromkeys(row["suite"] for row in results):
        for rival in ["weft", "onnxsim"] if options.onnxsim else ["weft"]:
            ratios = {f"{row['model']} {row['shape']}": row[rival] for row in results if row["suite"] == suite}
            report_mean(f"{suite}: the gain of {rival}", ratios)
    write_json(options.json, onnxruntime=onnxruntime.__version__, results=results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
