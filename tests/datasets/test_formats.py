"""What is particular to each format."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from detcli.structures import rle
from tests.datasets.files import (
    HEIGHT,
    OBJECTS,
    WIDTH,
    YOLO,
    Read,
    coco,
    cvat,
    labelme,
    lay_out,
    photo,
    ring,
    voc,
    write,
)

CAT = np.zeros((HEIGHT, WIDTH), bool)
CAT[5:25, 10:30] = True


@pytest.fixture
def read(tmp_path):
    """Reads one photo with a label file."""
    return lambda name, content, **settings: Read(
        lay_out(tmp_path, {"a.jpg": None, name: content}), **settings
    )


def mask_of(read, row=0):
    return rle.decode(read.only.rle(row, 0))


def png(pixels):
    Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return content.getvalue()


def test_coco_category_zero_is_kept_as_a_class_and_dropped_as_an_unused_parent(read):
    document = coco()
    document["categories"].insert(0, {"id": 0, "name": "bird"})
    assert read("l.json", document).only.classes == ("bird", "cat", "dög")
    document["categories"][0]["name"] = document["categories"][2]["supercategory"] = "dög"
    dataset = read("l.json", document).only
    assert (dataset.classes, dataset.category_labels) == (("cat", "dög"), {"1": 0, "2": 1})


def test_coco_with_careless_ids_and_numbers_scores_one_against_itself(cli, read, tmp_path):
    document = coco(id=0, area=0)
    document["images"] += [
        {"id": "frame-b", "file_name": photo(tmp_path / "b.jpg").name, "width": None}
    ]
    first, second = document["annotations"]
    first |= {
        "image_id": "7",
        "category_id": "1",
        "bbox": ["10", "5.0", "20", "20"],
        "iscrowd": "0",
    }
    second["image_id"] = "frame-b"
    del second["id"]
    assert read("l.json", document).only.objects.areas.tolist() == [400, 600]
    write("r.json", [entry | {"score": 1} for entry in document["annotations"]])
    assert cli("eval", "--predictions", "r.json", "--data", "l.json", "--json").json["bbox"][
        "AP"
    ] == pytest.approx(1)


@pytest.mark.parametrize(
    ("code", "damage"),
    [
        ("repeated-id", lambda d: d["images"].append(d["images"][0] | {"id": "7"})),
        ("unknown-image", lambda d: d["annotations"][0].update(image_id=8)),
        ("unknown-category", lambda d: d["annotations"][0].update(category_id=8)),
        (
            "bad-rle",
            lambda d: d["annotations"][0].update(
                segmentation={"size": [40, 80], "counts": [5, 10**9]}
            ),
        ),
        (
            "bad-rle",
            lambda d: d["annotations"][0].update(segmentation={"size": [80, 40], "counts": [3200]}),
        ),
    ],
)
def test_coco_that_contradicts_itself_is_an_error(read, code, damage):
    damage(document := coco())
    assert [(error.code, error.file[-6:]) for error in read("l.json", document).errors] == [
        (code, "l.json")
    ]


def test_coco_masks_in_every_form_give_the_same_pixels_box_and_area(read):
    text = coco_mask.encode(np.asfortranarray(CAT))["counts"].decode()
    runs = [405, *[20, 20] * 19, 20, 2015]
    forms = [[ring(OBJECTS[0][1])], *({"size": [HEIGHT, WIDTH], "counts": c} for c in (text, runs))]
    for form in forms:
        found = read("l.json", coco(objects=OBJECTS[:1], segmentation=form, bbox=None))
        assert (found.objects(), found.only.objects.areas.tolist()) == (OBJECTS[:1], [400])
        assert np.array_equal(mask_of(found), CAT)


@pytest.mark.parametrize(
    "unusable", [[], [[]], [[1, 2, 3, 4]], [[1, 2, 3, 4, 5, float("nan")]], None]
)
def test_an_object_with_no_usable_mask_keeps_its_box(read, unusable):
    document = coco(segmentation=[ring(OBJECTS[0][1])])
    document["annotations"][1]["segmentation"] = unusable
    found = read("l.json", document)
    assert (found.objects(), found.only.objects.has_mask.tolist()) == (OBJECTS, [True, False])
    assert "objects-without-mask" in found.codes


def test_coco_boxes_written_as_corners_get_a_warning_that_names_the_option(read):
    document = coco()
    for entry, (_, box) in zip(document["annotations"], OBJECTS, strict=True):
        entry["bbox"] = box
    assert "data.coco_boxes=xyxy" in read("l.json", document).message("boxes-look-like-corners")
    assert read("l.json", document, coco_boxes="xyxy").objects() == OBJECTS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.json", coco(objects=OBJECTS[1:], attributes={"rotation": 90.0})),
        (
            "l.xml",
            cvat(shapes='<box label="dög" xtl="40" ytl="10" xbr="70" ybr="30" rotation="270"/>'),
        ),
    ],
)
def test_a_rotated_box_becomes_its_enclosing_box(read, name, content):
    found = read(name, content)
    assert found.objects() == [("dög", [45, 5, 65, 35])]
    assert "rotated-box" in found.codes


def test_a_set_of_nearly_all_crowds_names_the_option(read):
    assert "data.crowds=objects" in read("l.json", coco(iscrowd=1)).errors[0].message
    assert not read("l.json", coco(iscrowd=1), crowds="objects").only.objects.crowd.any()


def test_voc_is_read_as_written_and_parts_are_no_objects(read):
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax>"
    part = f"<part><name>head</name><bndbox>{corners}</bndbox></part>"
    box = "<bndbox><ymax>25.5</ymax><xmin>0</xmin><xmax> 30 </xmax><ymin>5</ymin></bndbox>"
    content = f"<annotation><object>{part}{box}<difficult>1</difficult><name>cat</name></object>"
    content += "<size><width>0</width><height>0</height></size></annotation>"
    found = read("a.xml", content)
    assert (found.objects(), found.only.objects.difficult.tolist()) == (
        [("cat", [0, 5, 30, 25.5])],
        [True],
    )
    assert read("a.xml", voc(), voc_one_based=True).objects()[0] == ("cat", [9, 4, 29, 24])


def test_xml_that_declares_entities_is_refused(read):
    content = '<!DOCTYPE annotation [<!ENTITY pet "cat">]>' + voc().replace("cat", "&pet;")
    assert "entities" in read("a.xml", content).errors[0].message


def test_an_empty_label_file_beside_good_ones_is_named(tmp_path):
    lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(), "b.jpg": None, "b.xml": ""})
    assert [error.file[-5:] for error in Read(tmp_path).errors] == ["b.xml"]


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


def test_labelme_shapes_of_every_type(read):
    def shape(kind, points, label="cat", **extras):
        return {"label": label, "shape_type": kind, "points": points, **extras}

    bitmap = base64.b64encode(png(np.ones((20, 20), np.uint8))).decode()
    shapes = [
        shape("mask", [[10, 5], [29, 24]], mask=bitmap),
        shape("rectangle", [[30, 5], [10, 20]]),
        shape("circle", [[50, 20], [53, 24]]),
        shape("polygon", [[0, 0], [4, 0], [4, 4]], group_id=1),
        shape("polygon", [[8, 8], [9, 8], [9, 9]], group_id=1),
        shape("polygon", [[8, 8], [9, 8], [9, 9]], "dög", group_id=1),
        shape("polygon", [[60, 0], [80, 0], [80, 9]], "__ignore__"),
        shape("point", [[1, 1]]),
        shape("line", [[1, 1], [5, 5]]),
    ]
    found = read("a.json", labelme(shapes=shapes))
    cats = [[10, 5, 30, 25], [10, 5, 30, 20], [45, 15, 55, 25], [0, 0, 9, 9]]
    assert found.objects() == [
        *(("cat", box) for box in cats),
        ("dög", [8, 8, 9, 9]),
        ("__ignore__", [60, 0, 80, 9]),
    ]
    assert (found.only.classes, found.only.objects.crowd.tolist()) == (
        ("cat", "dög"),
        [False] * 5 + [True],
    )
    assert np.array_equal(mask_of(found), CAT)
    assert "point" in found.message("skipped-shape")


def test_labelme_uses_its_embedded_image_and_leaves_out_unlabelled_ones(tmp_path):
    embedded = labelme("gone.png", imageData=base64.b64encode(png(CAT.astype(np.uint8))).decode())
    found = Read(
        lay_out(
            tmp_path, {"gone.json": embedded, "a.json": labelme(), "a.jpg": None, "later.jpg": None}
        )
    )
    assert len(found.only) == 2
    assert np.array_equal(found.only.pixels(1)[..., 0], CAT)
    assert "later.jpg" in found.message("unlabelled-images")


def test_cvat_polygons_and_masks(read):
    shapes = (
        '<mask label="cat" rle="1, 2, 2, 1" left="10" top="5" width="3" height="2"/>'
        '<polygon label="cat" points="10,5;30,5;30,15;10,15" group_id="2"/>'
        '<mask label="cat" rle="0, 200" left="10" top="15" width="20" height="10" group_id="2"/>'
        '<polyline label="cat" points="1,1;2,2"/>'
    )
    found = read("l.xml", cvat(shapes=shapes))
    assert np.argwhere(mask_of(found)).tolist() == [[5, 11], [5, 12], [6, 12]]
    assert np.array_equal(mask_of(found, 1), CAT)
    assert "skipped-shape" in found.codes


@pytest.mark.parametrize("name", ["PedMasks/a_mask.png", "masks/a.png", "photos/a-seg.png"])
@pytest.mark.parametrize("kind", ["palette", "grey", "16-bit"])
def test_png_masks_hold_an_object_for_each_value(tmp_path, name, kind):
    values = CAT.astype(np.uint16 if kind == "16-bit" else np.uint8)
    values[10:30, 40:70] = 300 if kind == "16-bit" else 2
    image = Image.fromarray(values)
    if kind == "palette":
        image.putpalette([0] * 768)
    image.save(write(tmp_path / name, b""))
    found = Read(lay_out(tmp_path, {"photos/a.png": None}), class_map={"object": "pet"})
    assert (found.format, found.objects(), found.problems) == (
        "masks",
        [("pet", box) for _, box in OBJECTS],
        [],
    )
    assert np.array_equal(mask_of(found), CAT)
