"""What every section of the config is built from."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from detcli.parsing import class_name


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("the lower bound comes first")
    return pair


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def one_of(*choices: int) -> AfterValidator:
    """Like `Literal`, which does not accept a number that arrives as text."""

    def check(value: int) -> int:
        if value not in choices:
            raise ValueError(f"it should be one of {', '.join(map(str, choices))}")
        return value

    return AfterValidator(check)


Auto = Literal["auto"]
Fraction = Annotated[float, Field(ge=0, le=1)]
# The limits are far above any real use. They turn a slip of the finger, or a damaged file, into an
# error at once and not a machine out of memory. docs/config.md lists them.
Depth = Annotated[int, Field(ge=1, le=64)]  # a number of layers, or the side of a kernel
Width = Annotated[int, Field(ge=1, le=65_536)]  # a number of channels
Count = Annotated[int, Field(ge=1, le=1_000_000)]  # of boxes, images or validations
Steps = Annotated[int, Field(ge=1, le=10**12)]
Factor = Annotated[float, Field(gt=0, le=100)]
Range = Annotated[tuple[Factor, Factor], AfterValidator(_ordered)]
Name = Annotated[str, AfterValidator(class_name)]
Value = TypeVar("Value")
OneOrMore = Annotated[tuple[Value, ...], BeforeValidator(_as_list)]


def settled(value: Value | Auto) -> Value:
    """A setting that may be `auto` in a config, once it has been worked out from the data."""
    if value == "auto":
        raise ValueError("a setting is still `auto`")
    return value
