"""The one place that tells the model families apart."""

from detcli.config.schema import ModelConfig
from detcli.config.yolov2 import YoloConfig
from detcli.data.dataset import Dataset
from detcli.models.interface import Model
from detcli.models.maskrcnn import auto as maskrcnn_auto
from detcli.models.maskrcnn.model import MaskRcnn
from detcli.models.yolov2 import auto as yolov2_auto
from detcli.models.yolov2.model import YoloV2


def settle(config: ModelConfig, dataset: Dataset) -> ModelConfig:
    """Replace each `auto` with what the training set calls for, once the input has its size."""
    if isinstance(config, YoloConfig):
        return yolov2_auto.settle(config, dataset)
    return maskrcnn_auto.settle(config, dataset)


def for_fine_tuning(config: ModelConfig) -> ModelConfig:
    """A trained model's section, without what held only for its own data."""
    if isinstance(config, YoloConfig):
        return config
    box_head = config.box_head.model_copy(update={"spare_logits": 0})
    mask_head = config.mask_head.model_copy(
        update={"enabled": "auto" if config.mask_head.enabled else False}
    )
    return config.model_copy(update={"box_head": box_head, "mask_head": mask_head})


def has_aligned_masks(config: ModelConfig) -> bool:
    """Whether masks are pasted by our rule, and not by torchvision's."""
    return isinstance(config, YoloConfig) or config.convention == "aligned"


def build_model(config: ModelConfig, class_count: int) -> Model:
    """A model with random weights."""
    if isinstance(config, YoloConfig):
        return YoloV2(config, class_count)
    return MaskRcnn(config, class_count)
