import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from scripts import bench_tracking

BENCH_GPU = [sys.executable, Path(__file__).parents[1] / "scripts/bench_gpu.py"]


def test_the_gpu_benchmarks_code_runs_on_a_cpu():
    """It checks for itself that both libraries do the same work."""
    table = subprocess.check_output([*BENCH_GPU, "--rehearse"], text=True)
    for row in ("`nms`", "`roi_align`", "A training step", "Predicting"):
        assert re.search(rf"^\| {row}.* \| [\d.]+x \|", table, re.MULTILINE)


def test_idf1_lets_a_track_stand_for_one_object_only():
    truth = np.array([[frame, 1, 0, 0, 10, 10, 1] for frame in range(10)], float)
    broken = truth.copy()
    broken[7:, 1] = 2
    assert bench_tracking.idf1(truth, truth) == 100
    assert bench_tracking.idf1(truth, broken) == 70
    assert bench_tracking.idf1(truth, truth[:6]) == 75  # 2 * 6 / (10 + 6)


def test_tracking_reaches_its_figures_on_real_streets(shared_data, capsys):
    bench_tracking.main(shared_data / "mot")  # It exits if a figure falls short.
    assert capsys.readouterr().out.count("| TUD-") == 2
