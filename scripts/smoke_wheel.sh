#!/usr/bin/env bash
# Builds a wheel, and trains, evaluates and predicts with it outside the checkout.
# Usage: smoke_wheel.sh PYTHON, where PYTHON has detcli's dependencies and build tools.
set -euo pipefail
python=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$work" .
"$python" -m venv --without-pip "$work/venv"
"$python" -m pip --python "$work/venv/bin/python" install --quiet --no-deps "$work"/detcli-*.whl
# Lend it the dependencies. Path files in a lent folder are not run, so the checkout stays hidden.
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -c "$packages" > "$("$work/venv/bin/python" -c "$packages")/dependencies.pth"

cd "$work"
export PATH="$work/venv/bin:$PATH"
python -c 'import sys, detcli; assert detcli.__file__.startswith(sys.prefix), detcli.__file__'
detcli doctor --json | grep '"cpu": "compiled"'
for preset in smoke-yolov2 smoke-maskrcnn; do
  detcli train --config "$preset" --out "runs/$preset"
  detcli eval --min bbox.AP50=0.5
  detcli predict "runs/$preset/data/val"
done
