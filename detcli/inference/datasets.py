"""A detector's results on a dataset, for scoring."""

from collections.abc import Sequence
from functools import partial

from detcli.config.predict import EVALUATION_SCORE
from detcli.data.dataset import Dataset
from detcli.data.images import ValueRange
from detcli.inference.detector import Detector
from detcli.inference.prefetch import prefetched
from detcli.instances import Objects
from detcli.progress import tracked


def predict_dataset(
    detector: Detector, dataset: Dataset, images: Sequence[int], value_range: ValueRange
) -> list[Objects]:
    decoded = prefetched(partial(dataset.pixels, value_range=value_range), images)
    return [
        detector.predict(pixels, EVALUATION_SCORE)
        for pixels in tracked(decoded, "Evaluating", len(images))
    ]
