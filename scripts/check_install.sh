#!/usr/bin/env bash
# Installs the committed source in each way that users do, and uses every install.
# Usage: check_install.sh PYTHON [--quick]
# With --quick, one wheel of the working tree borrows PYTHON's dependencies and build tools.
set -euo pipefail
python=$1
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

create() { "$python" -m venv "$work/$1"; }
install() { "$work/$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"; }
use() { "$work/$1/bin/python" "$root/scripts/use_installed.py" "${@:2}"; }

if [ "${2:-}" = --quick ]; then
  "$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$work" "$root"
  create lent
  install lent --no-deps "$work"/detcli-*.whl
  # Path files in a lent folder are not run, so the checkout stays hidden.
  packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$python" -c "$packages" > "$("$work/lent/bin/python" -c "$packages")/dependencies.pth"
  use lent compiled
  exit
fi

echo "One wheel, built from the sdist with no PyTorch installed"
git clone --quiet "$root" "$work/clone"
create builder
install builder build
"$work/builder/bin/python" -m build --outdir "$work" "$work/clone" > "$work/build.log" ||
  { cat "$work/build.log"; exit 1; }
wheel=$(echo "$work"/detcli-*.whl)

echo "That wheel with the newest PyTorch and OpenCV 5"
create newest
install newest "$wheel" 'opencv-python-headless>=5'
use newest compiled

echo "That wheel with PyTorch 2.13.0 and OpenCV 4"
create older
install older "$wheel" torch==2.13.0 'opencv-python-headless<5'
use older compiled

if "$work/newest/bin/pip" list | cat - <("$work/older/bin/pip" list) | grep -Ei 'torchvision|pycocotools'; then
  echo "A test oracle was installed" >&2
  exit 1
fi

echo "That wheel with the extras, of which hub brings torchvision along"
install newest "$wheel[hub,onnx]"
use newest compiled hub onnx

echo "From git, with no OpenMP and no nvcc"
from_git=(--no-deps --force-reinstall --no-cache-dir "git+file://$work/clone")
CUDACXX=no-such-compiler install older "${from_git[@]}" \
  --config-settings=cmake.define.CMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON
use older compiled

echo "From git, with no C++ compiler"
CXX=no-such-compiler install older "${from_git[@]}"
use older reference
