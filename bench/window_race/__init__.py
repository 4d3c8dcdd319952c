"""What bench.windows asks of every contender."""

from bench.workloads import HEIGHT, WIDTH, Workload

WORKLOAD = Workload("windows", "every 16-frame window of H.264, in order", "video", "video", 16, 1)
BOX = ((WIDTH - HEIGHT) // 2, 0, HEIGHT, HEIGHT)  # the middle square
