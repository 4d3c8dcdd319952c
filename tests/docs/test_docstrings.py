"""Each public class has an example in its docstring, which makes its own data and runs."""

import inspect
import os

import pytest
from support import on_real_gpu
from support.loading import run_python

import gpuload

EXTRAS = {"AudioWindows": ["soundfile", "soxr"], "Records": ["google", "google_crc32c", "lmdb"]}
EXTRAS["LeRobot"] = ["pyarrow"]
CLASSES = [
    f"{module.__name__}.{name}"
    for module in (gpuload, gpuload.compat, gpuload.transforms)
    for name in module.__all__
    if inspect.isclass(getattr(module, name))
]
TRANSFORMS = [name for name in CLASSES if ".transforms." in name]  # They write no files.
GROUPS = [pytest.param(TRANSFORMS, id="transforms")] + [
    pytest.param([name], id=name, marks=pytest.mark.needs(*EXTRAS.get(name.split(".")[-1], ())))
    for name in CLASSES
    if name not in TRANSFORMS
]

# An example may use the imports that docs/api.md names.
DOCTEST = """
    import doctest, pkgutil
    import gpuload, numpy

    for name in sys.argv[1:]:
        names = {"gpuload": gpuload, "T": gpuload.transforms, "np": numpy}
        text = pkgutil.resolve_name(name).__doc__
        test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
        assert any(each.want for each in test.examples), f"{name} has no example with a result"
        result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
        assert (result.attempted, result.failed) == (len(test.examples), 0)
"""


@pytest.mark.parametrize("names", GROUPS)
def test_a_public_class_has_an_example_that_holds(names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The examples take the best device, and no array framework runs on the stand-in.
    hidden = {} if on_real_gpu() else {"CUDA_VISIBLE_DEVICES": ""}
    run_python(DOCTEST, *names, env=os.environ | hidden)
