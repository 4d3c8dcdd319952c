"""Object storage and HTTP. Only a fetcher process makes requests; all others ask it."""

from gpuload._io.remote.urls import check_url, is_url, public_url
from gpuload._io.remote.volume import admit_all, volume_for

__all__ = ["admit_all", "check_url", "is_url", "public_url", "volume_for"]
