"""What weft tells about a program, as objects that print well in a terminal and in a notebook."""

import html
import shutil
import subprocess
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field

from torch.export import ExportedProgram

from weft import _native
from weft._bridge.exported import parts_of
from weft._bridge.program import Bridge
from weft._bridge.weights import Weights

_FIGURES = {"nodes": "nodes", "gemms": "GEMMs", "copies": "copies", "weight_bytes": "weight bytes"}


class Text(str):
    """Lines of text, which a prompt shows as they are, and not as a string literal."""

    def __repr__(self) -> str:
        # A name in a model could otherwise send commands to the terminal.
        return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in self)

    __str__ = __repr__


@dataclass(frozen=True, repr=False)
class Picture:
    """A drawing of a graph, in which parallel nodes share a box. A notebook shows it if Graphviz is installed."""

    dot: str
    """The drawing in the DOT language."""

    def svg(self) -> str:
        """Returns the drawing as SVG, which takes Graphviz's `dot` on the PATH."""
        if not shutil.which("dot"):
            raise _native.Error("drawing needs the program `dot`, which comes with Graphviz")
        return subprocess.run(
            ["dot", "-Tsvg"], input=self.dot, capture_output=True, check=True, encoding="utf-8"
        ).stdout

    def __repr__(self) -> str:
        return repr(Text(self.dot))

    def _repr_svg_(self) -> str | None:
        return self.svg() if shutil.which("dot") else None


@dataclass(frozen=True, repr=False)
class Report:
    """What `optimize` did to a program."""

    before: Mapping[str, int]
    """The original's `nodes`, `gemms`, `copies` and `weight_bytes`."""
    after: Mapping[str, int]
    """The same figures for the result."""
    counters: Mapping[str, int]
    """The number of rewrites, for each pass that made any."""
    explanation: str
    """Each rewrite and each declined rewrite with its reason, and the parallel work that was left apart."""
    verdict: str | None = None
    """Under `verify`, either "verified" or "inconclusive"."""
    reason: str | None = None
    """Under `verify`, what was checked or could not be."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """Under `measure`, the time of a call for each plan, beginning with the plan that was kept."""

    def _rows(self) -> list[tuple[str, str, str]]:
        rows = [(label, f"{self.before[key]:,}", f"{self.after[key]:,}") for key, label in _FIGURES.items()]
        return [("", "before", "after"), *rows]

    def _notes(self) -> list[str]:
        notes = ["rewrites: " + (", ".join(f"{name} {count}" for name, count in self.counters.items()) or "none")]
        if self.seconds:
            notes.append(
                "measured: " + ", ".join(f"{plan} {time * 1e6:,.0f} µs" for plan, time in self.seconds.items())
            )
        return [*notes, f"{self.verdict}: {self.reason}"] if self.verdict else notes

    def __repr__(self) -> str:
        table = [f"{label:<12} {before:>15} {after:>15}" for label, before, after in self._rows()]
        return repr(Text("\n".join([*table, "", *self._notes()])))

    def _repr_html_(self) -> str:
        table = "".join(f"<tr><th>{label}</th><td>{old}</td><td>{new}</td></tr>" for label, old, new in self._rows())
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        details = f"<details><summary>Explanation</summary><pre>{html.escape(self.explanation)}</pre></details>"
        return f"<table>{table}</table>{notes}{details}"


_reports: weakref.WeakKeyDictionary[ExportedProgram, Report] = weakref.WeakKeyDictionary()


def report_of(before: _native.Graph, outcome: _native.Outcome | None, *, was_verified: bool = False) -> Report:
    """Describes a run. Without an outcome, the graph was left as it was."""
    old, new = before.summary(), (outcome.graph if outcome else before).summary()
    return Report(
        {key: getattr(old, key) for key in _FIGURES},
        {key: getattr(new, key) for key in _FIGURES},
        {name: count for name, count in outcome.counters.items() if count} if outcome else {},
        Text("\n".join(outcome.explain() if outcome else [])),
        *((outcome.verdict, outcome.reason) if outcome and was_verified else ()),
    )


def remember(program: ExportedProgram, report: Report) -> None:
    _reports[program] = report


def report(program: ExportedProgram) -> Report:
    """Returns the report of the call of `optimize` or `refreeze` that returned `program`."""
    if program not in _reports:
        raise _native.Error("only a program that weft has optimised in this process has a report")
    return _reports[program]


def picture(program: ExportedProgram) -> Picture:
    """Returns a drawing of any exported program."""
    return Picture(Bridge(parts_of(program), Weights(are_read=False)).graph.dot())
