"""Freezes three pretrained models with weft, and has PyTorch run and judge them. It needs transformers and the network.

For the ResNet it also times the whole command against loading, folding and saving in PyTorch.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from timing import median_ratio, run
from torch import Tensor
from torch.export import Dim, ExportedProgram

TOLERANCE = 1e-4
PRODUCTS = ("linear", "mm", "addmm", "bmm", "baddbmm", "matmul")


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.eval()

    def forward(self, x: Tensor) -> Any:
        return self.model(x)[0]


def count_ops(program: ExportedProgram) -> Counter[str]:
    return Counter(str(node.target).split(".")[1] for node in program.graph.nodes if str(node.target)[:5] == "aten.")


def check(model: torch.nn.Module, inputs: list[Tensor], folder: Path, *flags: str, shapes: Any = None) -> Counter[str]:
    """Returns the ops left after optimisation. The model is exported on the first input, and checked on all inputs."""
    module = FirstOutput(model)
    torch.export.save(torch.export.export(module, (inputs[0],), dynamic_shapes=shapes), folder / "in.pt2")
    print(" ", run("weft", "opt", folder / "in.pt2", "-o", folder / "out.pt2", "--freeze", *flags), end="")
    frozen = torch.export.load(folder / "out.pt2")
    for x in inputs:
        wanted = module(x)
        error = ((frozen.module()(x) - wanted).abs().max() / wanted.abs().max()).item()
        print(f"  on {list(x.shape)}, the error is {error:.1e} of the output's scale")
        if not error <= TOLERANCE:
            sys.exit("the frozen model is wrong")
    return count_ops(frozen)


def fold_in_pytorch(source: Path, result: Path) -> None:
    """Edits the loaded program in place, which is quicker than exporting a folded module again."""
    program = torch.export.load(source)
    signature = program.graph_signature
    names = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    for norm in program.graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default):
        conv, *statistics_and_affine = norm.args[:5]
        gamma, beta, mean, variance = (program.state_dict[names[node.name]] for node in statistics_and_affine)
        weight = program.state_dict[names[conv.args[1].name]]
        weight.data, beta.data = torch.nn.utils.fuse_conv_bn_weights(
            weight, None, mean, variance, norm.args[7], gamma, beta
        )
        conv.args = (*conv.args[:2], norm.args[2], *conv.args[3:])
        norm.replace_all_uses_with(conv)
        program.graph.erase_node(norm)
    torch.export.save(program, result)


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def resnet(folder: Path) -> None:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    if any("batch_norm" in op for op in check(model, [torch.randn(1, 3, 224, 224)], folder)):
        sys.exit("a batch norm is left")
    source, result = folder / "in.pt2", folder / "timed.pt2"
    theirs, ours = [], []
    for _ in range(9):
        theirs.append(seconds(lambda: fold_in_pytorch(source, result)))
        result.unlink()
        ours.append(seconds(lambda: run("weft", "opt", source, "-o", result, "--freeze")))
        result.unlink()
    times = f"PyTorch takes {statistics.median(theirs):.2f} s and weft {statistics.median(ours):.3f} s"
    print(f"  {times}: {median_ratio(theirs, ours):.1f} times as fast")


def bert(folder: Path) -> None:
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    left = check(model, [torch.randint(1000, 9000, (2, 16))], folder, "--passes", "concat_linear")
    before = count_ops(torch.export.load(folder / "in.pt2"))
    if sum(before[op] - left[op] for op in PRODUCTS) != 2 * model.config.num_hidden_layers:
        sys.exit("Q, K and V are not one product in each layer")


def gpt2(folder: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", use_cache=False)
    inputs = [torch.randint(1000, 9000, (1, length)) for length in (12, 5, 100)]
    check(model, inputs, folder, shapes=({1: Dim("length", min=2, max=1024)},))


def main() -> None:
    checks = {each.__name__: each for each in (resnet, bert, gpt2)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(checks), help=", ".join(checks))
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in parser.parse_args().models:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            checks[name](Path(folder))


if __name__ == "__main__":
    main()
