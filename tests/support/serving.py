"""A server in another process."""

import gpuload
from support.processes import script

SERVER = """
    import gpuload
    from support.loading import make_loader
    from support.sources import Faulty, Numbers, Shades, careless_order

    gpuload.serve({loader}, sys.argv[1], trainers={trainers}, mode={mode!r})
"""


def server(path, mode, loader, trainers=2, **options):
    """`loader` is an expression."""
    return script(SERVER.format(loader=loader, trainers=trainers, mode=mode), path, **options)


def connect(path, rank, device="cpu", **options):
    return gpuload.connect(path, rank=rank, device=device, framework="dlpack", **options)
