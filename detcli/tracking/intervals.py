"""Tables of counts for each interval of a video's time."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import CsvWriter, flag

Key = tuple[str, ...]  # the cells that say what a row counts, such as a line and a direction

# A crossing is known only once the object is clear of the line, so a stream's rows wait this long.
_SETTLING_SECONDS = 30.0
# A pause between two frames is an outage if it is this long, and this many times the one before.
_OUTAGE_SECONDS, _OUTAGE_STEPS = 5.0, 10


@dataclass
class _Stretch:
    """A run of frames with no outage, by the times of its first and its last."""

    first: float
    last: float
    step: float = 0.0  # between its last two frames

    @property
    def end(self) -> float:
        return self.last + self.step

    def covers(self, start: float, end: float) -> bool:
        """Whether less than a frame is missing at each end of an interval."""
        return round(max(self.first - start, end - self.end) - self.step, 3) < 0


@dataclass
class _Video:
    """What has been watched of one video, and the counts of the intervals still to be written."""

    name: str
    stretches: list[_Stretch]
    next_interval: int
    counts: defaultdict[int, Counter[tuple[Key, str]]] = field(
        default_factory=lambda: defaultdict(Counter)
    )


class IntervalTable:
    """A CSV file with a row for each video, interval, key and class, even where the count is 0.

    Intervals are `length` seconds long, from the video's time 0. With None, a video is one
    interval. Rows are written at the end, when all classes are known, unless the video `is_live`.
    """

    def __init__(
        self,
        folder: OutputFolder,
        name: str,
        key_columns: Key,
        keys: Sequence[Key],
        length: float | None,
        is_live: bool,
    ) -> None:
        columns = ["video", "start", "end", *key_columns, "class", "count", "partial"]
        self._table = CsvWriter(folder, name, columns)
        self._keys, self._length, self._is_live = keys, length, is_live
        self._videos: dict[str, _Video] = {}
        self._classes: set[str] = set()

    def watch(self, name: str, seconds: float) -> None:
        """Note that a video's next frame was seen."""
        if name not in self._videos:
            self._videos[name] = _Video(name, [_Stretch(seconds, seconds)], self._interval(seconds))
            return
        video = self._videos[name]
        stretch = video.stretches[-1]
        step = seconds - stretch.last
        if stretch.step and step > max(_OUTAGE_SECONDS, _OUTAGE_STEPS * stretch.step):
            video.stretches.append(_Stretch(seconds, seconds))
        else:
            stretch.last, stretch.step = seconds, step
        if self._is_live:
            self._write_until(video, self._interval(seconds - _SETTLING_SECONDS))

    def add_class(self, class_name: str) -> None:
        """Give a class its rows, even if none of it is counted here."""
        self._classes.add(class_name)

    def count(self, name: str, seconds: float, key: Key, class_name: str) -> None:
        """Count one. If its interval has been written already, it goes to the next that has not."""
        video = self._videos[name]
        video.counts[max(self._interval(seconds), video.next_interval)][key, class_name] += 1
        self.add_class(class_name)

    def close(self) -> None:
        try:
            for video in self._videos.values():
                self._write_until(video, self._interval(video.stretches[-1].last) + 1)
        finally:
            self._table.close()

    def _interval(self, seconds: float) -> int:
        # In binary, 0.3 / 0.1 is just under 3.
        return math.floor(round(seconds / self._length, 9)) if self._length else 0

    def _write_until(self, video: _Video, stop: int) -> None:
        for interval in range(video.next_interval, stop):
            start, end, is_partial = self._bounds(video, interval)
            counts = video.counts.pop(interval, Counter())
            video.next_interval = interval + 1
            for key in self._keys:
                for class_name in sorted(self._classes) or [""]:
                    self._table.add(
                        video.name,
                        round(start, 6),
                        round(end, 6),
                        *key,
                        class_name,
                        counts[key, class_name],
                        flag(is_partial),
                    )

    def _bounds(self, video: _Video, interval: int) -> tuple[float, float, bool]:
        """An interval's start and end within the video, and whether some of it was not watched."""
        video_start, video_end = video.stretches[0].first, video.stretches[-1].end
        if not self._length:
            return video_start, video_end, len(video.stretches) > 1
        start, end = interval * self._length, (interval + 1) * self._length
        if any(stretch.covers(start, end) for stretch in video.stretches):
            return start, end, False
        return max(start, video_start), min(end, video_end), True
