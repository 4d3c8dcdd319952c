"""Walking a padded batch in chunks of time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import checks
from gpuload._sources.sequences.padded import LENGTH_SUFFIX

_ADDED = ("rows", "start")


def chunks(
    batch: Mapping[str, Any],
    size: int,
    *,
    overlap: int = 0,
    fields: str | Sequence[str] | None = None,
) -> Iterator[dict[str, Any]]:
    """Walk a padded batch in chunks of time, for truncated backpropagation.

    A chunk is a dict. It has the `fields` and their `<field>_length` within the chunk, for the rows
    that still have a step that no earlier chunk gave; `rows`, a NumPy array of their places in the
    batch; and `start`, the step at which it begins. Where these rows are the first of the batch, as
    they always are with `sort=True`, the fields are views and nothing is copied.

    Args:
        batch: A batch of NumPy, torch, CuPy or JAX arrays. Its lengths are read to the host once.
        size: Steps in a chunk. The last chunk may be shorter.
        overlap: Steps at the end of a chunk that the next one repeats.
        fields: The fields to cut, if the batch has several sequences. They must be equally long,
            and the first one's lengths decide which rows are active.
    """
    size = checks.whole("size", size)
    overlap = checks.whole("overlap", overlap, least=0, most=size - 1)
    if not isinstance(batch, Mapping):
        raise TypeError(f"batch must be a dict from a loader, not {batch!r:.60}")
    names = _chosen(batch, fields)
    lengths = batch[names[0] + LENGTH_SUFFIX]
    if not hasattr(lengths, "clip") or not hasattr(batch[names[0]], "__getitem__"):
        raise TypeError("chunks needs a loader with framework='numpy', 'torch', 'cupy' or 'jax'")
    shapes = [tuple(batch[name].shape[:2]) for name in names]
    if len(set(shapes)) > 1 or len(shapes[0]) < 2:
        raise ValueError(
            f"the fields {names} must begin with the same axes (N, T), not {shapes}; walk those of "
            "another rate on their own"
        )
    return _walk(batch, names, np.array(lengths.tolist(), np.int64), size, overlap)


def _chosen(batch: Mapping[str, Any], fields: str | Sequence[str] | None) -> list[str]:
    padded = [name for name in batch if name + LENGTH_SUFFIX in batch]
    if not padded:
        raise ValueError(
            f"the batch has no sequence: none of {list(batch)} comes with a <name>{LENGTH_SUFFIX}"
        )
    if fields is None and len(padded) > 1:
        raise ValueError(
            f"the batch has the sequences {padded}; choose, as in fields={padded[0]!r}"
        )
    names = padded if fields is None else [fields] if isinstance(fields, str) else list(fields)
    checks.one_of("the first of fields", names[0] if names else None, padded)
    for name in names:
        checks.one_of("each of fields", name, [field for field in batch if field not in _ADDED])
    return names


def _walk(
    batch: Mapping[str, Any], names: list[str], lengths: NDArray[np.int64], size: int, overlap: int
) -> Iterator[dict[str, Any]]:
    start = given = 0
    while len(rows := np.flatnonzero(lengths > given)):
        chosen = slice(len(rows)) if rows[-1] == len(rows) - 1 else rows
        chunk: dict[str, Any] = {"rows": rows, "start": start}
        for name in names:
            chunk[name] = batch[name][chosen, start : start + size]
            if (length := name + LENGTH_SUFFIX) in batch:
                chunk[length] = (batch[length][chosen] - start).clip(0, size)
        yield chunk
        given = start + size
        start = given - overlap
