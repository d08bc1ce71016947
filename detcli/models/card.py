"""All that a model file holds besides its weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from detcli.config.predict import PredictConfig
from detcli.config.schema import ModelConfig, validate
from detcli.parsing import FileError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    model: ModelConfig
    classes: tuple[str, ...]
    predict: PredictConfig
    step: int = 0

    def to_metadata(self) -> dict[str, str]:
        # Where the first weights came from may be a path, which is no business of a reader.
        return {
            "format_version": str(FORMAT_VERSION),
            "step": str(self.step),
            "model": self.model.model_dump_json(exclude={"backbone": {"weights"}}),
            "classes": json.dumps(self.classes, ensure_ascii=False),
            "predict": self.predict.model_dump_json(),
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: Path) -> Self:
        if "format_version" not in metadata or "model" not in metadata:
            cause = "is not a detcli model. Name a run folder, or see `detcli import --help`."
            raise FileError(source, cause)
        check_version(metadata["format_version"], FORMAT_VERSION, source)
        try:
            sections = {name: json.loads(metadata[name]) for name in ("model", "predict")}
            classes, step = tuple(map(str, json.loads(metadata["classes"]))), int(metadata["step"])
        except (KeyError, ValueError, TypeError) as error:
            raise FileError(source, f"has damaged metadata ({error}). Copy it again.") from error
        config = validate(sections, source)
        return cls(config.model, classes, config.predict, step)


def check_version(version: str, newest: int, source: Path) -> None:
    if not version.isdecimal() or int(version) > newest:
        cause = f"has format version {version}, newer than this detcli's {newest}. Upgrade detcli."
        raise FileError(source, cause)
