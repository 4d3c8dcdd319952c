"""`python3 tests/pythons.py 3.14` prints the path of that Python.

It is the one on the PATH, or else conda-forge's, which micromamba installs under build/.
"""

import shutil
import subprocess
import sys
from pathlib import Path

SUPPORTED = ("3.11", "3.12", "3.13", "3.14")


def find_python(version):
    found = shutil.which(f"python{version}")
    # pyenv leaves a command on the PATH for each version, which fails unless that is selected.
    if found and subprocess.run([found, "-V"], capture_output=True).returncode == 0:
        return found
    prefix = Path(__file__).resolve().parents[1] / "build" / f"python-{version}"
    if not (prefix / "bin" / "python").exists():
        if not shutil.which("micromamba"):
            sys.exit(f"there is no python{version}; put it on the PATH, or install micromamba")
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix]
        subprocess.run([*create, f"python={version}", "pip"], check=True, stdout=sys.stderr)
    return str(prefix / "bin" / "python")


if __name__ == "__main__":
    print(find_python(sys.argv[1]))
