"""A `predict` job: sources in, and results out as they come."""

import errno
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

import cv2

from detcli.files import WriteError
from detcli.inference.pipeline import Pipeline
from detcli.inference.prefetch import read_ahead
from detcli.inference.sources import Source, frames_of
from detcli.parsing import FileError
from detcli.progress import Progress
from detcli.results.writers import Frame, Output
from detcli.structures.instances import Objects

log = logging.getLogger(__name__)

# A write that fails for one of these reasons fails for one input's name, and not for the others.
_FAULTS_OF_A_NAME = (errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EINVAL)


@dataclass
class Summary:
    """What a job did. `capped` counts the images that reached the cap on detections."""

    images: int = 0
    capped: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    failed: set[Path] = field(default_factory=set)


def run_job(
    pipeline: Pipeline,
    sources: list[Source],
    outputs: Sequence[Output],
    max_pixels: int,
    stop: Event,
) -> Summary:
    """Predict on each frame, until `stop` is set. A fault of one input does not end the job.

    While the network runs, one thread decodes the next frames and one writes the last.
    """

    def write(frame: Frame, found: Objects) -> None:
        for output in outputs:
            with _failing_alone(frame.path, summary):
                output.add(frame, found)

    summary, card = Summary(), pipeline.card
    frames = frames_of(sources, max_pixels, card.model.input.value_range)
    with ThreadPoolExecutor(1) as writer, Progress("Predicting") as progress:
        writing = writer.submit(lambda: None)
        for share, frame in read_ahead(frames):
            if stop.is_set():
                break
            if isinstance(frame, FileError):
                log.error("%s", frame)
                summary.failed.add(Path(frame.file))
                continue
            found = None
            with _failing_alone(frame.path, summary):
                found, reached_cap = pipeline.detect(frame.pixels)
            if found is None:
                continue
            writing.result()
            writing = writer.submit(write, frame, found)
            if reached_cap and not summary.capped:
                log.warning(
                    "%s reached the cap of %d detections. Raise predict.max_detections.",
                    *(frame.path, card.predict.detection_cap),
                )
            summary.images += 1
            summary.capped += reached_cap
            summary.objects.update(card.classes[label] for label in found.labels)
            progress.show(share, f"{summary.images} images")
        writing.result()
    if summary.capped > 1:
        log.warning("In all, %d images reached the cap.", summary.capped)
    return summary


@contextmanager
def _failing_alone(source: Path, summary: Summary) -> Iterator[None]:
    """Report a fault that comes from this input's name or size, and let the job go on."""
    try:
        yield
    except (FileError, WriteError, cv2.error, MemoryError) as error:
        if isinstance(error, WriteError) and error.errno not in _FAULTS_OF_A_NAME:
            raise
        if source not in summary.failed:
            log.error("%s: its results are incomplete. %s", source, str(error) or "Out of memory.")
        summary.failed.add(source)
