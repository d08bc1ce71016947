"""Drafts that nobody has edited are not validated on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from detcli.config.data import DataConfig
from detcli.datasets.formats.registry import WRITERS
from detcli.datasets.splits.build import one_split
from detcli.datasets.splits.drafts import DRAFTS_FILE, untouched_drafts
from detcli.evaluation.image_choice import without_drafts
from detcli.media.images import read_image
from detcli.results.frame import Frame
from detcli.results.sinks.dataset import DatasetSink
from detcli.structures.instances import Instances
from tests.datasets.files import output
from tests.datasets.splits.scenes import names, sides, stills


@pytest.fixture
def draft(tmp_path, monkeypatch):
    """Drafts six photos in a format, and gives their folder."""
    monkeypatch.setenv("DETCLI_CACHE", str(tmp_path / "cache"))
    stills(tmp_path / "photos", range(6))

    def write_drafts(format):
        sink = DatasetSink(output(tmp_path / "out"), ["cat", "dog"], format, as_polygons=False)
        found = Instances(np.array([[10.3, 20.7, 40.2, 50.9], [60, 5, 80.5, 30]]), np.array([0, 1]))
        for path in sorted(tmp_path.glob("photos/*.jpg")):
            sink.add(Frame(str(path), Path(path.stem), read_image(path)), found)
        sink.close()
        return tmp_path / "out/dataset"

    return write_drafts


def untouched(path, **settings):
    config = DataConfig(path=path, **settings)
    dataset = one_split(config)
    return names(dataset.subset(untouched_drafts(dataset, config)))


@pytest.mark.parametrize("format", WRITERS)
def test_drafts_carry_their_record_to_another_machine(draft, tmp_path, format):
    moved = shutil.copytree(draft(format), tmp_path / "moved")
    shutil.rmtree(tmp_path / "cache")
    assert len(untouched(moved, class_map={"cat": "lynx"})) == 6
    assert sides(moved)[1] == []
    assert untouched(tmp_path / "photos") == []


@pytest.mark.parametrize("format", WRITERS)
def test_convert_carries_the_record_along(cli, draft, tmp_path, format):
    drafts = draft("labelme")
    shutil.rmtree("photos")
    edited = drafts / "all/still_002.json"
    edited.write_text(json.dumps(_without_last_shape(json.loads(edited.read_text()))))
    shutil.rmtree(tmp_path / "cache")
    cli("data", "convert", drafts, "copy", "--to", format, "--set", "data.class_map={cat: lynx}")
    assert untouched(tmp_path / "copy") == [f"still_00{n}.jpg" for n in (0, 1, 3, 4, 5)]


def test_merge_carries_the_record_of_drafts_that_replace_labels(cli, draft, tmp_path):
    drafts = draft("voc")
    shutil.rmtree(tmp_path / "cache")
    cli("data", "merge", Path("photos").rename("first"), drafts, "--out", "all")
    assert len(untouched(tmp_path / "all")) == 6


def test_only_a_real_edit_counts_when_a_tool_saves_the_files_elsewhere(draft, tmp_path):
    saved = shutil.copytree(draft("labelme") / "all", tmp_path / "saved")
    for number, file in enumerate(sorted(saved.glob("*.json"))):
        document = json.loads(file.read_text())
        shapes = document["shapes"]
        shapes.reverse()
        for shape in shapes:
            shape["points"] = np.round(shape["points"]).tolist()
        if number == 0:
            shapes[0]["points"][0][0] += 3
        elif number == 1:
            shapes[0]["label"] = "cat"
        elif number == 2:
            shapes.pop()
        file.write_text(json.dumps(document))
    assert untouched(saved) == ["still_003.jpg", "still_004.jpg", "still_005.jpg"]
    assert sides(saved, val_share=0.9)[1] == ["still_000.jpg", "still_001.jpg", "still_002.jpg"]


def test_drafts_given_for_validation_are_trained_on_instead(draft, tmp_path):
    stills(tmp_path / "labelled", range(10, 13))
    train, val = sides(tmp_path / "labelled", val_path=draft("coco"))
    assert (len(train), val) == (9, [])


def test_a_record_that_was_cut_short_still_serves(draft, tmp_path):
    record = draft("voc") / DRAFTS_FILE
    shutil.rmtree(tmp_path / "cache")
    record.write_bytes(record.read_bytes()[:-20])
    assert len(untouched(record.parent)) == 5


def test_drafts_are_scored_only_if_there_is_nothing_else(draft, tmp_path, caplog):
    saved = shutil.copytree(draft("labelme") / "all", tmp_path / "saved")
    config = DataConfig(path=saved)
    assert len(without_drafts(one_split(config), config)) == 6
    assert "agreement" in caplog.text
    edited = saved / "still_002.json"
    edited.write_text(json.dumps(_without_last_shape(json.loads(edited.read_text()))))
    scored = without_drafts(one_split(config), config)
    assert [Path(path).name for path in scored.images.paths.texts()] == ["still_002.jpg"]


def _without_last_shape(document):
    return document | {"shapes": document["shapes"][:-1]}
