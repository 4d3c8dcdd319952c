"""Every 16-frame window of H.264 videos at 224, against torchcodec reading them in order.

Exits with 1 if a contender fails or gives wrong output.
"""

import sys

from bench import one_race
from bench.contenders import OURS, Contender
from bench.window_race import WORKLOAD

CONTENDERS = {
    OURS: Contender("gpuload", "bench.window_race.ours"),
    "torchvision": Contender(
        "torchcodec + torchvision", "bench.window_race.torchcodec_torchvision"
    ),
    "opencv": Contender("torchcodec + OpenCV", "bench.window_race.torchcodec_opencv"),
}

if __name__ == "__main__":
    sys.exit(one_race.main(__doc__, CONTENDERS, [WORKLOAD]))
