#!/usr/bin/env bash
# Cross-compiles the native module for aarch64, and runs its tests and the demo under qemu.
# Usage: aarch64_check.sh PYTHON, on Debian with g++-aarch64-linux-gnu and qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
host=$(realpath -s "$1") work=$PWD/build/aarch64
root=$work/root site=$work/site

for tool in aarch64-linux-gnu-g++ qemu-aarch64; do
  command -v $tool >/dev/null ||
    { echo "$tool is missing; apt-get install g++-aarch64-linux-gnu qemu-user" >&2; exit 1; }
done

# Debian's Python and libjpeg-turbo for arm64, unpacked and not installed.
if [ ! -e "$work/unpacked" ]; then
  mkdir -p "$work"/apt/{lists,archives}/partial "$root"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64
    -o Dir::State::Lists="$work/apt/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$work/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends \
    python3-minimal libpython3-dev libjpeg-dev libstdc++6
  for package in "$work"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
  touch "$work/unpacked"
fi

# A script, so that the loader can start its own processes through it.
mkdir -p "$work/bin"
cat > "$work/bin/python" <<END
#!/bin/sh
PYTHONHOME=$root/usr exec qemu-aarch64 -L $root -0 "\$0" $root/usr/bin/python3 "\$@"
END
chmod +x "$work/bin/python"
version=$("$work/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')

if [ ! -e "$work/installed" ]; then
  mapfile -t needed < <("$host" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")')
  "$host" -m pip install -q --upgrade --target "$site" --only-binary=:all: \
    --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    "${needed[@]}" cuda-bindings google-crc32c hypothesis lmdb ml_dtypes nanobind protobuf psutil \
    pytest pytest-timeout soundfile soxr
  touch "$work/installed"
fi

export PYTHONPATH=$site
cmake -S . -B "$work/native" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DGPULOAD_LIBJPEG=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_FIND_ROOT_PATH="$root" \
  -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include -idirafter $root/usr/include/aarch64-linux-gnu" \
  -DPython_EXECUTABLE="$work/bin/python" -Dnanobind_DIR="$site/nanobind/cmake"
cmake --build "$work/native" -j "$(nproc)" >/dev/null
rm -rf "$site/gpuload"
cp -r gpuload "$site"
cmake --install "$work/native" --prefix "$site" >/dev/null

# Away from the checkout, whose package has no native module for this processor. There is no
# stand-in driver here, which is what --real-gpu means to the suite, and no other either.
export GPULOAD_TEST_NO_CUDA=1
tests=$PWD/tests
cd "$work"
bin/python -m gpuload demo
# test_mix.py is left out, since its oracle is torch.
bin/python -m pytest -q -p no:cacheprovider --timeout 1200 --real-gpu -m "not gpu" \
  -k "not cuda and (pickle or not records_damage)" \
  "$tests"/kernels/test_{jpeg,render}.py "$tests"/formats/test_{pack,records_damage}.py
