"""Chooses the tiling of a job's frames: for each photo by itself, and once for each video."""

import logging

from detcli.inference.auto_tiling import TilingChoice
from detcli.inference.pipeline import Pipeline
from detcli.inference.tiling import Tiling
from detcli.results.frame import Frame

log = logging.getLogger(__name__)

_MOST_MESSAGES = 3


class FrameTiling:
    """Gives the tiling of each frame in turn, and says what it chose for the first few.

    A video's choice is that of its first frame in which anything is found, as it may open on black.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._messages = pipeline, 0
        self._video: tuple[str, tuple[int, int]] | None = None  # that `_choice` holds for
        self._choice = TilingChoice(None, is_informed=False)

    def __call__(self, frame: Frame) -> Tiling | None:
        is_photo = frame.number is None
        if is_photo or self._video != (frame.origin, frame.size):
            self._choice = self._pipeline.choose_tiling(frame.pixels)
            is_settled = not is_photo and self._choice.is_informed
            self._video = (frame.origin, frame.size) if is_settled else None
            if (is_photo or is_settled) and self._was_chosen(frame):
                self._say(frame, self._choice.tiling)
        return self._choice.tiling

    def _was_chosen(self, frame: Frame) -> bool:
        pipeline = self._pipeline
        return self._choice.tiling != pipeline.fixed_tiling or bool(
            pipeline.tilings_to_try(frame.size)
        )

    def _say(self, frame: Frame, tiling: Tiling | None) -> None:
        self._messages += 1
        if self._messages <= _MOST_MESSAGES:
            log.info(
                "%s is far larger than the training photos. %s it %s.",
                frame.origin or "The image",
                "The model is surest of" if self._pipeline.card.photo_sizes else "The model sees",
                f"in tiles of {tiling.side} pixels" if tiling else "whole, with no tiles",
            )
