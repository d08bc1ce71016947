"""Loads a COCO-sized file with detcli and with pycocotools, each in a fresh process. Linux only."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from coco_sized import IMAGES, write_annotations

_MEASURE = """
import contextlib, json, sys, time
from pathlib import Path
{imports}
def megabytes(key):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if key in line) / 1000
before, began = megabytes("VmRSS"), time.perf_counter()
with contextlib.redirect_stdout(sys.stderr):
    held = {load}
seconds = time.perf_counter() - began
print(json.dumps([seconds, megabytes("VmRSS") - before, megabytes("VmHWM") - before]))
"""
_LOADERS = {
    "pycocotools": _MEASURE.format(
        imports="from pycocotools.coco import COCO", load="COCO(sys.argv[1])"
    ),
    # With every repair and check of the labels. Like the peer, it opens no image.
    "detcli": _MEASURE.format(
        imports="from detcli.datasets.splits.build import DataConfig, evaluation_set",
        load="evaluation_set(DataConfig(path=sys.argv[1]), None, False, images='ignore')",
    ),
}


def main() -> None:
    print("| Images | Loader | Seconds | Held, MB | Peak, MB |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "annotations.json")
        for share in (0.1, 1.0):
            write_annotations(file, share)
            for name, program in _LOADERS.items():
                command = [sys.executable, "-c", program, str(file)]
                done = subprocess.run(command, capture_output=True, check=True)
                seconds, held, peak = json.loads(done.stdout)
                print(
                    f"| {IMAGES * share:,.0f} | {name} |",
                    f"{seconds:.1f} | {held:,.0f} | {peak:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
