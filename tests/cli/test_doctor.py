"""`detcli doctor`."""

import json
import subprocess
import sys


def test_doctor_tells_compiled_ops_from_references(cli, monkeypatch):
    assert cli("doctor", "--json").json["ops"]["cpu"] == "compiled"
    monkeypatch.setenv("DETCLI_OPS", "reference")
    assert cli("doctor", "--json").json["ops"]["cpu"] == "compiled"  # It has been read already.
    fresh = subprocess.check_output([sys.executable, "-m", "detcli", "doctor", "--json"])
    assert json.loads(fresh)["ops"] == {"cpu": "reference", "cuda": "reference"}


def test_doctor_fails_when_a_kernel_is_wrong(cli, monkeypatch):
    from detcli.ops.backend import kernels_for

    assert set(cli("doctor", "--json").json["checks"]["cpu"].values()) == {"ok"}
    monkeypatch.setattr(kernels_for("cpu"), "nms", lambda *_: 0)
    assert "  nms: differs from its reference" in cli("doctor", code=1).out
