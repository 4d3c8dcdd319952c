"""Who takes part. Nothing here imports them: each is imported in its own process."""

from dataclasses import dataclass
from importlib import metadata

OURS = "gpuload"


@dataclass(frozen=True)
class Contender:
    label: str
    module: str


ON_CPU = {
    OURS: Contender("gpuload", "bench.ours"),
    "opencv": Contender("DataLoader + OpenCV", "bench.peers.dataloader_opencv"),
    "spdl": Contender("SPDL + OpenCV", "bench.peers.spdl_opencv"),
    "torchcodec": Contender("DataLoader + torchcodec", "bench.peers.dataloader_torchcodec"),
    "spdl-io": Contender("SPDL, own decoder", "bench.peers.spdl_io"),
    "pillow": Contender("DataLoader + Pillow", "bench.peers.dataloader_pillow"),
    "decord": Contender("DataLoader + decord", "bench.peers.dataloader_decord"),
    "dali": Contender("DALI on the CPU", "bench.peers.dali"),
    "proc_load": Contender("The proc_load.py way", "bench.peers.proc_load"),
}
ON_CUDA = {
    OURS: ON_CPU[OURS],
    "cupy": Contender("DataLoader + OpenCV + CuPy", "bench.peers.cupy_baseline"),
    "torchcodec": Contender("torchcodec on CUDA", "bench.peers.torchcodec_cuda"),
    "dali": Contender("DALI on CUDA", "bench.peers.dali"),
}

_PACKAGES = ("gpuload", "torch", "torchcodec", "spdl", "decord", "av", "pillow", "numpy")
_PACKAGE_FAMILIES = ("opencv-", "nvidia-dali-", "cupy", "webdataset", "litdata")


def versions() -> dict[str, str]:
    found = {each.name.lower(): each.version for each in metadata.distributions() if each.name}
    return {
        name: version
        for name, version in sorted(found.items())
        if name in _PACKAGES or name.startswith(_PACKAGE_FAMILIES)
    }
