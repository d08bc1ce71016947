import numpy as np
import pytest

from detcli.structures.box_iou import pairwise_iou


@pytest.fixture
def greedy_removal(monkeypatch):
    """Whatever the model, a detection that overlaps a surer one at all is a duplicate."""

    def remove(found, options):
        return found[~np.triu(pairwise_iou(found.boxes, found.boxes) > 0, 1).any(0)]

    for module in ("inference.pipeline", "evaluation.duplicates"):
        monkeypatch.setattr(f"detcli.{module}.remove_duplicates", remove)
