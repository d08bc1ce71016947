"""The peer of `detcli predict` for Mask R-CNN: from photos to boxes and RLE."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor, nn
from torchvision.models import resnet50
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d


def load_model(size: tuple[int, int] = (1333, 800), regions: int | None = None) -> nn.Module:
    """As torchvision builds it for trained weights: batch norm and the first stage are frozen."""
    body = _resnet_fpn_extractor(resnet50(norm_layer=FrozenBatchNorm2d), trainable_layers=3)
    counts = {"box_batch_size_per_image": regions, "rpn_post_nms_top_n_test": regions}
    model = MaskRCNN(body, 81, min_size=size[1], max_size=size[0], **counts if regions else {})
    model.load_state_dict(torch.load("model.pth"))
    return model


def read_photo(file: Path) -> Tensor:
    return torch.tensor(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)).permute(2, 0, 1) / 255


def detections_of(found: dict[str, Tensor]) -> list[dict[str, Any]]:
    """One image's output as JSON, with its masks as RLE."""
    masks = (found["masks"][:, 0] >= 0.5).cpu().numpy()
    columns = [found[name].tolist() for name in ("labels", "scores", "boxes")]
    detections = []
    for label, score, box, mask in zip(*columns, masks, strict=True):
        encoded = coco_mask.encode(np.asfortranarray(mask))
        encoded["counts"] = encoded["counts"].decode()
        detections.append({"label": str(label), "score": score, "box": box, "mask": encoded})
    return detections


@torch.inference_mode()
def main() -> None:
    model = load_model().eval()
    with Path("peer.jsonl").open("w") as lines:
        for file in sorted(Path("photos").iterdir()):
            (found,) = model([read_photo(file)])
            print(json.dumps({"detections": detections_of(found)}), file=lines)


if __name__ == "__main__":
    main()
