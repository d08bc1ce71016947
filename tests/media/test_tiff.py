from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from rasterio.transform import Affine

from detcli.config.model import InputConfig
from detcli.errors import FileError
from detcli.media.conversion import Conversion, to_pixels
from detcli.media.images import read_image, read_raster, read_stack
from detcli.media.inspection import inspect_image
from detcli.media.tiff import stack
from detcli.media.windowed import WindowedPixels
from tests.media.fields import field, write_map

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.integers(0, 4096, (40, 56, 5), np.uint16)
PLANES = VALUES.transpose(2, 0, 1)
FIVE_CHANNELS, PICTURES = InputConfig(channel_count=5), InputConfig()
GREY = {"photometric": "minisblack"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.tif"


def frames_of(file, input=PICTURES, **options):
    return list(read_stack(file, file, 10**8, input, **options))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}, "truncate": True}),
        (PLANES, {"ome": True, "metadata": {"axes": "CYX"}, "compression": "zstd"}),
        (PLANES, {**GREY, "planarconfig": "separate", "byteorder": ">", "bigtiff": True}),
        (VALUES, {**GREY, "planarconfig": "contig", "tile": (16, 16), "compression": "lzw"}),
        (PLANES, {}),
        (PLANES, {"metadata": None}),
        (VALUES, {}),
    ],
)
def test_channels_are_read_however_they_are_stored(file, data, options):
    tifffile.imwrite(file, data, **options)
    (frame,) = frames_of(file, FIVE_CHANNELS)
    assert np.array_equal(frame.raster.values, VALUES)
    assert inspect_image(file, 10**6).channel_count == 5


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<u4", ">f4", "<f8", "<i8", "<f2"])
def test_each_type_of_number_keeps_its_values(file, dtype):
    values = (field(noise=0).astype(int) - (0 if "u" in dtype else 1000)).astype(dtype)
    tifffile.imwrite(file, values, byteorder=dtype[0])
    assert np.array_equal(read_raster(file).values[..., 0], values)
    assert np.array_equal(read_image(file)[..., 0], 255 * (values > values.min()))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, bool])
def test_where_white_is_zero_the_low_values_are_bright(file, dtype):
    is_ground = field(noise=0) < 200
    tifffile.imwrite(file, (is_ground * 255).astype(dtype), photometric="miniswhite")
    assert np.array_equal(read_image(file)[..., 0], 255 * ~is_ground)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", None), ("CMYK", "tiff_lzw"), ("1", "group4"), ("YCbCr", "jpeg"), ("RGB", "jpeg")],
)
def test_pictures_look_as_they_do_to_pillow(file, mode, compression):
    colours = np.kron(RANDOM.integers(0, 256, (2, 3, 3)), np.ones((16, 16, 1))).astype(np.uint8)
    Image.fromarray(colours).convert(mode).save(file, compression=compression)
    with Image.open(file) as image:
        assert np.abs(read_image(file) - np.asarray(image.convert("RGB"), int)).mean() < 2


def test_a_fourth_band_that_is_only_called_alpha_is_a_channel(file):
    tifffile.imwrite(file, VALUES[..., :4], photometric="rgb", extrasamples=["unassalpha"])
    assert inspect_image(file, 10**6).channel_count == 4


def test_times_and_slices_are_frames_and_slices_can_be_projected(file):
    data = RANDOM.integers(0, 4096, (2, 3, 5, 20, 24), np.uint16)
    tifffile.imwrite(file, data, imagej=True, metadata={"axes": "TZCYX", "finterval": 30})
    by_frame = data.transpose(0, 1, 3, 4, 2)
    frames = frames_of(file, FIVE_CHANNELS)
    assert np.array_equal([f.raster.values for f in frames], by_frame.reshape(6, 20, 24, 5))
    assert [frame.seconds for frame in frames] == [0, 1, 2, 3, 4, 5]
    projected = frames_of(file, FIVE_CHANNELS.replace(projection="max"))
    assert np.array_equal([frame.raster.values for frame in projected], by_frame.max(1))
    assert [frame.seconds for frame in projected] == [0, 30]


def test_pages_with_no_axes_are_frames_to_a_model_of_grey_images(file):
    for plane in PLANES:
        tifffile.imwrite(file, plane, append=True)
    assert np.array_equal([frame.raster.values[..., 0] for frame in frames_of(file)], PLANES)


def test_the_smaller_levels_of_a_pyramid_are_no_frames(file):
    with tifffile.TiffWriter(file) as writer:
        writer.write(PLANES[0], metadata=None)
        writer.write(PLANES[0, ::3, ::5], subfiletype=1, metadata=None)
    assert len(frames_of(file)) == 1


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True}])
@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 0.9])
def test_a_stack_that_is_cut_short_never_passes_for_a_shorter_one(file, options, share, caplog):
    tifffile.imwrite(file, PLANES, metadata={"axes": "ZYX"}, **options)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    with pytest.raises(FileError, match="truncated or damaged"):
        frames_of(file)
    assert not caplog.records


def test_the_nuclei_files_open_although_their_metamorph_tag_is_damaged(shared_data, caplog):
    file = min((shared_data / "bbbc039/val/images").iterdir())
    (frame,) = frames_of(file)
    with Image.open(file) as image:
        assert np.array_equal(frame.raster.values[..., 0], image)
    assert frame.raster.metadata.pixel_size is None and not caplog.records


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, (0.25, "um", 1)),
        ({"imagej": True, "resolution": (4, 2), "metadata": {"unit": "\\u00B5m"}}, (0.25, "um", 2)),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 0.65, "PhysicalSizeY": 0.65}},
            (0.65, "um", 1),
        ),
        ({"ome": True, "metadata": {"PhysicalSizeX": 8, "PhysicalSizeXUnit": "nm"}}, (8, "nm", 1)),
        ({"description": "Aperio |AppMag = 20|MPP = 0.499", "metadata": None}, (0.499, "um", 1)),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, (0.5, "um", 1)),
        ({"resolution": (1270, 1270), "resolutionunit": "inch"}, (0.02, "mm", 1)),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"resolution": (28.35, 28.35), "resolutionunit": "centimeter"}, None),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        ({"imagej": True, "metadata": {"unit": "pixel"}}, None),
        ({}, None),
    ],
)
def test_the_pixel_size_is_the_files_own_unless_any_photo_would_claim_it(file, options, size):
    tifffile.imwrite(file, PLANES[0], **options)
    assert frames_of(file)[0].raster.metadata.pixel_size == (size and pytest.approx(size))


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32617", Affine(0.1, 0, 404_000, 0, -0.1, 3_285_000), (0.1, 0.1)),
        ("EPSG:2263", Affine(2, 0, 1e6, 0, -2, 2e5), (0.6096, 0.6096)),  # in feet
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), (0.5013, 0.5004)),  # at 60 degrees north
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), (0.558, 1.11412)),
    ],
)
def test_a_maps_pixel_size_is_in_metres_on_the_ground(file, crs, transform, metres):
    size = frames_of(write_map(file, PLANES[0], crs, transform))[0].raster.metadata.pixel_size
    assert (size.length, size.length * size.aspect) == pytest.approx(metres, rel=1e-3)


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(stack, "_FEWEST_WINDOWED_PIXELS", 0)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (VALUES, {**GREY, "planarconfig": "contig", "tile": (16, 32), "compression": "zlib"}),
        (
            PLANES,
            {
                **GREY,
                "planarconfig": "separate",
                "tile": (16, 16),
                "predictor": True,
                "compression": "lzw",
            },
        ),
        (PLANES, {"ome": True, "metadata": {"axes": "CYX"}, "tile": (32, 16)}),
        (VALUES, {**GREY, "planarconfig": "contig", "rowsperstrip": 7, "compression": "zlib"}),
        (PLANES, {**GREY, "planarconfig": "separate", "byteorder": ">"}),
    ],
)
def test_any_window_has_the_values_of_the_whole(file, all_are_large, data, options):
    tifffile.imwrite(file, data, **options)
    raster = frames_of(file, FIVE_CHANNELS, in_windows=True)[0].raster
    assert raster.is_windowed and raster.values.shape == VALUES.shape
    for top, left, height, width in RANDOM.integers(0, 60, (40, 4)):
        window = np.s_[top : top + height, left : left + width]
        assert np.array_equal(raster.values[window], VALUES[window])


def test_a_sparse_map_is_stretched_alike_in_windows_and_whole(file, all_are_large):
    values = field().astype(np.float32)
    values[48:, :32] = -5
    write_map(file, values, nodata=-5, tiled=True, blockxsize=16, blockysize=16, sparse_ok=True)
    raster = frames_of(file, in_windows=True)[0].raster
    pixels = WindowedPixels(raster, Conversion(raster, PICTURES, Path()))
    assert np.array_equal(pixels[5:60, 7:90], to_pixels(read_raster(file))[5:60, 7:90])
    assert np.array_equal(raster.array[..., 0], values)
