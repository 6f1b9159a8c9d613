"""The two ways into weft from `torch.compile`: a back end, and a pass for Inductor's own pipeline."""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from torch import fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.utils._pytree import tree_leaves

from weft import _native
from weft._compile.backward import make_gradients_contiguous, take_few_pieces_alone
from weft._compile.prologue import compile_without_joins
from weft._compile.rewriting import Settings, rewrite
from weft._compile.translator import needs_gradients
from weft._pipeline import Config, config_text, options_of, pass_names

_SETTINGS = [field.name for field in dataclasses.fields(Settings)]
# The compilers that can take the rewritten graph, with the first word of their targets' names.
_COMPILERS = {"inductor": "inductor", "eager": "torch"}


def backend(
    module: fx.GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The back end "weft". docs/python.md lists its options."""
    others = dict(options or {})
    settings = Settings(**{name: others.pop(name) for name in _SETTINGS if name in others})
    compiler, mode = others.pop("compiler", "inductor"), others.pop("mode", mode)
    if compiler not in _COMPILERS:
        raise _native.Error(f'the option "compiler" must be "inductor" or "eager", not {compiler!r}')
    known = torch._inductor.list_options() if others and compiler == "inductor" else []
    if unknown := [name for name in others if name not in known]:
        raise _native.Error(
            f"{unknown[0]!r} is no option of {compiler}'s, and weft has compiler, mode, {', '.join(_SETTINGS)}"
        )
    if mode and compiler == "eager":
        raise _native.Error(f"the mode {mode!r} needs Inductor as the compiler")
    if settings.custom_ops:
        importlib.import_module("weft.ops")

    trains = needs_gradients(module.graph)
    weights = rewrite(module.graph, settings, _COMPILERS[compiler], inputs=inputs)
    if compiler == "eager":
        return module.forward
    patches = torch._inductor.list_mode_options(mode or "default") | others
    inductor = functools.partial(torch._inductor.compile, options=patches)
    replays = patches.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs)
    if trains:
        make_gradients_contiguous(module.graph, weights, replays=replays)
        take_few_pieces_alone(module.graph)
        module.recompile()
    return compile_without_joins(module, list(inputs), weights, inductor, trains=trains, replays=replays)


class InductorPass(CustomGraphPass):
    """weft as a custom pass of Inductor's. The arguments are as for `optimize`.

        torch.compile(model, options={"post_grad_custom_post_pass": weft.InductorPass()})

    There it sees the forward and the backward graph, and drops needless clones around Triton kernels. As
    `pre_grad_custom_pass` it sees the graph before autograd, as the back end does, and so batches more.
    """

    def __init__(
        self, *, target: str | None = None, passes: Sequence[str] | None = None, config: Config | None = None
    ) -> None:
        if options_of(freeze=False, config=config).mode == _native.Mode.frozen:
            raise _native.Error('a pass sees no weights, and cannot freeze; use backend="weft" for that')
        self._settings = Settings(target=target, passes=pass_names(passes) or None, config=config)

    def __call__(self, graph: fx.Graph) -> None:
        is_last = any(each is self for each in tree_leaves(torch._inductor.config.post_grad_custom_post_pass))
        rewrite(graph, self._settings, "inductor", is_last_pass=is_last)

    def uuid(self) -> bytes:
        """Returns the key under which Inductor caches what it compiles after this pass."""
        files = sorted({_native.__file__, *map(str, Path(__file__).parents[1].rglob("*.py"))})
        settings = self._settings
        extra = repr((settings.target, settings.passes, config_text(settings.config or {}), torch.get_num_threads()))
        return get_hash_for_files(tuple(files), extra)
