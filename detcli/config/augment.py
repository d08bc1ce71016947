"""The `augment` section: how training images are varied."""

from typing import Annotated

from pydantic import Field, PositiveInt

from detcli.config.section import Fraction, Range, Section


class AugmentConfig(Section):
    flip: Fraction = 0.5
    flip_vertical: Fraction = 0.0
    scale: Range = (1.0, 1.0)
    stretch: Fraction = 0.0
    shift: Fraction = 0.0
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    saturation: Annotated[float, Field(ge=1)] = 1.0
    exposure: Annotated[float, Field(ge=1)] = 1.0
    mosaic: Fraction = 0.0
    multi_scale: Range | None = None
    multi_scale_every: PositiveInt = 10
