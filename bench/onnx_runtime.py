"""Times archives in ONNX Runtime and, frozen, in weft's executor. Both use one thread, and take turns."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import torch

# isort: split
# PyTorch comes first, since it may need a newer libstdc++ than the one that ONNX Runtime would load.
import onnxruntime
from safetensors.torch import load_file, save_file
from timing import interleaved, median_ratio, run


def session_of(program: torch.export.ExportedProgram, path: Path) -> onnxruntime.InferenceSession:
    """Returns a session for the sizes of the example inputs, since weft's plan is specialised to those sizes too."""
    torch.onnx.export(program.module(), program.example_inputs[0], path, dynamo=True, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def compare(archive: Path, folder: Path, turns: int) -> float:
    program = torch.export.load(archive)
    inputs = program.example_inputs[0]
    session = session_of(program, folder / "model.onnx")
    feed = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), inputs, strict=True)}
    frozen, given, taken = folder / "frozen.weft", folder / "in.safetensors", folder / "out.safetensors"
    save_file(dict(zip(program.graph_signature.user_inputs, inputs, strict=True)), given)
    run("weft", "opt", archive, "--freeze", "-o", frozen)
    run("weft", "run", frozen, "--inputs", given, "-o", taken)
    for i, wanted in enumerate(torch.utils._pytree.tree_leaves(program.module()(*inputs))):
        for got in (load_file(taken)[f"output_{i}"], torch.from_numpy(session.run(None, feed)[i])):
            torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)

    # Bind the tensors once, so that converting them in Python is not part of ONNX Runtime's time.
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)

    def in_weft(model: Path) -> float:
        report = run("weft", "bench", model, "--inputs", given, "--threads", 1, "--seconds", 0.2, "--json")
        return float(json.loads(report)["median_us"])

    def in_peer() -> float:
        return statistics.median(interleaved([lambda: session.run_with_iobinding(binding)], 0.2)[0]) * 1e6

    peer, original, own = zip(*((in_peer(), in_weft(archive), in_weft(frozen)) for _ in range(turns)), strict=True)
    times = "".join(f"{statistics.median(each):13,.1f} µs" for each in (peer, original, own))
    ratio = median_ratio(peer, own)
    print(f"{archive.name.split('.')[0]:24}{times}{ratio:9.2f}×", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", nargs="+", type=Path)
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print(f"{'':24}{'ONNX Runtime':>16}{'weft, as it is':>16}{'weft, frozen':>16}")
    ratios = []
    for archive in options.archives:
        with tempfile.TemporaryDirectory() as folder:
            ratios.append(compare(archive, Path(folder), options.turns))
    print(f"In the geometric mean: {statistics.geometric_mean(ratios):.2f}×")


if __name__ == "__main__":
    main()
