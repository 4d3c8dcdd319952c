"""Audio windows against a torch DataLoader that reads each window with soundfile."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile

import gpuload
from bench import meter
from bench.processes import fresh_process
from bench.race import spread
from bench.workloads import Batch

RATE, WINDOW, BATCH_SIZE = 16_000, 20_480, 64
SPEAKERS = 20
# The file format, and `memory` as a share of the decoded data set.
WORKLOADS = {
    "flac, fits": ("flac", 1.25),
    "flac, 4x memory": ("flac", 0.25),
    "wav, fits": ("wav", 1.25),
    "wav, 4x memory": ("wav", 0.25),
}


@dataclass(frozen=True)
class Setup:
    root: Path
    memory: int
    workers: int


def utterance(rng: np.random.Generator) -> np.ndarray:
    """Coloured noise in syllables, about as long as LibriSpeech's utterances."""
    length = int(rng.uniform(9, 16) * RATE)
    sound = np.convolve(rng.standard_normal(length), np.hanning(12) + 0.1, "same")
    loudness = 40 + 400 * np.sin(np.arange(length) * rng.uniform(8, 14) / RATE) ** 2
    return (sound * loudness).astype(np.int16)


def write_corpus(folder: Path, files: int, real: Path | None) -> int:
    """The same sound in each format. Returns its decoded bytes."""
    if real:
        found = sorted(real.rglob("*.flac"))[:files]
        if not found:
            raise SystemExit(f"there is no .flac file under {real}")
        waves = [soundfile.read(path, dtype="int16", always_2d=True)[0][:, 0] for path in found]
    else:
        waves = [utterance(np.random.default_rng(seed)) for seed in range(min(files, 32))]
    total = 0
    for number in range(files):
        wave = np.roll(waves[number % len(waves)], 997 * number)
        total += wave.nbytes
        for suffix in ("flac", "wav"):
            path = folder / suffix / f"{number % SPEAKERS:02d}" / f"{number:05d}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, wave, RATE)
    return total


class SoundfileWindows:
    """The peer's data set, with every length known in advance."""

    def __init__(self, root: Path) -> None:
        self.windows = [
            (str(path), start, int(path.parent.name))
            for path in sorted(root.glob("*/*"))
            for start in range(0, soundfile.info(path).frames - WINDOW + 1, WINDOW)
        ]

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, start, speaker = self.windows[index]
        with soundfile.SoundFile(path) as file:
            file.seek(start)
            audio = file.read(WINDOW, "float32")
        return {"audio": audio[None], "speaker": speaker, "index": index}


def ours(setup: Setup) -> Iterator[dict[str, Any]]:
    windows = gpuload.AudioWindows(setup.root, window=WINDOW, memory=setup.memory)
    options = {"num_workers": setup.workers, "device": "cpu", "framework": "torch"}
    with gpuload.Loader(windows, batch_size=BATCH_SIZE, shuffle=True, **options) as loader:
        while True:
            yield from loader


def dataloader(setup: Setup) -> Iterator[dict[str, Any]]:
    """Its sampler is endless, so it never drains at the end of an epoch."""
    from torch.utils.data import DataLoader

    windows = SoundfileWindows(setup.root)
    epochs = (np.random.default_rng(epoch).permutation(len(windows)) for epoch in count())
    sampler = (index for epoch in epochs for index in epoch.tolist())
    yield from DataLoader(
        windows,
        BATCH_SIZE,
        sampler=sampler,
        num_workers=setup.workers,
        multiprocessing_context="fork",
    )


CONTENDERS = {"gpuload": ours, "dataloader": dataloader}

# These run in a contender's process.

_running: list[Any] = []


def _start(name: str, setup: Setup) -> dict[str, float]:
    """Checks a whole epoch against a sequential decode. Gives the most memory seen meanwhile."""
    windows = SoundfileWindows(setup.root).windows
    waves = {path: soundfile.read(path, dtype="int16")[0] for path in {w[0] for w in windows}}
    _running.append(batches := CONTENDERS[name](setup))
    seen, peak = [], _memory()
    for batch in islice(batches, -(-len(windows) // BATCH_SIZE)):
        seen += batch["index"].tolist()
        rows = [windows[index] for index in batch["index"].tolist()]
        expected = np.array([waves[path][None, start : start + WINDOW] for path, start, _ in rows])
        if not np.array_equal(batch["audio"].numpy() * 2**15, expected):
            raise RuntimeError(f"{name} gave wrong samples")
        if batch["speaker"].tolist() != [speaker for *_, speaker in rows]:
            raise RuntimeError(f"{name} gave wrong speakers")
        peak = _larger(peak, _memory())
    if len(set(seen)) < len(windows):
        raise RuntimeError(f"{name} left windows out of its epoch")
    meter.settle()
    return peak


def _measure(seconds: float) -> tuple[meter.Reading, dict[str, float]]:
    batches = (Batch(batch["audio"], ()) for batch in _running[-1])
    return meter.measure(batches, seconds), _memory()


def _stop() -> None:
    _running.pop().close()


def _memory() -> dict[str, float]:
    """The pages of gpuload's store and ring, and what the loading processes hold privately."""
    children = psutil.Process().children(recursive=True)
    shared, private = {}, 0
    for process in (psutil.Process(), *children):
        for link in Path(f"/proc/{process.pid}/fd").glob("*"):
            with suppress(OSError):
                if (name := os.readlink(link)).startswith("/memfd:gpuload-"):
                    status = link.stat()
                    shared[status.st_ino] = "gpuload-audio" in name, status.st_blocks * 512
    for process in children:
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            private += 1024 * int(line.split()[1]) if line.startswith("Pss_Anon:") else 0
    return {
        "store_mb": sum(nbytes for is_store, nbytes in shared.values() if is_store) / 1e6,
        "ring_mb": sum(nbytes for is_store, nbytes in shared.values() if not is_store) / 1e6,
        "private_mb": private / 1e6,
    }


def _larger(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
    return {name: max(value, other[name]) for name, value in one.items()}


def race(hosts: dict[str, Any], setup: Setup, rounds: int, seconds: float) -> dict[str, Any]:
    peaks = {name: host.submit(_start, name, setup).result() for name, host in hosts.items()}
    readings: dict[str, list[dict[str, float]]] = {name: [] for name in hosts}
    for turn in range(rounds):
        for name in list(hosts)[:: -1 if turn % 2 else 1]:
            reading, memory = hosts[name].submit(_measure, seconds).result()
            readings[name].append(asdict(reading))
            peaks[name] = _larger(peaks[name], memory)
    for host in hosts.values():
        host.submit(_stop).result()
    result: dict[str, Any] = {
        name: {
            "windows_per_s": spread([each["clips_per_s"] for each in readings[name]]),
            "cpu_ms_per_window": spread([each["cpu_ms_per_clip"] for each in readings[name]]),
        }
        for name in hosts
    }
    our_rate, their_rate = (result[name]["windows_per_s"]["median"] for name in CONTENDERS)
    memory = {"memory_mb": setup.memory / 1e6, **peaks["gpuload"]}
    return {**result, "ratio": our_rate / their_rate, "peak": memory}


def report(workload: str, result: dict[str, Any]) -> None:
    print(f"{workload}: {result['ratio']:.2f} times the DataLoader's rate")
    for name in CONTENDERS:
        rate, cost = result[name]["windows_per_s"], result[name]["cpu_ms_per_window"]["median"]
        line = "  {name:11}{median:7,.0f} windows/s ({min:,.0f} to {max:,.0f}), {cost:.3f} CPU ms"
        print(line.format(name=name, cost=cost, **rate))
    line = "  MB: memory= {:.1f}; at their peaks, store {:.1f}, ring {:.1f}, private {:.0f}"
    print(line.format(*result["peak"].values()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--speech", type=Path, metavar="FOLDER", help="real FLAC files, in place of noise")
    add("--files", type=int, default=400, help="recordings in the data set")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)), help="for each contender")
    add("--rounds", type=int, default=5, help="turns for each contender")
    add("--seconds", type=float, default=1.0, help="the length of a turn")
    add("--json", type=Path, metavar="FILE", help="where to write the results")
    options = parser.parse_args()

    results = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuload-bench")))
        os.environ["GPULOAD_CACHE_DIR"] = str(folder / "cache")
        decoded = write_corpus(folder, options.files, options.speech)
        hosts = {name: stack.enter_context(fresh_process()) for name in CONTENDERS}
        for workload, (suffix, share) in WORKLOADS.items():
            setup = Setup(folder / suffix, int(share * decoded), options.workers)
            results[workload] = race(hosts, setup, options.rounds, options.seconds)
            report(workload, results[workload])
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
