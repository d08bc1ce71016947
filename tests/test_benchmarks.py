import re
import subprocess
import sys
from pathlib import Path

BENCH_GPU = [sys.executable, Path(__file__).parents[1] / "scripts/bench_gpu.py"]


def test_the_gpu_benchmarks_code_runs_on_a_cpu():
    """It checks for itself that both libraries do the same work."""
    table = subprocess.check_output([*BENCH_GPU, "--rehearse"], text=True)
    for row in ("`nms`", "`roi_align`", "A training step", "Predicting"):
        assert re.search(rf"^\| {row}.* \| [\d.]+x \|", table, re.MULTILINE)
