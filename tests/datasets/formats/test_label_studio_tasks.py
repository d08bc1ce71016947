"""The shapes of Label Studio's exports, as its converter and its editor write them."""

import base64

import numpy as np
import pytest

from tests.datasets.files import CAT_MASK, OBJECTS, Read, label_studio, png, read_with_photo

SIZE = {"original_width": 80, "original_height": 40}
CAT = {"x": 12.5, "y": 12.5, "width": 25, "height": 50}
DOG = {"x": 50, "y": 25, "width": 37.5, "height": 50}
SHAPES = {"cat": CAT, "dög": DOG}
IMAGE = {"image": "/data/upload/1/a.jpg"}
(TASK,) = label_studio()


def result(key, tool, value, to_name="image", **extras):
    return {"id": key, "from_name": tool, "to_name": to_name, **SIZE, "value": value, **extras}


def task(results, data=IMAGE):
    return {"id": 1, "data": data, "annotations": [{"result": results}]}


def with_second_tool(key, wrap):
    pairs = [(name, tool) for name in SHAPES for tool in ("box", "kind")]
    said = {name: {"box": {}, "kind": {key: wrap(name)}} for name in SHAPES}
    return task([result(name, tool, SHAPES[name] | said[name][tool]) for name, tool in pairs])


def minimal(**tools):
    return {**IMAGE, "id": 1, **tools, "annotator": 1, "annotation_id": 1}


BARE = [shape | SIZE for shape in SHAPES.values()]
LABELLED = [shape | SIZE | {"labels": [name]} for name, shape in SHAPES.items()]
EXPORTS = {
    "labels apart": [with_second_tool("labels", lambda name: [name])],
    "choices": [with_second_tool("choices", lambda name: [name])],
    "a taxonomy": [with_second_tool("taxonomy", lambda name: [["animal", name]])],
    "one task": TASK,
    "cloud storage": {**TASK["annotations"][0], "task": {"id": 1, "data": IMAGE}},
    "no sizes": [
        task([{"from_name": "l", "value": s | {"labels": [n]}} for n, s in SHAPES.items()])
    ],
    "a relation and a choice for the image": [
        task(
            [
                *TASK["annotations"][0]["result"],
                {"from_id": "0", "to_id": "1", "type": "relation", "labels": ["chases"]},
                {"id": "c", "from_name": "weather", "value": {"choices": ["rain"]}},
            ]
        )
    ],
    "min with two tools": [minimal(box=BARE, label=LABELLED, text=["x", "y"])],
    "min with choices": [minimal(box=BARE, kind=list(SHAPES))],
    "min with its keys in another order": [{"kind": list(SHAPES)} | minimal(box=BARE)],
    "min with the latest first": [
        minimal(label=LABELLED) | {"created_at": "2024-02-01T10:00:00Z"},
        minimal(label=LABELLED[:1]) | {"created_at": "2024-01-01T10:00:00Z"},
    ],
    "min with a task that waits": [
        minimal(label=LABELLED),
        {"image": "b.jpg", "id": 2, "annotator": "", "annotation_id": None},
    ],
}


@pytest.mark.parametrize("export", EXPORTS)
def test_every_shape_of_export_gives_the_same_objects(tmp_path, export):
    found = read_with_photo(tmp_path, {"l.json": EXPORTS[export]})
    assert (found.format, len(found.only), found.objects()) == ("label-studio", 1, OBJECTS)


def test_labels_beat_choices_unless_the_choice_is_set(tmp_path):
    values = [CAT | {"rectanglelabels": ["cat"]}, CAT | {"choices": ["young"]}]
    export = [task([result("a", "label", values[0]), result("a", "age", values[1])])]
    found = read_with_photo(tmp_path, {"l.json": export})
    assert found.only.classes == ("cat",) and "age" in found.message("several-attributes")
    assert Read(tmp_path, class_field="age").only.classes == ("young",)


def two_images(data, first, second):
    cat, dog = (shape | {"labels": [name]} for name, shape in SHAPES.items())
    results = [result("q", "l", dog, **second), result("p", "l", cat, **first)]
    return {"l.json": [task(results, data)], "b.jpg": None}


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [
        ({"right": "b.jpg", "left": "a.jpg"}, {"to_name": "left"}, {"to_name": "right"}),
        ({"image1": "a.jpg", "image2": "b.jpg"}, {"to_name": "img-1"}, {"to_name": "img-2"}),
        ({"images": ["a.jpg", "b.jpg"]}, {"item_index": 0}, {"item_index": 1}),
        ({"pages": [{"url": "a.jpg"}, {"url": "b.jpg"}]}, {"to_name": "p_0"}, {"to_name": "p_1"}),
    ],
)
def test_each_region_is_on_its_own_image(tmp_path, data, first, second):
    dataset = read_with_photo(tmp_path, two_images(data, first, second)).only
    names = [dataset.path(image).name for image in dataset.image_indices]
    assert dict(zip(names, dataset.objects.labels, strict=True)) == {"a.jpg": 0, "b.jpg": 1}


def test_images_that_cannot_be_told_apart_are_refused(tmp_path):
    files = two_images({"day": "a.jpg", "night": "b.jpg"}, {"to_name": "p"}, {"to_name": "q"})
    assert "a.jpg, b.jpg" in read_with_photo(tmp_path, files).message("ambiguous-image")


def test_an_image_shown_for_reference_is_no_background(tmp_path):
    files = two_images({"sample": "b.jpg", "image": "a.jpg"}, {}, {})
    found = read_with_photo(tmp_path, files)
    assert len(found.only) == 1 and "b.jpg" in found.message("unlabelled-images")


def test_bitmasks_and_closed_vectors(tmp_path):
    pixels = np.zeros((40, 80, 4), np.uint8)
    pixels[CAT_MASK, 3] = 255
    corners = [{"x": 50, "y": 25}, {"x": 87.5, "y": 25}, {"x": 87.5, "y": 75}]
    address = f"data:image/png;base64,{base64.b64encode(png(pixels)).decode()}"
    values = [
        {"imageDataURL": address, "bitmasklabels": ["cat"]},
        {"vertices": corners, "closed": True, "vectorlabels": ["dög"]},
        {"vertices": corners, "closed": False, "vectorlabels": ["road"]},
    ]
    found = read_with_photo(tmp_path, {"l.json": label_studio(values)})
    assert found.objects() == OBJECTS and "skipped-shape" in found.codes
