"""`keep=`: columns of the list, and files beside each clip, as fields of the batch."""

import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuload._base.errors import BadData, placed
from gpuload._formats.tables.columns import Numbers
from gpuload._formats.tables.rows import spread
from gpuload._formats.tables.text import read_text
from gpuload._plan.fields import Value
from gpuload._plan.text import MAX_BATCH_BYTES, text_value
from gpuload._sources.annotations.roles import is_sidecar
from gpuload._sources.archives.clips import tree_root
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.search import is_video_name
from gpuload._sources.places import Places
from gpuload._sources.samples import as_value

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_PROBES = 32


def checked_keep(keep: Any) -> tuple[str, ...]:
    names = (keep,) if isinstance(keep, str) else keep
    names = tuple(names) if isinstance(names, Iterable) else (names,)
    if not all(isinstance(name, str) and name for name in names):
        raise TypeError(
            f"keep must be titles or suffixes, such as ('caption', 'json'); not {keep!r:.80}"
        )
    return tuple(dict.fromkeys(names))


def with_metadata(places: Places, keep: tuple[str, ...]) -> Places:
    """A folder's own list, as Hugging Face names it, if `keep` needs a list and has none."""
    folder, volume = places.source, places.volume
    if places.annotations is not None or all(map(is_sidecar, keep)) or not isinstance(folder, str):
        return places
    folder = tree_root(folder, volume) if places.shards else folder
    lists = filter(volume.exists, (os.path.join(folder, name) for name in METADATA_NAMES))
    return places._replace(annotations=next(lists, None))


class Kept:
    """The fields that `keep` names. A name that is no column of the list is a suffix."""

    def __init__(
        self,
        keep: tuple[str, ...],
        catalogue: Catalogue,
        places: Places,
        taken: Iterable[str],
        encoding: str | None,
        *,
        packed: bool,
    ) -> None:
        self._catalogue, self._volume, self._encoding = catalogue, places.volume, encoding
        self._in_shards = bool(places.shards)
        self._columns = {} if catalogue.rows is None else catalogue.rows.kept
        self._suffixes = [name for name in keep if name not in self._columns]
        labelled = ["label"] * (catalogue.stored_labels is not None)
        if twice := sorted({"index", "valid", *taken, *labelled}.intersection(keep)):
            raise ValueError(
                f"a batch has a field {twice[0]!r} already; take it out of keep=, or rename it"
            )
        for suffix in self._suffixes:
            self._check(suffix, packed)

    def _check(self, suffix: str, packed: bool) -> None:
        if not is_sidecar(suffix):
            raise ValueError(
                f"keep names {suffix!r}, but there is no list with such a column; give it as "
                "annotations=, or name a suffix of the files beside the clips: txt, json or npy"
            )
        if packed:
            raise ValueError(
                f"a pack holds no .{suffix} files; put their content in a column of a list, and "
                "give that as annotations="
            )
        paths = self._catalogue.paths
        probes = [self._beside(paths[i], suffix) for i in spread(range(len(paths)), _PROBES)]
        if probes and not any(map(self._volume.exists, probes)):
            raise FileNotFoundError(
                f"keep names {suffix!r}, but there are no such files beside the clips, starting "
                f"with {probes[0]:.1000}; check the suffix, or give a list with such a column"
            )

    def _beside(self, clip: str, suffix: str) -> str:
        folder, slash, name = clip.rpartition("/")
        stem = name.rpartition(".")[0] if is_video_name(name) else name
        path = f"{folder}{slash}{stem}.{suffix}"
        if self._in_shards and "." in stem and not self._volume.exists(path):
            return f"{folder}{slash}{stem.partition('.')[0]}.{suffix}"  # WebDataset's key
        return path

    def values(self, index: int) -> list[Value]:
        values = []
        for name, column in self._columns.items():
            assert self._catalogue.rows is not None
            value = column[int(self._catalogue.rows.positions[index])]
            values.append((as_value if isinstance(column, Numbers) else text_value)(name, value))
        for suffix in self._suffixes:
            path = self._beside(self._catalogue.paths[index], suffix)
            try:
                values.append(self._read(path, suffix))
            except FileNotFoundError:
                raise BadData(f"keep= needs {path}, which is not there") from None
            except (BadData, ValueError, EOFError, RecursionError) as error:
                raise placed(os.path.basename(path), BadData(error)) from None
        return values

    def _read(self, path: str, suffix: str) -> Value:
        if suffix.lower().endswith("npy"):
            with self._volume.blob(path).open() as file:
                return as_value(suffix, np.lib.format.read_array(file, allow_pickle=False))
        text = read_text(path, MAX_BATCH_BYTES, self._encoding, self._volume)
        is_json = suffix.lower().endswith("json")
        return text_value(suffix, json.loads(text) if is_json else text.removesuffix("\n"))
