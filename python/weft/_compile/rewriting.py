"""Rewrites a graph of `torch.compile` in place, whether it comes from Dynamo or from inside Inductor."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import fx

from weft import _native
from weft._bridge.program import Bridge
from weft._bridge.weights import Weights
from weft._compile import frozen_weights
from weft._compile.captured import Captured, DynamoGraph, InductorGraph
from weft._pipeline import NO_RECIPE, Config, aim, device_kind, options_of, run_passes
from weft._report import report_of

log = logging.getLogger("weft")


@dataclass(frozen=True)
class Settings:
    """What the user asks of each graph. The fields are as the arguments of `optimize`."""

    freeze: bool = False
    target: str | None = None
    passes: Sequence[str] | None = None
    config: Config | None = None
    verify: bool = False
    custom_ops: bool = False


class _Unreadable(Exception):
    """The graph must go on as it is."""


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    """Whatever goes wrong in a translation, PyTorch can still run the graph that it has captured."""
    try:
        yield
    except Exception as error:
        raise _Unreadable(error if isinstance(error, _native.Error) else f"{type(error).__name__}: {error}") from error


def rewrite(
    graph: fx.Graph,
    settings: Settings,
    compiler: str,
    *,
    inputs: Sequence[object] | None = None,
    is_last_pass: bool = False,
) -> set[fx.Node]:
    """Optimises the graph for `compiler`, which is the first word of a target's name.

    Only the back end has the real `inputs`. `is_last_pass` says that Inductor will match and move no more nodes.
    Returns the placeholders of the weights that the graph never writes, or an empty set if the graph is unchanged.
    """
    is_dynamos = not any("val" in node.meta for node in graph.find_nodes(op="placeholder") or graph.nodes)
    captured = (
        DynamoGraph(graph, takes_buffers=inputs is not None)
        if is_dynamos
        else InductorGraph(graph, reinplaces_kernels=is_last_pass)
    )
    try:
        return _rewrite(captured, settings, compiler, inputs or ()) if captured.fake_mode else set()
    except _Unreadable as error:
        log.warning("a graph goes on unchanged: %s", error, exc_info=log.isEnabledFor(logging.DEBUG))
        return set()


def _options_for(captured: Captured, settings: Settings) -> _native.Options:
    overrides = [NO_RECIPE, {"inputs_may_overlap": True} if captured.has_overlapping_inputs() else {}]
    if captured.needs_gradients():
        return options_of(freeze=False, training=True, config=settings.config, overrides=overrides)
    return options_of(freeze=settings.freeze, config=settings.config, overrides=overrides)


def _rewrite(captured: Captured, settings: Settings, compiler: str, inputs: Sequence[object]) -> set[fx.Node]:
    options = _options_for(captured, settings)
    is_frozen = options.mode == _native.Mode.frozen
    if settings.freeze and not is_frozen:
        log.warning("a graph is not frozen, since autograd records it; call the model under torch.no_grad()")
    with _translating():
        frozen = frozen_weights.choose(captured.real_weights(inputs)) if is_frozen else {}
        if is_frozen:
            captured.keep_only_weights(frozen)
        program = captured.as_program()
        bridge = Bridge(program, Weights(are_read=is_frozen or settings.verify), captured.carries)

    target = settings.target or f"{compiler}-{device_kind(program.graph)}"
    is_functional, explains = isinstance(captured, InductorGraph), log.isEnabledFor(logging.DEBUG)
    aim(options, target, custom_ops=settings.custom_ops, functional=is_functional, explains=explains)
    outcome = run_passes(bridge.graph, options, settings.passes, verify=settings.verify)
    if log.isEnabledFor(logging.INFO):
        report = report_of(bridge.graph, outcome, was_verified=settings.verify)
        log.info("optimised a graph for %s:\n%s", target, report)
        log.debug("%s", report.explanation)
    if not any(outcome.counters.values()):
        return set()

    with _translating():
        result = captured.prepared(bridge.restore(outcome.graph, keeps_fused_ops=settings.custom_ops))
        frozen_weights.guard(frozen)
    captured.replace_calls(result)
    written = set(outcome.graph.written_inputs()[1])
    return {node for node in captured.weights() if node.name not in written}
