"""The spreadsheets and the totals of tracks, crossings and stays."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CsvWriter
from detcli.tracking.zones import Crossing, Line, LineCounter, Sighting, Stay, Zone, ZoneCounter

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
    first: Sighting
    last: Sighting
    lines: list[LineCounter]
    zones: list[ZoneCounter]
    detections: int = 0
    score_by_class: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def name(self) -> str:
        """The class that it has scored most as."""
        return max(self.score_by_class, key=self.score_by_class.__getitem__)


class Tally:
    """Takes each track's sightings in order. A row is written as soon as it is known.

    Lines and zones are numbered from 1, in the order in which they were given.
    """

    def __init__(self, folder: OutputFolder, lines: Sequence[Line], zones: Sequence[Zone]) -> None:
        self.lines, self.zones = lines, zones
        self.objects = Counter[str]()  # the tracks that have ended, by class
        self.crossings = [Counter(dict.fromkeys(line.directions, 0)) for line in lines]
        self.entries, self.seconds_inside = [0] * len(zones), [0.0] * len(zones)
        self._open: dict[int, _OpenTrack] = {}
        self._tables = {
            name: CsvWriter(folder, name, _COLUMNS[name]) for name in self.files_for(lines, zones)
        }

    @staticmethod
    def files_for(lines: Sequence[Line], zones: Sequence[Zone]) -> list[str]:
        return [_TRACKS, *([_CROSSINGS] if lines else []), *([_ZONES] if zones else [])]

    def see(self, video: str, number: int, sighting: Sighting) -> None:
        if number not in self._open:
            lines, zones = list(map(LineCounter, self.lines)), list(map(ZoneCounter, self.zones))
            self._open[number] = _OpenTrack(video, number, sighting, sighting, lines, zones)
        track = self._open[number]
        track.last = sighting
        if not sighting.is_filled:
            track.detections += 1
            track.score_by_class[sighting.name] += sighting.score
        for index, line in enumerate(track.lines):
            self._note_crossing(track, index, line.see(sighting))
        for index, zone in enumerate(track.zones):
            was_inside = zone.is_inside
            self._note_stay(track, index, zone.see(sighting))
            self.entries[index] += zone.is_inside and not was_inside

    def end(self, number: int) -> None:
        track = self._open.pop(number)
        for index, line in enumerate(track.lines):
            self._note_crossing(track, index, line.end())
        for index, zone in enumerate(track.zones):
            self._note_stay(track, index, zone.end())
        self.objects[track.name] += 1
        span = _span(track.first, track.last, track.last.seconds)
        score = round(sum(track.score_by_class.values()) / track.detections, 4)
        self._tables[_TRACKS].add(track.video, number, track.name, *span, track.detections, score)

    def end_all(self) -> None:
        for number in list(self._open):
            self.end(number)

    def close(self) -> None:
        with ExitStack() as held:
            for table in self._tables.values():
                held.enter_context(closing(table))
            self.end_all()

    def _note_crossing(self, track: _OpenTrack, line: int, crossing: Crossing | None) -> None:
        if crossing:
            self.crossings[line][crossing.direction] += 1
            self._tables[_CROSSINGS].add(
                *(track.video, line + 1, track.number, track.name),
                *(crossing.sighting.frame, crossing.sighting.seconds, crossing.direction),
            )

    def _note_stay(self, track: _OpenTrack, zone: int, stay: Stay | None) -> None:
        if stay:
            self.seconds_inside[zone] += stay.left_at - stay.first.seconds
            self._tables[_ZONES].add(track.video, zone + 1, track.number, track.name, *_span(*stay))


def _span(first: Sighting, last: Sighting, end: float) -> tuple[float, ...]:
    return first.frame, last.frame, first.seconds, end, round(end - first.seconds, 6)
