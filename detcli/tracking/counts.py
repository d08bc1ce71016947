"""The spreadsheets and the totals of tracks, line crossings and zone visits."""

from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CsvWriter
from detcli.tracking.frame_edges import WholeBoxes
from detcli.tracking.zones import Crossing, LineCounter, Observation, Regions, Visit, ZoneCounter

_TRACKS, _CROSSINGS, _ZONES = "tracks.csv", "crossings.csv", "zones.csv"
_SPAN = ("first_frame", "last_frame", "start", "end", "seconds")
_COLUMNS = {
    _TRACKS: ("video", "track", "class", *_SPAN, "detections", "score"),
    _CROSSINGS: ("video", "line", "track", "class", "frame", "time", "direction"),
    _ZONES: ("video", "zone", "track", "class", *_SPAN),
}


@dataclass
class _OpenTrack:
    """All that is kept of a track that goes on. It does not grow with the track's length."""

    video: str
    number: int
    first: Observation
    last: Observation
    lines: list[LineCounter]
    zones: list[ZoneCounter]
    whole_boxes: WholeBoxes = field(default_factory=WholeBoxes)
    detections: int = 0
    score_by_class: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def name(self) -> str:
        """The class that it has scored most as."""
        return max(self.score_by_class, key=self.score_by_class.__getitem__)


class TrackCounter:
    """Counts tracks, from their observations in order. A row is written as soon as it is known."""

    def __init__(self, folder: OutputFolder, regions: Regions) -> None:
        self.lines, self.zones = regions
        self.objects = Counter[str]()  # the tracks that have ended, by class
        self.crossings = [Counter(dict.fromkeys(line.directions, 0)) for line in self.lines]
        self.entries, self.seconds_inside = [0] * len(self.zones), [0.0] * len(self.zones)
        self._open: dict[int, _OpenTrack] = {}
        files = self.files_for(regions)
        self._tables = {name: CsvWriter(folder, name, _COLUMNS[name]) for name in files}

    @staticmethod
    def files_for(regions: Regions) -> list[str]:
        wanted = {_TRACKS: True, _CROSSINGS: regions.lines, _ZONES: regions.zones}
        return [name for name in wanted if wanted[name]]

    def update(self, video: str, number: int, observation: Observation) -> None:
        if number not in self._open:
            lines, zones = list(map(LineCounter, self.lines)), list(map(ZoneCounter, self.zones))
            self._open[number] = _OpenTrack(video, number, observation, observation, lines, zones)
        track = self._open[number]
        track.last = observation
        if not observation.is_filled:
            track.detections += 1
            track.score_by_class[observation.name] += observation.score
        for whole in track.whole_boxes.update(observation):
            self._count(track, whole)

    def _count(self, track: _OpenTrack, observation: Observation) -> None:
        for index, line in enumerate(track.lines):
            self._record_crossing(track, index, line.update(observation))
        for index, zone in enumerate(track.zones):
            was_inside = zone.is_inside
            self._record_visit(track, index, zone.update(observation))
            self.entries[index] += zone.is_inside and not was_inside

    def end(self, number: int) -> None:
        track = self._open.pop(number)
        for whole in track.whole_boxes.flush():
            self._count(track, whole)
        for index, line in enumerate(track.lines):
            self._record_crossing(track, index, line.end())
        for index, zone in enumerate(track.zones):
            self._record_visit(track, index, zone.end())
        self.objects[track.name] += 1
        span = _span(track.first, track.last, track.last.seconds)
        score = round(sum(track.score_by_class.values()) / track.detections, 4)
        self._tables[_TRACKS].add(track.video, number, track.name, *span, track.detections, score)

    def crossing_totals(self, line: int) -> str:
        """A line's totals as text, such as "3 left, 1 right"."""
        return ", ".join(f"{total} {way}" for way, total in self.crossings[line].items())

    def end_all(self) -> None:
        for number in list(self._open):
            self.end(number)

    def close(self) -> None:
        with ExitStack() as held:
            for table in self._tables.values():
                held.enter_context(closing(table))
            self.end_all()

    def _record_crossing(self, track: _OpenTrack, line: int, crossing: Crossing | None) -> None:
        if crossing:
            at, direction = crossing
            self.crossings[line][direction] += 1
            self._tables[_CROSSINGS].add(
                track.video, line + 1, track.number, track.name, at.frame, at.seconds, direction
            )

    def _record_visit(self, track: _OpenTrack, zone: int, visit: Visit | None) -> None:
        if visit:
            self.seconds_inside[zone] += visit.left_at - visit.first.seconds
            span = _span(visit.first, visit.last, visit.left_at)
            self._tables[_ZONES].add(track.video, zone + 1, track.number, track.name, *span)


def _span(first: Observation, last: Observation, end: float) -> tuple[float, ...]:
    return first.frame, last.frame, first.seconds, end, round(end - first.seconds, 6)
