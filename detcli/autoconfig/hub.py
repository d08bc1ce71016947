"""A hub detector's `auto` setting, which is its input size, and whether it suits the data."""

import logging

from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.hub import HubConfig

log = logging.getLogger(__name__)

# These networks judge an image on a grid of stride 32, and find little below this scale.
_NEEDED_OBJECT_SCALE = 24
# The smallest and the largest scale of the input. A CPU's smallest is tuned, on raccoon photos held
# out of the training split. A GPU's are what RT-DETR and DETR were trained at.
_CPU_SCALES, _GPU_SCALES = (384, 512), (640, 1024)


def input_scale(input_per_object: float, has_gpu: bool) -> float:
    """The root of the input's area. `input_per_object` is that over a small object's scale."""
    smallest, largest = _GPU_SCALES if has_gpu else _CPU_SCALES
    return min(max(_NEEDED_OBJECT_SCALE * input_per_object, smallest), largest)


def resolve(config: HubConfig, data: DatasetStatistics) -> HubConfig:
    """There is nothing left to work out, but the checkpoint sets a limit."""
    queries = config.checkpoint.parsed.get("num_queries")
    if isinstance(queries, int) and data.most_objects_in_an_image > queries:
        log.warning(
            "This model finds at most %d objects in an image, and yours hold up to %d. Set "
            "model.input.crop, or use the preset yolov2-resnet18.",
            *(queries, data.most_objects_in_an_image),
        )
    return config
