"""Checks the pipeline fuzzer's results against PyTorch, which also tests the verifier that accepted them.

WEFT_GRAPHS sets the number of graphs, and WEFT_FIRST_SEED the first seed.
"""

import os
import subprocess
from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401  (defines the quantize ops)
from conftest import BINARY

TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


def inputs_for(program, call, training):
    """Symbolic sizes are at their hints."""
    torch.manual_seed(call)
    names, tensors = program.graph_signature.user_inputs, []
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in names:
            fake = node.meta["val"]
            sizes, strides = (
                [n if isinstance(n, int) else n.node.hint for n in ns] for ns in (fake.shape, fake.stride())
            )
            values = torch.randn(sizes) if fake.is_floating_point() else torch.randint(2, sizes)
            tensor = torch.empty_strided(sizes, strides, dtype=fake.dtype).copy_(values)
            tensors.append(tensor.requires_grad_(training and tensor.is_floating_point()))
    return tensors


def observe(path, training, grad_mode):
    program = torch.export.load(path)
    module, seen = program.module(check_guards=False), {}
    initial = {name: buffer.clone() for name, buffer in module.named_buffers()}
    for call in range(2):
        inputs = inputs_for(program, call, training)
        with torch.set_grad_enabled(grad_mode):
            outputs = torch.utils._pytree.tree_leaves(module(*inputs))
        storages = [x.untyped_storage().data_ptr() if x.numel() else None for x in inputs + outputs]
        for i, x in enumerate(inputs + outputs):
            seen[call, i] = x.detach().clone()
            seen[call, i, "strides"] = [s for n, s in zip(x.shape, x.stride(), strict=True) if n > 1 and x.numel()]
            seen[call, i, "storage"] = storages[i] and storages.index(storages[i])
        if training and (losses := [y.double().sin().sum() for y in outputs if y.requires_grad]):
            sum(losses).backward()
        if training:
            leaves = [x for x in inputs if x.is_floating_point()] + [p for _, p in sorted(module.named_parameters())]
            gradients = [(torch.zeros_like(x) if x.grad is None else x.grad).double().flatten() for x in leaves]
            seen[call, "gradients"] = torch.cat([torch.zeros(1), *gradients])
    seen.update({name: b for name, b in module.named_buffers() if not torch.allclose(b, initial[name], 0, 0, True)})
    return seen, max(TOLERANCE.get(getattr(n.meta.get("val"), "dtype", None), 1e-3) for n in program.graph.nodes)


def differs(want, got, tolerance):
    if not isinstance(want, torch.Tensor) or not isinstance(got, torch.Tensor):
        return type(want) is not type(got) or want != got
    if (want.dtype, want.shape) != (got.dtype, got.shape):
        return True
    want, got = want.double(), got.double()
    scale = max([1.0, *want[want.isfinite()].abs().tolist()])
    return not torch.allclose(want, got, rtol=0, atol=tolerance * scale, equal_nan=True)


def faults_of(after: Path):
    """Returns the differences from the original program, or None if PyTorch cannot run the original.

    PyTorch may refuse a write with grad mode on, in which case both programs run with grad mode off.
    """
    training = ".training." in after.name
    for trains, grad_mode in [(training, True), (False, False)]:
        try:
            wanted, tolerance = observe(str(after).replace(".after.", ".before."), trains, grad_mode)
        except Exception:
            continue
        try:
            got, _ = observe(after, trains, grad_mode)
        except Exception as error:
            return [str(error)[:200]]
        return [key for key in wanted.keys() | got.keys() if differs(wanted.get(key), got.get(key), tolerance)]
    return None


def test_pytorch_agrees(tmp_path):
    first, count = os.environ.get("WEFT_FIRST_SEED", "0"), os.environ.get("WEFT_GRAPHS", "100")
    subprocess.run([Path(BINARY).with_name("weft_fuzz_pipelines"), first, count, tmp_path], check=True)
    judged = {path.name: faults_of(path) for path in sorted(tmp_path.glob("*.after.pt2"))}
    print(f"PyTorch ran {sum(faults is not None for faults in judged.values())} of {len(judged)} graphs")
    assert not {name: faults for name, faults in judged.items() if faults}
    assert sum(faults is not None for faults in judged.values()) > int(count) // 2
