"""Calling a function of the user's, which a command names as FILE.py:FUNCTION."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import cloudpickle


def names_a_function(target: str) -> bool:
    name, _, function = target.rpartition(":")
    return name.endswith(".py") and bool(function)


def result_of(target: str) -> Any:
    name, _, function = target.rpartition(":")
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
    return getattr(module, function)()
