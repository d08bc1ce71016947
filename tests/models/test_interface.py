"""What holds for `detect` in both families."""

import pytest
import torch
from torch.testing import assert_close

from detcli.config.predict import PredictConfig
from detcli.media.images import read_image
from detcli.models.checkpoint.model_file import read_model, restore_model
from detcli.models.interface import Images

OPTIONS = PredictConfig(score=0.2, pre_nms_top_k=50)


@pytest.fixture(params=["yolo_run", "mask_run"])
def model(request):
    file = request.getfixturevalue(request.param) / "last.safetensors"
    return restore_model(*read_model(file), file)


@pytest.fixture
def images(shapes):
    pixels = torch.stack([torch.tensor(read_image(shapes / f"val/val-000{i}.png")) for i in (1, 2)])
    return Images(pixels.permute(0, 3, 1, 2) / 255, torch.tensor([[128, 128]] * 2))


def fields(found):
    assert len(found)
    return {name: value for name, value in vars(found).items() if value is not None}


def test_an_images_result_does_not_depend_on_its_batch(model, images):
    (alone,) = model.detect(Images(images.pixels[1:], images.extents[1:]), OPTIONS)
    assert_close(fields(model.detect(images, OPTIONS)[1]), fields(alone), atol=1e-3, rtol=1e-3)
