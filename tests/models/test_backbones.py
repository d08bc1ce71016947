import pytest
import torch
import torchvision
from safetensors.torch import save_file

from detcli.config.loader import load_config
from detcli.config.model import ResNetConfig
from detcli.errors import UsageError
from detcli.models.backbones.build import build_backbone
from detcli.models.backbones.resnet import ResNet
from tests.models.inputs import noise


@pytest.mark.parametrize("depth", [18, 50])
def test_a_resnet_with_loaded_weights_gives_torchvisions_features(tmp_path, depth):
    torch.manual_seed(0)
    peer = torchvision.models.get_model(f"resnet{depth}")
    pixels = noise(2, 64, 64).pixels
    normalised = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(
        pixels
    )
    peer(normalised)  # Moves the batch-norm statistics off their defaults.
    save_file(peer.state_dict(), tmp_path / "w.safetensors")
    ours = ResNet(ResNetConfig(depth=depth, weights=str(tmp_path / "w.safetensors"))).eval()
    assert ours.load_pretrained()
    wanted = torch.nn.Sequential(*list(peer.eval().children())[:-2])(normalised)
    torch.testing.assert_close(ours(pixels)[-1], wanted, rtol=1e-3, atol=1e-3)


def test_weights_of_another_depth_are_refused(tmp_path):
    save_file(torchvision.models.resnet18().state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(UsageError, match=r"w\.safetensors: does not fit the network"):
        ResNet(ResNetConfig(depth=50, weights=str(tmp_path / "w.safetensors"))).load_pretrained()


@pytest.mark.parametrize(
    "config",
    [
        *(load_config(preset).model.backbone for preset in ("yolov2", "maskrcnn-r50-fpn")),
        *(ResNetConfig(stages=stages) for stages in (2, 3)),
    ],
)
def test_a_backbone_gives_the_maps_that_it_says(config):
    backbone = build_backbone(config).eval()
    height, width = 2 * config.size_divisor, 3 * config.size_divisor
    assert [tuple(features.shape[1:]) for features in backbone(noise(1, height, width).pixels)] == [
        (channels, height / stride, width / stride)
        for channels, stride in zip(backbone.channels, backbone.strides, strict=True)
    ]
