"""The command-line options that the CPU and GPU benchmarks share."""

import argparse
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from bench import dataset
from bench.workloads import WORKLOADS


def parser(
    description: str | None, contenders: Iterable[str], workloads: Collection[str] = WORKLOADS
) -> argparse.ArgumentParser:
    """The caller sets the defaults of --workloads, --workers, --rounds and --seconds."""
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, names = result.add_argument, list(contenders)
    add("--footage", nargs="+", type=_file, default=[], metavar="FILE", help="real videos")
    if workloads:
        add(
            "--workloads",
            nargs="+",
            choices=list(workloads),
            metavar="NAME",
            help=" ".join(workloads),
        )
    add("--contenders", nargs="+", choices=names, default=names, metavar="NAME", help="who runs")
    add("--workers", type=_positive(int), help="processes or threads for each contender")
    add("--rounds", type=_positive(int), help="turns for each contender")
    add("--seconds", type=_positive(float), help="the least length of a turn")
    add("--json", type=Path, metavar="FILE", help="where to write the results")
    add("--data", type=Path, default=dataset.default_cache(), help="where to keep the data set")
    return result


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def _positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return number
