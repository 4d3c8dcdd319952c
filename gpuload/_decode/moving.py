"""The decoder for a file of several frames."""

from gpuload._decode.decoder import Decoder
from gpuload._decode.tiff import TiffStack, is_tiff_stack
from gpuload._decode.video.software import Video
from gpuload._decode.webp import AnimatedWebp, is_animated_webp
from gpuload._io.blob import Blob


def open_moving(blob: Blob) -> Decoder:
    if is_animated_webp(blob):
        return AnimatedWebp(blob)
    return TiffStack(blob) if is_tiff_stack(blob) else Video(blob)
