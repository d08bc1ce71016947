"""What every section of the config is built from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from detcli.io.text import class_name


class Section(BaseModel):
    """A part of the config. It cannot be changed, and an unknown key in it is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def replace(self, **changes: Any) -> Self:
        """A copy with some values changed. They are not validated."""
        return self.model_copy(update=changes)

    def flattened(self) -> dict[str, Any]:
        """The values, as JSON has them, under their dotted keys."""
        return flattened(self.model_dump(mode="json"))


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The values under their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        is_nested = isinstance(value, dict)
        flat |= flattened(value, f"{prefix}{name}.") if is_nested else {prefix + name: value}
    return flat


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
BatchSize = Annotated[int, Field(ge=1, le=4096)]
Precision = Literal["float32", "bfloat16", "float16"]
Factor = Annotated[float, Field(gt=0, le=100)]
Range = Annotated[tuple[Factor, Factor], AfterValidator(_ordered)]
Name = Annotated[str, AfterValidator(class_name)]
Value = TypeVar("Value")
OneOrMore = Annotated[tuple[Value, ...], BeforeValidator(_as_list)]

# `OrAuto[int]` is a setting that a config may leave as `auto`, for `detcli.autoconfig` to work out.
# Only that package sees `auto`. All other code gets a resolved config, and so is typed as reading
# a plain int.
AUTO: Any = "auto"
if TYPE_CHECKING:
    OrAuto = Annotated[Value, "or auto"]
else:
    OrAuto = Value | Auto


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == AUTO
