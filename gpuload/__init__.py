"""Video clips from a loader process, straight into the trainer's own buffer."""

from gpuload import transforms
from gpuload._base.errors import LoaderError, LoaderWarning, SampleError
from gpuload._client.connection import connect
from gpuload._client.loader import Loader
from gpuload._client.serve import serve
from gpuload._client.shared_buffer import SharedBuffer
from gpuload._client.views import record_stream
from gpuload._plan.frames import Dense, Segments
from gpuload._sources.clips import Clips

__version__ = "0.1.0.dev0"

__all__ = [
    "Clips",
    "Dense",
    "Loader",
    "LoaderError",
    "LoaderWarning",
    "SampleError",
    "Segments",
    "SharedBuffer",
    "connect",
    "record_stream",
    "serve",
    "transforms",
]
