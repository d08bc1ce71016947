"""The thresholds that validation chooses, judged on images that they were not chosen on."""

import numpy as np
import pytest

from detcli.config.data import DataConfig
from detcli.config.predict import PredictConfig
from detcli.datasets.splits.build import evaluation_set
from detcli.evaluation.counts import ThresholdAnalysis
from detcli.evaluation.duplicates import without_duplicates
from detcli.evaluation.thresholds import choose_thresholds
from detcli.results.predictions import Predictions
from detcli.structures.instances import Instances
from tests.datasets.files import write

CLASSES, IMAGES = ("pawn", "rook", "knight"), 13


@pytest.fixture
def scene(tmp_path):
    """Deals objects out over the images. Each is its label or None, and {label: score} for it."""

    def build(objects):
        entries, rows = [], []
        for number, (true, scores) in enumerate(objects):
            x, image = (20 * (number // IMAGES), number % IMAGES)
            if true is not None:
                entries.append({"image_id": image, "category_id": true, "bbox": [x, 0, 10, 10]})
            rows += [(image, -score, label, x) for label, score in scores.items()]
        size = {"width": 2000, "height": 10}
        document = {
            "images": [{"id": i, "file_name": f"{i:02}.jpg", **size} for i in range(IMAGES)],
            "categories": [{"id": label, "name": name} for label, name in enumerate(CLASSES)],
            "annotations": entries,
        }
        config = DataConfig(path=write(tmp_path / "truth.json", document))
        images, negated, labels, x = map(np.array, zip(*sorted(rows), strict=True))
        found = Instances(np.float32(x[:, None] * [1, 0, 1, 0] + [0, 0, 10, 10]), labels, -negated)
        return evaluation_set(config, None, images="ignore"), Predictions(images, found, CLASSES)

    return build


def chess(seed):
    """26 rooks score low, and mostly higher as knights. 25 knights and 200 pawns score high."""
    random = np.random.default_rng(seed)

    def near(score):
        return 1 / (1 + (1 / score - 1) * np.exp(random.normal(0, 0.45)))

    return [
        *((0, {0: near(0.72)}) for _ in range(200)),
        *((1, {1: near(0.33), 2: near(0.55)}) for _ in range(26)),
        *((2, {2: near(0.88)}) for _ in range(25)),
        *((None, {label: near(low)}) for label, low in [(0, 0.2), (1, 0.08), (2, 0.3)] * 30),
    ]


def counts(truth, raw, **thresholds):
    options = PredictConfig(**thresholds)
    return ThresholdAnalysis(truth, without_duplicates(raw, options), options).counts.found.sum(0)


@pytest.mark.parametrize("removes_duplicates", [False, True])
def test_rooks_that_score_low_are_not_counted_as_knights(scene, request, removes_duplicates):
    if removes_duplicates:
        request.getfixturevalue("greedy_removal")
    for seed in range(5):
        validation, unseen = scene(chess(seed)), scene(chess(seed + 100))
        _, rooks, knights = counts(*unseen, score=ThresholdAnalysis(*validation, None).score)
        assert rooks < 20 and knights > 35
        chosen = choose_thresholds(*validation, PredictConfig())
        assert counts(*unseen, **chosen._asdict()) == pytest.approx([200, 26, 25], abs=4)


def test_the_less_the_evidence_the_nearer_a_class_stays_to_the_common_threshold(scene):
    def chosen(count):
        """A sixth of the rooks score lower than false pawns do."""
        pawns = [(0, {0: 0.8}), (None, {0: 0.6})] * 200
        rooks = ([(1, {1: 0.9})] * 5 + [(1, {1: 0.2})]) * count
        return choose_thresholds(*scene(pawns + rooks + [(2, {2: 0.1})] * 4), PredictConfig())

    few, many = chosen(1), chosen(20)
    assert 0.6 <= few.score < 0.8 and few.class_scores["rook"] == pytest.approx(few.score, abs=0.1)
    assert many.class_scores["rook"] < 0.2
    assert "knight" not in many.class_scores


def test_duplicates_do_not_push_a_threshold_up(scene, greedy_removal):
    """Half of the rooks score less than the false rook that lies on every pawn."""
    objects = [(0, {0: 0.9, 1: 0.4})] * 100 + [(1, {1: 0.8}), (1, {1: 0.3})] * 20
    truth, raw = scene(objects)
    chosen = choose_thresholds(truth, raw, PredictConfig())
    assert counts(truth, raw, **chosen._asdict()).tolist() == [100, 40, 0]


@pytest.mark.parametrize("count", [1, 2, 50])
@pytest.mark.parametrize("score", [0.06, 0.3, 0.999])
def test_a_model_that_is_always_right_finds_all_however_few_and_unsure(scene, count, score):
    truth, raw = scene([(0, {0: score})] * count)
    chosen = choose_thresholds(truth, raw, PredictConfig())
    assert counts(truth, raw, **chosen._asdict())[0] == count


def test_no_threshold_is_absurdly_low(scene):
    faint = [(1, {1: 0.002})] * 50 + [(2, {2: 0.002})] * 50
    assert choose_thresholds(*scene(faint), PredictConfig()) == (None, {})
    chosen = choose_thresholds(*scene([*faint, (2, {2: 0.055})]), PredictConfig())
    assert list(chosen.class_scores) == ["knight"]
    assert min(chosen.score, chosen.class_scores["knight"]) >= 0.05
