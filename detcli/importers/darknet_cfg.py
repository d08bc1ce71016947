"""Parsing a Darknet cfg into the `model` section of a config."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

from detcli.config.model import Activation
from detcli.config.schema import validate
from detcli.config.yolov2 import YoloConfig
from detcli.errors import FileError
from detcli.io.text import read_text

Value = TypeVar("Value")

# Weights are trained on a GPU, where Darknet and AlexeyAB's fork both divide by sqrt(var + 1e-5).
# The original's CPU path, and OpenCV, use 1e-6.
_NORM_EPS = 1e-5
# Options that only Darknet's own training reads.
_TRAINING_OPTIONS = {
    "stopbackward", "learning_rate", "jitter", "bias_match", "absolute", "random", "max",
    "focal_loss", "class_loss", "classfix",
}  # fmt: skip
# Options that change a layer's output, at the values where they do not.
_NEUTRAL = {
    "binary": "0", "xnor": "0", "flipped": "0", "antialiasing": "0", "reverse": "0", "flatten": "0",
    "extra": "0", "background": "0", "log": "0", "sqrt": "0", "group_id": "0", "maxpool_depth": "0",
    "dilation": "1", "groups": "1", "coords": "4",
}  # fmt: skip


class _Section:
    """One `[section]` of a cfg. It notes which options were read, so that none is overlooked."""

    def __init__(self, file: Path, name: str, line: int) -> None:
        self.file, self.name, self.line = file, name, line
        self.options: dict[str, tuple[str, int]] = {}
        self._read: set[str] = set()

    def get(self, key: str, default: Value, convert: Callable[[str], Value] | None = None) -> Value:
        self._read.add(key)
        if key not in self.options:
            return default
        try:
            return (convert or type(default))(self.options[key][0])  # type: ignore[call-arg]
        except ValueError as error:
            raise self.error(key, "cannot be read. Correct it.") from error

    def error(self, key: str | None, cause: str) -> FileError:
        if key is None or key not in self.options:
            return FileError(self.file, f"line {self.line}: [{self.name}] {cause}")
        value, line = self.options[key]
        return FileError(self.file, f"line {line}: {key}={value} in [{self.name}] {cause}")

    def unsupported(self, key: str | None) -> FileError:
        return self.error(
            key, "is not supported. Only networks of YOLOv2's layers can be imported."
        )

    def refuse_other_options(self) -> None:
        for key, (value, _) in self.options.items():
            if key not in self._read | _TRAINING_OPTIONS and _NEUTRAL.get(key) != value:
                raise self.unsupported(key)


def read_cfg(file: Path, resize: str | None) -> tuple[YoloConfig, int]:
    """Parse a cfg into a config and a number of classes. An unsupported layer is an error."""
    net, *sections = _parse_sections(file)
    if net.get("channels", 3) != 3:
        raise net.error("channels", "is not supported. Only networks for RGB can be imported.")
    region = sections.pop() if sections and sections[-1].name == "region" else None
    layers = [_parse_layer(section) for section in sections]
    if region is None or not layers or layers[-1]["type"] != "conv":
        raise FileError(
            file, "does not end in [convolutional] and [region]. Name a detector's cfg."
        )

    count, class_count = region.get("num", 1), region.get("classes", 20)
    sides = region.get("anchors", [0.5] * 2 * count, _numbers(float))
    loss = {
        "ignore_iou": region.get("thresh", 0.5),
        "rescore": region.get("rescore", 0) != 0,
        "box_weight": region.get("coord_scale", 1.0),
        "object_weight": region.get("object_scale", 1.0),
        "no_object_weight": region.get("noobject_scale", 1.0),
        "class_weight": region.get("class_scale", 1.0),
    }
    has_softmax = region.get("softmax", 0)
    region.refuse_other_options()
    if not has_softmax:
        raise region.error("softmax", "needs softmax=1: other class scores are not supported.")
    if len(sides) < 2 * count or class_count < 1:
        raise region.error("anchors", f"needs a class, and {2 * count} numbers for num={count}.")
    outputs = count * (5 + class_count)
    if layers[-1].pop("filters") != outputs:
        raise sections[-1].error("filters", f"should be {outputs}, which is num * (5 + classes).")

    model = {
        "family": "yolov2",
        "input": {
            "size": [net.get("width", 0), net.get("height", 0)],
            "resize": resize or "letterbox",
        },
        "backbone": {"type": "darknet", "layers": layers, "norm_eps": _NORM_EPS},
        "stride": None,
        "anchors": [sides[2 * i : 2 * i + 2] for i in range(count)],
        "anchor_count": count,
        "loss": loss,
    }
    config = validate({"model": model}, file).model
    assert isinstance(config, YoloConfig)
    return config, class_count


def _parse_sections(file: Path) -> list[_Section]:
    sections: list[_Section] = []
    for number, written in enumerate(read_text(file).splitlines(), start=1):
        line = "".join(written.partition("#")[0].split())
        key, equals, value = line.partition("=")
        if line.startswith("["):
            sections.append(_Section(file, line.strip("[]"), number))
        elif equals and sections and not line.startswith(";"):
            # In Darknet the first one counts.
            sections[-1].options.setdefault(key, (value, number))
        elif line and not line.startswith(";"):
            raise FileError(file, f"line {number} is no [section] and no key=value. Is it a cfg?")
    if not sections or sections[0].name not in ("net", "network"):
        raise FileError(file, "does not start with [net]. Give the cfg first, then the weights.")
    return sections


def _parse_layer(section: _Section) -> dict[str, Any]:
    layer: dict[str, Any]
    match section.name:
        case "convolutional" | "conv":
            size, padding = section.get("size", 1), section.get("padding", 0)
            layer = {
                "type": "conv",
                "filters": section.get("filters", 1),
                "size": size,
                "stride": section.get("stride", 1),
                "padding": size // 2 if section.get("pad", 0) else padding,
                "groups": section.get("groups", 1),
                "batch_norm": section.get("batch_normalize", 0) != 0,
                "activation": section.get("activation", "logistic"),
            }
            if layer["activation"] not in get_args(Activation):
                raise section.unsupported("activation")
        case "maxpool" | "max":
            stride = section.get("stride", 1)
            size = section.get("size", stride)
            layer = {"type": "maxpool", "size": size, "stride": stride}
            if section.get("padding", size - 1) != size - 1:
                raise section.unsupported("padding")
        case "route":
            layer = {"type": "route", "layers": section.get("layers", list[int](), _numbers(int))}
        case "reorg":
            layer = {"type": "reorg", "stride": section.get("stride", 1)}
        case _:
            raise section.unsupported(None)
    section.refuse_other_options()
    return layer


def _numbers(kind: Callable[[str], Value]) -> Callable[[str], list[Value]]:
    return lambda text: [kind(word) for word in text.split(",") if word]
