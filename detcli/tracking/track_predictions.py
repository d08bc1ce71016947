"""The job of `detcli track`: tables and videos from a saved `predictions.jsonl`."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import cv2
import numpy as np

from detcli.config.data import MAX_PIXELS
from detcli.datasets.discovery.folder import is_image
from detcli.errors import FileError
from detcli.io.paths import UniqueNames
from detcli.media.conversion import to_pixels
from detcli.media.images import image_source, read_stack
from detcli.media.raster import Pixels
from detcli.media.video import FrameRange, read_video
from detcli.outputs.overwrite_guard import Inputs, claim_folder
from detcli.results.failed_inputs import FailedInputs
from detcli.results.frame import Frame
from detcli.results.journal import Journal, JournalInput
from detcli.results.prediction_record import PREDICTIONS_FILE
from detcli.results.sinks.annotated_media import AnnotatedMediaSink, DrawStyle
from detcli.tracking.counts import CountOptions, TrackCounter
from detcli.tracking.draw_tracks import TrackDrawing
from detcli.tracking.grid import GRID_FILE, write_grid
from detcli.tracking.regions import check_regions
from detcli.tracking.track_journal import track_journal

log = logging.getLogger(__name__)

_MOST_INTERVALS = 1_000_000
# A stand-in for a missing video shows the detections of this many frames, and is at most 8K.
_STAND_IN_FRAMES, _LARGEST_STAND_IN = 1000, 8192 * 4320


class TrackResult(NamedTuple):
    """What a job counted, and where it wrote that."""

    counter: TrackCounter
    frames: int
    folder: Path
    failed: FailedInputs  # the videos that could not be drawn
    was_stopped: bool


class _VideoFile(NamedTuple):
    """The file that a video of the journal was predicted from."""

    video: JournalInput
    path: Path
    name: Path  # for its drawn copy

    def frames(self) -> Iterator[Frame]:
        """Decode the frames that --every and --start chose, as the journal shows them."""
        first = self.video.lines[0]
        every = math.gcd(*(line.frame - first.frame for line in self.video.lines)) or 1
        wanted = FrameRange(every, start=max(first.seconds - 0.001, 0))  # Times are rounded.
        name = self.video.image
        if is_image(self.path.name):
            stack = read_stack(image_source(self.path), self.path, MAX_PIXELS, input=None)
            for number, (raster, seconds, _) in enumerate(stack):
                yield Frame(name, self.name, to_pixels(raster), number, seconds)
            return
        for raster, number, seconds, playback, _ in read_video(self.path, MAX_PIXELS, wanted):
            yield Frame(name, self.name, to_pixels(raster), number, seconds, playback)


def track_predictions(
    file: Path, options: CountOptions, draws: bool, out: Path | None, force: bool
) -> TrackResult:
    """Check everything, then write the grid, the tracked file, its tables and any videos."""
    journal = Journal(file / PREDICTIONS_FILE if os.path.isdir(file) else file)
    _check_videos(journal, options)
    files = _find_video_files(journal, are_needed=draws)
    writes = [PREDICTIONS_FILE, GRID_FILE, *options.files]
    if draws:
        writes += [AnnotatedMediaSink.file_for(each.name, True) for each in files.values()]
    inputs = Inputs([journal.file, *(each.path for each in files.values())])
    folder = claim_folder(out, "track", writes, inputs, force)

    folder.start()
    first = journal.videos[0]
    if (background := _background(journal, first, files.get(first.image))) is not None:
        write_grid(folder, background, options.regions)
    tracked = track_journal(journal, folder, options)
    failed, was_stopped = FailedInputs(), False
    if draws:
        style = DrawStyle(by_object=True)
        drawing = TrackDrawing(tracked, folder, style, lambda image: files[image].frames())
        was_stopped = drawing.run(failed)
    frames = sum(len(video.lines) for video in journal.videos)
    return TrackResult(tracked.counter, frames, folder.path, failed, was_stopped)


def _check_videos(journal: Journal, options: CountOptions) -> None:
    if not journal.videos:
        cause = "has no frames of a video. Run `detcli predict` on a video first."
        raise FileError(journal.file, cause)
    for video in journal.videos:
        if video.size:
            check_regions(options.regions, video.size, video.image)
        seconds = video.lines[-1].seconds - video.lines[0].seconds
        if options.interval and seconds / options.interval > _MOST_INTERVALS:
            cause = f"has over {_MOST_INTERVALS:,} intervals of {video.image}."
            raise FileError(journal.file, f"{cause} Choose a longer --interval.")


def _find_video_files(journal: Journal, are_needed: bool) -> dict[str, _VideoFile]:
    """Find the videos by their names in the journal.

    A name is a path from the folder where `predict` ran. That is likely the current folder, or one
    above the journal. A video that was moved may lie beside the journal.
    """
    beside, *above = Path(os.path.abspath(journal.file)).parents
    files, names = {}, UniqueNames()
    for video in journal.videos:
        base_name = PureWindowsPath(video.image).name  # This knows both kinds of slash.
        places = [Path(video.image), beside / base_name, *(each / video.image for each in above)]
        if path := next(filter(os.path.isfile, places), None):
            files[video.image] = _VideoFile(video, path, names.take(Path(path.stem)))
        elif are_needed:
            raise FileError(
                video.image,
                f"is not there to draw on. Put the video beside {journal.file}, or leave out "
                "--draw. A stream cannot be drawn again.",
            )
    return files


def _background(journal: Journal, video: JournalInput, file: _VideoFile | None) -> Pixels | None:
    """A picture for the grid: a frame of the video, or else a map of where objects were seen."""
    if file:
        with suppress(FileError):  # The counts do not need the video.
            pixels = next(file.frames()).picture
            if video.size in (None, pixels.shape[:2]):
                return pixels
    if video.size is None or math.prod(video.size) > _LARGEST_STAND_IN:
        return None
    log.info("%s is not at hand, so the grid shows where objects were seen.", video.image)
    canvas = np.full((*video.size, 3), 64, np.uint8)
    for record in journal.records(video.lines[:: len(video.lines) // _STAND_IN_FRAMES + 1]):
        boxes = record.instances(labels={}).boxes.clip(0, video.size[::-1] * 2)
        for x, y in ((boxes[:, :2] + boxes[:, 2:]) / 2).astype(int).tolist():
            cv2.circle(canvas, (x, y), 2, (255, 120, 120), cv2.FILLED)
    return canvas
