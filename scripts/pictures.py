"""Draws pictures into docs/pictures. It needs Matplotlib.

Without options it draws the README's, for which it also needs build/bin/weft and Graphviz, and takes the figures from
the tables of docs/performance.md. Given the JSON files of benchmarks, it plots those in batching.svg instead.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import pyplot, ticker

ROOT = Path(__file__).resolve().parent.parent
PICTURES = ROOT / "docs" / "pictures"
FUSED, UNFUSED, LIVE = "#d98200", "#8795a3", "#3d8fd1"
INK = "#768390"  # This grey can be read on a white page and on a dark one.


def weft(*arguments: str | Path) -> str:
    return subprocess.run([ROOT / "build/bin/weft", *arguments], check=True, capture_output=True, text=True).stdout


def cluster(name: str, model: Path) -> str:
    """The model's drawing as one part of a larger one."""
    body = weft("show", model, "--dot").split("{", 1)[1].rsplit("}", 1)[0]
    body = re.sub(r"(?m)(^  |-> )([ino]\d+)", rf"\1{name}_\2", body)
    return f'subgraph cluster_{name} {{ label="{name}"; color="#c8ced4"; style=rounded; margin=12; {body} }}'


def draw_before_and_after() -> None:
    model = ROOT / "examples" / "towers.pt2"
    with tempfile.TemporaryDirectory() as folder:
        weft("opt", model, "-o", result := Path(folder) / "towers.weft", "--freeze")
        parts = cluster("Before", model) + cluster("After", result)
    both = f'digraph {{ ranksep=0.3; fontname="Helvetica-Bold"; pad=0.1; {parts} }}'
    subprocess.run(["dot", "-Tsvg", "-o", PICTURES / "towers.svg"], input=both, text=True, check=True)


def table_with(*columns: str) -> list[dict[str, str]]:
    """The first table that has those columns."""
    for block in (ROOT / "docs" / "performance.md").read_text().split("\n\n"):
        rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines()]
        if rows and set(columns) <= set(rows[0]):
            return [dict(zip(rows[0], row, strict=True)) for row in rows[2:]]
    raise SystemExit(f"docs/performance.md has no table with {columns}")


def plot_fusion() -> None:
    panels = [
        ("One AMD Zen 3 core, f32", "GFLOP/s: more is better", "Case", "Unfused", "Fused", "linear"),
        ("NVIDIA H200, bf16", "µs on a log scale: less is better", "bf16", "Unfused", "Fused", "log"),
    ]
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for plot, (title, unit, case, unfused, fused, scale) in zip(axes, panels, strict=True):
        rows = table_with(case, unfused, fused)
        series = [(unfused, -0.2, UNFUSED, "A call for each member"), (fused, 0.2, FUSED, "One fused call")]
        for column, shift, colour, label in series:
            values = [float(row[column].replace(",", "")) for row in rows]
            bars = plot.barh([i + shift for i in range(len(rows))], values, 0.38, color=colour, label=label)
            plot.bar_label(bars, [row[column] for row in rows], padding=2, fontsize=7)
        plot.set(title=title, xlabel=unit, xscale=scale, xmargin=0.1)
        plot.set_yticks(range(len(rows)), [row[case] for row in rows])
        plot.invert_yaxis()
        plot.spines[["top", "right"]].set_visible(False)
    axes[1].set_xlim(left=1)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(PICTURES / "fusion.svg", metadata={"Date": None, "Creator": None})


class Panel(NamedTuple):
    title: str
    baseline: str
    speedups: list[tuple[str, str, float]]  # Each has a model, a key of MARKS, and a ratio to the baseline.


MARKS = {
    "Batched by hand": {"marker": "D", "markeredgecolor": UNFUSED, "markerfacecolor": "none", "markersize": 7},
    "weft, live weights": {"marker": "s", "color": LIVE, "markersize": 4},
    "weft, frozen": {"marker": "o", "color": FUSED, "markersize": 5},
}
BY_HAND, WEFT_LIVE, WEFT_FROZEN = MARKS


def batching_panels(report: dict[str, Any]) -> list[Panel]:
    panels: dict[str, Panel] = {}
    for row in report["results"]:
        panel = panels.setdefault(row["size"], Panel(f"One CPU thread, {row['size']}", "eager PyTorch", []))
        panel.speedups.append((row["model"], WEFT_FROZEN, row["speedup"]))
        panel.speedups.append((row["model"], BY_HAND, row["speedup"] * row["weft_over_hand"]))
    return list(panels.values())


def compiled_panel(report: dict[str, Any]) -> Panel:
    times = {(row["model"], row["variant"]): row["us"] for row in report["results"] if "us" in row}
    speedups = [
        (model, {"weft": WEFT_FROZEN, "hand": BY_HAND}[variant], times[model, "alone"] / us)
        for (model, variant), us in times.items()
        if variant != "alone" and (model, "alone") in times
    ]
    return Panel(f"{' '.join(report['device'].split()[:2])}, bf16", "Inductor alone", speedups)


def published_panel(report: dict[str, Any]) -> Panel:
    speedups = [
        (row["model"], WEFT_FROZEN if row["mode"] == "frozen" else WEFT_LIVE, row["speedup"])
        for row in report["results"]
    ]
    return Panel("Other people's models on one CPU thread, with a mark for each size", "eager PyTorch", speedups)


def draw_panel(plot: Any, panel: Panel) -> None:
    models = list(dict.fromkeys(model for model, _, _ in panel.speedups))
    for label, style in MARKS.items():
        # Live weights get a line of their own, just above the frozen ones.
        shift = -0.25 if label == WEFT_LIVE else 0
        if points := [(ratio, models.index(model) + shift) for model, mark, ratio in panel.speedups if mark == label]:
            plot.plot(*zip(*points, strict=True), linestyle="none", label=label, **style)
    plot.axvline(1, color=INK, linewidth=0.8)
    plot.set_xscale("log", base=2)
    ratios = [1, 2, *(ratio for _, _, ratio in panel.speedups)]
    plot.set(title=panel.title, xlabel=f"Times as fast as {panel.baseline}")
    plot.set(xlim=(min(ratios) / 1.15, max(ratios) * 1.15), ylim=(len(models) - 0.4, -0.7))
    plot.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    plot.set_yticks(range(len(models)), models)
    plot.tick_params(length=0)
    plot.grid(color=INK, alpha=0.2)
    plot.spines[:].set_visible(False)


def plot_speedups(rows: list[list[Panel]], path: Path) -> None:
    heights = [0.8 + 0.22 * max(len({model for model, _, _ in panel.speedups}) for panel in row) for row in rows]
    with pyplot.rc_context(dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK)):
        figure = pyplot.figure(figsize=(9, sum(heights) + 0.3), layout="constrained")
        strips = figure.subfigures(len(rows), 1, squeeze=False, height_ratios=heights, facecolor="none")[:, 0]
        legend: dict[object, Any] = {}
        for strip, row in zip(strips, rows, strict=True):
            for plot, panel in zip(strip.subplots(1, len(row), squeeze=False)[0], row, strict=True):
                draw_panel(plot, panel)
                legend |= {line.get_label(): line for line in plot.get_legend_handles_labels()[0]}
        figure.legend(handles=legend.values(), loc="outside lower center", ncols=len(legend), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("batching", "compiled", "published"):
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=f"what bench/{name}.py wrote with --json")
    options = parser.parse_args()
    reports = {name: json.loads(path.read_text()) for name, path in vars(options).items() if path}
    pyplot.rcParams.update({"svg.hashsalt": "weft", "svg.fonttype": "none", "font.size": 9})
    if not reports:
        draw_before_and_after()
        plot_fusion()
        return
    architectures = batching_panels(reports["batching"]) if "batching" in reports else []
    architectures += [compiled_panel(reports["compiled"])] if "compiled" in reports else []
    published = [published_panel(reports["published"])] if "published" in reports else []
    plot_speedups([row for row in (architectures, published) if row], PICTURES / "batching.svg")


if __name__ == "__main__":
    main()
