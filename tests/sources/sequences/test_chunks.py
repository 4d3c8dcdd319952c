"""Walking a batch in chunks of time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sequences import padded, ramps

from gpuload import chunks


def make_batch(lengths, multiple=1):
    return {"x": padded(ramps(lengths), multiple), "x_length": np.array(lengths)}


@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=5),
    st.integers(1, 8),
    st.integers(0, 7),
    st.integers(1, 4),
)
def test_the_chunks_give_each_step_once_beyond_the_overlap(lengths, size, overlap, multiple):
    overlap %= size
    rebuilt = [[] for _ in lengths]
    for number, chunk in enumerate(chunks(make_batch(lengths, multiple), size, overlap=overlap)):
        assert chunk["start"] == number * (size - overlap) and chunk["x"].shape[1] <= size
        for row, steps, length in zip(chunk["rows"], chunk["x"], chunk["x_length"], strict=True):
            repeated = overlap if number else 0
            assert length > repeated and not steps[length:].any()
            assert steps[:repeated].tolist() == rebuilt[row][len(rebuilt[row]) - repeated :]
            rebuilt[row] += steps[repeated:length].tolist()
    assert rebuilt == [array.tolist() for array in ramps(lengths)]


def test_a_sorted_batch_gives_views():
    batch = make_batch([9, 5, 2])
    walked = list(chunks(batch, 4))
    assert [chunk["rows"].tolist() for chunk in walked] == [[0, 1, 2], [0, 1], [0]]
    assert all(np.shares_memory(chunk["x"], batch["x"]) for chunk in walked)


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    batch = make_batch([5, 9, 2])
    tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
    for ours, theirs in zip(chunks(batch, 4), chunks(tensors, 4), strict=True):
        assert torch.equal(tensors["x"][theirs["rows"], ours["start"]], theirs["x"][:, 0])
        assert all(torch.equal(torch.from_numpy(ours[name]), theirs[name]) for name in batch)


@pytest.mark.gpu
def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    batch = make_batch([5, 9, 2])
    arrays = {name: cupy.asarray(array) for name, array in batch.items()}
    for ours, theirs in zip(chunks(batch, 4), chunks(arrays, 4), strict=True):
        assert all(np.array_equal(ours[name], theirs[name].get()) for name in batch)


def test_fields_are_chosen_and_checked_at_the_call():
    batch = make_batch([5, 2]) | {
        "y": np.ones((2, 5)),
        "z": np.ones((2, 3)),
        "z_length": np.ones(2),
    }
    last = list(chunks(batch, 3, fields=("x", "y")))[-1]
    assert set(last) == {"rows", "start", "x", "x_length", "y"} and last["y"].shape == (1, 2)
    for options, message in [
        ({}, "choose, as in fields='x'"),
        ({"fields": ("x", "z")}, "same axes"),
        ({"fields": "y"}, "the first of fields must be one of 'x', 'z'"),
        ({"fields": ("x", "w")}, "each of fields"),
        ({"overlap": 3}, "overlap must be from 0 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            chunks(batch, 3, **options)
    with pytest.raises(ValueError, match="has no sequence"):
        chunks({"y": batch["y"]}, 3)
