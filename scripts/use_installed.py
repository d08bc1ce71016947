"""Uses an installed detcli as a user would, with both families, in a temporary folder.

Usage: use_installed.py compiled|reference, which is how its CPU ops must run.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import detcli


def main(ops: str) -> None:
    assert Path(detcli.__file__).is_relative_to(sys.prefix), f"{detcli.__file__} is a checkout's"
    program = shutil.which("detcli", path=sysconfig.get_path("scripts"))
    assert program, "the command was not installed"
    with tempfile.TemporaryDirectory() as folder:

        def run(words: str) -> str:
            return subprocess.check_output([program, *words.split()], cwd=folder, text=True)

        report = json.loads(run("doctor --json"))
        assert report["ops"]["cpu"] == ops, report
        assert ops == "compiled" or "C++ compiler" in report["advice"][0], report
        for preset in ("smoke-yolov2", "smoke-maskrcnn"):
            run(f"train --config {preset} --out runs/{preset}")
            run(f"eval --min bbox.AP50=0.5 --out {preset}-report")
            run(f"predict runs/{preset}/data/val --out {preset}-found")
            assert Path(folder, f"{preset}-report/report.html").is_file()
            assert len(Path(folder, f"{preset}-found/objects.csv").read_bytes().splitlines()) > 20
    print("It works:", report["versions"], f"on {ops} ops,", report["devices"]["cpu"])


if __name__ == "__main__":
    main(sys.argv[1])
