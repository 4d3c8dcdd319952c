"""Draws the JSON of `bench.compare` as one chart: clips per second, a panel per workload."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.contenders import OURS

_COLUMNS = 2
_OURS_COLOUR, _PEER_COLOUR, _INK, _FAINT = "#1a73e8", "#bdc3ca", "#1f2328", "#59636e"
_STYLE = {"font.size": 9, "text.color": _INK, "svg.hashsalt": "gpuload"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="written by bench.compare --json")
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    parser.add_argument("--workloads", nargs="+", metavar="NAME", help="default: all in the file")
    args = parser.parse_args()
    report = json.loads(args.results.read_text())
    timed = [name for name, result in report["workloads"].items() if _ranked(result)]
    names = args.workloads or timed
    if not names or not set(names) <= set(timed):
        parser.error(f"{args.results} has timings for: {', '.join(timed) or 'nothing'}")
    with matplotlib.rc_context(_STYLE):
        draw(report, names).savefig(args.output, dpi=150, metadata={"Date": None})


def draw(report: dict[str, Any], names: list[str]) -> Figure:
    rows = [names[start : start + _COLUMNS] for start in range(0, len(names), _COLUMNS)]
    bars = [max(len(_ranked(report["workloads"][name])) for name in row) for row in rows]
    figure = Figure(
        (5 * len(rows[0]), 0.6 + 0.24 * sum(bars) + 0.7 * len(rows)), layout="constrained"
    )
    figure.get_layout_engine().set(h_pad=0.1, w_pad=0.12)
    grid = figure.add_gridspec(len(rows), len(rows[0]), height_ratios=bars)
    for row, row_names in enumerate(rows):
        for column, name in enumerate(row_names):
            _panel(figure.add_subplot(grid[row, column]), report, name, bars[row])
    figure.suptitle("Clips per second (more is better)", fontsize=13, fontweight="bold")
    figure.supxlabel(_caption(report, names), fontsize=8, color=_FAINT, wrap=True)
    return figure


def _panel(axes: Axes, report: dict[str, Any], name: str, bars: int) -> None:
    result = report["workloads"][name]
    ranked = _ranked(result)
    widest = max(rate["max"] for _, rate in ranked)
    for row, (key, rate) in enumerate(ranked):
        ours = key == OURS
        axes.barh(row, rate["median"], 0.7, color=_OURS_COLOUR if ours else _PEER_COLOUR)
        axes.hlines(row, rate["min"], rate["max"], color=_INK, linewidth=0.8)
        text = f"{rate['median']:,.0f}" if rate["median"] >= 100 else f"{rate['median']:.1f}"
        if ours and result["ratio"]:
            text += f" ({result['ratio']['clips_per_s']['times']:.1f}x)"
        weight = "bold" if ours else "normal"
        axes.text(rate["max"] + 0.02 * widest, row, text, va="center", fontweight=weight)
    axes.set_yticks(range(len(ranked)), [report["labels"][key] for key, _ in ranked], color=_INK)
    axes.set(xlim=(0, 1.35 * widest), ylim=(bars - 0.5, -0.5), xticks=[])
    axes.set_title(f"{name}: {result['summary']}", loc="left", fontsize=9.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _ranked(result: dict[str, Any]) -> list[tuple[str, dict[str, float]]]:
    entries = result["contenders"].items()
    rates = [(key, entry["clips_per_s"]) for key, entry in entries if entry["status"] == "ok"]
    return sorted(rates, key=lambda pair: -pair[1]["median"])


def _caption(report: dict[str, Any], names: list[str]) -> str:
    counts = {
        len(rate["rounds"]) for name in names for _, rate in _ranked(report["workloads"][name])
    }
    rounds = " or ".join(map(str, sorted(counts)))
    machine, settings = report["machine"], report["settings"]
    return (
        f"{machine.get('gpu', machine['cpu'])}, {settings['workers']} workers, "
        f"{report['footage']['kind']} footage. Median and range of {rounds} "
        "interleaved rounds; the ratio is to the fastest peer. Each panel has its own scale."
    )


if __name__ == "__main__":
    main()
