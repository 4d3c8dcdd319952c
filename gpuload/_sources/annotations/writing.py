"""Writing clips as a list that reads back the same."""

import csv
import json
import math
from collections.abc import Sequence
from pathlib import Path

from gpuload._base import files
from gpuload._sources.annotations.class_maps import own_map_path
from gpuload._sources.catalogue import Catalogue, LabelSets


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
    titles = ("start_time", "stop_time") if catalogue.spans_in_seconds else ("start", "stop")
    return {
        title: ["" if math.isinf(value) else repr(value).removesuffix(".0") for value in column]
        for title, column in zip(titles, catalogue.spans.T.tolist(), strict=True)
    }


def write_list(catalogue: Catalogue, keep: Sequence[int], out: Path) -> None:
    """Write the rows `keep` as CSV, for use with the same source.

    The classes go beside it, as `<stem>.classes.json`, since the rows may not use them all.
    """
    chosen = catalogue.select(keep)
    names = [f"./{name}" if name[:1] in "# ~" else name for name in chosen.paths.names()]
    columns = {"path": names} | _label_column(chosen) | _span_columns(chosen)
    labels = chosen.stored_labels
    if "label" in columns or "labels" in columns:
        classes = chosen.classes or (labels.width if isinstance(labels, LabelSets) else 0)
        with files.replacing(Path(own_map_path(str(out)))) as temporary:
            temporary.write_text(json.dumps(classes, indent=0) + "\n")
    with (
        files.replacing(out) as temporary,
        temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
