"""The parts of the `model` section that both families share."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from detcli.config.section import Auto, Section, Width, one_of


def _square_if_single(size: Any) -> Any:
    return (size, size) if isinstance(size, int | str) and size != "auto" else size


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("the value for black must be below the value for white")
    return pair


Side = Annotated[int, Field(ge=8, le=16384)]


class InputConfig(Section):
    """How an image becomes the network's input. `size` is width, height.

    With `crop`, training sees squares of that side from each image, in place of the whole.
    """

    size: Annotated[tuple[Side, Side] | Auto, BeforeValidator(_square_if_single)] = "auto"
    resize: Literal["fit", "letterbox", "stretch", "torchvision"] = "fit"
    crop: Annotated[int, Field(ge=32, le=16384)] | None = None
    value_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None


class ResNetConfig(Section):
    type: Literal["resnet"] = "resnet"
    depth: Annotated[int, one_of(18, 50)] = 18
    width: Width = 64
    stages: Annotated[int, one_of(3, 4)] = 4
    weights: str | None = None
    norm_eps: Annotated[float, Field(ge=0)] = 1e-5
