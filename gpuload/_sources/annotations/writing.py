"""Writing clips as a list that reads back the same."""

import csv
import json
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from gpuload._base import files
from gpuload._sources.annotations.class_maps import own_map_path
from gpuload._sources.catalogue import Catalogue, LabelSets
from gpuload._sources.files.search import VIDEO_SUFFIX_PATTERN

ESCAPED_TITLE = "escaped_path"

# The first four start a spreadsheet's formula, and the others mean something in a list.
_SPECIAL_STARTS = (*"=+-@", *"# ~'")
# Backslashes part folders, cells are stripped, and a video's suffix ends a path.
_LOST = re.compile(rf'\\| $|{VIDEO_SUFFIX_PATTERN}"? ')
# With one column, nothing shows which separator the list has.
_LOST_WHEN_ALONE = re.compile(rf'{_LOST.pattern}|[,;|"]')


def _path_column(names: list[str], alone: bool) -> dict[str, list[str]]:
    """Names that no list can hold as they are get percent signs, as in a URL, and another title."""
    names = [f"./{name}" if name.startswith(_SPECIAL_STARTS) else name for name in names]
    lost = _LOST_WHEN_ALONE if alone else _LOST
    if all(name.isprintable() and not lost.search(name) for name in names):
        return {"path": names}
    return {ESCAPED_TITLE: [quote(os.fsencode(name)) for name in names]}


def _label_column(catalogue: Catalogue) -> dict[str, list[str]]:
    labels = catalogue.stored_labels
    if labels is None:
        return {}
    if isinstance(labels, LabelSets):
        sets = (labels.classes_of(row).tolist() for row in range(len(labels.chosen)))
        return {"labels": [" ".join(map(str, members)) for members in sets]}
    if labels.ndim > 2:
        raise ValueError(
            f"a list holds a number or a row of them, not labels of {labels.shape[1:]}"
        )
    if labels.ndim == 1:
        return {"target" if labels.dtype.kind == "f" else "label": list(map(str, labels))}
    return {"target": [f"[{' '.join(map(str, row))}]" for row in labels]}


def _span_columns(catalogue: Catalogue) -> dict[str, list[str]]:
    if catalogue.spans is None:
        return {}
    unit = "time" if catalogue.spans_in_seconds else "frame"
    titles = f"start_{unit}", f"stop_{unit}"
    return {
        title: ["" if math.isinf(value) else repr(value).removesuffix(".0") for value in column]
        for title, column in zip(titles, catalogue.spans.T.tolist(), strict=True)
    }


def write_list(catalogue: Catalogue, keep: Sequence[int], out: Path) -> None:
    """Write the rows `keep` as CSV, for use with the same source.

    The classes go beside it, as `<stem>.classes.json`, since the rows may not use them all.
    """
    chosen = catalogue.select(keep)
    columns = _label_column(chosen) | _span_columns(chosen)
    columns = _path_column(chosen.paths.names(), alone=not columns) | columns
    labels = chosen.stored_labels
    if "label" in columns or "labels" in columns:
        classes = chosen.classes or (labels.width if isinstance(labels, LabelSets) else 0)
        with files.replacing(Path(own_map_path(str(out)))) as temporary:
            temporary.write_text(json.dumps(classes, indent=0) + "\n")
    with (
        files.replacing(out) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
