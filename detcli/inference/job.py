"""A `predict` job: sources in, and results out as they come."""

import json
import logging
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from detcli.data.images import Pixels, read_image, warn_of_pages, write_image
from detcli.inference.detector import Detector
from detcli.inference.prefetch import prefetched
from detcli.inference.sources import Source
from detcli.models.card import ModelCard
from detcli.parsing import FileError
from detcli.progress import tracked
from detcli.results import drawing
from detcli.results.predictions import detections_json

log = logging.getLogger(__name__)


@dataclass
class Tally:
    images: int = 0
    failures: int = 0
    objects: Counter[str] = field(default_factory=Counter)


def run_job(
    detector: Detector,
    card: ModelCard,
    sources: list[Source],
    folder: Path,
    max_pixels: int,
    draw: bool,
) -> Tally:
    def decode(source: Source) -> Pixels | FileError:
        try:
            warn_of_pages(source.path, max_pixels)
            return read_image(source.path, max_pixels, card.model.input.value_range)
        except FileError as error:
            return error

    tally = Tally()
    with (folder / "predictions.jsonl").open("w", encoding="utf-8", buffering=1) as lines:
        decoded = zip(sources, prefetched(decode, sources), strict=True)
        for source, pixels in tracked(decoded, "Predicting", len(sources)):
            if isinstance(pixels, FileError):
                log.error("%s", pixels)
                tally.failures += 1
                continue
            found = detector.predict(pixels)
            if len(found) >= card.predict.detection_cap:
                log.warning(
                    "%s reached the cap of %d detections. Raise predict.max_detections.",
                    source.path,
                    len(found),
                )
            line = {"image": str(source.path), "width": pixels.shape[1], "height": pixels.shape[0]}
            lines.write(
                json.dumps(line | {"detections": detections_json(found, card.classes)}) + "\n"
            )
            if draw:
                picture = folder / "images" / f"{tally.images}-{source.name.stem}.jpg"
                write_image(picture, drawing.draw(pixels, found, card.classes))
            tally.images += 1
            tally.objects.update(card.classes[label] for label in found.labels)
    return tally
