"""Several models on the same images, and whether their differences are more than luck."""

import logging
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detcli.config.loader import Settings, data_settings
from detcli.datasets.dataset import Dataset
from detcli.datasets.splits.build import evaluation_set
from detcli.datasets.splits.leakage import was_seen
from detcli.evaluation.bootstrap import Interval, Resampled, interval, resampled
from detcli.evaluation.coco import Figures, Kind
from detcli.evaluation.evaluate import match_pipeline
from detcli.evaluation.scoring import warn_if_trained_on
from detcli.inference.load_pipeline import load_pipeline
from detcli.inference.pipeline import Pipeline

log = logging.getLogger(__name__)


class Entrant(NamedTuple):
    """A model's figures, and those of each resample, for boxes and perhaps for masks."""

    figures: dict[Kind, Figures]
    resamples: dict[Kind, Resampled]


class Difference(NamedTuple):
    """By how much one model's AP leads another's. The two are given by their positions."""

    kind: Kind
    leader: int
    other: int
    lead: float
    interval: Interval

    @property
    def is_beyond_noise(self) -> bool:
        return self.interval is not None and self.interval[0] > 0


def score_all(
    files: Sequence[Path], split: str | None, device: str, settings: Settings
) -> list[Entrant]:
    truth = evaluation_set(data_settings(settings), split, as_in_training=False)
    pipelines = [load_pipeline(file, device, settings) for file in files]
    truth = _unseen(truth, pipelines)
    entrants = []
    for file, pipeline in zip(files, pipelines, strict=True):
        warn_if_trained_on(truth, pipeline.card.trained_on, file)
        evaluations = match_pipeline(pipeline, truth)
        entrants.append(
            Entrant(
                {each.kind: each.figures() for each in evaluations},
                {each.kind: resampled(each) for each in evaluations},
            )
        )
    return entrants


def _unseen(truth: Dataset, pipelines: Sequence[Pipeline]) -> Dataset:
    """Without the images that any of the models learnt from, if that leaves something to score."""
    is_seen = was_seen(truth, [mark for each in pipelines for mark in each.card.trained_on])
    rest = truth.subset(np.flatnonzero(~is_seen))
    if not is_seen.any() or not rest.class_counts().any():
        return truth
    log.info("Scoring on the %d images that none of the models was trained on", len(rest))
    return rest


def differences(entrants: Sequence[Entrant]) -> Iterator[Difference]:
    """Each pair's. Both get the same resamples, so the luck of the images cancels out."""
    for kind in ("bbox", "segm"):
        scores = {
            place: entrant.figures[kind]["AP"] or 0.0
            for place, entrant in enumerate(entrants)
            if kind in entrant.figures
        }
        for leader, other in combinations(sorted(scores, key=lambda place: -scores[place]), 2):
            leads = entrants[leader].resamples[kind].AP - entrants[other].resamples[kind].AP
            yield Difference(kind, leader, other, scores[leader] - scores[other], interval(leads))
