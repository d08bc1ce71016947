import json

import numpy as np
import pytest
import rasterio
from rasterio.transform import Affine
from rasterio.warp import transform_geom

from tests.datasets.files import Read, lay_out, mask_of
from tests.media.fields import SPOTS, UTM, field, write_map


def ring(x1, y1, x2, y2):
    return [[x1, y1], [x2, y1], [x2, y2], [x1, y2], [x1, y1]]


def feature(rings, kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": rings}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def qupath(rings, name, kind="Polygon"):
    return feature(rings, kind, objectType="annotation", classification={"name": name})


def collection(features, **more):
    return json.dumps({"type": "FeatureCollection", "features": features, **more})


def on_map(boxes, crs, transform=UTM, **properties):
    features = [feature([[transform * p for p in ring(*box)]], **properties) for box in boxes]
    return [f | {"geometry": transform_geom("EPSG:32617", crs, f["geometry"])} for f in features]


@pytest.mark.parametrize("wrap", [collection, json.dumps])
@pytest.mark.parametrize("name", ["a.geojson", "a.json", "export.geojson"])
def test_qupaths_objects_keep_their_holes_and_pieces(tmp_path, wrap, name):
    features = [
        qupath([ring(14, 12, 24, 20), ring(17, 14, 21, 18)], "rim"),
        qupath([[ring(30, 2, 34, 6)], [ring(40, 2, 44, 6)]], "pair", "MultiPolygon"),
        qupath([ring(50, 2, 60, 8)], "Ignore*"),
        qupath([3, 4], "dot", "Point"),
    ]
    found = Read(lay_out(tmp_path, {"a.png": None, name: wrap(features)}))
    assert [name for name, _ in found.objects()] == ["rim", "pair", "__ignore__"]
    assert found.only.objects.areas.tolist() == [64, 32, 60]
    assert not mask_of(found)[14:18, 17:21].any()
    assert "type Point" in found.message("skipped-shape")


@pytest.mark.parametrize(
    ("crs", "is_declared"), [("OGC:CRS84", False), ("EPSG:32617", False), ("EPSG:3857", True)]
)
def test_map_coordinates_become_pixels(tmp_path, crs, is_declared):
    write_map(tmp_path / "a.tif", field())
    declared = {"crs": {"type": "name", "properties": {"name": crs}}} if is_declared else {}
    labels = collection(on_map(SPOTS, crs, species="oak", height=3.5), **declared)
    found = Read(lay_out(tmp_path, {"a.geojson": labels}))
    assert found.objects() == [("oak", list(box)) for box in SPOTS]
    assert not found.only.has_masks


def test_one_layer_labels_all_the_maps_that_it_covers(tmp_path):
    for place in range(3):
        write_map(
            tmp_path / f"{place}.tif", field(), transform=UTM * Affine.translation(96 * place, 0)
        )
    labels = collection(on_map([(10, 8, 22, 18), (90, 30, 110, 44)], "OGC:CRS84"))
    found = Read(lay_out(tmp_path, {"trees.geojson": labels}))
    boxes = [box for _, box in found.objects()]
    assert boxes == [[10, 8, 22, 18], [90, 30, 96, 44], [0, 30, 14, 44]]
    assert found.only.object_counts().tolist() == [2, 1]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {"b.png": None, "b.geojson": collection(on_map(SPOTS, "OGC:CRS84"))},
            "in map coordinates",
        ),
        ({"a.geojson": collection(on_map([(900, 0, 910, 9)], "OGC:CRS84"))}, "no object inside"),
        ({"x.geojson": collection(on_map([(900, 0, 910, 9)], "OGC:CRS84"))}, "has no image"),
        ({"a.geojson": collection([], crs={"properties": {"name": "a.prj"}})}, "no EPSG code"),
        ({"a.geojson": collection([feature([[[1, None]]])])}, "feature 1 is malformed"),
    ],
)
def test_labels_that_cannot_be_placed_are_an_error(cli, tmp_path, files, words):
    write_map(tmp_path / "d/a.tif", field())
    lay_out(tmp_path / "d", files)
    outcome = cli("data", "check", "d", code=2)
    assert words in outcome.out + outcome.err


def test_the_trees_lie_where_rasterio_puts_them_and_come_back(cli, shared_data, tmp_path):
    cli("data", "convert", shared_data / "trees", "out", "--to", "geojson")
    before, after = Read(shared_data / "trees").only, Read(tmp_path / "out").only
    np.testing.assert_allclose(after.objects.boxes, before.objects.boxes, atol=0.01)
    features = json.loads(next(tmp_path.rglob("*.geojson")).read_text())["features"]
    with rasterio.open(shared_data / "trees/OSBS_029.tif") as image:
        for own, box in zip(features, before.objects.boxes, strict=True):
            (points,) = transform_geom("OGC:CRS84", image.crs, own["geometry"])["coordinates"]
            corners = [image.xy(box[i + 1], box[i], offset="ul") for i in (0, 2)]
            np.testing.assert_allclose(np.min(points, 0), np.min(corners, 0), atol=0.001, rtol=0)
            np.testing.assert_allclose(np.max(points, 0), np.max(corners, 0), atol=0.001, rtol=0)
