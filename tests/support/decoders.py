"""A decoder for one file."""

from gpuload._decode.flow import FlowFields
from gpuload._decode.images import Images
from gpuload._io.blob import FileBlob
from gpuload._plan.frame_plan import MediaInfo


def image_file(path):
    return Images(MediaInfo.of(1), lambda _: [FileBlob(str(path))])


def flow_file(path, bound=20):
    return FlowFields(MediaInfo(2, range(1)), lambda _: FileBlob(str(path)), bound)
