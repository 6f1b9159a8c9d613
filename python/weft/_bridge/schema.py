"""The notation of a `.pt2` archive, and what the two directions of the bridge share."""

import builtins
import functools
import math
import operator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import fx

Json: TypeAlias = Any

PROGRAM_FILE = "models/model.json"

_ARCHIVE_DTYPES = {
    "uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float16": 6, "float32": 7, "float64": 8,
    "complex32": 9, "complex64": 10, "complex128": 11, "bool": 12, "bfloat16": 13, "uint16": 28, "float8_e4m3fn": 29,
    "float8_e5m2": 30, "float8_e4m3fnuz": 31, "float8_e5m2fnuz": 32, "float8_e8m0fnu": 33, "uint32": 34, "uint64": 35,
}  # fmt: skip

# weft carries a dtype whose code it does not know, so any unused number serves for the rest.
DTYPE_CODES = {
    dtype: _ARCHIVE_DTYPES.get(str(dtype).removeprefix("torch."), 1000 + index)
    for index, dtype in enumerate(sorted({x for x in vars(torch).values() if isinstance(x, torch.dtype)}, key=str))
}
DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}

MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
MEMORY_FORMAT_CODES = {value: code for code, value in MEMORY_FORMATS.items()}
LAYOUTS = {
    1: torch.sparse_coo,
    2: torch.sparse_csr,
    3: torch.sparse_csc,
    4: torch.sparse_bsr,
    5: torch.sparse_bsc,
    7: torch.strided,
}
LAYOUT_CODES = {value: code for code, value in LAYOUTS.items()}
POSITIONAL, KEYWORD = 1, 2

# For each tag of a list: the tag that its items have without saying so, and other tags that an item may state.
LIST_KINDS: dict[str, tuple[str, tuple[str, ...]]] = {
    "as_ints": ("as_int", ()),
    "as_floats": ("as_float", ()),
    "as_bools": ("as_bool", ()),
    "as_strings": ("as_string", ()),
    "as_tensors": ("as_tensor", ()),
    "as_optional_tensors": ("as_optional_tensor", ("as_tensor", "as_none")),
    "as_sym_ints": ("as_sym_int", ("as_int",)),
    "as_sym_floats": ("as_sym_float", ("as_float",)),
    "as_sym_bools": ("as_sym_bool", ("as_bool",)),
    "as_int_lists": ("as_ints", ()),
    "as_nested_tensors": ("as_tensors", ()),
}

_MODULES = {"torch": torch, "_operator": operator, "math": math, "builtins": builtins}

# A carried node crosses under this prefix, and weft assumes the worst of its effects.
CARRIED = "carried."

# The metadata key under which a node has its index in `Origin.nodes`. A new node inherits it from a node it replaces.
ORIGIN_KEY = "fx_origin"


@dataclass
class Origin:
    """What the encoder leaves behind, for the decoder to take up again."""

    nodes: list[fx.Node] = field(default_factory=list)
    objects: list[object] = field(default_factory=list)
    # The symbolic numbers, by their text in the archive.
    numbers: dict[str, object] = field(default_factory=dict)
    # The type and the fake value of each tensor, by its name. Making a fake tensor anew is slow.
    tensors: dict[str, tuple[Json, object]] = field(default_factory=dict)


def tag_of(argument: Json) -> tuple[str, Json]:
    """Returns the tag and the content of an argument, which is an object with one field."""
    return next(iter(argument.items()))


def name_in(argument: Json) -> str | None:
    """Returns the name of the value that an argument refers to, or None for a literal."""
    _, content = tag_of(argument)
    return content.get("name", content.get("as_name")) if isinstance(content, dict) else None


def is_plain(value: object) -> bool:
    """Whether the value is a tensor that a dtype, sizes and strides describe, unlike a sparse tensor or a subclass."""
    return (
        isinstance(value, torch.Tensor)
        and type(value) in (torch.Tensor, torch.nn.Parameter, torch._subclasses.FakeTensor)
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_conj() or value.is_neg())
    )


@functools.cache
def function_named(name: str) -> Any:
    """Returns the op or the function that an archive calls by this name, or None."""
    module, _, path = name.partition(".")
    try:
        return operator.attrgetter(path)(_MODULES[module])
    except (KeyError, AttributeError):
        return None


def attribute(module: torch.nn.Module, path: str) -> Any:
    owner, _, name = path.rpartition(".")
    return getattr(module.get_submodule(owner), name)


def is_subgraph(node: fx.Node) -> bool:
    """Whether the node only names an attribute that is no tensor, such as the branch of a `cond`."""
    return node.op == "get_attr" and not isinstance(attribute(node.graph.owning_module, node.target), torch.Tensor)


def operands_of(node: fx.Node) -> list[fx.Node]:
    """Returns the operands that a carried node has in weft."""
    return [operand for operand in node.all_input_nodes if not is_subgraph(operand)]
