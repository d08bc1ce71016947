"""The `train` section: the length of a run, the optimiser and what is saved when."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from detcli.config.section import (
    AUTO,
    BatchSize,
    Count,
    Fraction,
    OneOrMore,
    OrAuto,
    Precision,
    Section,
    Steps,
)

LENGTHS = ("epochs", "steps", "minutes")
MAX_FOLDS = 100


class TrainConfig(Section):
    """How a run trains. docs/config.md explains every key."""

    epochs: Steps | None = None
    steps: Steps | None = None
    minutes: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    batch_size: OrAuto[BatchSize] = 8
    accumulate: Count = 1
    init: str | None = None
    freeze: OneOrMore[str] = ()

    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    backbone_rate: OrAuto[PositiveFloat] = 1.0
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 0.01
    warmup: Fraction = 0.05
    schedule: Literal["cosine", "linear", "drops"] = "cosine"
    drops: tuple[Fraction, ...] = (0.667, 0.889)
    clip_norm: PositiveFloat | None = 10.0
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.0
    precision: OrAuto[Precision] = AUTO
    rare_class_weight: Fraction = 0.0
    repeat_rare_below: Fraction = 0.0

    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None
    validations: Count = 10
    patience: Steps | None = None
    checkpoint_every: Steps = 500
    log_every: Steps = 20
    workers: OrAuto[Annotated[int, Field(ge=0, le=256)]] = AUTO
    tensorboard: bool = False

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if sum(getattr(self, length) is not None for length in LENGTHS) > 1:
            raise ValueError("give only one of epochs, steps and minutes")
        return self
