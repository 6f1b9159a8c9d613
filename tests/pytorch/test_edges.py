"""Every CPU kernel against eager PyTorch, at edge values and in every dtype, and what may be folded with them."""

import os
import random
import re
import subprocess
import warnings
from dataclasses import dataclass

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401
from conftest import BINARY, OP_TABLE
from edge_calls import DTYPES, Dice, draw_call
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_leaves, tree_map

# weft's own ops run as their ATen members.
OPS = [op for op in OP_TABLE if not {"synonym", "fused"} & {*op["traits"]}]
OPS = [op for op in OPS if op["kernels"] or ("decomposition" in op["traits"] and "view" not in op["traits"])]
OPS = [op for op in OPS if op["name"] != "aten.dropout"]  # It runs only where it returns its operand.
OPS = [op for op in OPS if not op["name"].startswith("transformers.")]  # It shares the kernels of `_grouped_mm`.
DRAWS = int(os.environ.get("WEFT_DRAWS", "6"))
DIVIDES = "_mode|floor_divide|remainder|fmod"
TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.float32: 2e-5, torch.float64: 1e-10}
# The messages with which weft may refuse a call. Refusing is safe, since the call is then carried and never computed.
REFUSAL = (
    "no kernel|is not defined for|no consistent dtype|differs from self|not floats of one"
    "|the length is not known|differ in dtype|rounds the counts"
)


@dataclass
class Call:
    op: dict
    args: dict
    results: list

    def __str__(self):
        def brief(x):
            return f"{DTYPES[x.dtype]}{list(x.shape)}" if isinstance(x, torch.Tensor) else x

        return f"{self.op['name']}{tree_map(brief, self.args)}"


def eager(op, args):
    """Returns PyTorch's results, or the written operand if the op returns nothing. None if PyTorch refuses the call."""
    space, name, *overload = op["name"].split(".")
    function = getattr(getattr(getattr(torch.ops, space), name), overload[0] if overload else "default")
    args = tree_map(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, args)
    try:
        with warnings.catch_warnings(action="ignore"):
            results = function(**args)
    except (RuntimeError, AssertionError, IndexError, ValueError, TypeError, AttributeError):
        return None
    return tree_leaves(args["self"] if results is None else results)


def traps(op, args):
    """Whether the call may divide the smallest integer by -1, on which some of ATen's kernels trap."""
    first = tree_leaves(args.get("self"))[0]
    divides = re.search(DIVIDES, op["name"])
    return divides and not first.is_floating_point() and first.element_size() > 2


def draw_calls(op):
    calls = []
    for dtype in DTYPES:
        torch.manual_seed(0)
        dice = Dice(random.Random(f"{op['name']} {dtype}"), dtype)
        for _ in range(1 if len(op["params"]) == 1 else 5 * DRAWS if re.search(DIVIDES, op["name"]) else DRAWS):
            args = draw_call(op, dice)
            if traps(op, args):
                args["self"] = args["self"].clamp(min=torch.iinfo(dtype).min + 1)
            if (results := eager(op, args)) is not None:
                calls.append(Call(op, args, results))
    return calls


def write_model(calls, path):
    """All operands are constants. Each result is returned, and so is a comparison of it with an input."""
    lines, weights = ["weft 1", "input %probe: f32[]"], {}

    def spell(value, is_written):
        if isinstance(value, list):
            return "[" + ", ".join(spell(item, is_written) for item in value) + "]"
        if not isinstance(value, torch.Tensor):
            words = {
                type(None): "none",
                torch.device: 'device("cpu")',
                torch.dtype: DTYPES.get(value),
                str: f'"{value}"',
            }
            return words.get(type(value), repr(value).lower())
        name = f"k{len(weights)}"
        weights[name] = torch.empty_like(value).copy_(value).as_strided([value.numel()], [1], 0)
        strides = ", ".join(map(str, torch.empty_like(value).stride()))
        lines.append(f"constant %{name}: {DTYPES[value.dtype]}{list(value.shape)}{{{strides}}}")
        lines.extend([f"%own_{name} = aten.clone(%{name})"] if is_written else [])
        return f"%own_{name}" if is_written else f"%{name}"

    for i, call in enumerate(calls):
        written = {param["name"] for param in call.op["params"] if param["written"]} | {"running_mean", "running_var"}
        args = {name: spell(value, name in written) for name, value in call.args.items()}
        text = f"{call.op['name']}({', '.join(f'{name}={value}' for name, value in args.items())})"
        names = [f"%r{i}_{j}" for j in range(len(call.results))]
        if re.match(r"aten\._foreach_\w+_\b", call.op["name"]):
            lines += [text, f"{names[0]} = aten.alias({args['self'][1:-1]})"]
        else:
            lines.append(f"{', '.join(names)} = {text}")
        for name in names:
            lines += [f"{name}_test = aten.lt.Tensor({name}, %probe)", f"output {name}", f"output {name}_test"]
    path.write_text("\n".join([*lines, "end\n"]))
    save_file(weights, f"{path}.safetensors")


def run(calls, folder):
    """For each call, its results from both sets of kernels and whether they were folded, or else weft's refusal."""
    write_model(calls, folder / "m.weft")
    commands = (
        ["run", folder / "m.weft", "--reference", "--threads", "1", "-o", folder / "out.safetensors"],
        ["run", folder / "m.weft", "--threads", "1", "-o", folder / "tuned.safetensors"],
        ["opt", folder / "m.weft", "--passes", "constant_fold", "--config", folder / "c.json", "-o", folder / "f.weft"],
    )
    (folder / "c.json").write_text('{"max_weight_growth": 100}')
    for command in commands:
        done = subprocess.run([BINARY, *command], capture_output=True, text=True, check=False)
        if done.returncode != 0:
            assert done.returncode == 1, done.stderr
            half = len(calls) // 2
            return run(calls[:half], folder) + run(calls[half:], folder) if half else [done.stderr]

    def results(name):
        outputs = load_file(folder / name)
        each = (outputs[f"output_{i}"].clone() for i in range(0, len(outputs), 2))
        return [[next(each) for _ in call.results] for call in calls]

    folded = (folder / "f.weft").read_text()
    stays = set(re.findall(r"(?m)^%r(\d+)_0: .* = (?!aten\.clone\(%[^k]|aten\.permute)", folded))
    both = zip(results("out.safetensors"), results("tuned.safetensors"), strict=True)
    return [(plain, tuned, str(i) not in stays) for i, (plain, tuned) in enumerate(both)]


def equal(a, b):
    return (a == b) | (a.isnan() & b.isnan())


def close(got, wanted):
    """The terms of a sum may cancel, so each element may also be off by a fraction of a typical element."""
    a, b, tolerance = got.double(), wanted.double(), TOLERANCE[got.dtype]
    floor = b[b.isfinite()].abs().median().clamp(max=10).nan_to_num(0) * tolerance + torch.finfo(got.dtype).tiny
    return equal(a, b) | (a.isfinite() & b.isfinite() & ((a - b).abs() <= tolerance * b.abs() + floor))


def overflows_on_the_way(call, mine, wanted):
    """Marks where ATen's scalar and vector loops disagree, because only one loop forms a huge quotient or product."""
    if re.search("remainder|fmod", call.op["name"]):
        quotient = (call.args["self"].double() / call.args["other"]).abs()
        return wanted.isnan() & (quotient > (1e308 if wanted.dtype == torch.float64 else 1e38))
    if re.search(r"[._](addcmul|addcdiv|lerp|add|r?sub)_?\b", call.op["name"]) and not re.search(
        "index|scatter", call.op["name"]
    ):
        operands = [x for x in tree_leaves(call.args) if isinstance(x, torch.Tensor) and x.dtype == torch.float64]
        return ~(mine.isfinite() & wanted.isfinite()) & sum((x.abs() > 1e308 for x in operands), torch.tensor(False))
    return torch.tensor(False)


def fault(call, got, is_folded):
    """Describes how weft's results differ from PyTorch's, if they do.

    A kernel computes in f64, so where a narrower dtype loses digits, it may match PyTorch's f64 result instead.
    """
    wide = tree_map(lambda x: x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x, call.args)
    precise = eager(call.op, wide) or call.results
    for j, (mine, wanted, better) in enumerate(zip(got, call.results, precise, strict=True)):
        if j > 0 and "embedding_bag" in call.op["name"]:  # weft does not compute what only the backward pass reads.
            break
        if j > 0 and "norm" in call.op["name"]:  # The dtypes and shapes of saved statistics vary with the device.
            if mine.numel() != wanted.numel():
                continue
            wanted = wanted.reshape(mine.shape).to(mine.dtype)
        if (mine.dtype, mine.shape) != (wanted.dtype, wanted.shape):
            return f"result {j} is {mine.dtype}{list(mine.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        right = equal(mine, wanted)
        if mine.is_floating_point() and not is_folded:
            right = close(mine, wanted) | close(mine, better.reshape(mine.shape).to(mine.dtype))
        if not is_folded:
            right |= overflows_on_the_way(call, mine, wanted)
        if not right.all():
            at = tuple((~right).nonzero()[0].tolist())
            operands = [x[at].item() for x in tree_leaves(call.args) if getattr(x, "shape", None) == mine.shape]
            return f"{'folded ' * is_folded}result {j} of {operands} is {mine[at].item()}, not {wanted[at].item()}"
    return None


@pytest.mark.parametrize("op", OPS, ids=lambda op: op["name"])
def test_a_kernel_agrees_with_pytorch_and_folds_only_where_it_is_exact(op, tmp_path):
    calls, faults, compared = draw_calls(op), [], 0
    for call, outcome in zip(calls, run(calls, tmp_path), strict=True):
        if isinstance(outcome, str):
            faults += [] if re.search(REFUSAL, outcome) else [f"{call}: {outcome}"]
            continue
        compared += 1
        plain, tuned, is_folded = outcome
        if found := fault(call, plain, is_folded):
            faults.append(f"{call}: {found}")
        elif not all(equal(a, b).all() for a, b in zip(plain, tuned, strict=True)):
            faults += [f"{call}, tuned: {found}"] if (found := fault(call, tuned, False)) else []
    assert compared > 0
    assert not faults, f"{len(faults)} of {len(calls)}\n" + "\n".join(faults)
