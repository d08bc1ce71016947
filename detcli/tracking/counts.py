"""The spreadsheets and the totals of tracks, line crossings, zone visits and turns."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import permutations
from typing import NamedTuple

from detcli.media.pixel_size import PixelSize
from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CsvWriter
from detcli.tracking.frame_edges import WholeBoxes
from detcli.tracking.intervals import IntervalTable, Key
from detcli.tracking.odometer import Odometer
from detcli.tracking.regions import ENTERING, Passage, Region, Totals
from detcli.tracking.zones import Crossing, Line, LineCounter, Observation, Visit, ZoneCounter

log = logging.getLogger(__name__)

_TRACKS, _CROSSINGS, _ZONES = "tracks.csv", "crossings.csv", "zones.csv"
_INTERVALS, _TURNS = "intervals.csv", "turns.csv"
_SPAN = ("first_frame", "last_frame", "start", "end", "seconds")
_COLUMNS = {
    _TRACKS: ("video", "track", "class", *_SPAN, "detections", "score"),
    _CROSSINGS: ("video", "line", "track", "class", "frame", "time", "direction"),
    _ZONES: ("video", "zone", "track", "class", *_SPAN),
}
# With no line and no zone, the rows of intervals.csv count the tracks that start.
_ANYWHERE: Key = ("", "", "")


class CountOptions(NamedTuple):
    """What is counted and measured of the tracks."""

    regions: Sequence[Region] = ()
    interval: float | None = None  # in seconds
    pixel_size: PixelSize | None = None

    @property
    def files(self) -> list[str]:
        kinds = {region.kind for region in self.regions}
        is_wanted = {
            _TRACKS: True,
            _CROSSINGS: "line" in kinds,
            _ZONES: "zone" in kinds,
            _INTERVALS: self.interval is not None,
            _TURNS: len(self.regions) > 1,
        }
        return [name for name in is_wanted if is_wanted[name]]


@dataclass
class _OpenTrack:
    """All that is kept of a track that goes on. It does not grow with the track's length."""

    video: str
    number: int
    first: Observation
    last: Observation
    lines: dict[Region, LineCounter] = field(default_factory=dict)
    zones: dict[Region, ZoneCounter] = field(default_factory=dict)
    whole_boxes: WholeBoxes = field(default_factory=WholeBoxes)
    odometer: Odometer = field(default_factory=Odometer)
    first_passed: dict[Region, float] = field(default_factory=dict)
    last_passed: dict[Region, float] = field(default_factory=dict)
    detections: int = 0
    score_by_class: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def name(self) -> str:
        """The class that it has scored most as."""
        return max(self.score_by_class, key=self.score_by_class.__getitem__)


class TrackCounter:
    """Counts tracks, from their observations in order. A row is written as soon as it is known.

    Each frame is first announced with `watch`. A video that `is_live` may have no end, so its
    `passages` are not kept.
    """

    def __init__(self, folder: OutputFolder, options: CountOptions, is_live: bool = False) -> None:
        self.regions, self._pixel_size, self._is_live = options.regions, options.pixel_size, is_live
        self.objects = Counter[str]()  # the tracks that have ended, by class
        self.totals = Totals()
        self.seconds_inside = dict.fromkeys(self.regions, 0.0)
        self.turns = Counter[tuple[Region, Region]]()
        self.passages = defaultdict[str, list[Passage]](list)  # by video
        self._open: dict[int, _OpenTrack] = {}

        columns = dict(_COLUMNS)
        if options.pixel_size:
            unit = options.pixel_size.unit
            columns[_TRACKS] += (f"distance_{unit}", f"speed_{unit}_per_s")
            log.info("Distances and speeds are right only if the camera looks straight down.")
        self._tables = {
            name: CsvWriter(folder, name, columns[name])
            for name in options.files
            if name in columns
        }
        ways = [_way(region, each) for region in self.regions for each in region.directions]
        turns = [(start.title, end.title) for start, end in permutations(self.regions, 2)]
        layouts: dict[str, tuple[Key, Sequence[Key]]] = {
            _INTERVALS: (("line", "zone", "direction"), ways or [_ANYWHERE]),
            _TURNS: (("from", "to"), turns),
        }
        self._interval_tables = {
            name: IntervalTable(folder, name, *layouts[name], options.interval, is_live)
            for name in options.files
            if name in layouts
        }

    def watch(self, video: str, seconds: float) -> None:
        """Note that a frame was seen, even if there is nothing in it."""
        for table in self._interval_tables.values():
            table.watch(video, seconds)

    def update(self, video: str, number: int, observation: Observation) -> None:
        track = self._open.get(number) or self._start(video, number, observation)
        track.last = observation
        if not observation.is_filled:
            track.detections += 1
            track.score_by_class[observation.name] += observation.score
        for whole in track.whole_boxes.update(observation):
            self._count(track, whole)

    def end(self, number: int) -> None:
        track = self._open.pop(number)
        for whole in track.whole_boxes.flush():
            self._count(track, whole)
        for region, line in track.lines.items():
            self._record_crossing(track, region, line.end())
        for region, zone in track.zones.items():
            self._record_visit(track, region, zone.end())
        self._record_turns(track)
        self._record_track(track)

    def close(self) -> None:
        with ExitStack() as held:
            for table in self._tables.values():
                held.enter_context(closing(table))
            for interval_table in self._interval_tables.values():
                held.enter_context(closing(interval_table))
            for number in list(self._open):
                self.end(number)

    def _start(self, video: str, number: int, observation: Observation) -> _OpenTrack:
        track = self._open[number] = _OpenTrack(video, number, observation, observation)
        for region in self.regions:
            if isinstance(region.shape, Line):
                track.lines[region] = LineCounter(region.shape)
            else:
                track.zones[region] = ZoneCounter(region.shape)
        if not self.regions and (table := self._interval_tables.get(_INTERVALS)):
            table.count(video, observation.seconds, _ANYWHERE, observation.name)
        return track

    def _count(self, track: _OpenTrack, observation: Observation) -> None:
        if self._pixel_size:
            track.odometer.update(observation.box)
        for region, line in track.lines.items():
            self._record_crossing(track, region, line.update(observation))
        for region, zone in track.zones.items():
            was_inside = zone.is_inside
            self._record_visit(track, region, zone.update(observation))
            if zone.is_inside and not was_inside:
                self._record_passage(track, Passage(observation.seconds, region, ENTERING))

    def _record_crossing(self, track: _OpenTrack, line: Region, crossing: Crossing | None) -> None:
        if crossing:
            at, direction = crossing
            self._record_passage(track, Passage(at.seconds, line, direction))
            self._tables[_CROSSINGS].add(
                track.video, line.label, track.number, track.name, at.frame, at.seconds, direction
            )

    def _record_visit(self, track: _OpenTrack, zone: Region, visit: Visit | None) -> None:
        if visit:
            self.seconds_inside[zone] += visit.left_at - visit.first.seconds
            span = _span(visit.first, visit.last, visit.left_at)
            self._tables[_ZONES].add(track.video, zone.label, track.number, track.name, *span)

    def _record_passage(self, track: _OpenTrack, passage: Passage) -> None:
        seconds, region, direction = passage
        self.totals[region, direction] += 1
        track.first_passed.setdefault(region, seconds)
        track.last_passed[region] = seconds
        if not self._is_live:
            self.passages[track.video].append(passage)
        if table := self._interval_tables.get(_INTERVALS):
            table.count(track.video, seconds, _way(region, direction), track.name)

    def _record_turns(self, track: _OpenTrack) -> None:
        """Count a track once for each two regions that it passed in that order.

        So the count between two does not depend on what other lines and zones there are.
        """
        for start, end in permutations(track.first_passed, 2):
            if (seconds := track.first_passed[start]) < track.last_passed[end]:
                self.turns[start, end] += 1
                key = (start.title, end.title)
                self._interval_tables[_TURNS].count(track.video, seconds, key, track.name)

    def _record_track(self, track: _OpenTrack) -> None:
        self.objects[track.name] += 1
        for table in self._interval_tables.values():
            table.add_class(track.name)
        self._tables[_TRACKS].add(
            track.video,
            track.number,
            track.name,
            *_span(track.first, track.last, track.last.seconds),
            track.detections,
            round(sum(track.score_by_class.values()) / track.detections, 4),
            *self._distance_and_speed(track),
        )

    def _distance_and_speed(self, track: _OpenTrack) -> list[float | None]:
        """In real units, to four digits. Gives no cells without a pixel size."""
        if self._pixel_size is None:
            return []
        distance = track.odometer.distance * self._pixel_size.length
        seconds = track.last.seconds - track.first.seconds
        return [float(f"{distance:.4g}"), float(f"{distance / seconds:.4g}") if seconds else None]


def _way(region: Region, direction: str) -> Key:
    """The cells of intervals.csv for its line, its zone and its direction."""
    return (region.label, "", direction) if region.kind == "line" else ("", region.label, direction)


def _span(first: Observation, last: Observation, end: float) -> tuple[float, ...]:
    return first.frame, last.frame, first.seconds, end, round(end - first.seconds, 6)
