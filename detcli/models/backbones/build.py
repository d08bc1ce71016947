"""The backbones, by the `model.backbone.type` of a config."""

from collections.abc import Callable
from typing import Any

from detcli.config.model import BackboneConfig
from detcli.models.backbones.darknet import Darknet
from detcli.models.backbones.interface import Backbone
from detcli.models.backbones.resnet import ResNet

BACKBONES: dict[str, Callable[[Any, int], Backbone]] = {"resnet": ResNet, "darknet": Darknet}


def build_backbone(config: BackboneConfig, image_channels: int = 3) -> Backbone:
    return BACKBONES[config.type](config, image_channels)
