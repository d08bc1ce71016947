"""Mask R-CNN's `auto` settings, worked out from the training set."""

import logging

import numpy as np

from detcli.config.maskrcnn import MaskRcnnConfig, RpnConfig
from detcli.config.model import InputConfig
from detcli.data.dataset import Dataset
from detcli.errors import UsageError
from detcli.models.survey import object_scale, object_sizes, small_object_scale

log = logging.getLogger(__name__)

# The level at stride 4 is the costliest by far, and pays only for objects smaller than this.
_TINY_OBJECT = 11


def settle(config: MaskRcnnConfig, dataset: Dataset) -> MaskRcnnConfig:
    input, stride = config.input, config.pyramid.finest_stride
    if stride == "auto":
        stride = 4 if small_object_scale(dataset, input) < _TINY_OBJECT else 8
    masks = config.mask_head.enabled
    if masks is True and not dataset.has_masks:
        raise UsageError(
            "The dataset has no masks to learn. Pass --set model.mask_head.enabled=auto."
        )
    if masks == "auto" and not (masks := dataset.has_masks):
        log.info("The dataset has no masks, so the model learns boxes only")
    changes = {
        "pyramid": config.pyramid.model_copy(update={"finest_stride": stride}),
        "rpn": _settle_anchors(config.rpn, dataset, input, stride),
        "mask_head": config.mask_head.model_copy(update={"enabled": masks}),
    }
    return config.model_copy(update=changes)


def _settle_anchors(rpn: RpnConfig, dataset: Dataset, input: InputConfig, stride: int) -> RpnConfig:
    sizes, ratios = rpn.anchor_sizes, rpn.anchor_ratios
    if sizes == "auto":
        # An anchor much smaller than its stride would leave gaps that objects fall through.
        smallest = np.clip(small_object_scale(dataset, input), 3 * stride, 8 * stride)
        largest = max(object_scale(dataset, input, 0.98), 3 * 64)
        sizes = tuple(np.geomspace(smallest, largest, 5 if stride == 4 else 4).round().tolist())
    if ratios == "auto":
        sides, weights = object_sizes(dataset, input)
        flat, usual, tall = np.quantile(
            sides[:, 1] / sides[:, 0], [0.12, 0.5, 0.88], weights=weights, method="inverted_cdf"
        )
        spread = [min(flat, usual / 1.5), usual, max(tall, usual * 1.5)]
        ratios = tuple(np.round(spread, 2).clip(0.05, 20).tolist())
    return rpn.model_copy(update={"anchor_sizes": sizes, "anchor_ratios": ratios})
