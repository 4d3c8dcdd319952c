"""What `fun_load` and its engine process say to each other, over a socket pair."""

import msgspec

FLOW_STACK = 5


class Setup(msgspec.Struct, frozen=True, tag=True):
    """The checked `config`."""

    clips: int
    steps: int
    height: int
    width: int
    gpu: int
    rgb: bool
    negate_flow_x: bool
    workers: int
    timeout_s: float

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return 3 if self.rgb else 2 * FLOW_STACK, self.height, self.width, self.clips * self.steps


class Clip(msgspec.Struct, frozen=True, array_like=True):
    folder: bytes
    start: float  # from 0 to 1
    mirrored: bool


class Open(msgspec.Struct, frozen=True, tag=True):
    """Open the trainer's buffer. It is answered."""

    handle: bytes


class Prepare(msgspec.Struct, frozen=True, tag=True):
    """Make a batch in the engine's own buffer. Only a failure is answered."""

    clips: list[Clip]


class Copy(msgspec.Struct, frozen=True, tag=True):
    """Copy that batch to the trainer. It is answered."""


Order = Setup | Open | Prepare | Copy


class Answer(msgspec.Struct, frozen=True):
    """After a failure the engine exits. `sample` is the folder and place of a clip to blame."""

    failure: str | None = None
    sample: tuple[bytes, int] | None = None
