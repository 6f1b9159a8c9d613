"""Times frozen models in weft's CPU executor against a peer, both on one thread, and then weft on two threads.

The eight architectures run against ONNX Runtime with all its optimisations, at 8 rows and at full size. The published
models run against eager PyTorch, at each of their sizes. Each result is first checked against eager PyTorch.
"""

import json
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from onnx_models import architecture, prepared, session_of
from parallel import ARCHITECTURES
from published_models import MODELS, Adapted, Model
from safetensors.torch import load_file, save_file
from timing import BINARIES, check_results, interleaved, median_ratio, report_mean, run, suite_parser, write_json
from torch.utils._pytree import tree_leaves

TURNS = 5
Peer = Callable[[tuple[Any, ...]], Callable[[], object]]


def whisper_encoder() -> Model:
    """The weights are downloaded."""
    import transformers

    encoder = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return Model(Adapted(encoder, lambda module, x: module(x)[0]).eval(), [(torch.randn(1, 80, 3000),)])


PUBLISHED = {name: build for name, build in MODELS.items() if name != "pt2e_mmoe"} | {
    "whisper_encoder": whisper_encoder
}


def against_onnx_runtime(name: str, rows: int, cache: Path) -> tuple[Model, Peer]:
    module, inputs = ARCHITECTURES[name].build(rows)

    def peer(arguments: tuple[Any, ...]) -> Callable[[], object]:
        path = cache.with_suffix(".onnx")
        if isinstance(outcome := prepared(partial(architecture, name, [rows]), path), str):
            raise RuntimeError(outcome)
        session = session_of(path)
        # Binding the tensors once keeps their conversion in Python out of ONNX Runtime's time.
        binding = session.io_binding()
        for each, tensor in zip(session.get_inputs(), arguments, strict=True):
            binding.bind_cpu_input(each.name, tensor.numpy())
        for each in session.get_outputs():
            binding.bind_output(each.name)
        return partial(session.run_with_iobinding, binding)

    return Model(module, [inputs]), peer


def against_eager(name: str, _cache: Path) -> tuple[Model, Peer]:
    torch.manual_seed(0)
    model = PUBLISHED[name]()
    return model, lambda arguments: partial(model.module, *arguments)


SUITES: dict[str, dict[str, Callable[[Path], tuple[Model, Peer]]]] = {
    "8_rows": {name: partial(against_onnx_runtime, name, 8) for name in ARCHITECTURES},
    "full_size": {name: partial(against_onnx_runtime, name, each.full_rows) for name, each in ARCHITECTURES.items()},
    "published": {name: partial(against_eager, name) for name in PUBLISHED},
}


def input_names(model: Model, archive: Path) -> list[str]:
    """Returns the names of the archive's inputs. The model is exported unless the archive exists."""
    record = archive.with_suffix(".json")
    if not record.exists():
        program = torch.export.export(model.module, model.calls[0], dynamic_shapes=model.dynamic_shapes)
        archive.parent.mkdir(parents=True, exist_ok=True)
        torch.export.save(program, archive)
        record.write_text(json.dumps(program.graph_signature.user_inputs))
    return json.loads(record.read_text())


@torch.no_grad()
def measure(model: Model, peer: Peer, archive: Path, folder: Path, weft: Path, seconds: float) -> Iterator[dict]:
    frozen, given, taken = folder / "frozen.weft", folder / "in.safetensors", folder / "out.safetensors"
    names = input_names(model, archive)
    run(weft, "opt", archive, "--freeze", "-o", frozen)

    def in_weft(threads: int) -> float:
        options = ["--inputs", given, "--threads", threads, "--seconds", seconds / TURNS / 3, "--json"]
        return float(json.loads(run(weft, "bench", frozen, *options))["median_us"])

    # Each command starts from the model's first state, so of the calls with equal sizes only the first is made.
    calls = {str([leaf.shape for leaf in tree_leaves(each)]): each for each in reversed(model.calls)}
    for arguments in reversed(calls.values()):
        save_file({name: x.contiguous().clone() for name, x in zip(names, tree_leaves(arguments), strict=True)}, given)
        run(weft, "run", frozen, "--inputs", given, "-o", taken)
        got = load_file(taken)
        check_results([got[f"output_{i}"] for i in range(len(got))], model.module(*arguments))
        call = peer(arguments)
        turns = [
            (statistics.median(interleaved([call], seconds / TURNS / 3)[0]) * 1e6, in_weft(1), in_weft(2))
            for _ in range(TURNS)
        ]
        theirs, own, on_two = zip(*turns, strict=True)
        yield {
            "shape": list(tree_leaves(arguments)[0].shape),
            "peer_us": statistics.median(theirs),
            "weft_us": statistics.median(own),
            "speedup": median_ratio(theirs, own),
            "two_threads": median_ratio(own, on_two),
        }


def main() -> None:
    parser = suite_parser(__doc__, [*ARCHITECTURES, *PUBLISHED])
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--cache", type=Path, default=BINARIES.parent / "executor", help="the exported models' folder")
    options = parser.parse_args()
    torch.set_num_threads(1)
    results = []
    for suite in options.suites:
        ratios = {}
        for name in (name for name in options.models if name in SUITES[suite]):
            archive = options.cache / suite / f"{name}.pt2"
            with tempfile.TemporaryDirectory() as folder:
                for row in measure(*SUITES[suite][name](archive), archive, Path(folder), options.weft, options.seconds):
                    times = f"{row['peer_us']:12,.1f} µs {row['weft_us']:12,.1f} µs {row['speedup']:6.2f}×"
                    print(
                        f"{suite:10}{name:21}{row['shape']!s:20}{times}; two threads {row['two_threads']:.2f}×",
                        flush=True,
                    )
                    ratios[f"{name} {row['shape']}"] = row["speedup"]
                    results.append({"suite": suite, "model": name, **row})
        if ratios:
            report_mean(f"{suite}: the peer's time over weft's", ratios)
    write_json(options.json, results=results)


if __name__ == "__main__":
    main()
