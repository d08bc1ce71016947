"""A `predict` job: sources in, and results out as they come."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from detcli.files import UniqueNames
from detcli.inference.pipeline import Pipeline
from detcli.inference.prefetch import read_ahead
from detcli.inference.sources import Source, frames_of
from detcli.instances import Objects
from detcli.parsing import FileError
from detcli.progress import Progress
from detcli.results.outputs import Frame, Output

log = logging.getLogger(__name__)


@dataclass
class Tally:
    images: int = 0
    failures: int = 0
    capped: int = 0
    objects: Counter[str] = field(default_factory=Counter)


def run_job(
    pipeline: Pipeline, sources: list[Source], outputs: Sequence[Output], max_pixels: int
) -> Tally:
    """While the network runs, one thread decodes the next frames and one writes the last."""

    def write(frame: Frame, found: Objects) -> None:
        for output in outputs:
            output.add(frame, found)

    names, tally, card = UniqueNames(), Tally(), pipeline.card
    sources = [Source(path, names.take(Path(name.parent, name.stem))) for path, name in sources]
    with ThreadPoolExecutor(1) as writer, Progress("Predicting") as progress:
        writing = writer.submit(lambda: None)
        for share, frame in read_ahead(
            frames_of(sources, max_pixels, card.model.input.value_range)
        ):
            if isinstance(frame, FileError):
                log.error("%s", frame)
                tally.failures += 1
                continue
            found, reached_cap = pipeline.detect(frame.pixels)
            writing.result()
            writing = writer.submit(write, frame, found)
            if reached_cap and not tally.capped:
                cap = card.predict.detection_cap
                log.warning(
                    "%s reached the cap of %d detections. Raise predict.max_detections.",
                    frame.path,
                    cap,
                )
            tally.images += 1
            tally.capped += reached_cap
            tally.objects.update(card.classes[label] for label in found.labels)
            progress.show(share, f"{tally.images} images")
        writing.result()
    if tally.capped > 1:
        log.warning("In all, %d images reached the cap.", tally.capped)
    return tally
