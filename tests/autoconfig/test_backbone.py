import pytest

from detcli.autoconfig.hardware import Hardware
from detcli.autoconfig.resolve import resolve
from detcli.config.loader import load_config, with_settings
from detcli.errors import UsageError
from tests.datasets.files import Read, photo, voc, write

SHALLOW, USUAL = (2, 0.5), (3, 0.2)
CPU, GPU = Hardware(), Hardware(gpu_gigabytes=16)


def chosen(folder, settings, side=40, hardware=CPU, preset="yolov2-resnet18"):
    photo(folder / "a.jpg", size=(1280, 1280))
    write(folder / "a.xml", voc(objects=[("pit", [0, 0, side, side])], size=(1280, 1280)))
    config = resolve(with_settings(load_config(preset), settings), Read(folder).only, hardware)
    return config.model.backbone.stages, config.train.backbone_rate


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, SHALLOW),
        ({"train.minutes": 20}, SHALLOW),
        ({"train.minutes": 21}, USUAL),
        ({"train.epochs": 10}, USUAL),
        ({"augment.patchwork": None}, USUAL),
        ({"model.stride": 32}, USUAL),
        ({"model.backbone.stages": 3}, USUAL),
        ({"model.backbone.stages": 2, "train.epochs": 10}, SHALLOW),
        ({"train.backbone_rate": 0.1}, (2, 0.1)),
    ],
)
def test_small_objects_get_two_stages_where_time_is_short(tmp_path, settings, wanted):
    assert chosen(tmp_path, settings) == wanted


def test_large_objects_get_three_stages(tmp_path):
    assert chosen(tmp_path, {}, side=400) == USUAL


def test_a_gpu_gets_three_stages(tmp_path):
    assert chosen(tmp_path, {}, hardware=GPU) == USUAL


def test_mask_rcnn_never_has_two_stages(tmp_path):
    settings = {"model.backbone.stages": "auto", "augment.patchwork": 256}
    stages, _ = chosen(tmp_path, settings, preset="maskrcnn-r18-lite")
    assert stages == 3
    with pytest.raises(UsageError, match="needs 3 or 4 stages"):
        chosen(tmp_path, {"model.backbone.stages": 2}, preset="maskrcnn-r18-lite")
