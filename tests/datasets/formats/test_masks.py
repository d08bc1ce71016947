"""Mask images, in each of the ways that people save and name them."""

import io

import numpy as np
import pytest
from PIL import Image

from detcli.errors import UsageError
from tests.datasets.files import (
    CAT_MASK,
    HEIGHT,
    OBJECTS,
    WIDTH,
    Read,
    lay_out,
    mask_of,
    voc,
    write,
)

BOXES = [[4, 4, 20, 20], [30, 8, 46, 32], [56, 16, 72, 32]]
PLAIN = [("object", box) for box in BOXES]
PARTS = list(zip(["bolt", "bolt", "nut"], BOXES, strict=True))
RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)


def painted(*values, background=0, kind=np.uint8):
    """Each of `BOXES` in a value or a colour. None leaves that one out."""
    pixels = np.full((HEIGHT, WIDTH, *np.shape(background)), background, kind)
    for value, (x1, y1, x2, y2) in zip(values, BOXES, strict=False):
        if value is not None:
            pixels[y1:y2, x1:x2] = value
    return pixels


def saved(pixels, format="PNG", palette=None, **options):
    image = Image.fromarray(pixels)
    if palette:
        image.putpalette([level for colour in palette for level in colour])
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def one_mask(root, content, name="a.png", others=None, **settings):
    files = {"images/a.jpg": None, f"masks/{name}": content, **(others or {})}
    return Read(lay_out(root, files), **settings)


def with_soft_edges():
    pixels = painted(255, 255, 255)
    for x1, y1, x2, y2 in BOXES:
        pixels[y1:y2, x1 - 1] = 10 + 4 * np.arange(y2 - y1)
        pixels[y1:y2, x2 - 1] = 250 - 4 * np.arange(y2 - y1)
    return pixels


def in_alpha(colours):
    return np.dstack([np.broadcast_to(colours, (HEIGHT, WIDTH, 3)), painted(255, 255, 255)])


NOISE = np.random.default_rng(0).integers(0, 255, (HEIGHT, WIDTH, 3), np.uint8)
ONE_CLASS = {
    "white": ("a.png", saved(painted(255, 255, 255))),
    "ones": ("a.png", saved(painted(1, 1, 1))),
    "one bit": ("a.png", saved(painted(1, 1, 1) > 0)),
    "black on white": ("a.png", saved(painted(0, 0, 0, background=255))),
    "red": ("a.png", saved(painted(RED, RED, RED, background=(0, 0, 0)))),
    "soft": ("a.png", saved(with_soft_edges())),
    "jpeg": ("a.jpg", saved(painted(255, 255, 255), "JPEG", quality=75)),
    "gif": ("a.gif", saved(painted(255, 255, 255), "GIF")),
    "alpha": ("a.png", saved(in_alpha(np.uint8(0)))),
    "cut-out photo": ("a.png", saved(in_alpha(NOISE))),
    "floats": ("a.tif", saved(painted(1, 1, 1, kind=np.float32), "TIFF")),
    "ids": ("a.png", saved(painted(1, 2, 3))),
    "16-bit ids": ("a.tif", saved(painted(300, 301, 900, kind=np.uint16), "TIFF")),
    "colours": ("a.png", saved(painted(BLUE, GREEN, RED, background=(0, 0, 0)))),
}


@pytest.mark.parametrize("way", ONE_CLASS)
def test_three_objects_however_they_were_saved(tmp_path, way):
    name, content = ONE_CLASS[way]
    found = one_mask(tmp_path, content, name)
    assert sorted(found.objects()) == PLAIN
    assert sorted(found.only.objects.areas) == [256, 256, 384]


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ("binary", PLAIN),
        ("instances", [("object", [4, 4, 46, 32]), PLAIN[2]]),
        ("regions", PLAIN),
        ("classes", list(zip("112", BOXES, strict=True))),
    ],
)
def test_the_setting_decides_the_kind(tmp_path, kind, wanted):
    found = one_mask(tmp_path, saved(painted(1, 1, 2)), masks=kind)
    assert found.objects() == wanted and "mask-kind" not in found.codes


def test_a_kind_that_cannot_be_told_gets_a_warning_and_the_choice_is_said(cli, tmp_path):
    found = one_mask(tmp_path / "set", saved(painted(1, 1, 2)))
    assert "data.masks=" in found.message("mask-kind")
    assert "each value is an object" in cli("data", "check", "set").err


def test_a_list_of_classes_that_does_not_fit_the_values_gets_a_warning(tmp_path):
    found = one_mask(tmp_path, saved(painted(1, 2, 3)), others={"classes.txt": "bolt\nnut"})
    assert "not used for the masks' values, such as 3" in found.message("mask-kind")


def test_one_object_in_pieces_is_told_from_the_other_files(tmp_path):
    masks = {"a": (1, 1), "b": (1, 2, 3), "c": (1, 2), "d": (1, 2, 3)}
    for name, values in masks.items():
        lay_out(tmp_path, {f"{name}.jpg": None, f"{name}_mask.png": saved(painted(*values))})
    found = Read(tmp_path)
    assert np.diff(found.only.starts).tolist() == [1, 3, 2, 3] and not found.problems


COLOURED = painted(RED, RED, GREEN, background=(68, 1, 84))


@pytest.mark.parametrize(
    ("name", "legend", "pixels"),
    [
        ("classes.txt", "background\nbolt\nnut\n", painted(1, 1, 2)),
        ("classes.txt", "bolt\r\nnut", painted(1, 1, 2)),
        ("labels.txt", "__ignore__\n_background_\nbolt\nnut\n", painted(1, 1, 2)),
        ("labelmap.txt", "7 bolt\n26 nut\n", painted(7, 7, 26)),
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, bolt\n2, nut", painted(1, 1, 2)),
        ("classes.json", {"bolt": 100, "nut": 200}, painted(100, 100, 200)),
        ("classes.yaml", "names: {1: bolt, 2: nut}", painted(1, 1, 2)),
        ("class_dict.csv", "name,r,g,b\nvoid,68,1,84\nbolt,200,0,0\nnut,0,200,0", COLOURED),
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nbolt:200,0,0::\nnut:0,200,0::",
            COLOURED,
        ),
        ("class_dict.csv", "b;g;name;r\n0.0;0.0;bolt;200.0\n0.0;200.0;nut;0.0", COLOURED),
        ("label_colors.txt", "200 0 0\tbolt\n0 200 0\tnut\n", COLOURED),
        ("classes.json", {"bolt": "#c80000", "nut": "#00C800"}, COLOURED),
    ],
)
def test_a_file_beside_the_masks_names_their_classes(tmp_path, name, legend, pixels):
    found = one_mask(tmp_path, saved(pixels), others={name: legend})
    assert sorted(found.objects()) == PARTS and not found.problems


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("w0_img.tif", "w0_masks.tif"),
        ("w0.png", "w0_cp_masks.png"),
        ("images/w0.tif", "masks/w0.tif"),
        ("images/image7.png", "labels/mask7.png"),
        ("PNGImages/ped1.png", "PedMasks/ped1_mask.png"),
        ("a.jpg", "a.png"),
    ],
)
def test_a_mask_finds_its_photo_and_by_products_are_no_photos(tmp_path, photo, mask):
    content = saved(painted(1, 2, 3), "TIFF" if mask.endswith("tif") else "PNG")
    found = Read(lay_out(tmp_path, {photo: None, mask: content, "w0_flows.tif": None}))
    assert (len(found.only), found.only.path(0), found.objects()) == (1, tmp_path / photo, PLAIN)


@pytest.mark.parametrize(
    ("photo", "masks", "wanted"),
    [
        ("ab12/images/ab12.png", [f"ab12/masks/{name}.png" for name in ("0f", "7e", "c3")], PLAIN),
        ("images/a.jpg", [f"masks/a/{i}.png" for i in range(3)], PLAIN),
        ("images/a.jpg", [f"masks/a_{i}.png" for i in range(3)], PLAIN),
        ("a.jpg", [f"a_mask{i}.png" for i in range(3)], PLAIN),
        ("images/a.jpg", [f"masks/a_{n}.png" for n in ("bolt_1", "bolt_2", "nut_1")], PARTS),
    ],
)
def test_a_file_for_each_object(tmp_path, photo, masks, wanted):
    files = {name: saved(painted(*[None] * i, 255)) for i, name in enumerate(masks)}
    found = Read(lay_out(tmp_path, {photo: None, **files}))
    assert len(found.only) == 1 and found.objects() == wanted


def test_a_folder_for_each_class(tmp_path):
    masks = {"masks/bolt/a.png": painted(255, 255), "masks/nut/a.png": painted(None, None, 255)}
    files = {name: saved(pixels) for name, pixels in masks.items()}
    assert Read(lay_out(tmp_path, {"images/a.jpg": None, **files})).objects() == PARTS


@pytest.mark.parametrize("names", [{"Annotations/a.xml": voc(objects=PARTS)}, None])
def test_the_two_masks_of_voc(tmp_path, names):
    palette = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), *[(224, 224, 192)] * 252]
    objects, classes = painted(1, 2, 3), painted(1, 1, 2)
    objects[3, 4:20] = classes[3, 4:20] = 255  # VOC's outline
    files = {
        "JPEGImages/a.jpg": None,
        "SegmentationObject/a.png": saved(objects, palette=palette),
        "SegmentationClass/a.png": saved(classes, palette=palette),
        **(names or {"class_names.txt": "_background_\nbolt\nnut\n"}),
    }
    found = Read(lay_out(tmp_path, files))
    assert found.objects() == PARTS and found.only.objects.has_mask.all()
    assert "unused-labels" not in found.codes


def test_photos_that_are_named_like_masks_are_not_read_as_such(tmp_path):
    found = one_mask(tmp_path, saved(NOISE, "JPEG"), "a.jpg")
    assert [problem.code for problem in found.errors] == ["photos-as-masks"]


def test_masks_with_no_photos_are_refused(tmp_path):
    with pytest.raises(UsageError, match="no labels in a known format"):
        Read(lay_out(tmp_path, {"masks/a.png": saved(painted(1))}))


@pytest.mark.parametrize("name", ["PedMasks/a_mask.png", "masks/a.png", "photos/a-seg.png"])
@pytest.mark.parametrize("kind", ["palette", "grey", "16-bit"])
def test_png_masks_hold_an_object_for_each_value(tmp_path, name, kind):
    values = CAT_MASK.astype(np.uint16 if kind == "16-bit" else np.uint8)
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
    assert np.array_equal(mask_of(found), CAT_MASK)
