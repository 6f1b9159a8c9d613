"""weft rewrites PyTorch's graphs: it batches parallel operators, folds constants and removes copies.

Two lines cover most uses:

    fast = weft.optimize(torch.export.export(model, inputs), freeze=True)
    compiled = torch.compile(model, backend="weft")
"""

import importlib
from typing import TYPE_CHECKING

from weft._native import Error
from weft._native import version as __version__

if TYPE_CHECKING:
    from weft._compare import Comparison, compare
    from weft._compile import InductorPass
    from weft._executor import Executor
    from weft._optimize import optimize, refreeze
    from weft._report import Picture, Report, picture, report

__all__ = [
    "Comparison",
    "Error",
    "Executor",
    "InductorPass",
    "Picture",
    "Report",
    "__version__",
    "compare",
    "optimize",
    "picture",
    "refreeze",
    "report",
]

_MODULES = {
    "Comparison": "_compare",
    "Executor": "_executor",
    "InductorPass": "_compile",
    "Picture": "_report",
    "Report": "_report",
    "compare": "_compare",
    "optimize": "_optimize",
    "picture": "_report",
    "refreeze": "_optimize",
    "report": "_report",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Importing PyTorch takes seconds, and the `weft` command does not need it.
        if name not in _MODULES:
            raise AttributeError(f"module 'weft' has no attribute {name!r}")
        return getattr(importlib.import_module(f"weft.{_MODULES[name]}"), name)
