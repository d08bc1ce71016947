"""What a mask's regions are: objects, pieces of one, or strays."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from detcli.config.data import DataConfig
from detcli.datasets.splits.build import training_sets
from tests.datasets.files import HEIGHT, WIDTH, Read, lay_out, png
from tests.datasets.formats.test_masks import BOXES, PARTS, PLAIN, one_mask, painted

BBBC039 = Path(__file__).parents[4] / "shared/data/bbbc039"


def mask_set(root, images, others=None, **settings):
    for name, pixels in enumerate(images):
        lay_out(root, {f"images/p{name}.jpg": None, f"masks/p{name}.png": png(pixels)})
    return Read(lay_out(root, others or {}), **settings)


def squares(values, side=6):
    """A square of each value, on a grid of 5 by 3 with room for another to the right of each."""
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    for place, value in enumerate(values):
        y, x = 1 + 13 * (place // 5), 1 + 16 * (place % 5)
        pixels[y : y + side, x : x + side] = value
    return pixels


def cells(count, touching):
    """`count` squares of the value 1, of which the first have one of the value 2 against them."""
    return squares([1] * count) + np.roll(squares([2] * touching), 6, axis=1)


@pytest.mark.parametrize(
    "counts",
    [
        [(15, 2)],
        [(4, 1)],
        [(12, 2), (15, 3), (9, 1), (14, 2)],
        [(4, 1), (3, 0), (5, 2), (2, 0), (0, 0)],
    ],
)
def test_values_that_only_part_touching_objects_are_neither_objects_nor_classes(tmp_path, counts):
    found = mask_set(tmp_path, [cells(*each) for each in counts])
    assert np.diff(found.only.starts).tolist() == list(map(sum, counts))
    assert found.only.classes == ("object",) and set(found.only.objects.areas) == {36}


def test_a_few_values_that_are_used_over_and_over_are_no_objects(tmp_path):
    lay_out(tmp_path, {"images/a.jpg": None, "instances/a_inst.png": png(squares([1, 2, 3] * 5))})
    assert len(Read(tmp_path).objects()) == 15


@pytest.mark.parametrize("kinds", [[2, 2, 2, 2], [1, 2, 3, 3]])
def test_classes_with_many_objects_stay_classes(tmp_path, kinds):
    found = mask_set(tmp_path, [squares(np.arange(15) % count + 1) for count in kinds])
    assert len(found.objects()) == 60 and len(found.only.classes) == max(kinds)


def test_a_class_inside_another_stays_a_class(tmp_path):
    pixels = squares([1] * 12, side=10) + np.roll(squares([1] * 4, side=4), (3, 3), (0, 1))
    assert mask_set(tmp_path, [pixels] * 4).only.class_counts().tolist() == [48, 16]


def test_an_object_that_others_cut_into_pieces_stays_one(tmp_path):
    pixels = np.zeros((HEIGHT, WIDTH), np.uint8)
    pixels[10:20, 5:70] = 1
    pixels[5:30, 20:25], pixels[5:30, 45:50] = 2, 3
    boxes = [box for _, box in mask_set(tmp_path, [pixels]).objects()]
    assert boxes == [[5, 10, 70, 20], [20, 5, 25, 30], [45, 5, 50, 30]]


@pytest.mark.slow
@pytest.mark.skipif(not BBBC039.is_dir(), reason="needs the BBBC039 sample")
def test_the_published_counts_of_bbbc039():
    counts = {name: part.class_counts().tolist() for name, part in Read(BBBC039).splits.items()}
    assert counts == {"train": [6053], "val": [1582]}


@pytest.mark.parametrize(
    ("values", "stray", "legend", "wanted"),
    [
        ((255, 255, 255), 255, None, PLAIN),
        ((255, 255, 255), 7, None, PLAIN),
        ((1, 2, 3), 1, None, PLAIN),
        ((1, 2, 3), 4, None, PLAIN),
        ((1, 1, 2), 2, {"classes.txt": "bolt\nnut"}, PARTS),
        ((1, 1, 2), 9, {"classes.txt": "bolt\nnut"}, PARTS),
    ],
)
def test_a_stray_is_no_object_and_stretches_no_box(tmp_path, values, stray, legend, wanted):
    pixels = painted(*values)
    pixels[38, 78] = pixels[36:38, 1:3] = stray
    found = one_mask(tmp_path, png(pixels), others=legend)
    assert found.objects() == wanted and found.codes == {"stray-pixels"}
    assert "a.png: has stray pixels, which were dropped: 2 of" in found.message("stray-pixels")


def test_a_stray_stretches_no_box_among_objects_that_have_small_pieces(tmp_path):
    pixels = painted(1, 2, 3)
    pixels[21:24, 4:7] = pixels[38, 78] = 1
    assert one_mask(tmp_path, png(pixels)).objects() == [("object", [4, 4, 20, 24]), *PLAIN[1:]]


def test_a_pixel_of_another_value_makes_no_hole_in_a_binary_mask(tmp_path):
    pixels = painted(255, 255, 255)
    pixels[10, 10] = 254
    assert sorted(one_mask(tmp_path, png(pixels)).only.objects.areas) == [256, 256, 384]


@pytest.mark.parametrize("sides", [[1], [2], [1, 2, 3], [1, 2, 4, 12], [2, 2, 2, 2, 12]])
def test_objects_that_really_are_tiny_are_kept(tmp_path, sides):
    counts = [1 if side == 12 else 15 for side in sides]
    masks = [squares([255] * count, side) for count, side in zip(counts, sides, strict=True)]
    found = mask_set(tmp_path, masks)
    assert np.diff(found.only.starts).tolist() == counts and "stray-pixels" not in found.codes


def test_a_class_of_tiny_objects_is_kept_beside_large_ones(tmp_path):
    pixels = painted(1, 1, 1)
    pixels[38, [10, 20]] = 2
    found = one_mask(tmp_path, png(pixels), others={"classes.txt": "leaf\nmite"})
    assert found.only.class_counts().tolist() == [3, 2]


def test_a_run_keeps_to_how_it_read_its_masks(tmp_path):
    speckled = painted(255, 255, 255)
    speckled[38, 78] = 255
    assert len(mask_set(tmp_path, [speckled], min_mask_area=1).objects()) == len(BOXES) + 1
    config = DataConfig(path=tmp_path, val_share=0)
    record = training_sets(config).record
    assert (record.readings[0].masks, record.readings[0].min_mask_area) == ("binary", 9)
    mask_set(tmp_path, [speckled, cells(15, 2), squares([1] * 15, side=1)])
    assert training_sets(config, record).train.object_counts().tolist() == [3, 15, 0]


def soft_discs(*levels):
    large = np.zeros((8 * HEIGHT, 8 * WIDTH), np.uint8)
    for place, level in enumerate(levels):
        cv2.circle(large, (100 + 203 * place, 150), 50, level, cv2.FILLED)
    return cv2.resize(large, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("last", [(255, 176), (255, 90), (128, 128)])
@pytest.mark.parametrize("kind", ["auto", "binary"])
def test_a_faint_object_reads_as_a_bright_one_and_changes_no_other(tmp_path, last, kind):
    others = [soft_discs(255, 255), soft_discs(255), soft_discs(255)]
    wanted = mask_set(tmp_path / "bright", [*others, soft_discs(255, 255)])
    found = mask_set(tmp_path / "faint", [*others, soft_discs(*last)], masks=kind)
    assert found.objects() == wanted.objects() and len(wanted.objects()) == 6
    assert found.only.objects.areas == pytest.approx(wanted.only.objects.areas, abs=2)


def test_one_hard_mask_in_another_grey_joins_no_objects(tmp_path):
    masks = [painted(255, 255), painted(255), painted(255), painted(255, 176)]
    assert mask_set(tmp_path, masks).only.class_counts().tolist() == [6]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", ""),
        ("labelmap.txt", "# label:color_rgb:parts:actions\n"),
        ("class_dict.csv", "name,r,g,b\n"),
        ("classes.json", "{}"),
        ("classes.yaml", "\n"),
    ],
)
def test_an_empty_list_of_classes_is_named_and_hides_no_other(tmp_path, name, text):
    others = {name: text, "masks/legend.txt": "bolt\nnut"}
    found = one_mask(tmp_path, png(painted(1, 1, 2)), others=others)
    assert f"{name}: lists no classes" in found.message("empty-class-list")
    assert found.objects() == PARTS
