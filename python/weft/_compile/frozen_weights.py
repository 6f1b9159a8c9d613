"""Keeps a graph into which weights were folded from outliving their values."""

from torch import Tensor, fx
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch.utils.weak import WeakTensorKeyDictionary

# Each change of a frozen weight costs a compilation, so a weight that has been frozen at this many versions stays live.
_MOST_VERSIONS = 2

_frozen_versions = WeakTensorKeyDictionary()


def choose(weights: dict[fx.Node, Tensor]) -> dict[fx.Node, Tensor]:
    """Takes the real value of each placeholder that is a weight, and returns the weights to freeze."""
    chosen = {}
    for node, tensor in weights.items():
        versions = _frozen_versions.setdefault(tensor, set())
        if len(versions) <= _MOST_VERSIONS:
            versions.add(_version_of(tensor))
        # Dynamo has run the graph on its example values, so their versions show what the graph itself writes.
        if len(versions) <= _MOST_VERSIONS and not _version_of(node.meta["example_value"]):
            chosen[node] = tensor
    return chosen


def guard(weights: dict[fx.Node, Tensor]) -> None:
    """Makes Dynamo compile again if a weight is written, or if the call is for another module of the class."""
    for node, tensor in weights.items():
        install_guard(node._dynamo_source.make_guard(GuardBuilder.ID_MATCH))
        if not tensor.is_inference():
            install_guard(AttrSource(node._dynamo_source, "_version").make_guard(GuardBuilder.EQUALS_MATCH))


def _version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
