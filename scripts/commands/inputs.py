"""Writes a benchmark's photos, seeded weights and labels into the current folder."""

import contextlib
import json
import shutil
import struct
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from matplotlib import cbook
from pycocotools import mask as coco_mask
from torchvision.models.detection import maskrcnn_resnet50_fpn

from detcli.cli.main import run
from detcli.config.loader import load_config
from detcli.config.yolov2 import ConvLayer, DarknetConfig, RouteLayer

HEIGHT, WIDTH, CLASSES = 480, 640, 80
random = np.random.default_rng(0)


def detcli(words: str) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        if run(words.split()):
            raise RuntimeError(f"detcli {words} failed")


def write_photos(count: int) -> None:
    """Turned and zoomed views of Matplotlib's sample portrait."""
    portrait: Any = cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    Path("photos").mkdir()
    for number in range(count):
        view = cv2.getRotationMatrix2D((256, 300), random.uniform(-30, 30), random.uniform(0.5, 1))
        photo = cv2.warpAffine(portrait, view, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)
        cv2.imwrite(f"photos/{number:03}.jpg", photo)


def outline() -> Any:
    """A polygon (K, 2) like COCO's: some 28 points, and small more often than large."""
    angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(8, 49)))
    radii = 5 * 22 ** random.random() * random.uniform(0.6, 1, 2)
    centre = random.uniform(radii, (WIDTH, HEIGHT) - radii)
    return (centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])).round(2)


def entry(image: int, label: int, ring: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """What truth and results share, and the ring's RLE."""
    box = [*ring.min(0).round(2), *np.ptp(ring, axis=0).round(2)]
    (encoded,) = coco_mask.frPyObjects([ring.ravel().tolist()], HEIGHT, WIDTH)
    encoded["counts"] = encoded["counts"].decode()
    return {"image_id": image, "category_id": label, "bbox": box}, encoded


def write_truth(image_count: int, object_count: int) -> list[tuple[int, int, Any]]:
    """Gives each object's image, label and ring."""
    choices = random.integers((0, 1), (image_count, CLASSES + 1), (object_count, 2)).tolist()
    objects = [(image, label, outline()) for image, label in choices]
    annotations = []
    for number, (image, label, ring) in enumerate(objects, start=1):
        shared, encoded = entry(image, label, ring)
        area, rings = int(coco_mask.area(encoded)), [ring.ravel().tolist()]
        annotations.append(
            shared | {"id": number, "area": area, "iscrowd": 0, "segmentation": rings}
        )
    images = [
        {"id": i, "file_name": f"photos/{i:03}.jpg", "height": HEIGHT, "width": WIDTH}
        for i in range(image_count)
    ]
    categories = [{"id": label, "name": str(label)} for label in range(1, CLASSES + 1)]
    truth = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    Path("truth.json").write_text(json.dumps(truth))
    return objects


@torch.no_grad()
def maskrcnn(short_side: int = 800) -> None:
    """With batch norms calibrated on a photo, so that the outputs are finite and varied."""
    write_photos(8)
    write_truth(1, 40)
    torch.manual_seed(0)
    model = maskrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=CLASSES + 1, min_size=short_side
    ).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
            layer.weight.uniform_(0.2, 0.6)
            layer.bias.normal_(0.1, 0.1)
    model.roi_heads.box_predictor.cls_score.weight.mul_(10)
    photo = torch.tensor(cv2.imread("photos/000.jpg")).permute(2, 0, 1) / 255
    model.backbone(model.transform([photo])[0].tensors)
    torch.save(model.state_dict(), "model.pth")
    detcli("import torchvision model.pth --out model.safetensors")


def darknet(image_count: str) -> None:
    """The `yolov2` preset's network, with weights that keep the features at one scale."""
    write_photos(int(image_count))
    Path("one").mkdir()
    shutil.copy("photos/000.jpg", "one")
    body = dict(load_config("yolov2").model)["backbone"]
    assert isinstance(body, DarknetConfig)
    sections, values, channels = ["[net] width=416 height=416 channels=3"], [], [3]
    for layer in body.layers:
        inputs = channels[-1]
        if isinstance(layer, ConvLayer):
            outputs, fan_in = layer.filters or 5 * (5 + CLASSES), inputs * layer.size**2
            sections.append(
                f"[convolutional] filters={outputs} size={layer.size} stride=1 pad=1 "
                f"batch_normalize={int(layer.batch_norm)} activation={layer.activation}"
            )
            values.append(random.normal(0, 0.2, outputs))
            if layer.batch_norm:  # The scale, the mean and the variance.
                values += [np.full(outputs, value) for value in (1.0, 0.0, 1.0)]
            # In the last layer the class logits are spread wide, so that some boxes score well.
            spread = np.ones(outputs) if layer.filters else np.tile([1] * 5 + [6] * CLASSES, 5)
            kernels = random.normal(0, (1.8 / fan_in) ** 0.5, (outputs, fan_in))
            values.append((kernels * spread[:, None]).ravel())
        elif isinstance(layer, RouteLayer):
            outputs = sum(channels[1:][source] for source in layer.layers)
            sections.append(f"[route] layers={','.join(map(str, layer.layers))}")
        elif layer.type == "reorg":
            outputs = 4 * inputs
            sections.append("[reorg] stride=2")
        else:
            outputs = inputs
            sections.append("[maxpool] size=2 stride=2")
        channels.append(outputs)
    anchors = "0.57,0.68,1.87,2.06,3.34,5.47,7.88,3.53,9.77,9.17"
    sections.append(
        f"[region] anchors={anchors} classes={CLASSES} coords=4 num=5 softmax=1 thresh=0.2"
    )
    Path("model.cfg").write_text("\n".join(sections).replace(" ", "\n") + "\n")
    header = struct.pack("<3iq", 0, 2, 0, 0)
    Path("model.weights").write_bytes(header + np.concatenate(values, dtype="<f4").tobytes())
    detcli("import darknet model.cfg model.weights --resize stretch --out model.safetensors")
    like_opencv = "--set predict.nms_iou=0.4 --set predict.max_detections=100"
    detcli(f"export --model model.safetensors --out model.onnx {like_opencv}")


def results() -> None:
    """As many objects as COCO's val2017, and five detections for each, from near to far off."""
    detections = []
    for image, label, ring in write_truth(5000, 36_800):
        for error in (0.06, 0.15, 0.3, 0.6, 1):
            centre, sides = ring.mean(0), np.ptp(ring, axis=0)
            moved = (ring - centre) * np.exp(random.normal(0, error / 2, 2))
            moved = (moved + centre + sides * random.normal(0, error, 2)).clip(0, (WIDTH, HEIGHT))
            guess = label if random.random() > error / 2 else int(random.integers(CLASSES)) + 1
            shared, encoded = entry(image, guess, moved)
            score = round(random.random() ** (1 + 5 * error), 6)
            detections.append(shared | {"score": score, "segmentation": encoded})
    Path("results.json").write_text(json.dumps(detections))


if __name__ == "__main__":
    kinds: dict[str, Any] = {"maskrcnn": maskrcnn, "darknet": darknet, "results": results}
    kinds[sys.argv[1]](*sys.argv[2:])
