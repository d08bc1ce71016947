import pytest
import torch
import torchvision
from safetensors.torch import save_file

from detcli.config.model import ResNetConfig
from detcli.errors import UsageError
from detcli.models.backbones.pretrained import load_imagenet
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
    ours = ResNet(ResNetConfig(depth=depth)).eval()
    load_imagenet(ours, str(tmp_path / "w.safetensors"))
    wanted = torch.nn.Sequential(*list(peer.eval().children())[:-2])(normalised)
    torch.testing.assert_close(ours(pixels)[-1], wanted, rtol=1e-3, atol=1e-3)


def test_weights_of_another_depth_are_refused(tmp_path):
    save_file(torchvision.models.resnet18().state_dict(), tmp_path / "w.safetensors")
    with pytest.raises(UsageError, match=r"w\.safetensors: does not fit the network"):
        load_imagenet(ResNet(ResNetConfig(depth=50)), str(tmp_path / "w.safetensors"))
