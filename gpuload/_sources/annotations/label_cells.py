"""What the cells of a label column hold: one class, several, or numbers to predict."""

import re

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import MAX_NUMBERS, NO_VALUE, NUMBER, WHOLE, Rows, quoted
from gpuload._sources.annotations.class_names import Mapped, NameReader

_BETWEEN_NUMBERS = re.compile(r"[\s,;|]+")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+")
# A negative number in brackets, or points between thousands: either would pass for a list.
_ACCOUNTING = re.compile(r"\([0-9.]+\)|[+-]?[1-9][0-9]{0,2}(\.[0-9]{3})+,[0-9]+")
_EMPTY = (*NO_VALUE, "[]")


def _numbers(cell: str) -> list[str] | None:
    if WHOLE.fullmatch(cell):
        return [cell]
    if _ACCOUNTING.fullmatch(cell):
        return None
    words = [word.strip("'\"") for word in _BETWEEN_NUMBERS.split(cell.strip("[]() ")) if word]
    return words if all(map(NUMBER.fullmatch, words)) else None


def _targets(
    rows: Rows, role: str, cells: list[str], words: list[list[str]]
) -> NDArray[np.float32]:
    for cell, row in zip(cells, words, strict=True):
        if len(row) != len(words[0]) or not row:
            wanted = f"{len(words[0]) or 1} number{'s' * (len(words[0]) > 1)}"
            rows.fail_at(role, cell, f"each target must have {wanted}, not {quoted(cell)}")
    if len(rows) * len(words[0]) > MAX_NUMBERS:
        rows.fail(0, f"the targets pass the limit of {MAX_NUMBERS:,} numbers in all")
    table = np.array([float(word) for row in words for word in row]).reshape(len(words), -1)
    if (too_large := (np.abs(table) > np.finfo(np.float32).max).any(axis=1)).any():
        cell = cells[int(too_large.argmax())]
        rows.fail_at(role, cell, f"the target {quoted(cell)} does not fit float32; scale it")
    single = table.shape[1] == 1 and not cells[0].startswith("[")
    return (table[:, 0] if single else table).astype(np.float32)


def read_cells(
    rows: Rows, role: str, cells: list[str], mapped: Mapped, read_names: NameReader
) -> NDArray[np.float32] | tuple[list[list[int]] | list[list[str]], bool]:
    """Targets, or the classes in each of `cells` and whether a clip may have several."""
    title = rows.titles.get(role, role)
    texts = ["" if cell.lower() in _EMPTY else cell for cell in cells]
    if rows.separator in ";\t" and role != "labels":
        commas = [text for text in texts if "," in text]
        if commas and all(
            _DECIMAL_COMMA.fullmatch(w) for t in commas for w in t.split() if "," in w
        ):
            if role == "label":
                rows.fail_at(
                    role,
                    commas[0],
                    f"{quoted(commas[0])} may be a decimal number or two classes; give "
                    + (
                        f"columns={{'target': {title!r}}} or {{'labels': {title!r}}}"
                        if role in rows.titles
                        else "columns=('path', 'target') or ('path', 'labels')"
                    ),
                )
            texts = [text.replace(",", ".") for text in texts]
    parsed = [_numbers(text) for text in texts]
    words = [row for row in parsed if row is not None]
    if len(words) < len(cells):
        odd = cells[parsed.index(None)]
        if role == "target" and (any(words) or rows.titles.get(role, "").lower() != "target"):
            rows.fail_at(role, odd, f"{title} must be a number, not {quoted(odd)}")
        if sum(map(bool, words)) >= len(cells) / 2:
            rows.fail_at(
                role,
                odd,
                f"the label {quoted(odd)} is a name, but others are numbers; correct it, or list "
                "all the names in classes=",
            )
        return read_names(rows, role, texts, mapped)

    values = [[float(word) for word in row] for row in words]
    whole = all(value.is_integer() and abs(value) < 2**53 for row in values for value in row)
    lengths = set(map(len, words))
    # 0 1 0 1 is a row of a multi-hot table, and cannot be a set of classes.
    flags = len(lengths) == 1 and min(lengths) > 1 and all(set(row) <= {0, 1} for row in values)
    if role == "target" or not whole or (flags and max(lengths) > 2):
        return _targets(rows, role, cells, words)
    several = role == "labels" or max(lengths) > 1 or any(text[:1] == "[" for text in texts)
    return [list(map(int, row)) for row in values], several
