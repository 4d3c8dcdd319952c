"""The sound of a clip as fields, padded to the longest in its batch.

Only a video's timestamps tell its length. So a batch of such clips is planned twice: first for the
lengths alone, with no sound read, and then with the longest as its padding.
"""

import numpy as np

from gpuload._plan.fields import Value
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.layout import BatchShape
from gpuload._plan.sample_plan import for_each_view
from gpuload._sources.request import Sound


def sound_values(
    name: str, sound: Sound, frames: FramePlan, views: int, batch: BatchShape
) -> list[Value] | int:
    """Its fields, the waveform first; or its length, if the batch has yet to learn its padding."""
    lengths = sound.lengths(frames)
    if lengths is None:
        return [Value(name, for_each_view(sound.read(frames, 0), views), "array")]
    longest = max(int(lengths.max()), 1)
    if name not in batch.padding and batch.rows > 1 and not frames.lasts_alike:
        return longest
    waves = sound.read(frames, max(longest, batch.padding.get(name, 0)))
    return [
        Value(name, for_each_view(waves, views), "array"),
        Value(f"{name}_length", np.asarray(for_each_view(lengths, views)), "small"),
    ]
