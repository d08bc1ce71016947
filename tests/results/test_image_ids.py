"""COCO results against labels that carry no image ids."""

from pathlib import Path

import pytest

from tests.datasets.files import lay_out, write


def evaluate(cli, names, ids, code=0):
    """Image i has one object, in a place of its own, and the result with `ids[i]` finds it."""
    files = {"classes.txt": "cat\n"}
    for i, name in enumerate(names):
        files |= {f"{name}.jpg": None, f"{name}.txt": f"0 {(6 * i + 3) / 80} 0.5 0.075 0.5"}
    lay_out(Path("set"), files)
    results = [
        {"image_id": key, "category_id": 0, "bbox": [6 * i, 10, 6, 20], "score": 0.9}
        for i, key in enumerate(ids)
    ]
    write("r.json", results)
    return cli("eval", "--predictions", "r.json", "--data", "set", "--json", code=code)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("{}", lambda n: n),
        ("{:06}", lambda n: n),
        ("frame_{}", lambda n: n),
        ("frame_{}", lambda n: f"frame_{n}"),
        ("Frame_{}", lambda n: f"Frame_{n}.jpg"),
        ("COCO_val2014_{:012}", lambda n: n),
        ("2007_{:06}", lambda n: 2007_000000 + n),
        ("{}_jpg.rf.3fa9", lambda n: n),
    ],
)
def test_an_id_is_the_files_name_or_the_number_in_it(cli, name, key):
    numbers = range(11)
    outcome = evaluate(cli, [name.format(n) for n in numbers], [key(n) for n in numbers])
    assert outcome.json["bbox"]["AP"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["cat", "dog"], [1, 2]),
        (["0", "1"], [1, 2]),
        (["a/1", "b/1"], [1, 1]),
        (["1_2", "2_1"], [1, 2]),
    ],
)
def test_an_id_that_fits_no_file_or_several_is_refused(cli, names, ids):
    assert "r.json: has results for the image ids" in evaluate(cli, names, ids, code=2).err
