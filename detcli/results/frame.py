"""An image or a frame of a video, with where it came from."""

from pathlib import Path
from typing import NamedTuple

from detcli.media.images import Pixels
from detcli.media.video import Playback


class Frame(NamedTuple):
    """What a source gives, and what a sink takes with its detections."""

    origin: str  # what the results call it: its file's path, or nothing for an image in memory
    name: Path  # for its outputs: relative, without a suffix, and no other source's
    pixels: Pixels
    number: int | None = None  # in its video, from 0
    seconds: float | None = None
    playback: Playback | None = None
    progress: float | None = None  # the share of the input up to here, if that has an end
    # The rest is known once the model has seen it.
    first_id: int = 1  # A job's detections are numbered on from one frame to the next.
    is_capped: bool = False  # `predict.max_detections` may have cut off detections
    tile_side: int | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]
