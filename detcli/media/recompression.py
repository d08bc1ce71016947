"""Whether a JPEG is another file's picture, compressed anew."""

import io
from pathlib import Path

from PIL import ExifTags, Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from detcli.media.images import image_source, read_image
from detcli.media.pillow_formats import open_image


def is_recompressed(copy: Path, original: Path, max_pixels: int) -> bool:
    """Whether compressing `original` with the settings of `copy` gives exactly its pixels.

    Any tolerance for JPEG's noise would also let a faint scratch pass. Nearly all programs compress
    with libjpeg, as this does. A copy by another encoder is not recognised.
    """
    content = image_source(copy)
    if isinstance(content, Path):  # It is a TIFF.
        return False
    with open_image(content, copy, max_pixels) as image:
        if not isinstance(image, JpegImageFile):
            return False
        # A program that saves a photo again either keeps its EXIF rotation, or applies it.
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        source = Image.fromarray(read_image(original, max_pixels, upright=is_upright))
        if source.size != image.size:
            return False
        again = io.BytesIO()
        source.convert(image.mode).save(
            again, "JPEG", qtables=image.quantization, subsampling=get_sampling(image)
        )
        with open_image(again.getvalue(), copy, max_pixels) as compressed:
            return compressed.tobytes() == image.tobytes()
