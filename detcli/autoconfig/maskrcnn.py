"""Mask R-CNN's `auto` settings: its finest level, its anchors, and how it learns masks.

"Tuned" means what it does in `input_size.py`.
"""

import logging

import numpy as np

from detcli.autoconfig.statistics import LARGE_QUANTILE, DatasetStatistics
from detcli.config.maskrcnn import MaskRcnnConfig
from detcli.config.model import InputSpec
from detcli.config.section import is_auto
from detcli.errors import UsageError

log = logging.getLogger(__name__)

# The level at stride 4 is the costliest by far, and pays only for objects below this scale. Tuned.
_TINY_OBJECT_SCALE = 11
# On a patchwork it costs little. It is then added if this share of the objects are smaller than any
# anchor of the next level, as the micronuclei among nuclei are. Tuned.
_TINY_SHARE_WITH_PATCHWORK = 0.03
# The RPN's levels, by their strides. The last subsamples the FPN's coarsest.
_RPN_STRIDES = (4, 8, 16, 32, 64)
# An anchor much smaller than this many strides leaves gaps that objects fall through. A judgement.
_SMALLEST_ANCHOR_IN_STRIDES = 3
# The FPN paper's anchors are this many strides across, and the first level's need be no larger.
_LARGEST_ANCHOR_IN_STRIDES = 8
# Three ratios stand for the flat, the usual and the tall objects. A judgement.
_RATIO_QUANTILES = (0.12, 0.5, 0.88)
# Ratios that are closer than this factor would match the same objects.
_LEAST_RATIO_STEP = 1.5
_MOST_RATIO = 20


def resolve(
    config: MaskRcnnConfig, data: DatasetStatistics, has_patchwork: bool = False
) -> MaskRcnnConfig:
    """`config`, whose input has its size, with the rest of its `auto` settings worked out."""
    input, stride = config.input_spec, config.pyramid.finest_stride
    sizes, ratios = config.rpn.anchor_sizes, config.rpn.anchor_ratios
    small, tiny = data.small_object_scale(input), _TINY_OBJECT_SCALE
    if has_patchwork:
        small = data.object_scale(input, _TINY_SHARE_WITH_PATCHWORK)
        tiny = _SMALLEST_ANCHOR_IN_STRIDES * 8
    if is_auto(stride):
        stride = 4 if small < tiny else 8
    rpn = config.rpn.replace(
        anchor_sizes=_anchor_sizes(data, input, small, stride) if is_auto(sizes) else sizes,
        anchor_ratios=_anchor_ratios(data, input) if is_auto(ratios) else ratios,
    )
    semantic = config.mask_head.semantic
    if is_auto(semantic):
        # That head fits each box to its mask, which would spoil the boxes of a class with no masks.
        semantic = set(data.object_labels[data.object_has_mask]) == set(data.object_labels)
    return config.replace(
        pyramid=config.pyramid.replace(finest_stride=stride),
        rpn=rpn,
        mask_head=config.mask_head.replace(enabled=_learns_masks(config, data), semantic=semantic),
    )


def _learns_masks(config: MaskRcnnConfig, data: DatasetStatistics) -> bool:
    if is_auto(config.mask_head.enabled):
        if not data.has_masks:
            log.info("The dataset has no masks, so the model learns boxes only")
        return data.has_masks
    if config.mask_head.enabled and not data.has_masks:
        raise UsageError(
            "The dataset has no masks to learn. Pass --set model.mask_head.enabled=auto."
        )
    return config.mask_head.enabled


def _anchor_sizes(
    data: DatasetStatistics, input: InputSpec, small: float, finest: int
) -> tuple[float, ...]:
    """An anchor size for each level, in equal ratios from `small` to the large objects."""
    strides = [stride for stride in _RPN_STRIDES if stride >= finest]
    smallest = np.clip(
        small,
        _SMALLEST_ANCHOR_IN_STRIDES * finest,
        _LARGEST_ANCHOR_IN_STRIDES * finest,
    )
    largest = max(
        data.object_scale(input, LARGE_QUANTILE), _SMALLEST_ANCHOR_IN_STRIDES * strides[-1]
    )
    return tuple(np.geomspace(smallest, largest, len(strides)).round().tolist())


def _anchor_ratios(data: DatasetStatistics, input: InputSpec) -> tuple[float, ...]:
    """Three aspect ratios, each a height over a width, for flat, usual and tall objects."""
    widths, heights = data.sizes_in(input).T
    flat, usual, tall = (data.quantile(heights / widths, share) for share in _RATIO_QUANTILES)
    ratios = [min(flat, usual / _LEAST_RATIO_STEP), usual, max(tall, usual * _LEAST_RATIO_STEP)]
    return tuple(np.round(ratios, 2).clip(1 / _MOST_RATIO, _MOST_RATIO).tolist())
