"""`gpuload serve`."""

import enum
import importlib.util
import sys
from pathlib import Path
from typing import Annotated

import cloudpickle
import typer

from gpuload._client.loader import Loader
from gpuload._client.serve import serve


class Mode(enum.StrEnum):
    shard = "shard"
    broadcast = "broadcast"


def _make_loader(target: str) -> Loader:
    name, _, function = target.rpartition(":")
    if not name.endswith(".py") or not function:
        raise ValueError(f"name the loader as FILE.py:FUNCTION, not {target!r}")
    file = Path(name).resolve()
    if not file.is_file():
        raise FileNotFoundError(f"{file} does not exist")
    spec = importlib.util.spec_from_file_location("_gpuload_served", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    # By value, so that the loader process does not run the file again.
    cloudpickle.register_pickle_by_value(module)
    spec.loader.exec_module(module)
    if not callable(getattr(module, function, None)):
        raise ValueError(f"{file} has no function named {function!r}")
    loader = getattr(module, function)()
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
