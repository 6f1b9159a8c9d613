"""Draws the README's pictures into docs/pictures. It needs build/bin/weft, Graphviz and Matplotlib.

The plot takes its figures from the tables of docs/performance.md.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).resolve().parent.parent
PICTURES = ROOT / "docs" / "pictures"
FUSED, UNFUSED = "#d98200", "#8795a3"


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
        (
            "Two AMD Zen 5 cores, f32",
            "GFLOP/s: more is better",
            "Case",
            "Unfused, 2 threads",
            "Fused, 2 threads",
            "linear",
        ),
        ("NVIDIA H100, bf16", "µs on a log scale: less is better", "bf16", "Unfused", "Fused", "log"),
    ]
    pyplot.rcParams.update({"svg.hashsalt": "weft", "svg.fonttype": "none", "font.size": 9})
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


if __name__ == "__main__":
    draw_before_and_after()
    plot_fusion()
