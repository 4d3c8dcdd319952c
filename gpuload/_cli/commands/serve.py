"""`gpuload serve`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from gpuload._cli.user_code import names_a_function, result_of
from gpuload._client.loader import Loader
from gpuload._client.serve import serve


class Mode(enum.StrEnum):
    shard = "shard"
    broadcast = "broadcast"


def _make_loader(target: str) -> Loader:
    if not names_a_function(target):
        raise ValueError(f"name the loader as FILE.py:FUNCTION, not {target!r}")
    loader, function = result_of(target), target.rpartition(":")[2]
    if not isinstance(loader, Loader):
        raise ValueError(f"{function}() must return a gpuload.Loader, not {loader!r:.60}")
    return loader


def run(
    target: Annotated[str, typer.Argument(metavar="FILE.py:FUNCTION", help="Returns the Loader.")],
    address: Annotated[Path, typer.Option(help="The socket path that trainers connect to.")] = Path(
        "gpuload.sock"
    ),
    trainers: Annotated[int, typer.Option(min=1, help="How many trainers will connect.")] = 1,
    mode: Annotated[Mode, typer.Option(help="A share for each, or the same for all.")] = Mode.shard,
) -> None:
    """Serve one loader to many trainers, until Ctrl-C or SIGTERM."""
    loader = _make_loader(target)
    print(f"Serving {trainers} trainers ({mode}) at {address.absolute()}", flush=True)
    serve(loader, address, trainers=trainers, mode=mode.value)
