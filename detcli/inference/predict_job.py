"""The job of `detcli predict`: from the names of sources to a folder of results."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from detcli.config.loader import Settings, data_settings
from detcli.datasets.discovery.unfinished import INCOMPLETE, UNFINISHED
from detcli.datasets.formats.registry import WRITERS
from detcli.errors import FileError, UsageError
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.locate_model import locate_model_for
from detcli.inference.predict_frames import Summary, predict_frames
from detcli.inference.sources.find import find_sources
from detcli.inference.sources.source import DecodeOptions, Source, read_frames
from detcli.media.pixel_size import PixelSize
from detcli.media.video import FrameRange
from detcli.models.checkpoint.card import ModelCard
from detcli.outputs.folder import OutputFolder
from detcli.outputs.overwrite_guard import Inputs, claim_folder
from detcli.results.groups import Groups
from detcli.results.journal import Journal
from detcli.results.prediction_record import PREDICTIONS_FILE
from detcli.results.sinks.annotated_media import AnnotatedMediaSink, AnnotatedPhotoSink, DrawStyle
from detcli.results.sinks.coco_results import CocoIds, CocoResultsSink
from detcli.results.sinks.crops import CropOptions, CropSink
from detcli.results.sinks.csv_tables import CsvSink, fill_in_tracks
from detcli.results.sinks.dataset import DatasetSink
from detcli.results.sinks.geojson import GeoJsonSink
from detcli.results.sinks.interface import Sink
from detcli.results.sinks.jsonl import JsonlSink
from detcli.results.sinks.review import ReviewSink
from detcli.results.summary import GroupSummary
from detcli.runtime.signals import stop_requests
from detcli.tracking.counts import CountOptions, TrackCounter
from detcli.tracking.draw_tracks import TrackDrawing
from detcli.tracking.grid import GRID_FILE, GridSink
from detcli.tracking.online import OnlineTracking
from detcli.tracking.overlay import draw_regions
from detcli.tracking.regions import check_regions
from detcli.tracking.track_journal import TrackedJournal, track_journal

log = logging.getLogger(__name__)


class JobResult(NamedTuple):
    """What a job found, and where it wrote that."""

    summary: Summary
    counter: TrackCounter | None
    thresholds: list[float]  # of the wanted classes
    folder: Path
    was_stopped: bool
    how_to_open_drafts: str = ""


@dataclass(frozen=True)
class PredictJob:
    """Runs a model on images and videos, or on one stream, and writes the results.

    A stream is tracked as it plays. Files are tracked afterwards, from `predictions.jsonl`, as
    `detcli track` would do it, and only then are their videos drawn.
    """

    sources: Sequence[str]  # files, folders, globs, a URL, a camera's number, or - for stdin
    model: Path | None = None  # None is the last training's.
    out: Path | None = None  # None is a new folder under runs/.
    force: bool = False
    device: str = "auto"
    settings: Settings = field(default_factory=dict)
    frame_range: FrameRange = field(default_factory=FrameRange)
    # Each of the rest adds files or columns to the results, unless it is None.
    tracking: CountOptions | None = None
    drawing: DrawStyle | None = None
    crops: CropOptions | None = None
    pixel_size: PixelSize | None = None
    group_by: str | None = None  # a pattern for summary.csv, which else groups by folder
    dataset: str | None = None  # a format
    polygons: bool = True  # for that dataset's masks
    coco_results: Path | None = None  # the COCO file whose ids the results get

    def run(self) -> JobResult:
        """Check everything, then predict. An input that fails is named in the summary."""
        max_pixels = data_settings(self.settings).max_pixels
        sources = self._find_sources()
        is_live = sources[0].kind == "stream"
        paths = [] if is_live else [Path(source.content) for source in sources]
        groups = None if is_live else Groups(paths, self.group_by)
        model_file = locate_model_for(self.sources, self.model)
        folder = self._claim_folder(sources, paths, model_file)

        pipeline = load_pipeline(model_file, self.device, self.settings)
        card = pipeline.card
        has_masks = card.model.may_learn_masks or card.predict.refine
        if self.crops and self.crops.by_mask and not has_masks:
            raise UsageError("--crop-mask needs masks, and this model gives boxes. Add --refine.")
        ids = CocoIds.read(self.coco_results, paths, card.classes) if self.coco_results else None
        decoding = pipeline.decode_options(max_pixels)._replace(frame_range=self.frame_range)
        # A stream is not read ahead, since a frame that waited would be out of date.
        threads = 0 if is_live else pipeline.backend.feeding_threads
        if not is_live:
            self._check_for_frames(sources, decoding)
            self._check_regions(sources, decoding)

        # A request to stop waits until every file has been finished.
        with stop_requests() as stop:
            self._start(folder)
            counter = tracking = tracked = None
            with ExitStack() as held:
                if self.tracking and is_live:
                    counter = TrackCounter(folder, self.tracking, is_live)
                    tracking = OnlineTracking(held.enter_context(closing(counter)), card.classes)
                opened = self._open_sinks(folder, card, ids, counter, groups)
                sinks = [held.enter_context(closing(sink)) for sink in opened]
                frames = held.enter_context(closing(read_frames(sources, decoding, threads, stop)))
                summary = predict_frames(pipeline, frames, sinks, stop, tracking, is_live)
            is_cut_short = stop.is_set() and not is_live  # A stream has no other end.
            how_to_open = _finish_drafts(folder, sinks, bool(summary.failed) or is_cut_short)
            if self.tracking and not is_live:
                tracked = _track_files(folder, self.tracking)
                counter = tracked.counter

        was_stopped = stop.is_set()
        if tracked and self.drawing:
            if was_stopped:
                log.info("Drawing the frames that were done. To skip that, press Ctrl-C again.")
            videos = {source.origin: source.frames(decoding) for source in sources}
            drawing = TrackDrawing(tracked, folder, self.drawing, videos.pop, card.classes)
            was_stopped |= drawing.run(summary.failed)
        wanted = compress(card.predict.thresholds(card.classes), card.predict.wanted(card.classes))
        return JobResult(summary, counter, list(wanted), folder.path, was_stopped, how_to_open)

    def _check_for_frames(self, sources: list[Source], decoding: DecodeOptions) -> None:
        needs_frames = self.tracking or self.frame_range != FrameRange()
        videos_first = sorted(sources, key=lambda source: not source.is_video)
        if needs_frames and not any(source.has_frames(decoding) for source in videos_first):
            raise UsageError(
                "Tracking, --every, --start and --end are for videos and stacks. Name one."
            )

    def _check_regions(self, sources: list[Source], decoding: DecodeOptions) -> None:
        """Refuse a line or a zone that misses a video now, and not after hours of work."""
        regions = self.tracking.regions if self.tracking else ()
        for source in sources:
            if regions and source.is_video:
                with suppress(FileError):  # That is reported when the video's turn comes.
                    check_regions(regions, next(source.frames(decoding)).size, source.origin)

    def _start(self, folder: OutputFolder) -> None:
        """Start the folder. Drafts are marked while they are half removed, or half written."""
        folder.create()
        had_drafts = any(name.startswith(f"{DatasetSink.FOLDER}/") for name in folder.earlier)
        if self.dataset or had_drafts:
            folder.mark_dataset(UNFINISHED, DatasetSink.FOLDER)
        folder.remove_earlier()
        if had_drafts and not self.dataset:
            folder.mark_dataset_finished(DatasetSink.FOLDER)

    def _find_sources(self) -> list[Source]:
        sources = find_sources(self.sources)
        if sources[0].kind == "stream" and self.coco_results:
            raise UsageError("--coco-results is for the photos of a COCO file. Name those.")
        return sources

    def _claim_folder(self, sources: list[Source], paths: list[Path], model: Path) -> OutputFolder:
        inputs = Inputs(
            files=[file for file in (model, self.coco_results) if file],
            folders=[Path(word) for word in self.sources if os.path.isdir(word)],
            photos=list(filter(os.path.isfile, paths)),
        )
        writes = [PREDICTIONS_FILE, *CsvSink.FILES, *GroupSummary.FILES, ReviewSink.FILE]
        writes.append(GeoJsonSink.FILE)
        if self.tracking:
            writes += [GRID_FILE, *self.tracking.files]
        if self.drawing:
            writes += [AnnotatedMediaSink.file_for(each.name, each.is_video) for each in sources]
        if self.crops:
            writes.append(CropSink.FILES)
        if self.dataset:
            writes += [f"{DatasetSink.FOLDER}/{name}" for name in WRITERS[self.dataset].FILES]
            writes.append(DatasetSink.RECORD)
        if self.coco_results:
            writes.append(CocoResultsSink.FILE)
        return claim_folder(self.out, "predict", writes, inputs, self.force)

    def _open_sinks(
        self,
        out: OutputFolder,
        card: ModelCard,
        ids: CocoIds | None,
        live: TrackCounter | None,
        groups: Groups | None,
    ) -> Iterator[Sink]:
        """`live` counts the tracks of a stream. That has no `groups`, and so no summary."""
        crops = CropSink(out, card.classes, self.crops) if self.crops else None
        if self.tracking:
            yield GridSink(out, self.tracking.regions)
        yield JsonlSink(out)
        summary = GroupSummary(out, card.classes, groups) if groups else None
        yield CsvSink(out, card.classes, self.pixel_size, crops, summary)
        yield GeoJsonSink(out)
        yield ReviewSink(out, card.predict.thresholds(card.classes), card.empty_share)
        if self.drawing and live:
            overlay = partial(draw_regions, regions=live.regions, totals=live.totals)
            yield AnnotatedMediaSink(out, self.drawing, overlay)
        elif self.drawing:
            yield (AnnotatedPhotoSink if self.tracking else AnnotatedMediaSink)(out, self.drawing)
        if crops:
            yield crops
        if self.dataset:
            yield DatasetSink(out, card.classes, self.dataset, self.polygons)
        if ids:
            yield CocoResultsSink(out, ids)


def _finish_drafts(folder: OutputFolder, sinks: Sequence[Sink], are_incomplete: bool) -> str:
    """Mark the job's drafts as finished, if it has any, and say how to open them."""
    drafts = next((sink for sink in sinks if isinstance(sink, DatasetSink)), None)
    if drafts is None:
        return ""
    if are_incomplete:
        folder.mark_dataset(INCOMPLETE, DatasetSink.FOLDER)
    folder.mark_dataset_finished(DatasetSink.FOLDER)
    return drafts.how_to_open()


def _track_files(folder: OutputFolder, options: CountOptions) -> TrackedJournal:
    """Track the videos of a job's own journal, and add the tracks to what it has written."""
    tracked = track_journal(Journal(folder.path / PREDICTIONS_FILE), folder, options)
    fill_in_tracks(folder, tracked.track_numbers())
    return tracked
