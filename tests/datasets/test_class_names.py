from pathlib import Path

import pytest

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import evaluation_set, training_sets
from tests.datasets.files import Read, labelme, lay_out, voc, write


def labelled(root, *names, stem="a"):
    objects = [(name, [5 * i, 1, 5 * i + 9, 20]) for i, name in enumerate(names)]
    return lay_out(root, {f"{stem}.jpg": None, f"{stem}.xml": voc(f"{stem}.jpg", objects)})


def names_in(dataset):
    return [dataset.classes[label] for label in dataset.objects.labels]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("cat Cat CAT", "cat cat cat"),
        ("Cat cat Cat", "Cat Cat Cat"),
        ("a A é É", "a A é É"),
        ("T-shirt t-shirt", "t-shirt t-shirt"),
    ],
)
def test_spellings_become_the_commonest_but_letters_stay(tmp_path, written, read):
    found = Read(labelled(tmp_path, *written.split()))
    assert names_in(found.only) == read.split()
    assert ("similar-class-names" in found.codes) == (written != read)
    assert names_in(Read(tmp_path, class_spellings="separate").only) == written.split()


def test_spaces_make_no_class_of_their_own(read):
    shapes = [
        {"label": name, "points": [[1, 1], [9, 1], [9, 9]]} for name in ("red car ", "redcar")
    ]
    assert read("a.json", labelme(shapes=shapes)).only.classes == ("red car",)


@pytest.mark.parametrize(
    ("class_map", "read"),
    [
        ({"Cat": "cat"}, "cat cat cat dog"),
        ({"cAt": "pet"}, "pet pet pet dog"),
        ({"cat": None}, "dog"),
        ({"dog": "CAT"}, "CAT CAT CAT CAT"),
        ({"cat": "dog", "dog": "cat"}, "dog dog dog cat"),
        ({"Cat": "lion", "cat": "cat"}, "cat lion lion dog"),
    ],
)
def test_a_class_map_serves_for_every_spelling_that_it_does_not_name(tmp_path, class_map, read):
    found = Read(labelled(tmp_path, "cat", "Cat", "Cat", "dog"), class_map=class_map)
    assert names_in(found.only) == read.split() and "unknown-class" not in found.codes


def test_splits_joined_sets_and_a_validation_set_agree(tmp_path):
    labelled(tmp_path / "one/train", "Cat")
    labelled(tmp_path / "one/test", "cat", "cat", stem="b")
    assert names_in(Read(tmp_path / "one").splits["test"]) == ["Cat", "Cat"]
    config = DataConfig(
        path=tmp_path / "one/train",
        more_paths=[labelled(tmp_path / "two", "CAT", stem="c")],
        val_path=labelled(tmp_path / "three", "cat", stem="d"),
    )
    sets = training_sets(config)
    assert sets.train.classes == sets.val.classes == ("Cat",) and len(sets.train) == 2


@pytest.mark.parametrize(
    ("known", "read"), [(["CAT"], "CAT CAT CAT"), (["Cat", "cat"], "cat Cat Cat")]
)
def test_labels_are_scored_in_a_models_spellings(tmp_path, known, read):
    config = DataConfig(path=labelled(tmp_path, "cat", "Cat", "CAT"))
    assert names_in(evaluation_set(config, None, classes=known)) == read.split()


def test_predictions_are_scored_whatever_their_spelling(cli):
    labelled(Path("set"), "cat")
    detection = '{"label": "Cat", "score": 0.9, "box": [0, 1, 9, 20]}'
    write(
        "p.jsonl", f'{{"image": "a.jpg", "width": 80, "height": 40, "detections": [{detection}]}}'
    )
    scored = cli("eval", "--predictions", "p.jsonl", "--data", "set", "--json").json
    assert scored["bbox"]["AP"] == pytest.approx(1)
