"""The page that `eval --out` writes."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.evaluation.cases import box, evaluate, table


def test_a_report_of_no_detections_and_no_images(cli):
    evaluate(cli, [(0, box(0))], [])
    next(Path("set").glob("*.jpg")).unlink()
    cli("eval", "--predictions", "r.json", "--data", "set/truth.json", "--out", "bare")
    assert "Not drawn" in Path("bare/report.html").read_text("utf-8")


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(cli, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    names = ["<b>", "$x$", "=1+1", '"><script>document.title = 1</script>']
    _, page, _ = evaluate(
        cli, [(k, box(k)) for k in range(4)], [(k, box(1), 0.9) for k in range(4)], names=names
    )
    assert all(
        address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags = [
        *quiet.split(),
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", Path("out/report.html").resolve().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout
    assert [row[0] for row in table(shown, "classes")] == names
    assert not re.search(r"<(script|b|i)>", re.sub(r'"[^"<]*(<[^"]*)?"', "", shown))


def test_with_very_many_classes_the_confusion_table_keeps_those_with_errors(cli):
    names = [f"class {label}" for label in range(300)]
    objects, detections = [(0, box(0)), (250, box(1))], [(0, box(0), 0.9), (299, box(1), 0.9)]
    _, page, _ = evaluate(cli, objects, detections, names=names)
    rows = {name: cells for name, *cells in table(page, "confusion")}
    assert len(rows) == 101
    assert rows["class 250"][list(rows).index("class 299")] == "1"


def test_a_lone_worst_image_keeps_to_one_column(cli):
    """`auto-fit` would fold the empty columns away, and stretch it over the page."""
    _, page, _ = evaluate(cli, [(0, box(0))], [])
    assert re.search(r'id="worst">\s*<figure>', page)
    assert re.search(r"#worst \{ grid-template-columns: repeat\(auto-fill,", page)
