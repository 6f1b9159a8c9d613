"""The extension module, whose source is in python/bindings. It is private to the package."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, overload

# The index of a GPU, the address of a stream, and a function that returns the capsule of so many new bytes.
_GpuQueue: TypeAlias = tuple[int, int, Callable[[int], object]]

version: str

class Error(RuntimeError):
    """weft could not do what was asked. The message says why."""

class Memory:
    """A range of memory, which `owner` keeps alive."""

    @overload
    def __init__(self, content: bytes, /) -> None: ...
    @overload
    def __init__(self, address: int, size: int, owner: object, /) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    def __bytes__(self) -> bytes: ...

class Summary:
    @property
    def nodes(self) -> int: ...
    @property
    def gemms(self) -> int: ...
    @property
    def copies(self) -> int: ...
    @property
    def weight_bytes(self) -> int: ...

class Graph:
    @staticmethod
    def read(files: Mapping[str, Memory], /) -> tuple[Graph, list[str]]:
        """Reads the files of a `.pt2` archive, and returns the graph with any warnings."""

    def write(self, keeps_fused_ops: bool, /) -> dict[str, Memory]:
        """Returns the files of a `.pt2` archive. The weights are not copied."""

    def move_weights(self, moves: Sequence[tuple[Memory, Memory]], /) -> None:
        """Gives each weight whose data lies in the first memory of a pair the same place in the second."""

    def written_inputs(self) -> tuple[list[int], list[str]]:
        """Returns the positions of the tensor arguments that the graph writes, and the names of such weights."""

    def summary(self) -> Summary: ...
    def dot(self) -> str: ...
    def text(self) -> str: ...

class Mode(enum.Enum):
    training = ...
    inference = ...
    frozen = ...

class Options:
    @staticmethod
    def parse(mode: Mode, configs: Sequence[str], /) -> tuple[Options, list[str]]:
        """Applies JSON configs in order, and returns the options with notes on what was ignored."""

    def set_target(self, name: str, has_custom_ops: bool, is_functional: bool, threads: int, /) -> None:
        """Chooses a standard target. A CPU has `threads` threads, unless a config has said otherwise."""

    def list_parallel_work(self) -> None: ...
    @property
    def mode(self) -> Mode: ...

class Cancellation:
    def cancel(self) -> None: ...

class Outcome:
    @property
    def graph(self) -> Graph: ...
    @property
    def counters(self) -> dict[str, int]: ...
    @property
    def verdict(self) -> str: ...
    @property
    def reason(self) -> str: ...
    def explain(self) -> list[str]: ...

def optimize(
    graph: Graph, options: Options, passes: Sequence[str], verifies: bool, threads: int, cancellation: Cancellation, /
) -> Outcome:
    """Rewrites a copy of the graph, without holding the GIL."""

def refreeze(
    graph: Graph,
    checkpoint: Mapping[str, tuple[int, list[int], Memory]],
    options: Options,
    threads: int,
    cancellation: Cancellation,
    /,
) -> Outcome:
    """Freezes a copy of the graph again. A tensor is given as its dtype's code, its sizes and its elements."""

class Runner:
    def __init__(self, graph: Graph, is_gpu: bool, threads: int, options: Options, /) -> None: ...
    def run(self, inputs: list[object], gpu: _GpuQueue | None) -> list[object]:
        """Takes and returns DLPack capsules."""

def run_op(op: str, args: list[object], threads: int, allow_tf32: bool, gpu: _GpuQueue | None) -> list[object]:
    """Runs one of weft's ops, whose tensors are DLPack capsules."""

def run_tool(arguments: Sequence[bytes], /) -> int: ...
