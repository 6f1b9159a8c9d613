"""Runs programs on weft's own kernels."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind, TensorArgument
from torch.utils._pytree import tree_unflatten
from torch.utils.dlpack import to_dlpack

from weft import _native
from weft._bridge.exported import as_exported, flat_inputs, parts_of
from weft._bridge.program import Bridge
from weft._bridge.schema import is_plain
from weft._bridge.weights import Weights
from weft._pipeline import NO_RECIPE, Config, aim, options_of, run_passes, warn
from weft._report import Report, report_of


def _allocate(device: torch.device, size: int) -> object:
    return to_dlpack(torch.empty(size, dtype=torch.uint8, device=device))


def run_on(device: torch.device, run: Callable[[Any], Iterable[object]]) -> list[Tensor]:
    """Calls `run` with the queue that the extension module takes for `device`, and returns its results as tensors."""
    if device.type == "cpu":
        return list(map(torch.from_dlpack, run(None)))
    with torch.cuda.device(device):
        queue = device.index, torch.cuda.current_stream(device).cuda_stream, functools.partial(_allocate, device)
        return list(map(torch.from_dlpack, run(queue)))


def _device_of(program: ExportedProgram) -> torch.device:
    values = (node.meta["val"] for node in program.graph.find_nodes(op="placeholder"))
    devices = {x.device for x in values if isinstance(x, Tensor)} or {torch.device("cpu")}
    # PyTorch lets a number on the CPU take part in an op on a GPU, and weft copies such a weight to the GPU.
    if len(devices) > 1:
        devices.discard(torch.device("cpu"))
    if len(devices) > 1 or next(iter(devices)).type not in ("cpu", "cuda"):
        raise _native.Error(f"the executor runs on the CPU or on one CUDA GPU, not on {', '.join(map(str, devices))}")
    return devices.pop()


class Executor:
    """Optimises a program for weft's own kernels, and runs it. Call it as you would call `program.module()`.

    The executor works on the tensors' own memory, and on a GPU it queues its work on the current stream. It computes no
    gradients. With `freeze` it has its own copy of the weights and buffers, and otherwise it uses the program's.

    The arguments are as for `optimize`. If any ops have no kernel, `weft.Error` names them all.
    """

    program: ExportedProgram
    """The program, as it was given."""
    report: Report
    """What the optimisation did."""

    def __init__(
        self,
        program: ExportedProgram | torch.nn.Module,
        inputs: object = None,
        *,
        freeze: bool = False,
        config: Config | None = None,
    ) -> None:
        self._options = options_of(freeze=freeze, config=config, overrides=[NO_RECIPE])
        self.program = program = as_exported(program, inputs)
        self._device = _device_of(program)
        signature = program.graph_signature
        self._inputs = [spec.arg for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT]
        self._outputs = [spec.arg for spec in signature.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        for arg in (*self._inputs, *self._outputs):
            if not isinstance(arg, TensorArgument | ConstantArgument):
                raise _native.Error(
                    f"the executor takes and returns only tensors and constants, and {arg.name} is neither"
                )
        self._out_spec = program.call_spec.out_spec
        # Flattening takes longer than a small model does, so the usual call with plain tensors skips it.
        positional = program.call_spec.in_spec.child(0)
        self._is_flat = positional.num_nodes == 1 + len(self._inputs) == 1 + positional.num_children

        self._prepare()

    def _prepare(self) -> None:
        parts, is_frozen = parts_of(self.program), self._options.mode == _native.Mode.frozen
        bridge = Bridge(parts, Weights(are_read=is_frozen, are_copied=is_frozen))
        warn(bridge.warnings)
        outcome = run_passes(bridge.graph, aim(self._options, self._device.type))
        self.report = report_of(bridge.graph, outcome)
        if not is_frozen:
            outcome.graph.move_weights(bridge.weights.on_gpu())
        is_gpu = self._device.type == "cuda"
        with torch.cuda.device(self._device if is_gpu else -1):
            self._runner = _native.Runner(outcome.graph, is_gpu, torch.get_num_threads(), self._options)

        borrowed = {} if is_frozen else {name: x for name, x in (parts.state | parts.constants).items() if is_plain(x)}
        self._weights = list(borrowed.values())
        self._addresses = list(map(Tensor.data_ptr, self._weights))
        self._written_inputs, written_weights = outcome.graph.written_inputs()
        self._written_weights = [borrowed[name] for name in written_weights if name in borrowed]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_flat = self._is_flat and not kwargs and len(args) == len(self._inputs)
        values = args if is_flat else flat_inputs(self.program, args, kwargs)
        tensors: dict[str, Tensor] = {}
        for declared, value in zip(self._inputs, values, strict=True):
            if isinstance(declared, ConstantArgument):
                if value != declared.value:
                    raise _native.Error(f"{declared.name} must be {declared.value!r} as in the export, not {value!r}")
            elif not isinstance(value, Tensor):
                raise TypeError(f"{declared.name} must be a tensor, not {type(value).__name__}")
            elif value.device != self._device:
                raise _native.Error(f"{declared.name} is on {value.device}, but the program is on {self._device}")
            else:
                tensors[declared.name] = value
        # Calls such as `share_memory()` move a weight, and free the memory that the executor was reading.
        if list(map(Tensor.data_ptr, self._weights)) != self._addresses:
            self._prepare()

        given = list(tensors.values())
        capsules = [to_dlpack(x.resolve_neg()) for x in given]
        results = iter(run_on(self._device, functools.partial(self._runner.run, capsules)))
        if written := [*(given[index] for index in self._written_inputs), *self._written_weights]:
            torch.autograd.graph.increment_version(written)
        # A value that is returned twice, or is an input, stays one object.
        outputs = [
            arg.value if isinstance(arg, ConstantArgument) else tensors.setdefault(arg.name, next(results))
            for arg in self._outputs
        ]
        return outputs[0] if self._out_spec.is_leaf() else tree_unflatten(outputs, self._out_spec)
