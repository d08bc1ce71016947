"""A backend that needs no training."""

import cv2
import numpy as np

from detcli.inference.backends.interface import Backend
from detcli.structures.instances import Instances


class WhiteBlobs(Backend):
    """A perfect detector, which is even surer of a piece than of a whole object."""

    feeding_threads, queue_depth = 2, 4

    def __init__(self, batch_size=3, fits=99):
        self.size, self.fits, self.batches = batch_size, fits, []

    def batch_size(self, canvas, options):
        return self.size

    def detect(self, batch, options):
        self.batches.append([image.placement.canvas for image in batch])
        if len(batch) > self.fits:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return [self.blobs(image.pixels) for image in batch]

    def blobs(self, pixels):
        stats = cv2.connectedComponentsWithStats((pixels[..., 0] > 230).astype(np.uint8))[2][1:]
        boxes = np.float32(np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]))
        masks = np.ones((len(boxes), 28, 28), np.float32)
        scores = np.float32(1 - stats[:, 4] / 9999)
        return Instances(boxes, np.zeros(len(boxes), np.int64), scores, masks)
