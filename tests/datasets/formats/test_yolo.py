import pytest

from tests.datasets.files import OBJECTS, YOLO, Read, lay_out, read_with_photo, write


@pytest.mark.parametrize(
    "row",
    [
        "1.0 0.6875 0.5 0.375 0.5",
        "1,0.6875,0.5,0.375,0.5",
        "1, 0.6875, 0.5, 0.375, 0.5",
        "1\t0,6875 0,5 0,375 0,5",
        "1;0,6875;0,5;0,375;0,5",
        "1 0.5 0.25 0.875 0.25 8.75e-1 0.75",
    ],
)
def test_yolo_rows_are_read_one_by_one(read, tmp_path, row):
    write(tmp_path / "obj.names", "cat\ndög")
    assert read("a.txt", YOLO.splitlines()[0] + "\n" + row).objects() == OBJECTS


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1 55 20 30 20", "pixels"), ("2 .5 .5 .1 .1", "beyond"), ("1 .5 .5 .1", "4 values")],
)
def test_a_wrong_yolo_row_is_an_error_with_file_and_line(read, tmp_path, row, cause):
    write(tmp_path / "obj.names", "cat\ndög")
    message = read("a.txt", YOLO + row).message("malformed-labels")
    assert "a.txt: line 3" in message
    assert cause in message


def test_yolo_without_names_uses_numbers_and_pose_rows_give_their_boxes(read, tmp_path):
    assert read("a.txt", YOLO).only.classes == ("0", "1")
    write(tmp_path / "data.yaml", "names: [cat, dög]\nkpt_shape: [1, 2]")
    assert read("a.txt", YOLO.replace("\n", " 0.1 0.1\n")).objects() == OBJECTS


NAMES = {"classes.txt": "cat\ndög\n"}


@pytest.mark.parametrize(
    "extra", ["0.91", "7", "0.91 7", "0.2 0.3 2 0.3 0.4 1", "0.2 0.3 2 0.3 0.4 1 0 0 0"]
)
def test_yolo_rows_with_a_score_a_track_or_keypoints(tmp_path, extra):
    found = read_with_photo(tmp_path, {"a.txt": YOLO.replace("\n", f" {extra}\n"), **NAMES})
    assert found.objects() == OBJECTS and not found.only.has_masks


CAT = OBJECTS[0]


def test_yolo_triangles_are_still_triangles(tmp_path):
    rows = "0 .125 .125 .375 .125 .375 .625\n1 .5 .25 .875 .25 .875 1\n"
    assert read_with_photo(tmp_path, {"a.txt": rows, **NAMES}).objects() == [
        CAT,
        ("dög", [40, 10, 70, 40]),
    ]


def test_a_data_yaml_with_old_mac_line_ends_gives_its_names(tmp_path):
    files = {"a.jpg": None, "a.txt": YOLO, "data.yaml": "train: .\rnames: [cat, dög]\r"}
    assert Read(lay_out(tmp_path, files)).objects() == OBJECTS


@pytest.mark.parametrize("labels", ["", "labels/"])
def test_each_folder_has_its_own_order_of_classes(tmp_path, labels):
    for folder, names in {"north": "cat\ndög", "south": "dög\ncat"}.items():
        files = {f"{folder}.jpg": None, f"{labels}{folder}.txt": YOLO, "classes.txt": names}
        lay_out(tmp_path / folder, files)
    assert [name for name, _ in Read(tmp_path).objects()] == ["cat", "dög", "dög", "cat"]


def test_two_orders_of_the_same_classes_need_a_decision(tmp_path):
    files = {
        "data.yaml": "names: [Dög, Cat]",
        "labels/a.txt": YOLO,
        "labels/classes.txt": "cat\ndög",
    }
    (error,) = read_with_photo(tmp_path, files).errors
    assert error.file.endswith("data.yaml") and "classes.txt" in error.message
    assert Read(tmp_path, yolo_names="list").objects() == OBJECTS
    assert Read(tmp_path, yolo_names="config").only.classes == ("Dög", "Cat")


def test_a_config_may_give_the_classes_new_names(tmp_path):
    files = {"data.yaml": "names: [cat, dög]", "a.txt": YOLO, "classes.txt": "chat\nchien"}
    found = read_with_photo(tmp_path, files)
    assert found.objects() == OBJECTS and "classes.txt" in found.message("other-class-names")
