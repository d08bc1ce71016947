"""Cases whose answers were worked out by hand."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from safetensors import safe_open

import detcli
from tests.datasets.files import photo, write


def box(slot, shift=0):
    return [100 * slot + shift, 0, 40, 40]


def evaluate(cli, objects, detections, *options, names=("cat", "dog")):
    """Objects are (label, box[, fields]), and detections (label, box, score), all in one image."""
    truth = {
        "images": [
            {
                "id": 1,
                "file_name": "<i>.jpg" if os.name == "posix" else "a.jpg",
                "width": 1000,
                "height": 50,
            }
        ],
        "categories": [{"id": label, "name": name} for label, name in enumerate(names)],
        "annotations": [
            {"image_id": 1, "category_id": label, "bbox": b, **dict(*more)}
            for label, b, *more in objects
        ],
    }
    photo(write("set/truth.json", truth).with_name(truth["images"][0]["file_name"]), (1000, 50))
    write(
        "r.json",
        [
            {"image_id": 1, "category_id": label, "bbox": b, "score": score}
            for label, b, score in detections
        ],
    )
    printed = cli(
        "eval", "--predictions", "r.json", "--data", "set/truth.json", "--out", "out", *options
    ).out
    return (
        json.loads(Path("out/metrics.json").read_text()),
        Path("out/report.html").read_text("utf-8"),
        printed,
    )


def table(page, name):
    body = re.search(rf'<table id="{name}".*?<tbody>(.*?)</table>', page, re.DOTALL)[1]
    return [
        list(map(html.unescape, re.findall(r"<t[hd][^>]*>([^<]*)", row)))
        for row in body.split("<tr>")[1:]
    ]


def test_the_threshold_the_classes_and_the_confusion_matrix(cli):
    objects = [
        (0, box(0)),
        (0, box(1)),
        (0, box(2)),
        (1, box(3)),
        (1, box(4)),
        (0, box(8), {"iscrowd": 1}),
    ]
    detections = [
        (0, box(0), 0.9),
        (1, box(1), 0.8),
        (0, box(6), 0.75),
        (1, box(3), 0.7),
        (0, box(2), 0.6),
        (1, box(7), 0.2),
        (0, box(8), 0.95),
    ]
    figures, page, _ = evaluate(cli, objects, detections)
    # Down to 0.6, three of five detections are right, of five objects.
    assert (figures["threshold"]["score"], figures["threshold"]["F1"]) == pytest.approx((0.4, 0.6))
    assert figures["threshold"]["per_class"] == {
        "cat": {
            "objects": 3,
            "detections": 3,
            "precision": 2 / 3,
            "recall": 2 / 3,
            "count_error": 0,
        },
        "dog": {"objects": 2, "detections": 2, "precision": 0.5, "recall": 0.5, "count_error": 0},
    }
    assert table(page, "confusion") == [
        ["cat", "2", "1", ""],
        ["dog", "", "1", "1"],
        ["background", "1", "", ""],
    ]
    assert "2 missed, 2 false" in page


@pytest.mark.parametrize(
    ("kind", "detections", "cost"),
    [
        # A false detection between the two right ones leaves a precision of 2/3 at the second.
        ("background", [(0, box(5), 0.8), (0, box(1), 0.7)], 50 / 3 / 101 / 2),
        ("duplicate", [(0, box(0, 2), 0.8), (0, box(1), 0.7)], 50 / 3 / 101 / 2),
        # Without the second cat, half of the 101 recalls are never reached.
        ("location", [(0, box(1, 20), 0.8)], 50 / 101 / 2),
        ("class", [(1, box(1), 0.8)], 50 / 101 / 2),
        ("missed", [], 50 / 101 / 2),
    ],
)
def test_each_kind_of_error_costs_what_it_should(cli, kind, detections, cost):
    objects = [(0, box(0)), (0, box(1)), (1, box(2))]
    figures, _, printed = evaluate(cli, objects, [(0, box(0), 0.9), (1, box(2), 0.9), *detections])
    assert {name: value for name, value in figures["errors"].items() if value > 1e-9} == {
        kind: pytest.approx(cost)
    }
    assert f"costliest error is {kind} " in printed


def test_voc_ap_honours_difficult(cli):
    objects = [
        (0, box(0)),
        (0, box(1)),
        (0, box(2)),
        (0, box(3)),
        (0, box(4), {"attributes": {"difficult": True}}),
    ]
    detections = [
        (0, box(4), 0.95),
        (0, box(0), 0.9),
        (0, box(0, 1), 0.8),
        (0, box(1), 0.7),
        (0, box(7), 0.6),
        (0, box(2), 0.5),
    ]
    figures, _, _ = evaluate(cli, objects, detections, "--voc")
    # Right, wrong, right, wrong, right: precisions 1, 2/3 and 3/5 at recalls 1/4, 1/2 and 3/4.
    assert figures["voc"]["AP"] == pytest.approx((1 + 2 / 3 + 3 / 5) / 4)
    assert figures["voc"]["AP11"] == pytest.approx((3 * 1 + 3 * 2 / 3 + 2 * 3 / 5) / 11)
    assert figures["voc"]["per_class"]["dog"] == {"AP": None, "AP11": None}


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


def test_training_stores_the_best_threshold_and_predict_uses_it(cli, yolo_run, shapes):
    cli("eval", "--model", yolo_run, "--out", "out")
    best = json.loads(Path("out/metrics.json").read_text())["threshold"]
    with safe_open(yolo_run / "best.safetensors", "pt") as file:
        assert json.loads(file.metadata()["predict"])["score"] == best["score"]
    found = sum(row["detections"] for row in best["per_class"].values())
    assert (
        f"{found} objects in 24 images"
        in cli("predict", shapes / "val", "--model", yolo_run, "--no-draw").out
    )


def test_compare_leaves_out_the_settings_that_only_one_family_has(cli, yolo_run, mask_run):
    table = cli("compare", yolo_run, mask_run).out
    assert "model.family" in table and "model.rpn" not in table and "model.loss" not in table


def test_compare_shows_figures_and_the_settings_that_differ(cli, few_shapes):
    for name, rate in (("_$a$", 0.001), ("b", 0.002)):
        cli(
            "train",
            "--config",
            "smoke-yolov2",
            "--data",
            few_shapes,
            "--out",
            name,
            "--set",
            "train.steps=2",
            "--set",
            f"train.learning_rate={rate}",
        )
    rows = [line.split() for line in cli("compare", "_$a$", "b", "--out", "c").out.splitlines()]
    assert [row for row in rows if row and "." in row[0]] == [
        ["train.learning_rate", "0.001", "0.002"]
    ]
    assert [
        "bbox",
        "AP50",
        *(
            f"{cli('eval', '--model', run, '--json').json['bbox']['AP50']:.3f}"
            for run in ("_$a$", "b")
        ),
    ] in rows
    assert Path("c/comparison.png").stat().st_size > 10_000


def test_with_very_many_classes_the_confusion_table_keeps_those_with_errors(cli):
    names = [f"class {label}" for label in range(300)]
    objects, detections = [(0, box(0)), (250, box(1))], [(0, box(0), 0.9), (299, box(1), 0.9)]
    _, page, _ = evaluate(cli, objects, detections, names=names)
    rows = {name: cells for name, *cells in table(page, "confusion")}
    assert len(rows) == 101
    assert rows["class 250"][list(rows).index("class 299")] == "1"


def steps(page):
    return html.unescape(re.search(r'<ol id="next">(.*)</ol>', page, re.DOTALL)[1])


def test_the_report_is_at_the_given_thresholds_and_names_a_starved_class(cli):
    objects = [(slot // 5, box(slot)) for slot in range(10)]
    detections = [(label, b, 0.2 if label else 0.9) for label, b in objects]
    figures, page, printed = evaluate(cli, objects, detections, "--score", 0.5)
    assert [row["recall"] for row in figures["threshold"]["per_class"].values()] == [1, 0]
    assert (figures["threshold"]["score"], figures["threshold"]["F1"]) == (0.5, 2 / 3)
    assert "predict.class_scores.dog=0.1" in printed and "class_scores.dog=0.1" in steps(page)
    more = ("--score", 0.5, "--set", "predict.class_scores.dog=0.1", "--force")
    figures, page, _ = evaluate(cli, objects, detections, *more)
    assert figures["threshold"]["F1"] == 1 and "class_scores" not in steps(page)


def test_a_class_threshold_applies_in_predict_unless_a_score_is_given(yolo_run, shapes):
    photo = shapes / "val/val-0001.png"
    plain = detcli.load(yolo_run)
    everything = plain.predict(photo, 0.01)
    name = plain.classes[label := everything.labels[-1]]
    settings = {"predict.score": 0.6, "predict.class_scores": {name: 0.01}}
    detector = detcli.load(yolo_run, settings=settings)
    wanted = everything[(everything.scores > 0.6) | (everything.labels == label)]
    assert detector.predict(photo).scores.tolist() == wanted.scores.tolist()
    assert (detector.predict(photo, 0.6).scores > 0.6).all() and wanted.scores[-1] < 0.6
    with pytest.raises(detcli.DetcliError, match="no class 'circel'; did you mean"):
        detcli.load(yolo_run, settings={"predict.class_scores.circel": 0.1})


SMALL, LARGE = ([[16 * slot, y, side, side] for slot in range(60)] for y, side in [(0, 8), (9, 40)])
LARGE = LARGE[::3]


@pytest.mark.parametrize(
    ("objects", "detections", "advice"),
    [
        ([(0, b) for b in SMALL + LARGE], [(0, b, 0.9) for b in LARGE + SMALL[:9]], "larger input"),
        ([(0, b) for b in SMALL[9:]], [(0, b, 0.9) for b in SMALL], "Audit the labels"),
        ([(i % 2, b) for i, b in enumerate(SMALL)], [(0, b, 0.9) for b in SMALL[::2]], "of dog"),
        ([(0, b) for b in LARGE], [(0, [x + 16, *b], 0.9) for x, *b in LARGE], "for longer"),
    ],
)
def test_the_next_step_follows_from_the_figures(cli, objects, detections, advice):
    _, page, _ = evaluate(cli, objects, detections, "--score", 0.5)
    assert advice in steps(page)
