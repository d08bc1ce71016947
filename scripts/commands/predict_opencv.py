"""The peer of `detcli predict` for a Darknet network: from a folder of photos to boxes."""

import json
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

SCORE, CAP = 0.25, 100  # The region layer does NMS itself, at an IoU of 0.4.


def main(folder: str) -> None:
    network = cv2.dnn.readNetFromDarknet("model.cfg", "model.weights")
    with Path("peer.jsonl").open("w") as lines:
        for file in sorted(Path(folder).iterdir()):
            photo: Any = cv2.imread(str(file))
            network.setInput(
                cv2.dnn.blobFromImage(photo.astype("f"), 1 / 255, (416, 416), swapRB=True)
            )
            region, sides = network.forward(), np.tile(photo.shape[1::-1], 2)
            rows, labels = np.nonzero(region[:, 5:] > SCORE)
            scores, boxes = region[rows, 5 + labels], region[rows, :4] * sides
            boxes[:, :2] -= boxes[:, 2:] / 2
            boxes[:, 2:] += boxes[:, :2]
            detections = [
                {
                    "label": str(labels[i]),
                    "score": float(scores[i]),
                    "box": boxes[i].clip(0, sides).tolist(),
                }
                for i in np.argsort(-scores)[:CAP]
            ]
            print(json.dumps({"detections": detections}), file=lines)


if __name__ == "__main__":
    main(sys.argv[1])
