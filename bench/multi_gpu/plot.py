"""Draws the report: scaling, the copy matrix and the handshake, side by side."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.multi_gpu.scaling import ARRANGEMENTS
from bench.race import Result

_COLOURS = "#1a73e8", "#e8710a", "#188038"
_INK, _FAINT, _ALARM = "#1f2328", "#59636e", "#c5221f"


def save(report: Result, path: Path) -> None:
    panels = [_scaling, _links, _handshake] if report["links"] else [_scaling, _handshake]
    width = max(4.6, 0.7 * len(report["devices"]))
    figure = Figure((width * len(panels), 4.4), layout="constrained")
    for panel, axes in zip(panels, figure.subplots(1, len(panels)), strict=True):
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes, report)
    figure.suptitle(report["caveat"] or report["box"], color=_ALARM if report["caveat"] else _INK)
    settings = report["settings"]
    figure.supxlabel(
        f"{report['workload']}, {report['footage']['kind']} footage; {settings['workers']} workers "
        f"in all, batches of {settings['batch_size']}. Median and range of {settings['rounds']} "
        "rounds.",
        fontsize=9,
        color=_FAINT,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)


def _scaling(axes: Axes, report: Result) -> None:
    timed = [case for case in report["scaling"] if case["status"] == "ok"]
    for place, (name, colour) in enumerate(zip(ARRANGEMENTS, _COLOURS, strict=True)):
        cases = [case for case in timed if case["arrangement"] == name]
        if not cases:
            continue
        xs = [case["trainers"] + 0.27 * (place - 1) for case in cases]
        medians, lows, highs = (
            [case["clips_per_s"][key] for case in cases] for key in ("median", "min", "max")
        )
        axes.bar(xs, medians, 0.25, color=colour, label=ARRANGEMENTS[name])
        axes.vlines(xs, lows, highs, color=_INK, linewidth=0.8)
    axes.set(title="Clips per second, over all trainers", xlabel="trainers")
    axes.set_xticks(range(1, len(report["devices"]) + 1))
    axes.margins(y=0.3)
    if timed:
        axes.legend(frameon=False, loc="upper left", fontsize=9)


def _links(axes: Axes, report: Result) -> None:
    links, devices = report["links"], report["devices"]
    axes.set(title="Copy rate, GB/s (* no peer access)", xlabel="to GPU", ylabel="from")
    if links["status"] != "ok":
        return
    rates = [*links["gb_per_s"], links["upload_gb_per_s"]]
    direct = [*links["peer_access"], [True] * len(devices)]
    image = axes.imshow(rates, cmap="Blues", norm="log", aspect="auto")
    for row, line in enumerate(rates):
        for column, rate in enumerate(line):
            text = f"{rate:.{0 if rate >= 100 else 1}f}{'' if direct[row][column] else '*'}"
            colour = "white" if image.norm(rate) > 0.6 else _INK
            axes.text(column, row, text, ha="center", va="center", color=colour)
    axes.set_xticks(range(len(devices)))
    axes.set_yticks(range(len(rates)), [*map(str, range(len(devices))), "host"])


def _handshake(axes: Axes, report: Result) -> None:
    timed = [pair for pair in report["handshake"] if pair["status"] == "ok"]
    readers = [pair["reader"] for pair in timed]
    axes.bar(readers, [pair["median_us"] for pair in timed], 0.6, color=_COLOURS[0], label="median")
    axes.plot(readers, [pair["p99_us"] for pair in timed], "o", color=_INK, label="99th percentile")
    axes.set(title=f"Handshake from {report['devices'][0]}, microseconds", xlabel="to")
    axes.margins(y=0.3)
    axes.legend(frameon=False, loc="upper left", fontsize=9)
