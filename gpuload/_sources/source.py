"""What the loader needs of a data set."""

import abc
from collections.abc import Mapping

from gpuload._sources.sample import Sample


class Source(abc.ABC):
    """A source is made in the trainer, pickled once, and read in the workers."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _load(self, index: int, sample: Sample) -> None:
        """Add the fields of one sample. Draw only from `sample.rng`."""

    @abc.abstractmethod
    def _name(self, index: int) -> str:
        """The file that an error about this sample should name."""

    @abc.abstractmethod
    def _fingerprint(self) -> str:
        """Tells data sets apart in a saved state. It should survive a move to another folder."""

    def _pixel_channels(self) -> Mapping[str, int]:
        """The fields that transforms act on, with their channel counts."""
        return {}
