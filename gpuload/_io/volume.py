"""`Volume`: where a data set's files and folders are looked up, wherever they lie.

A path is absolute text with "/" between its parts: `/data/a.mp4`, `s3://bucket/a.mp4`, or
`/data/shard.tar/a.mp4` for a member of an archive. It is what messages show.
"""

import abc
import os
from collections.abc import Hashable, Iterator
from typing import Protocol

from gpuload._base import files
from gpuload._io.blob import Blob, FileBlob


class Entry(Protocol):
    @property
    def name(self) -> str: ...

    def is_dir(self) -> bool: ...


class Volume(abc.ABC):
    """It is made in the trainer, pickled with its source, and used in the workers."""

    @abc.abstractmethod
    def scan(self, folder: str) -> Iterator[Entry]:
        """In any order. Raises `OSError` if there is no such folder."""

    @abc.abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abc.abstractmethod
    def exists(self, path: str) -> bool: ...

    @abc.abstractmethod
    def blob(self, path: str) -> Blob:
        """This reads nothing, so a file that is not there may raise only when it is read."""

    @abc.abstractmethod
    def version(self, folder: str) -> Hashable:
        """Changes when the folder's names do."""

    def admit(self, location: str) -> str:
        """The path by which to know a location from the user or a list. It holds no secret."""
        return location

    def names(self, folder: str) -> list[str]:
        return [entry.name for entry in self.scan(folder)]


class _LocalFiles(Volume):
    def scan(self, folder: str) -> Iterator[Entry]:
        with os.scandir(folder) as entries:
            yield from entries

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def blob(self, path: str) -> Blob:
        return FileBlob(path)

    def version(self, folder: str) -> Hashable:
        return files.file_version(folder)

    def names(self, folder: str) -> list[str]:
        return os.listdir(folder)

    def __reduce__(self) -> str:
        return "LOCAL"


LOCAL: Volume = _LocalFiles()
