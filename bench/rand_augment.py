"""RandAugment on the CPU: 16 JPEG frames through RandAugment(4, 9), a bicubic random resized crop
to 224, a flip and Normalize, against DataLoader and SPDL with OpenCV, torchvision and timm.

python -m bench.rand_augment [--footage FILE...]
"""

import sys

from bench import one_race
from bench.augment_race import work
from bench.contenders import OURS, Contender

_PACKAGE = "bench.augment_race"
_CONTENDERS = {
    OURS: Contender("gpuload", f"{_PACKAGE}.ours"),
    "opencv": Contender("DataLoader + OpenCV", f"{_PACKAGE}.dataloader_opencv"),
    "spdl": Contender("SPDL + OpenCV", f"{_PACKAGE}.spdl_opencv"),
    "torchvision": Contender("DataLoader + torchvision", f"{_PACKAGE}.dataloader_torchvision"),
    "spdl-torchvision": Contender("SPDL + torchvision", f"{_PACKAGE}.spdl_torchvision"),
    "timm": Contender("DataLoader + timm", f"{_PACKAGE}.dataloader_timm"),
}

if __name__ == "__main__":
    sys.exit(one_race.main(__doc__, _CONTENDERS, [work.WORKLOAD], work.check))
