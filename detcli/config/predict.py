"""The `predict` section: which detections are kept. A model file stores it."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, model_validator

from detcli.config.section import (
    AUTO,
    Auto,
    BatchSize,
    Count,
    Fraction,
    Name,
    OneOrMore,
    OrAuto,
    Precision,
    Section,
)
from detcli.errors import UsageError, suggestion

EVALUATION_SCORE = 0.001
# What `max_detections: auto` stands for. No network has room for as many objects.
NO_CAP = 100_000
# For a model that has not been validated yet.
DEFAULT_SCORE = 0.3
# These suit a machine or a job and not a model, so a model file leaves them out.
JOB_KEYS = {"batch_size", "precision", "refine", "outline_model"}

# The classes that may overlap in some way: all, none, or those listed, singly or in pairs.
Allowed = bool | Auto | tuple[str, ...] | tuple[tuple[str, str], ...]


class PredictConfig(Section):
    """Which detections are kept.

    A model file may still hold `auto` here. The properties give the values that then apply.
    """

    score: Fraction | Auto = "auto"
    class_scores: dict[Name, Fraction] = Field(default_factory=dict)
    nms_iou: Fraction = 0.5
    class_agnostic: bool = False
    allow_stacked: bool | Auto | tuple[tuple[Name, Name], ...] = "auto"
    allow_nested: bool | Auto | tuple[Name, ...] = "auto"
    allow_overlap: bool | Auto | tuple[tuple[Name, Name], ...] = "auto"
    speck_share: Fraction = 0.05
    pre_nms_top_k: Count | None = None
    max_detections: Count | Auto = "auto"
    classes: OneOrMore[Name] = ()
    tile: Annotated[int, Field(ge=32, le=16384)] | Auto | None = "auto"
    tile_overlap: NonNegativeInt | None = None
    batch_size: OrAuto[BatchSize] = AUTO
    precision: OrAuto[Precision] = AUTO
    refine: bool = False
    outline_model: str = "hf:facebook/sam2.1-hiera-tiny"

    @model_validator(mode="after")
    def _tiles_advance(self) -> Self:
        if self.tile_side and self.overlap > 0.9 * self.tile_side:
            raise ValueError("tile_overlap must be at most nine tenths of the tile")
        return self

    def wanted(self, classes: Sequence[str]) -> list[bool]:
        """For each of a model's classes, whether its detections are kept."""
        return [name in self.classes or not self.classes for name in classes]

    def check_classes(self, classes: Sequence[str]) -> None:
        """Refuse a setting for a class that a model with these `classes` lacks."""
        named = {
            "class_scores": set(self.class_scores),
            "allow_stacked": classes_named(self.allow_stacked),
            "allow_nested": classes_named(self.allow_nested),
            "allow_overlap": classes_named(self.allow_overlap),
        }
        for key, names in named.items():
            for name in names - set(classes):
                raise UsageError(
                    f"predict.{key}: there is no class {name!r}; {suggestion(name, classes)}"
                )

    def thresholds(self, classes: Sequence[str]) -> list[float]:
        """For each of a model's classes, the score that its detections must exceed."""
        return [self.class_scores.get(name, self.threshold) for name in classes]

    @property
    def threshold(self) -> float:
        return DEFAULT_SCORE if isinstance(self.score, str) else self.score

    @property
    def detection_cap(self) -> int:
        return NO_CAP if self.max_detections == "auto" else self.max_detections

    @property
    def tile_side(self) -> int | None:
        return None if self.tile == "auto" else self.tile

    @property
    def overlap(self) -> int:
        return (self.tile_side or 0) // 4 if self.tile_overlap is None else self.tile_overlap


def classes_named(allowed: Allowed) -> set[str]:
    entries = allowed if isinstance(allowed, tuple) else ()
    return {name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)}
