"""The `augment` section: how training images are varied."""

from typing import Annotated, Self

from pydantic import Field

from detcli.config.section import Auto, Fraction, Range, Section, Steps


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
    patchwork: Annotated[int, Field(ge=64, le=16384, multiple_of=32)] | Auto | None = None
    multi_scale: Range | None = None
    multi_scale_every: Steps = 10
    ramp_epochs: Annotated[int, Field(ge=0, le=10**12)] = 0

    def at_epoch(self, epoch: int) -> Self:
        """Until images have been seen often there is nothing to unlearn, and variety only slows."""
        if epoch >= self.ramp_epochs:
            return self
        share = (epoch + 1) / (self.ramp_epochs + 1)
        amounts = ("stretch", "shift", "rotate", "hue", "mosaic")
        weaker = {name: getattr(self, name) * share for name in amounts}
        weaker |= {name: getattr(self, name) ** share for name in ("saturation", "exposure")}
        return self.model_copy(update={**weaker, "scale": tuple(s**share for s in self.scale)})
