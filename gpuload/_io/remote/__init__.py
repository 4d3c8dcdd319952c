"""Object storage and HTTP. Only a fetcher process makes requests; all others ask it."""

from gpuload._io.remote.urls import is_url, public_url
from gpuload._io.remote.volume import volume_for

__all__ = ["is_url", "public_url", "volume_for"]
