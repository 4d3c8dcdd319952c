import os

import pytest
from support.loading import run_python

from gpuload._base import memfd


def test_it_is_private_and_its_size_can_be_fixed():
    with open(memfd.create("test"), "r+b") as file:
        file.truncate(10)
        memfd.fix_size(file.fileno())
        assert not os.get_inheritable(file.fileno())
        for size in (9, 11):
            with pytest.raises(PermissionError):
                file.truncate(size)


def test_a_loader_runs_in_a_python_as_conda_builds_it(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import fcntl, os\n"
        "for names in vars(os), vars(fcntl):\n"
        "    for name in [n for n in names if 'SEAL' in n or 'MFD_' in n or 'memfd' in n]:\n"
        "        del names[name]\n"
    )
    code = "import gpuload; print(len(list(gpuload.Loader(gpuload.Synthetic(2), device='cpu'))))"
    assert run_python(code, env=os.environ | {"PYTHONPATH": str(tmp_path)}) == "2\n"
