"""The loop of a `predict` job: frames in, and results out to the sinks as they come."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, takewhile
from threading import Event

from detcli.errors import FileError
from detcli.inference.frame_tiling import FrameTiling
from detcli.inference.pipeline import ImageFault, Pipeline
from detcli.results.failed_inputs import FailedInputs
from detcli.results.frame import Frame
from detcli.results.sinks.interface import Sink
from detcli.runtime.progress import Progress
from detcli.structures.instances import Objects
from detcli.tracking.online import OnlineTracking

log = logging.getLogger(__name__)


@dataclass
class Summary:
    """What a job did. `capped`, `tiled` and `unfamiliar` count images and frames alike."""

    images: int = 0
    frames: int = 0
    capped: int = 0
    tiled: int = 0
    unfamiliar: int = 0
    first_unfamiliar: str = ""
    objects: Counter[str] = field(default_factory=Counter)
    failed: FailedInputs = field(default_factory=FailedInputs)

    @property
    def inputs(self) -> str:
        """The inputs so far as text, such as "3 images and 120 frames"."""
        images, frames = f"{self.images} images", f"{self.frames} frames"
        if self.images and self.frames:
            return f"{images} and {frames}"
        return frames if self.frames else images


def predict_frames(
    pipeline: Pipeline,
    frames: Iterable[Frame | FileError],
    sinks: Sequence[Sink],
    stop: Event,
    tracking: OnlineTracking | None = None,
    is_live: bool = False,
) -> Summary:
    """Predict on each frame, until `stop` is set. A fault of one input does not end the job.

    While the network runs, a thread of its own writes the last results. A live source's frames
    go through one by one, since a frame that waited for a batch would be out of date.
    """
    summary, card = Summary(), pipeline.card

    def readable() -> Iterator[Frame]:
        for frame in takewhile(lambda _: not stop.is_set(), frames):
            if isinstance(frame, FileError):
                log.error("%s", frame)
                summary.failed.add(str(frame.file))
            else:
                yield frame

    def write(frame: Frame, found: Objects) -> None:
        if tracking:
            found = tracking.update(frame, found)
        for sink in sinks:
            with summary.failed.reporting(frame.origin):
                sink.add(frame, found)

    detect = partial(
        pipeline.detect_many,
        pixels_of=lambda f: f.pixels,
        threaded=not is_live,
        tiling_of=FrameTiling(pipeline),
    )
    runs: Iterable[Iterable[Frame]] = ([f] for f in readable()) if is_live else [readable()]
    with ThreadPoolExecutor(1) as writer, Progress("Predicting") as progress:
        writing = writer.submit(lambda: None)
        for frame, result in chain.from_iterable(map(detect, runs)):
            if stop.is_set():
                break
            if isinstance(result, ImageFault):
                summary.failed.report(frame.origin, result)
                continue
            writing.result()
            frame = frame._replace(
                first_id=summary.objects.total() + 1,
                is_capped=result.reached_cap,
                tile_side=result.tiling.side if result.tiling else None,
            )
            writing = writer.submit(write, frame, result.found)
            if result.reached_cap and not summary.capped:
                log.warning(
                    "%s reached the cap of %d detections. Raise predict.max_detections.",
                    frame.origin,
                    card.predict.detection_cap,
                )
            summary.images += frame.number is None
            summary.frames += frame.number is not None
            summary.capped += result.reached_cap
            summary.tiled += result.tiling is not None
            if result.found.unfamiliar:
                summary.unfamiliar += 1
                summary.first_unfamiliar = summary.first_unfamiliar or frame.origin
            summary.objects.update(card.classes[label] for label in result.found.labels)
            progress.show(frame.progress, summary.inputs)
        writing.result()
    if summary.capped > 1:
        log.warning("In all, %d images reached the cap.", summary.capped)
    if summary.tiled > 1 and not pipeline.fixed_tiling:
        log.info("In all, %d images were seen in tiles. images.csv says which.", summary.tiled)
    return summary
