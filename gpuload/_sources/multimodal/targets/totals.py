"""The rows in which a spreadsheet sums up a table. They are no samples."""

import math
import statistics

from gpuload._base.errors import warn_user
from gpuload._formats.tables.rows import NUMBER, SUMMARY, Rows, quoted


def _number(cell: str) -> float | None:
    cell = cell.replace(",", ".")
    return float(cell) if NUMBER.fullmatch(cell) and math.isfinite(float(cell)) else None


def _sums_up(cell: str, others: list[str]) -> bool:
    """Whether `cell` is their sum, mean, median or count, to the digits that it shows."""
    if (value := _number(cell)) is None:
        return False
    numbers = [number for number in map(_number, others) if number is not None]
    results: list[float] = [len(others)]
    if numbers:
        results += sum(numbers), sum(numbers) / len(numbers), statistics.median(numbers)
    rounding = 0.501 * 0.1 ** len(cell.replace(",", ".").partition(".")[2])
    return any(math.isclose(value, result, rel_tol=1e-6, abs_tol=rounding) for result in results)


def without_totals(rows: Rows, columns: list[list[str]]) -> tuple[Rows, list[list[str]]]:
    """Leaves out last rows that start with a word such as "Mean", and any "Total" that adds up."""
    table = list(zip(*columns, strict=True))
    names = [next(filter(None, row), "") for row in table]
    samples = [row for row, name in enumerate(names) if not SUMMARY.fullmatch(name)]
    # If the first column names classes, "mean" may be one of them.
    if len(samples) in (0, len(table)) or len({names[row] for row in samples}) < len(samples):
        return rows, columns
    kept = set(samples)
    for row in sorted(set(range(len(table))) - kept):
        numbers = [
            (cell, place) for place, cell in enumerate(table[row]) if _number(cell) is not None
        ]
        checks = [_sums_up(cell, [columns[place][r] for r in samples]) for cell, place in numbers]
        adds_up = bool(checks) and all(checks)
        if row < samples[-1]:
            if not (adds_up and "total" in names[row].lower()):
                kept.add(row)
        elif not adds_up and sum(map(bool, table[row])) > 1:
            warn_user(
                f"{rows.file}, line {rows.lines[row]}: {quoted(names[row])} is left out as the "
                "table's summary; if it is a sample, move it above another one"
            )
    order = sorted(kept)
    return rows.select(order), [[column[row] for row in order] for column in columns]
