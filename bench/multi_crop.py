"""Multi-crop on the CPU: 8 JPEG frames as 2 views of 224 and 8 of 96, each with its own crop, flip
and colour jitter, against DataLoader and SPDL with OpenCV and torchvision, on the same cores.

python -m bench.multi_crop [--footage FILE...]
"""

import sys

from bench import one_race
from bench.contenders import OURS, Contender
from bench.crop_race import work

_CONTENDERS = {
    OURS: Contender("gpuload", "bench.crop_race.ours"),
    "opencv": Contender("DataLoader + OpenCV", "bench.crop_race.dataloader_opencv"),
    "spdl": Contender("SPDL + OpenCV", "bench.crop_race.spdl_opencv"),
    "torchvision": Contender("DataLoader + torchvision", "bench.crop_race.dataloader_torchvision"),
    "spdl-torchvision": Contender("SPDL + torchvision", "bench.crop_race.spdl_torchvision"),
}

if __name__ == "__main__":
    sys.exit(one_race.main(__doc__, _CONTENDERS, [work.WORKLOAD], work.check))
