import numpy as np
import pytest

from detcli.results.drawing import class_colour, draw
from detcli.structures.instances import Instances


@pytest.mark.parametrize("side", [24, 3000])
def test_a_drawing_has_the_classs_colour_and_lines_that_grow_with_the_image(side):
    found = Instances(np.array([[0.25, 0.5, 0.75, 0.9]]) * side, np.array([7]), np.array([0.5]))
    picture = draw(np.zeros((side, side, 3), np.uint8), found, ["кошка"] * 8)
    line = (picture[int(0.8 * side), : side // 2] == class_colour(7)).all(1).sum()
    assert max(side / 500, 1) <= line <= max(side / 200, 1)
    assert len({class_colour(label) for label in range(80)}) == 80
