from tests.datasets.files import YOLO, Read, coco, lay_out, voc, write


def test_a_set_of_nearly_all_crowds_names_the_option(read):
    assert "data.crowds=objects" in read("l.json", coco(iscrowd=1)).errors[0].message
    assert not read("l.json", coco(iscrowd=1), crowds="objects").only.objects.crowd.any()


def test_empty_images_are_negatives_counted_by_their_kind(tmp_path):
    files = {
        "classes.txt": "cat\ndög",
        "a.txt": YOLO,
        "b.txt": "",
        **dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"]),
    }
    found = Read(lay_out(tmp_path, files), unlabelled_images="background")
    assert len(found.only) == 4
    assert "1 declared empty, 2 with no label file" in found.message("many-empty-images")
    assert len(Read(tmp_path, skip_empty_images=True).only) == 1


def test_faults_between_splits_are_warnings(cli, tmp_path):
    lay_out(
        tmp_path,
        {
            "train/a.jpg": None,
            "train/a.xml": voc(),
            "val/b.xml": voc(objects=[("Cat", [1, 1, 9, 9])]),
        },
    )
    write("val/b.jpg", (tmp_path / "train/a.jpg").read_bytes())
    report = cli("data", "check", ".", "--json").json
    assert {p["code"] for p in report["problems"]} == {
        "image-in-two-splits",
        "class-missing-from-split",
        "similar-class-names",
    }
    assert set(report) == {"format", "classes", "splits", "problems"}
    assert cli(
        "data", "check", ".", "--json", "--set", "data.class_map={Cat: cat, dög: null}"
    ).json["classes"] == ["cat"]
