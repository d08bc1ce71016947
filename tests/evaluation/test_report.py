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


def test_the_report_and_the_terminal_lead_with_what_is_missed_at_the_threshold(cli):
    """Three of five objects are detected, but below the threshold, and one not at all."""
    objects = [(0, box(slot)) for slot in range(5)]
    detections = [(0, box(slot), 0.2 if slot else 0.9) for slot in range(4)]
    _, page, printed = evaluate(cli, objects, detections, "--score", 0.5)
    lead = "1 right, 0 false and 4 missed, where the labels have 5."
    assert printed.splitlines()[0].endswith(lead)
    assert page.index(lead) < page.index("AP50")
    assert table(page, "outcomes")[0][:4] == ["cat", "0.500", "5", "4"]
    assert not any(cell.isdigit() for row in table(page, "errors") for cell in row)


@pytest.mark.parametrize(("options", "shown"), [((), 10), (("--worst", 9), 9), (("--worst", 0), 0)])
def test_the_report_shows_as_many_images_as_asked(cli, few_shapes, options, shown):
    Path("none.json").write_text("[]")
    cli(
        "eval", "--predictions", "none.json", "--data", few_shapes / "train", "--out", "o", *options
    )
    page = Path("o/report.html").read_text("utf-8")
    assert page.count("<img ") == shown and "No image has an error" not in page
    assert (f"{shown} of the 10 images" in page) == (shown < 10)


@pytest.mark.parametrize("damage", [Path.touch, Path.unlink, lambda file: file.write_text("?")])
def test_the_files_hold_no_absolute_path(cli, tmp_path, damage):
    evaluate(cli, [(0, box(0))], [])
    damage(next(Path("set").glob("*.jpg")))
    files = ("--predictions", tmp_path / "r.json", "--data", tmp_path / "set/truth.json")
    cli("eval", *files, "--out", tmp_path / "sent")
    for name in ("report.html", "metrics.json"):
        assert tmp_path.name not in Path("sent", name).read_text("utf-8")
    assert "<h1>r.json on truth.json</h1>" in Path("sent/report.html").read_text("utf-8")
