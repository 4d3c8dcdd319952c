"""One rank's share of making a pack, from wherever an earlier run stopped."""

import fcntl
import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpuload._base import files
from gpuload._base.ranks import Rank
from gpuload._formats.pack import shards
from gpuload._io.blob import FileBlob
from gpuload._plan.fields import PixelRole
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.stamps import GONE, Stamps
from gpuload._sources.pack.index import (
    INDEX_NAME,
    MODALITIES,
    PLACE,
    WORK_FOLDER,
    PackIndex,
    is_pack,
    read_index,
    write_index,
)
from gpuload._sources.pack.packing import Settings

Item = tuple[PixelRole, int]  # a modality, and the first clip that has this file

_LOCK_PATIENCE_S = 3.0  # the workers of a run that was just killed hold its lock for a moment


def _made(key: str, value: Any) -> str:
    """One entry of a plan, in the words of the command line."""
    if key == "clips":
        return "with other clips or labels"
    if key == "sound":
        return "with audio among --modalities"
    option = "--reencode" if (key, value) == ("crf", None) else "--" + key.replace("_", "-")
    if value is None:
        return f"without {option}"
    return f"with {option} {','.join(map(str, value)) if isinstance(value, list) else value}"


class Job:
    """The shards are the only record of progress. The last rank to finish writes the index."""

    def __init__(
        self, out: Path, catalogue: Catalogue, settings: Settings, flow_bound: float, rank: Rank
    ) -> None:
        self._out = out
        self._work = out / WORK_FOLDER
        self._catalogue = catalogue
        self._modalities = settings.modalities
        self._rank, self._ranks = rank.rank, rank.world_size
        plan = {"clips": catalogue.fingerprint(), "flow_bound": flow_bound, **asdict(settings)}
        self._plan: dict[str, Any] = json.loads(json.dumps(plan))
        self._names = catalogue.paths.names()
        # Several spans of one video share its record.
        self._firsts = {name: clip for clip, name in reversed(list(enumerate(self._names)))}

    def __enter__(self) -> Self:
        self._claim()
        self._lock = (self._work / f"rank{self._rank}.lock").open("w")
        try:
            self._wait_for_lock()
            self._report(self._rank).unlink(missing_ok=True)
            self._seal(verify=True)
            self._earlier_shards = self._shards()
            self._earlier = shards.newest_entries(self._earlier_shards)
        except BaseException:
            self._lock.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def _claim(self) -> None:
        if self._out.is_file():
            raise ValueError(f"{self._out} is a file, and a pack is a folder; give another name")
        self._out.mkdir(parents=True, exist_ok=True)
        if os.listdir(self._out) and not is_pack(str(self._out)):
            raise ValueError(f"{self._out} holds other files; give a new or an empty folder")
        record, found = self._work / "plan.json", self._plan
        if (self._out / INDEX_NAME).exists():
            found = read_index(str(self._out)).plan
        elif record.exists():
            found = json.loads(record.read_text())
        if not found.get("sound"):  # What was begun without, as in version 1, goes on without.
            found["sound"] = self._plan["sound"] = False
        for key, wanted in self._plan.items():
            if found.get(key) != wanted:
                raise ValueError(
                    f"{self._out} holds a pack made {_made(key, found.get(key))}; use the same "
                    "source and options, or another folder"
                )
        self._work.mkdir(exist_ok=True)
        with files.replacing(record) as temporary:
            temporary.write_text(json.dumps(self._plan))
            shards.sync(temporary)

    def _wait_for_lock(self) -> None:
        deadline = time.monotonic() + _LOCK_PATIENCE_S
        while True:
            try:
                return fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ValueError(
                        f"another `gpuload pack` is writing {self._out}; wait for it, or give "
                        "each its own RANK and WORLD_SIZE"
                    ) from None
                time.sleep(0.05)
            except OSError:  # Some network file systems have no locks.
                return

    def _report(self, rank: int) -> Path:
        return self._work / f"rank{rank}-of-{self._ranks}.json"

    def _shards(self) -> list[Path]:
        return sorted(self._out.glob(f"[0-9]*{shards.SUFFIX}"))

    def _seal(self, *, verify: bool) -> None:
        """An earlier run may have had more ranks, and each of its files needs one owner."""
        for part in self._out.glob(f"[0-9]*-*{shards.OPEN_SUFFIX}"):
            if int(part.name.partition("-")[0]) % self._ranks == self._rank:
                shards.seal(part, verify=verify)

    def writer(self) -> shards.ShardWriter:
        """It opens nothing until it is used, so each forked worker gets shards of its own."""
        return shards.ShardWriter(self._out, self._rank)

    def share(self) -> list[Item]:
        clips = sorted(self._firsts.values())[self._rank :: self._ranks]
        return [(modality, clip) for clip in clips for modality in self._modalities]

    def is_done(self, item: Item, stamps: Stamps, *, verify: bool) -> bool:
        """Whether an earlier run packed it, from files that are unchanged or gone."""
        modality, clip = item
        number, entry = self._earlier.get((MODALITIES.index(modality), clip), (0, None))
        if entry is None or stamps.of(modality, clip) not in (entry.stamp, GONE):
            return False
        shard = FileBlob(str(self._earlier_shards[number]))
        return not verify or shards.ShardReader(shard).is_sound(entry)

    def finish(self, failures: dict[Item, str]) -> PackIndex | None:
        """The index, or None if other ranks are still at work."""
        self._seal(verify=False)
        self._work.mkdir(exist_ok=True)
        with files.replacing(self._report(self._rank)) as temporary:
            temporary.write_text(json.dumps([[*item, cause] for item, cause in failures.items()]))
        reports = None
        with suppress(FileNotFoundError):
            reports = [json.loads(self._report(rank).read_text()) for rank in range(self._ranks)]
        if reports is None:
            return None
        index = self._index({(row[0], row[1]): row[2] for report in reports for row in report})
        write_index(self._out, index)
        self._lock.close()  # or NFS would keep the folder
        shutil.rmtree(self._work, ignore_errors=True)
        return index

    def _index(self, failures: dict[Item, str]) -> PackIndex:
        paths = self._shards()
        entries = shards.newest_entries(paths)
        if not entries:
            raise ValueError(f"no clip could be packed, so {self._out} is left unfinished")
        index = PackIndex(self._catalogue, {}, {}, {}, self._plan)
        index.shards = {path.name: path.stat().st_size for path in paths}
        firsts = [self._firsts[name] for name in self._names]
        for modality in self._modalities:
            places, bad = np.zeros(len(firsts), PLACE), {}
            for name, clip in self._firsts.items():
                found = entries.get((MODALITIES.index(modality), clip))
                if found is None or (modality, clip) in failures:
                    bad[name] = failures.get((modality, clip), "its record was lost")
                else:
                    shard, entry = found
                    places[clip] = entry.table_offset, entry.table_size, entry.table_crc, shard
            index.places[modality], index.bad[modality] = places[firsts], bad
        return index
