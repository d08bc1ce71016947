"""Small datasets written by hand, each in the form that its tool's documentation gives."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from detcli.config.data import DataConfig
from detcli.datasets import synth
from detcli.datasets.checks.problems import Problems
from detcli.datasets.reader import DatasetReader
from detcli.outputs.folder import OutputFolder
from detcli.structures import rle

WIDTH, HEIGHT = 80, 40
OBJECTS = [("cat", [10, 5, 30, 25]), ("dög", [40, 10, 70, 30])]
NAMES = [name for name, _ in OBJECTS]


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content, ensure_ascii=False, indent=1)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def output(folder):
    started = OutputFolder(Path(folder), "dataset")
    started.start()
    return started


def write_shapes(folder, images, size=128):
    synth.write_shapes(output(folder), images, size)


def photo(path, size=(WIDTH, HEIGHT), **options):
    """Noise that differs from path to path."""
    pixels = np.random.default_rng(list(str(path).encode())).integers(
        0, 255, (*size[::-1], 3), np.uint8
    )
    Image.fromarray(pixels).save(write(path, b""), **options)
    return Path(path)


def ring(box):
    x1, y1, x2, y2 = box
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def coco(image="a.jpg", objects=OBJECTS, **extras):
    return {
        "images": [{"id": 7, "file_name": image, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(NAMES)],
        "annotations": [
            {
                "id": i + 1,
                "image_id": 7,
                "category_id": NAMES.index(name) + 1,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                **extras,
            }
            for i, (name, (x1, y1, x2, y2)) in enumerate(objects)
        ],
    }


def voc(image="a.jpg", objects=OBJECTS, size=(WIDTH, HEIGHT)):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    lines = [
        f"<object><name>{name}</name><bndbox>{corners.format(*box)}</bndbox></object>"
        for name, box in objects
    ]
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return "\n".join(
        ["<annotation>", f"<filename>{image}</filename>", sides, *lines, "</annotation>"]
    )


YOLO = "0 0.25 0.375 0.25 0.5\n1 0.6875 0.5 0.375 0.5\n"


def labelme(image="a.jpg", shapes=None, **extras):
    boxes = [
        {"label": name, "shape_type": "rectangle", "points": [box[:2], box[2:]]}
        for name, box in OBJECTS
    ]
    sides = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    return {
        "shapes": boxes if shapes is None else shapes,
        "imagePath": image,
        "imageData": None,
        **sides,
        **extras,
    }


def cvat(images=('name="a.jpg"',), shapes=None):
    boxes = "".join(
        '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'.format(name, *box)
        for name, box in OBJECTS
    )
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES)
    frames = "".join(
        f'<image {image} width="{WIDTH}" height="{HEIGHT}">\n{shapes or boxes}</image>'
        for image in images
    )
    meta = f"<meta><task><labels>{labels}</labels></task></meta>"
    return f"<annotations><version>1.1</version>{meta}{frames}</annotations>"


def via(version=2, regions=None):
    regions = regions or [
        {
            "shape_attributes": {
                "name": "rect",
                "x": x1,
                "y": y1,
                "width": x2 - x1,
                "height": y2 - y1,
            },
            "region_attributes": {"animal": name},
        }
        for name, (x1, y1, x2, y2) in OBJECTS
    ]
    regions = regions if version == 2 else {str(i): each for i, each in enumerate(regions)}
    return {"a.jpg99": {"filename": "a.jpg", "size": 99, "regions": regions, "file_attributes": {}}}


def label_studio(values=None, image="/data/upload/3/0a1b2c3d-a.jpg"):
    values = values or [
        {"x": 12.5, "y": 12.5, "width": 25, "height": 50, "rectanglelabels": ["cat"]},
        {"x": 50, "y": 25, "width": 37.5, "height": 50, "rectanglelabels": ["dög"]},
    ]
    sides = {"original_width": WIDTH, "original_height": HEIGHT}
    result = [{"id": str(i), **sides, "value": value} for i, value in enumerate(values)]
    return [{"annotations": [{"result": result, "was_cancelled": False}], "data": {"image": image}}]


CREATEML = [
    {
        "image": "a.jpg",
        "annotations": [
            {"label": "cat", "coordinates": {"x": 20, "y": 15, "width": 20, "height": 20}},
            {"label": "dög", "coordinates": {"x": 55, "y": 20, "width": 30, "height": 20}},
        ],
    }
]
CSV = """filename,width,height,class,xmin,ymin,xmax,ymax
a.jpg,80,40,cat,10,5,30,25
a.jpg,80,40,dög,40,10,70,30
"""

ONE_IMAGE = {
    "coco": {"labels.json": coco()},
    "voc": {"a.xml": voc()},
    "yolo": {"a.txt": YOLO, "classes.txt": "cat\ndög\n"},
    "labelme": {"a.json": labelme()},
    "cvat": {"annotations.xml": cvat()},
    "via": {"via_region_data.json": via()},
    "label-studio": {"project-3.json": label_studio()},
    "createml": {"annotations.json": CREATEML},
    "csv": {"labels.csv": CSV},
    "kitti": {
        "a.txt": "cat 0.00 0 -1.5 10 5 30 25 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n"
        "dög 0.00 0 -1.5 40 10 70 30 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n"
    },
    "dota": {"a.txt": "gsd:0.1\n10 5 30 5 30 25 10 25 cat 0\n40 10 70 10 70 30 40 30 dög 0\n"},
}


def lay_out(root, files):
    """Write files by their paths. None stands for a photo."""
    for name, content in files.items():
        photo(root / name) if content is None else write(root / name, content)
    return root


class Read:
    """A dataset with all its splits, and its problems."""

    def __init__(self, path, **settings):
        problems = Problems()
        source = DatasetReader(path, DataConfig(**settings), problems)
        self.format, self.splits, self.problems = source.format, source.read_all(), list(problems)
        self.codes = {problem.code for problem in self.problems}
        self.errors = [problem for problem in self.problems if problem.severity == "error"]

    @property
    def only(self):
        assert not self.errors
        (dataset,) = self.splits.values()
        return dataset

    def objects(self, split=None):
        assert not self.errors
        dataset = self.splits[split] if split else self.only
        names = [*dataset.classes, "__ignore__"]
        rows = zip(dataset.objects.labels, dataset.objects.boxes.round(4).tolist(), strict=True)
        return [(names[label], box) for label, box in rows]

    def message(self, code):
        return " ".join(f"{p.file}: {p.message}" for p in self.problems if p.code == code)


CAT_MASK = np.zeros((HEIGHT, WIDTH), bool)
CAT_MASK[5:25, 10:30] = True


def mask_of(read, row=0):
    return rle.decode(read.only.rle(row, 0))


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "png")
    return content.getvalue()


def read_with_photo(root, files, **settings):
    return Read(lay_out(root, {"a.jpg": None, **files}), **settings)
