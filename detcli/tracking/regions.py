"""The lines and zones of a command line, with their names."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from detcli.errors import UsageError
from detcli.tracking.zones import FrameSize, Line, Zone

ENTERING = "in"  # the one direction that is counted at a zone

# How many passages there have been, by region and direction.
Totals = Counter[tuple["Region", str]]


class Region(NamedTuple):
    """A line or a zone to count at."""

    shape: Line | Zone
    number: int  # Lines and zones are each numbered from 1.
    name: str = ""

    @property
    def kind(self) -> str:
        return "line" if isinstance(self.shape, Line) else "zone"

    @property
    def label(self) -> str:
        """What it is called among those of its kind: its name, or else its number."""
        return self.name or str(self.number)

    @property
    def title(self) -> str:
        """What it is called among lines and zones alike: its name, or one such as "line 2"."""
        return self.name or f"{self.kind} {self.number}"

    @property
    def directions(self) -> Sequence[str]:
        return self.shape.directions if isinstance(self.shape, Line) else [ENTERING]

    def describe(self, totals: Totals) -> str:
        """Its totals as text, such as "3 left, 1 right" or "2 entries"."""
        if isinstance(self.shape, Zone):
            return f"{totals[self, ENTERING]} entries"
        return ", ".join(f"{totals[self, way]} {way}" for way in self.directions)


class Passage(NamedTuple):
    """A track crossed a line, or entered a zone."""

    seconds: float
    region: Region
    direction: str


def parse_regions(lines: Sequence[str] = (), zones: Sequence[str] = ()) -> list[Region]:
    """Parse the values of --line and --zone, each of which may start with "NAME="."""
    regions: list[Region] = []
    for shape, texts in ((Line, lines), (Zone, zones)):
        for number, text in enumerate(texts, start=1):
            name, _, points = text.rpartition("=")
            regions.append(Region(shape.parse(points), number, " ".join(name.split())))
    titles = Counter(region.title for region in regions)
    labels = Counter((region.kind, region.label) for region in regions)
    for region in regions:
        if titles[region.title] > 1 or labels[region.kind, region.label] > 1:
            raise UsageError(
                f"Two lines or zones are called {region.label!r}. Give each a name of its own."
            )
    return regions


def check_regions(regions: Sequence[Region], size: FrameSize, video: str) -> None:
    """Refuse a line or a zone that misses the frames of a video, and so would count nothing."""
    height, width = size
    for region in regions:
        if not region.shape.meets(size):
            raise UsageError(
                f"{region.kind.title()} {region.label} misses the {width}x{height} frame of "
                f"{video}. Give its points in that frame's pixels: x from 0 to {width}, y from 0 "
                f"to {height}."
            )
