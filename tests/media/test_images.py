import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from detcli.config.model import InputConfig
from detcli.errors import UsageError
from detcli.media.images import read_image
from tests.datasets.files import OBJECTS, Read, coco, lay_out, photo, voc

GREY = np.add.outer(np.arange(0, 128, 8), np.arange(0, 136, 15)).astype(np.uint8)  # 0 to 255
RGB = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])


@pytest.mark.parametrize(
    ("mode", "suffix", "tolerance"),
    [
        ("P", ".png", 0),
        ("RGBA", ".png", 0),
        ("CMYK", ".jpg", 8),
        ("RGB", ".webp", 0),
        ("RGB", ".tif", 0),
        ("RGB", ".bmp", 0),
    ],
)
def test_every_kind_of_image_gives_8_bit_rgb(tmp_path, mode, suffix, tolerance):
    image = Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(
        tmp_path / f"a{suffix}", quality=100, lossless=True
    ) if suffix != ".tif" else image.save(tmp_path / "a.tif")
    assert np.abs(read_image(tmp_path / f"a{suffix}").astype(int) - RGB).max() <= tolerance


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [GREY, RGB])
def test_12_bit_data_is_stretched_over_its_own_range_or_a_set_one(tmp_path, pixels, suffix):
    file, wanted = tmp_path / f"a{suffix}", np.broadcast_to(np.atleast_3d(pixels), RGB.shape)
    cv2.imwrite(file, np.atleast_3d(pixels)[..., ::-1].astype(np.uint16) * 16)
    assert np.array_equal(read_image(file), wanted)
    assert (
        np.abs(read_image(file, input=InputConfig(value_range=(0, 8160))) - wanted / 2).max() <= 0.5
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright_as_pillow_turns_it(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    file = photo(tmp_path / f"a{suffix}", exif=exif)
    with file.open("rb") as stream:
        assert np.array_equal(read_image(file), ImageOps.exif_transpose(Image.open(stream)))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_ink_on_a_transparent_ground_stands_out(tmp_path, suffix, ink, paper):
    pixels = np.full((20, 30, 4), (ink, ink, ink, 0), np.uint8)
    pixels[5:10, 5:10, 3], pixels[15, 15, 3] = 255, 51
    options = {"lossless": True} if suffix == ".webp" else {}
    Image.fromarray(pixels).save(tmp_path / f"a{suffix}", **options)
    shown = read_image(tmp_path / f"a{suffix}")[..., 0]
    assert (shown[7, 7], shown[0, 0], shown[15, 15]) == (ink, paper, 0.2 * ink + 0.8 * paper)


def test_an_opacity_of_zero_all_over_means_nothing(tmp_path):
    Image.fromarray(np.dstack([RGB, np.zeros_like(GREY)])).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), RGB)


def test_deep_colour_in_jpeg_2000_is_stretched_as_in_a_png(tmp_path):
    content = imagecodecs.jpeg2k_encode(RGB.astype(np.uint16) * 16, level=0, codecformat="jp2")
    (tmp_path / "a.jp2").write_bytes(content)
    assert np.array_equal(read_image(tmp_path / "a.jp2"), RGB)


@pytest.mark.parametrize("name", ["a.dcm", "a.czi", "a.nef"])
def test_a_format_that_is_not_read_is_named_with_a_way_to_convert(tmp_path, name):
    (tmp_path / name).write_bytes(b"II*\0" + bytes(200))
    with pytest.raises(UsageError, match=r"(DICOM|maker's own|raw).*TIFF"):
        read_image(tmp_path / name)


def test_bytes_after_the_end_of_a_jpeg_are_harmless(tmp_path):
    file = photo(tmp_path / "a.jpg")
    clean = read_image(file)
    file.write_bytes(file.read_bytes() + b"a motion photo's video")
    assert np.array_equal(read_image(file), clean)


def test_a_tiff_of_several_pages_gives_the_first_with_a_warning(tmp_path):
    photo(tmp_path / "a.tif", save_all=True, append_images=[Image.new("RGB", (9, 9))])
    found = Read(lay_out(tmp_path, {"a.xml": voc()}))
    assert (found.codes, found.only.pixels(0).shape) == ({"several-pages"}, (40, 80, 3))


def test_an_image_over_the_pixel_limit_is_refused_from_its_header(tmp_path):
    file = photo(tmp_path / "a.png")
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(UsageError, match=r"more than 3,000 pixels.*data\.max_pixels"):
        read_image(file, max_pixels=3000)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_pillows_own_limit_is_neither_in_the_way_nor_changed(tmp_path, monkeypatch, suffix):
    exif = Image.Exif()
    exif[274] = 6
    file = photo(tmp_path / f"a{suffix}", exif=exif)
    wanted = read_image(file)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(read_image(file), wanted)
    assert Image.MAX_IMAGE_PIXELS == 100
    with pytest.raises(UsageError, match="more than 3,000 pixels"):
        read_image(file, max_pixels=3000)


def test_heic_photos(tmp_path):
    import pillow_heif

    colour = (200, 30, 90)
    pillow_heif.from_pillow(Image.new("RGB", (80, 40), colour)).save(tmp_path / "a.HEIC")
    found = Read(lay_out(tmp_path, {"l.json": coco("a.HEIC")}))
    assert found.objects() == OBJECTS
    np.testing.assert_allclose(found.only.pixels(0)[20, 40], colour, atol=4)
