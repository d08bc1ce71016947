"""The job of `detcli predict`: from the names of sources to a folder of results."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from detcli.config.loader import Settings, data_settings
from detcli.datasets.discovery.unfinished import INCOMPLETE, UNFINISHED
from detcli.datasets.formats.registry import WRITERS
from detcli.errors import UsageError
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.locate_model import locate_model_for
from detcli.inference.predict_frames import Summary, predict_frames
from detcli.inference.sources.find import find_sources
from detcli.inference.sources.source import DecodeOptions, Source, read_frames
from detcli.media.video import FrameRange
from detcli.models.checkpoint.card import ModelCard
from detcli.outputs.folder import OutputFolder
from detcli.outputs.overwrite_guard import Inputs, claim_folder
from detcli.results.measurements import PixelSize
from detcli.results.prediction_record import PREDICTIONS_FILE
from detcli.results.sinks.annotated_media import AnnotatedMediaSink, DrawStyle
from detcli.results.sinks.coco_results import CocoIds, CocoResultsSink
from detcli.results.sinks.crops import CropOptions, CropSink
from detcli.results.sinks.csv_tables import CsvSink
from detcli.results.sinks.dataset import DatasetSink
from detcli.results.sinks.interface import Sink
from detcli.results.sinks.jsonl import JsonlSink
from detcli.results.sinks.review import ReviewSink
from detcli.runtime.signals import stop_requests
from detcli.tracking.counts import TrackCounter
from detcli.tracking.online import OnlineTracking
from detcli.tracking.zones import Regions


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
    """Runs a model on images and videos, or on one stream, and writes the results."""

    sources: Sequence[str]  # files, folders, globs, a URL, a camera's number, or - for stdin
    model: Path | None = None  # None is the last training's.
    out: Path | None = None  # None is a new folder under runs/.
    force: bool = False
    device: str = "auto"
    settings: Settings = field(default_factory=dict)
    frame_range: FrameRange = field(default_factory=FrameRange)
    # Each of the rest adds files or columns to the results, unless it is None.
    tracking: Regions | None = None
    drawing: DrawStyle | None = None
    crops: CropOptions | None = None
    pixel_size: PixelSize | None = None
    dataset: str | None = None  # a format
    polygons: bool = True  # for that dataset's masks
    coco_results: Path | None = None  # the COCO file whose ids the results get

    def run(self) -> JobResult:
        """Check everything, then predict. An input that fails is named in the summary."""
        max_pixels = data_settings(self.settings).max_pixels
        sources = self._find_sources()
        is_live = sources[0].kind == "stream"
        paths = [] if is_live else [Path(source.content) for source in sources]
        model_file = locate_model_for(self.sources, self.model)
        folder = self._claim_folder(sources, paths, model_file)

        pipeline = load_pipeline(model_file, self.device, self.settings)
        card = pipeline.card
        has_masks = card.model.may_learn_masks or card.predict.refine
        if self.crops and self.crops.by_mask and not has_masks:
            raise UsageError("--crop-mask needs masks, and this model gives boxes. Add --refine.")
        ids = CocoIds.read(self.coco_results, paths, card.classes) if self.coco_results else None
        decoding = DecodeOptions(max_pixels, card.model.input.value_range, self.frame_range)
        # A stream is not read ahead, since a frame that waited would be out of date.
        threads = 0 if is_live else pipeline.backend.feeding_threads

        # A request to stop waits until every file has been finished.
        with stop_requests() as stop, ExitStack() as held:
            self._start(folder)
            counter = tracking = None
            if self.tracking:
                counter = held.enter_context(closing(TrackCounter(folder, self.tracking)))
                tracking = OnlineTracking(counter, card.classes)
            opened = self._open_sinks(folder, card, ids, tracking)
            sinks = [held.enter_context(closing(sink)) for sink in opened]
            frames = held.enter_context(closing(read_frames(sources, decoding, threads, stop)))
            summary = predict_frames(pipeline, frames, sinks, stop, tracking, is_live)
        how_to_open = ""
        if drafts := next((sink for sink in sinks if isinstance(sink, DatasetSink)), None):
            if summary.failed or (stop.is_set() and not is_live):  # A stream has no other end.
                folder.mark_dataset(INCOMPLETE, DatasetSink.FOLDER)
            folder.mark_dataset_finished(DatasetSink.FOLDER)
            how_to_open = drafts.how_to_open()
        wanted = compress(card.predict.thresholds(card.classes), card.predict.wanted(card.classes))
        return JobResult(summary, counter, list(wanted), folder.path, stop.is_set(), how_to_open)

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
        needs_video = self.tracking or self.frame_range != FrameRange()
        if needs_video and not any(source.is_video for source in sources):
            raise UsageError("Tracking, --every, --start and --end are for videos. Name one.")
        if sources[0].kind == "stream" and self.coco_results:
            raise UsageError("--coco-results is for the photos of a COCO file. Name those.")
        return sources

    def _claim_folder(self, sources: list[Source], paths: list[Path], model: Path) -> OutputFolder:
        inputs = Inputs(
            files=[file for file in (model, self.coco_results) if file],
            folders=[Path(word) for word in self.sources if os.path.isdir(word)],
            photos=list(filter(os.path.isfile, paths)),
        )
        writes = [PREDICTIONS_FILE, *CsvSink.FILES, ReviewSink.FILE]
        if self.tracking:
            writes += TrackCounter.files_for(self.tracking)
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
        self, out: OutputFolder, card: ModelCard, ids: CocoIds | None, tracks: OnlineTracking | None
    ) -> Iterator[Sink]:
        crops = CropSink(out, card.classes, self.crops) if self.crops else None
        yield JsonlSink(out)
        yield CsvSink(out, card.classes, self.pixel_size, crops)
        yield ReviewSink(out, card.predict.thresholds(card.classes), card.empty_share)
        if self.drawing:
            yield AnnotatedMediaSink(out, self.drawing, tracks.draw_counts if tracks else None)
        if crops:
            yield crops
        if self.dataset:
            yield DatasetSink(out, card.classes, self.dataset, self.polygons)
        if ids:
            yield CocoResultsSink(out, ids)
