"""What labelling tools and spreadsheets export, beyond each format's plainest form."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from detcli.errors import UsageError
from tests.datasets.files import (
    CSV,
    OBJECTS,
    YOLO,
    Read,
    coco,
    label_studio,
    labelme,
    lay_out,
    photo,
    ring,
    via,
    voc,
)

CAT = OBJECTS[0]
NAMES = {"classes.txt": "cat\ndög\n"}


def read(root, files, **settings):
    return Read(lay_out(root, {"a.jpg": None, **files}), **settings)


@pytest.mark.parametrize(
    "document", [via(version=1), {"_via_settings": {}, "_via_img_metadata": via()}]
)
def test_via_in_version_1_and_as_a_project(tmp_path, document):
    assert read(tmp_path, {"via.json": document}).objects() == OBJECTS


def test_via_shapes_with_no_class(tmp_path):
    shapes = [
        {"name": "polygon", "all_points_x": [10, 30, 30], "all_points_y": [5, 5, 25]},
        {"name": "circle", "cx": 50, "cy": 20, "r": 5},
        {"name": "ellipse", "cx": 50, "cy": 20, "rx": 10, "ry": 4, "theta": np.pi / 2},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    regions = [{"shape_attributes": shape, "region_attributes": {}} for shape in shapes]
    found = read(tmp_path, {"via.json": via(regions=regions)})
    boxes = [CAT[1], [45, 15, 55, 25], [46, 10, 54, 30]]
    assert found.objects() == [("object", box) for box in boxes]
    assert "point" in " ".join(problem.message for problem in found.problems)


def test_label_studio_shapes(tmp_path):
    values = [
        {"points": [[12.5, 12.5], [37.5, 12.5], [37.5, 62.5]], "polygonlabels": ["cat"]},
        # 20 wide and 10 high, turned clockwise about its corner at 40, 10.
        {"x": 50, "y": 25, "width": 25, "height": 25, "rotation": 90, "rectanglelabels": ["cat"]},
        {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["cat"]},
    ]
    boxes = [CAT[1], [30, 10, 40, 30], [32, 16, 48, 24]]
    assert read(tmp_path, {"l.json": label_studio(values)}).objects() == [("cat", b) for b in boxes]


def test_label_studio_brush(tmp_path):
    runs = [(0, 4 * (5 * 80 + 10)), (255, 4 * 20), (0, 4 * (35 * 80 - 30))]
    bits = f"{4 * 80 * 40:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits += "".join(f"111{length - 1:016b}{value:08b}" for value, length in runs)
    packed = [int(bits[i : i + 8].ljust(8, "0"), 2) for i in range(0, len(bits), 8)]
    value = {"format": "rle", "rle": packed, "brushlabels": ["cat"]}
    assert read(tmp_path, {"l.json": label_studio([value])}).objects() == [("cat", [10, 5, 30, 6])]


def test_label_studio_tasks_that_nobody_has_done_are_no_background(tmp_path):
    waiting = {"annotations": [], "data": {"image": "/data/local-files/?d=photos/b.jpg"}}
    found = read(tmp_path, {"l.json": [*label_studio(), waiting], "b.jpg": None})
    assert len(found.only) == 1 and "b.jpg" in found.message("unlabelled-images")


@pytest.mark.parametrize(
    "files",
    [
        {"result.json": coco("images/0a1b2c3d-a.jpg")},
        {"labels/0a1b2c3d-a.txt": YOLO, **NAMES},
        {"Annotations/0a1b2c3d-a.xml": voc("0a1b2c3d-a.jpg")},
    ],
)
def test_label_studios_upload_prefix_hides_no_photo(tmp_path, files):
    photo(tmp_path / "photos/a.jpg")
    found = Read(lay_out(tmp_path / "export", files), images=tmp_path / "photos")
    assert found.objects() == OBJECTS


def test_label_studios_yolo_ids_are_in_its_notes(tmp_path):
    notes = {
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dög"}],
        "info": {"contributor": "Label Studio"},
    }
    files = {"a.txt": YOLO, "classes.txt": "dög\ncat\n", "notes.json": notes}
    assert read(tmp_path, files).objects() == OBJECTS


def test_label_studios_coco_is_drawn_on_the_upright_photo(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    photo(tmp_path / "a.jpg", exif=exif)  # It is stored as 80x40, and shown as 40x80.
    document = coco(objects=[("cat", [5, 50, 25, 70]), ("dög", [0, 0, 1, 1])])
    document["annotations"][1] |= {
        "bbox": [20, 10, 40, 20],
        "segmentation": [ring([20, 10, 60, 30])],
    }
    document["info"] = {"contributor": "Label Studio"}
    found = Read(lay_out(tmp_path, {"result.json": document}))
    assert found.only.size(0) == (80, 40)
    assert found.objects() == [("cat", [5, 50, 25, 70]), ("dög", [10, 20, 30, 60])]


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace(";10;", ";10,0;"),
        "sep=;\r\n" + CSV.replace(",", ";").replace("\n", "\r\n"),
        CSV.replace(",", "\t").encode("utf-16"),
        "Labels of March,,\n\n" + CSV.replace(",", ", ") + ",,,,,,,\n",
        ",Image,X Min,Y Min,X Max,Y Max,Label\n0,a.jpg,10,5,30,25,cat\n1,a.jpg,40,10,70,30,dög",
    ],
)
def test_csv_however_a_spreadsheet_saved_it(tmp_path, text):
    assert read(tmp_path, {"labels.csv": text}).objects() == OBJECTS


def test_a_number_that_reads_two_ways_is_refused(tmp_path):
    found = read(tmp_path, {"l.csv": CSV.replace(",", ";").replace(";30;25", ";30,125;25")})
    assert "line 2: 30,125" in found.message("ambiguous-number")


def test_open_images_has_fractions_codes_and_groups(tmp_path):
    files = {
        "boxes.csv": "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
        "a,xclick,/m/01yrx,1,0.125,0.375,0.125,0.625,0\na,xclick,/m/0bt9lr,1,.5,.875,.25,.75,1\n",
        "class-descriptions-boxable.csv": "/m/01yrx,cat\n/m/0bt9lr,dög\n",
        "masks/a_m01yrx_0c.png": None,
    }
    found = read(tmp_path, files)
    assert found.objects() == OBJECTS and found.only.objects.crowd.tolist() == [False, True]
    assert "data.format=masks" in found.message("unused-labels")


@pytest.mark.parametrize(
    "extra", ["0.91", "7", "0.91 7", "0.2 0.3 2 0.3 0.4 1", "0.2 0.3 2 0.3 0.4 1 0 0 0"]
)
def test_yolo_rows_with_a_score_a_track_or_keypoints(tmp_path, extra):
    found = read(tmp_path, {"a.txt": YOLO.replace("\n", f" {extra}\n"), **NAMES})
    assert found.objects() == OBJECTS and not found.only.has_masks


def test_yolo_triangles_are_still_triangles(tmp_path):
    rows = "0 .125 .125 .375 .125 .375 .625\n1 .5 .25 .875 .25 .875 1\n"
    assert read(tmp_path, {"a.txt": rows, **NAMES}).objects() == [CAT, ("dög", [40, 10, 70, 40])]


def test_a_rotated_box_in_voc(tmp_path):
    box = f"<cx>20</cx><cy>15</cy><w>20</w><h>10</h><angle>{np.pi / 2}</angle>"
    entry = f"<object><type>robndbox</type><name>cat</name><robndbox>{box}</robndbox></object>"
    text = voc().replace("</annotation>", f"{entry}</annotation>")
    assert read(tmp_path, {"a.xml": text}).objects() == [*OBJECTS, ("cat", [15, 5, 25, 25])]


def test_the_shapes_of_x_anylabeling(tmp_path):
    shapes = [
        {"label": name, "shape_type": kind, "points": np.reshape(ring(box), (4, 2)).tolist()}
        | {"difficult": kind == "rectangle"}
        for (name, box), kind in zip(OBJECTS, ("quadrilateral", "rectangle"), strict=True)
    ]
    found = read(tmp_path, {"a.json": labelme(shapes=shapes)})
    assert found.objects() == OBJECTS and found.only.objects.difficult.tolist() == [False, True]


def test_labelme_rounds_a_masks_position(tmp_path):
    Image.fromarray(np.ones((2, 3), np.uint8)).save(tmp_path / "m.png")
    mask = base64.b64encode((tmp_path / "m.png").read_bytes()).decode()
    shape = {
        "label": "cat",
        "shape_type": "mask",
        "points": [[9.7, 4.6], [11.7, 5.6]],
        "mask": mask,
    }
    found = read(tmp_path / "set", {"a.json": labelme(shapes=[shape])})
    assert found.objects() == [("cat", [10, 5, 13, 7])]


def test_a_null_coordinate_in_labelme_names_its_shape(tmp_path):
    document = labelme()
    document["shapes"][1]["points"][0][0] = None
    (error,) = read(tmp_path, {"a.json": document}).errors
    assert "shape 2" in error.message and "dög" in error.message


def test_painted_masks_that_cvat_marks_as_crowds_get_a_warning(tmp_path):
    document, mask = coco(), {"size": [40, 80], "counts": [1610, 20, 1570]}
    document["annotations"][1] |= {"iscrowd": 1, "segmentation": mask}
    assert "data.crowds" in " ".join(
        p.message for p in read(tmp_path, {"l.json": document}).problems
    )


def test_visdrone(tmp_path):
    found = read(tmp_path, {"a.txt": "10,5,20,20,1,4,0,0\n40,10,30,20,0,0,0,0,\n"})
    assert found.objects() == [("car", CAT[1]), ("__ignore__", OBJECTS[1][1])]


SUPERVISELY = {"size": {}, "objects": [{"classTitle": "cat", "geometryType": "rectangle"}]}


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"ann/a.jpg.json": SUPERVISELY}, "Supervisely"),
        ({"gt/gt.txt": "1,1,912,484,97,109,0,7,1\n2,1,912,484,97,109,0,7,1\n"}, "MOT"),
        ({"a.txt": "1,-1,281.9,187.4,79.9,209.5,0.99,-1,-1,-1\n"}, "MOT"),
        ({"l.csv": "filename,file_size,region_shape_attributes\n"}, "VIA"),
    ],
)
def test_a_format_that_is_not_read_is_named(tmp_path, files, name):
    with pytest.raises(UsageError, match=f"{name}.*does not read"):
        read(tmp_path, files)
    assert name in read(tmp_path, {"l.json": coco()}).message("unused-labels")


def test_heic_photos(tmp_path):
    import pillow_heif

    colour = (200, 30, 90)
    pillow_heif.from_pillow(Image.new("RGB", (80, 40), colour)).save(tmp_path / "a.HEIC")
    found = Read(lay_out(tmp_path, {"l.json": coco("a.HEIC")}))
    assert found.objects() == OBJECTS
    np.testing.assert_allclose(found.only.pixels(0)[20, 40], colour, atol=4)


def test_the_harmless_note_on_roboflows_category_is_for_data_check_alone(cli, tmp_path):
    document = coco()
    for category in document["categories"]:
        category["supercategory"] = "pets"
    document["categories"].insert(0, {"id": 0, "name": "pets", "supercategory": "none"})
    lay_out(tmp_path / "set", {"a.jpg": None, "l.json": document})
    assert "unused-parent-category" in json.dumps(cli("data", "check", "set", "--json").json)
    assert "pets" not in cli("data", "convert", "set", "copy", "--to", "voc").err
