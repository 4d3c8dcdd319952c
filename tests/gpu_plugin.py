"""What `make gpu-check` needs of pytest: which tests touch the GPU, and each result as it comes."""

import inspect
import json
import re
from functools import cache

import pytest

_GPU_WORDS = re.compile(r"cuda|\bon_gpu\b|\b_gpu\(|use_device|doctor")


def pytest_addoption(parser):
    parser.addoption("--results", metavar="FILE", help="append a line of JSON for each test")


def pytest_configure(config):
    if config.getoption("--results") and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Results(config.getoption("--results")))


@cache
def _mentions_gpu(function):
    """Whether it does, or a function or dict of its module that it leads to."""
    module, texts, seen = function.__globals__, [inspect.getsource(function)], set()
    for text in texts:
        for name in set(re.findall(r"\w+", text)) - seen:
            seen.add(name)
            if getattr(named := module.get(name), "__globals__", None) is module:
                texts.append(inspect.getsource(named))
            elif isinstance(named, dict) and name.isupper():
                texts.append(repr(named))
    return any(map(_GPU_WORDS.search, texts))


def _touches_gpu(item):
    if any(map(item.get_closest_marker, ("gpu", "cuda_torch", "alone"))):
        return True
    if item.path.parent.name == "docs":  # The manual's programs take a GPU where there is one.
        return True
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    devices = {value for value in values if isinstance(value, str)} & {
        "cpu",
        "cuda",
        "portable",
        "avx2",
    }
    return "cuda" in devices if devices else _mentions_gpu(inspect.unwrap(item.function))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if "touches_gpu" in config.getoption("markexpr"):
        for item in filter(_touches_gpu, items):
            item.add_marker("touches_gpu")


class Results:
    def __init__(self, path):
        self._path = path

    def pytest_runtest_logreport(self, report):
        if report.failed or report.when == "call":
            line = {
                "test": report.nodeid,
                "failure": report.longreprtext[-2000:] if report.failed else None,
                "measured": dict(getattr(report, "user_properties", ())),
            }
            with open(self._path, "a") as file:
                print(json.dumps(line), file=file)

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)
