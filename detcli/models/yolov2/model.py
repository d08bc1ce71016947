"""The network: a Darknet or ResNet body, and one convolution that gives the region output."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detcli.config.predict import PredictConfig
from detcli.config.section import settled
from detcli.config.yolov2 import ConvLayer, DarknetConfig, YoloConfig
from detcli.instances import Instances
from detcli.models.backbones.darknet import Darknet, conv_unit, grid_size
from detcli.models.backbones.resnet import ResNet
from detcli.models.backbones.top_down import TopDown
from detcli.models.conv_unit import ConvUnit
from detcli.models.interface import SHARED_ROW, Images, Model, Target
from detcli.models.selection import select_detections
from detcli.models.yolov2.loss import region_loss
from detcli.models.yolov2.region import Region, decode_region
from detcli.models.yolov2.voting import voted

# Nearly all slots are background, and starting there saves the first steps from learning so.
_FIRST_OBJECTNESS = 0.002


class Neck(nn.Module):
    """Gathers a ResNet's stages on one grid, as the passthrough layer does for Darknet-19."""

    def __init__(self, channels: list[int], width: int, stride: int) -> None:
        super().__init__()
        self.top_down = TopDown(channels, width, stride, batch_norm=True)
        self.convs = nn.Sequential(ConvUnit(width, width), ConvUnit(width, width))

    def forward(self, stages: list[Tensor]) -> Tensor:
        return self.convs(self.top_down(stages)[0])


class YoloV2(Model):
    anchors: Tensor

    def __init__(self, config: YoloConfig, class_count: int) -> None:
        super().__init__()
        self.config, self.class_count = config, class_count
        self.register_buffer("anchors", torch.tensor(config.anchors).float(), persistent=False)
        outputs = len(self.anchors) * (5 + class_count)
        self.backbone: nn.Module
        self.neck: nn.Module
        if isinstance(body := config.backbone, DarknetConfig):
            grid_size(body.layers, settled(config.input.size))
            *layers, last = body.layers
            assert isinstance(last, ConvLayer)
            self.backbone = darknet = Darknet(layers, body.norm_eps)
            self.neck = nn.Identity()
            self.output = conv_unit(last, darknet.outputs, outputs, body.norm_eps)
        else:
            self.backbone = resnet = ResNet(body)
            self.neck = Neck(resnet.channels, config.head_width, settled(config.stride or "auto"))
            self.output = ConvUnit(
                config.head_width, outputs, 1, batch_norm=False, activation="linear"
            )
        nn.init.normal_(self.output.conv.weight, std=0.01)
        if (bias := self.output.conv.bias) is not None:
            nn.init.constant_(bias[4 :: 5 + class_count], math.log(_FIRST_OBJECTNESS))

    def region(self, pixels: Tensor) -> tuple[Region, Tensor]:
        """The decoded output, and (4,): a cell's width, height, width and height in pixels."""
        output = self.output(self.neck(self.backbone(pixels)))
        sides = [self.anchors.new_ones(()) * pixels.shape[i] / output.shape[i] for i in (3, 2)]
        return decode_region(output, self.anchors, self.config.neighbours), torch.stack(sides * 2)

    def forward(self, images: Images, targets: Sequence[Target]) -> dict[str, Tensor]:
        region, cell_size = self.region(images.pixels)
        config = self.config
        return region_loss(region, targets, self.anchors, cell_size, config.loss, config.neighbours)

    def detect(
        self, images: Images, options: PredictConfig | None = None, wanted: Tensor | None = None
    ) -> list[Instances[Tensor]]:
        region, cell_size = self.region(images.pixels)
        slots = (region.boxes * cell_size).flatten(1, 3), region.scores.flatten(1, 3)
        detections, vote_iou = [], self.config.vote_iou
        for boxes, scores in zip(*(each.unbind() for each in slots), strict=True):
            by_class = boxes[:, None].expand(*scores.shape, 4)
            found = select_detections(by_class, scores, options or PredictConfig(), wanted)
            detections.append(voted(found, boxes, scores, vote_iou) if vote_iou else found)
        return detections

    def class_rows(self) -> dict[str, Tensor]:
        labels = torch.tensor([*[SHARED_ROW] * 5, *range(self.class_count)])
        return {"output": labels.repeat(len(self.anchors))}
